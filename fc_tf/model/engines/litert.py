"""From descriptions to LiteRT files: our transformers directly, and others by TensorFlow."""

from collections.abc import Sequence
from typing import Any

from ai_edge_litert.tools.flatbuffer_utils import convert_bytearray_to_object

from fc_tf.data.images.intensity import Window
from fc_tf.model.encoder import Encoder
from fc_tf.model.engines.graph import Graph, Node
from fc_tf.model.engines.litert_graph import LiteGraph
from fc_tf.model.engines.vit import Vit
from fc_tf.utils.isolation import without_banners


def transformer_part(encoder: Encoder, part: str, int8: bool) -> bytes:
    if part in ("whole", "prefix"):
        graph, size = LiteGraph(int8), encoder.image_size
        pixels = graph.input((size, size, 3), "uint8")
        if part == "whole":
            return graph.finish({"features": transformer_features(graph, encoder, pixels)})
        prefix = graph.concatenate(Vit(graph, encoder, encoder.weights).prefix(pixels), 0)
        return graph.finish({"features": graph.reshape(prefix, 1, *prefix.shape)})
    graph = LiteGraph()  # In floats, as it is trained. It is a hundredth of the work.
    vit = Vit(graph, encoder, (part == "tuned" and encoder.tuned) or encoder.weights)
    tokens = graph.reshape(graph.input(vit.token_shape), *vit.token_shape)
    return graph.finish({"features": vit.last_stage(tokens)})


def transformer_features(graph: Graph, encoder: Encoder, pixels: Node) -> Node:
    """All of its blocks, side by side."""
    vit = Vit(graph, encoder, encoder.weights)
    if not encoder.intermediates:
        return vit.last_stage(vit.depths(pixels)[-1])
    pooled, tokens = vit.prefix(pixels)
    blocks = [graph.unit(vit.last_stage(tokens)), graph.reshape(graph.unit(pooled), 1, -1)]
    if encoder.tuned:
        blocks.append(graph.unit(Vit(graph, encoder, encoder.tuned).last_stage(tokens)))
    return graph.concatenate(blocks, 1)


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
