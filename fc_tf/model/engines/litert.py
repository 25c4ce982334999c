"""From descriptions to LiteRT files: our transformers directly, and others by TensorFlow."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert.tools.flatbuffer_utils import convert_bytearray_to_object

from fc_tf.data.images.intensity import Window
from fc_tf.data.images.resize import taps
from fc_tf.model.encoder import Encoder
from fc_tf.model.engines.graph import Graph, Node, packed
from fc_tf.model.engines.vit import Vit
from fc_tf.model.head import LinearHead
from fc_tf.utils.isolation import without_banners


def transformer_part(encoder: Encoder, part: str, int8: bool) -> bytes:
    if part == "whole":
        return transformers([encoder], int8)
    if part == "prefix":
        graph, size = Graph(int8), encoder.image_size
        vit = Vit(graph, encoder, encoder.weights)
        prefix = graph.concatenate(vit.prefix(graph.input((size, size, 3), "uint8")), 0)
        return graph.finish({"features": graph.reshape(prefix, 1, *prefix.shape)})
    graph = Graph()  # In floats, as it is trained. It is a hundredth of the work.
    vit = Vit(graph, encoder, (part == "tuned" and encoder.tuned) or encoder.weights)
    tokens = graph.reshape(graph.input(vit.token_shape), *vit.token_shape)
    return graph.finish({"features": vit.last_stage(tokens)})


def transformers(
    encoders: Sequence[Encoder],
    int8: bool,
    head: LinearHead | None = None,
    window: Window | None = None,
) -> bytes:
    """From one image to any `probabilities`, and `features`. Under a window it takes floats."""
    graph, size = Graph(int8), max(encoder.image_size for encoder in encoders)
    pixels = graph.input((size, size, 3), "float32" if window else "uint8")
    if window:
        scaled = graph.apply("MUL", graph.apply("SUB", pixels, window.low), _gain(window))
        pixels = graph.apply("ROUND", graph.apply("MINIMUM", graph.apply("RELU", scaled), 255))
    blocks = [block for encoder in encoders for block in _blocks(graph, encoder, pixels)]
    features = graph.concatenate(blocks, 1) if len(blocks) > 1 else blocks[0]
    answers = {"probabilities": _probabilities(graph, head, features)} if head else {}
    return graph.finish({**answers, "features": features})


def by_tensorflow(
    networks: Sequence[Any],
    int8: bool = False,
    head: LinearHead | None = None,
    window: Window | None = None,
) -> bytes:
    """The same for `tensorflow.Network`s. Empty if built-in operations cannot express them."""
    import tensorflow as tf

    from fc_tf.model.engines.tensorflow import joined_features

    size = max(network.size for network in networks)

    @tf.function(autograph=False)
    def respond(images: tf.Tensor) -> list[tf.Tensor]:
        pixels = tf.cast(images, tf.float32)
        if window:
            pixels = tf.round(tf.clip_by_value((pixels - window.low) * _gain(window), 0, 255))
        features = joined_features(networks, pixels)
        return [head.in_tensorflow(features), features] if head else [features]

    takes = tf.TensorSpec([1, size, size, 3], tf.float32 if window else tf.uint8)
    traced = respond.get_concrete_function(takes)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([traced])
    converter.optimizations = [tf.lite.Optimize.DEFAULT] if int8 else []
    try:
        with without_banners():
            model = convert_bytearray_to_object(converter.convert())
    except (MemoryError, OSError):
        raise
    except Exception:  # The converter's share no other base.
        return b""
    return packed(model, ["probabilities", "features"] if head else ["features"])


def _gain(window: Window) -> float:
    return 255 / (window.high - window.low)


def _blocks(graph: Graph, encoder: Encoder, pixels: Node) -> list[Node]:
    vit, pixels = Vit(graph, encoder, encoder.weights), _resized(graph, pixels, encoder.image_size)
    if not encoder.intermediates:
        return [vit.last_stage(vit.depths(pixels)[-1])]
    pooled, tokens = vit.prefix(pixels)
    blocks = [graph.unit(vit.last_stage(tokens)), graph.reshape(graph.unit(pooled), 1, -1)]
    if encoder.tuned:
        blocks.append(graph.unit(Vit(graph, encoder, encoder.tuned).last_stage(tokens)))
    return blocks


def _resized(graph: Graph, pixels: Node, size: int) -> Node:
    """As `data.images` resizes, in two products: LiteRT's own resizing does not antialias."""
    old = pixels.shape[1]
    if old == size:
        return pixels
    positions, weights = taps(old, size)
    matrix = np.einsum("nt,nto->no", weights, np.eye(old)[positions])
    # Each product resizes the first axis, and moves it to the end.
    x = pixels
    for _ in range(2):
        x = graph.dense(graph.transpose(graph.reshape(x, old, -1), 1, 0), matrix, exact=True)
    x = graph.transpose(graph.reshape(x, 3, size * size), 1, 0)
    return graph.apply("ROUND", graph.reshape(x, 1, size, size, 3))


def _probabilities(graph: Graph, head: LinearHead, features: Node) -> Node:
    inputs = graph.apply("SUB", graph.unit(features) if head.unit_length else features, head.centre)
    return graph.softmax(graph.dense(inputs, head.kernel.T, head.bias))
