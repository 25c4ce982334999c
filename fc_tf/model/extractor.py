"""From prepared pixels to features. TensorFlow is imported, and a network built, on first need."""

import functools
import hashlib
from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fc_tf.backbones.build import BackboneSettings
from fc_tf.data.images.decoder import Pixels
from fc_tf.model.feature_cache import FeatureCache, Floats
from fc_tf.utils.errors import UserError
from fc_tf.utils.isolation import load_tensorflow
from fc_tf.utils.paths import for_tensorflow

if TYPE_CHECKING:
    import keras

    from fc_tf.backbones.base import Backbone
    from fc_tf.model.forward import Forward, Traced

LUMA = [[0.299], [0.587], [0.114]]


class Extractor(ABC):
    engine = "float32"

    @property
    def exact(self) -> "Extractor":
        """The same network, as TensorFlow runs it."""
        return self

    @property
    def identity(self) -> str:
        """Tells its features from any other's. If it is empty, they are not cached."""
        return ""

    @abstractmethod
    def trace(self) -> "Traced":
        """The function from uint8 [N, size, size, 3] to [N, H], as exports hold it."""

    def features(self, pixels: Pixels, cache: FeatureCache) -> Floats:
        return cache.through(self.identity, lambda rows: self.forward(rows), pixels)

    @cached_property
    def traced(self) -> "Traced":
        load_tensorflow()
        return self.trace()

    @cached_property
    def forward(self) -> "Forward":
        traced = self.traced
        from fc_tf.model.forward import Forward

        return Forward(traced, is_final=True)


class KerasExtractor(Extractor):
    """A run's network, which takes float pixels from 0 to 255, in colour or grey."""

    def __init__(self, network: "keras.Model") -> None:
        self.network = network

    def trace(self) -> "Traced":
        import tensorflow as tf

        from fc_tf.model.forward import Traced, variables_of

        _, size, _, channels = self.network.input_shape

        def extract(images: tf.Tensor) -> tf.Tensor:
            pixels = tf.cast(images, tf.float32)
            return self.network(tf.round(pixels @ LUMA) if channels == 1 else pixels)

        takes = tf.TensorSpec([None, size, size, 3], tf.uint8)
        return Traced(extract, takes, variables_of(self.network))


class PretrainedExtractor(Extractor):
    def __init__(self, settings: BackboneSettings) -> None:
        self.settings = settings

    @property
    def identity(self) -> str:
        revision = self.settings.revision
        return revision and f"{revision}/{self.settings.image_size}"

    @cached_property
    def backbone(self) -> "Backbone":
        return self.settings.build()

    @cached_property
    def network(self) -> "keras.Model":
        backbone = self.backbone
        from fc_tf.backbones.base import Predictor

        return Predictor(backbone.normalize, backbone.stages).extractor()

    def trace(self) -> "Traced":
        return KerasExtractor(self.network).trace()


def pretrained(settings: BackboneSettings) -> PretrainedExtractor:
    """The last two are kept: a search over a head's settings should not build them every time."""
    return _kept(settings, settings.revision)


@functools.lru_cache(2)
def _kept(settings: BackboneSettings, revision: str) -> PretrainedExtractor:
    return PretrainedExtractor(settings)


class StoredExtractor(Extractor):
    """That of a SavedModel, whose card may name it."""

    def __init__(self, export: Path, name: str) -> None:
        self.export, self._name = export, name

    @cached_property
    def identity(self) -> str:
        if self._name:
            return self._name
        # The index holds a checksum of every weight.
        files = self.export / "saved_model.pb", self.export / "variables" / "variables.index"
        try:
            return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
        except OSError as error:
            raise self._damaged() from error

    @cached_property
    def saved_model(self) -> Any:
        load_tensorflow()
        import tensorflow as tf

        try:
            with for_tensorflow(self.export) as folder:
                return tf.saved_model.load(folder)
        except Exception as error:  # TensorFlow's, protobuf's and the disk's share no other base.
            raise self._damaged() from error

    def trace(self) -> "Traced":
        return self.saved_model.extractor

    def _damaged(self) -> UserError:
        return UserError(f"{self.export} is incomplete or damaged; copy or export it again")
