"""What `fit` asks of a recipe."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from fc_tf.data.labelled import Row
from fc_tf.fitting.sample import Sample
from fc_tf.fitting.validation import FitHead
from fc_tf.model.embed import Embedded
from fc_tf.model.model import Model

LOGITS_PER_SCORE = 8.4
"""From scores on ridge regression's scale, of 0 to 1, to logits."""


class Recipe(ABC):
    """Its first head, on frozen features, is cheap enough to fit again for every fold."""

    temperatures: tuple[float, float]
    """The least and the most that calibration may multiply its logits by."""
    usual_temperature = 1.0
    """For when no image can be held out."""
    first_width: int | None = None
    """That of the first block of features, if there are several."""

    @abstractmethod
    def embed(self, rows: Sequence[Row]) -> Embedded:
        """The frozen features."""

    @abstractmethod
    def first_head(self, sample: Sample) -> FitHead:
        """How it fits that head to any part of the sample."""

    @abstractmethod
    def finish(self, sample: Sample, first_head: FitHead) -> Model:
        """The model of the whole sample. Its logits have the scale of the first head's."""

    @abstractmethod
    def describe(self) -> dict[str, str]:
        """Its `name`, and the `reason` for it, in words."""
