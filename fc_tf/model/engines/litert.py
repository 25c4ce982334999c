"""LiteRT files of any network but our transformers, by TensorFlow's converter."""

from collections.abc import Sequence
from typing import Any

from ai_edge_litert.tools.flatbuffer_utils import convert_bytearray_to_object

from fc_tf.data.images.intensity import Window
from fc_tf.model.engines.litert_graph import LiteGraph
from fc_tf.utils.isolation import without_banners


def by_tensorflow(networks: Sequence[Any]) -> bytes:
    """The file of `tensorflow.Network`s. Empty if built-in operations cannot express them."""
    if not (model := converted(networks)):
        return b""
    graph = LiteGraph(model=model)
    return graph.finish({"features": graph.converted_output()})


def converted(networks: Sequence[Any], int8: bool = False, window: Window | None = None) -> Any:
    """A model from one image to its features, or None. Under a window it takes floats."""
    import tensorflow as tf

    from fc_tf.model.engines.tensorflow import joined_features

    size = max(network.size for network in networks)

    @tf.function(autograph=False)
    def features(images: tf.Tensor) -> tf.Tensor:
        pixels = tf.cast(images, tf.float32)
        if window:
            pixels = tf.round(tf.clip_by_value((pixels - window.low) * gain(window), 0, 255))
        return joined_features(networks, pixels)

    takes = tf.TensorSpec([1, size, size, 3], tf.float32 if window else tf.uint8)
    traced = features.get_concrete_function(takes)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([traced])
    converter.optimizations = [tf.lite.Optimize.DEFAULT] if int8 else []
    try:
        with without_banners():
            return convert_bytearray_to_object(converter.convert())
    except (MemoryError, OSError):
        raise
    except Exception:  # The converter's share no other base.
        return None


def gain(window: Window) -> float:
    return 255 / (window.high - window.low)
