"""Meta-training a critic on users' own data sets."""

from collections.abc import Sequence

from fc_tf.adapt.episodes import Episode, FeatureSet, draw_tasks
from fc_tf.data.labelled import Row
from fc_tf.fitting.blend import Blend
from fc_tf.fitting.sample import Sample
from fc_tf.fitting.settings import FitSettings
from fc_tf.model.exemplars import evenly
from fc_tf.model.model import Model
from fc_tf.utils.errors import UserError

_MAX_IMAGES = 4000


def collect(rows: Sequence[Row], settings: FitSettings, base: Model | None) -> FeatureSet:
    """The features that `base` gives, or else the frozen ones of `fit --model=auto`."""
    if base is None:
        blend = Blend(settings, may_tune=False)
        sample, widths = Sample.of(rows, blend.embed(rows)), blend.frozen.widths
    else:
        sample = Sample.of(rows, base.embedded([row.image for row in rows]))
        widths = base.widths
    some = evenly(sample.labels, sample.domains, _MAX_IMAGES)
    return FeatureSet(sample.features[some], widths, sample.labels[some], sample.domains[some])


def simulate(name: str, data: FeatureSet, shifts: int, seed: int) -> list[Episode]:
    episodes = list(map(Episode.of, draw_tasks(data, shifts, seed)))
    if not episodes:
        raise UserError(f"{name} has too few images: a domain needs 8 of classes that others have")
    return episodes
