"""From networks to LiteRT files: our transformers directly, and any other by TensorFlow."""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert.tools.flatbuffer_utils import convert_bytearray_to_object

from fc_tf.backbones.catalog import find_backbone
from fc_tf.data.images.resize import taps
from fc_tf.model.as_keras import Source
from fc_tf.model.engines.choice import are_transformers
from fc_tf.model.engines.graph import Graph, Node, packed
from fc_tf.model.engines.program import Unconvertible
from fc_tf.model.engines.vit import Vit
from fc_tf.model.head import Head, LinearHead
from fc_tf.model.joined import Branch, JoinedExtractor
from fc_tf.utils.errors import UserError
from fc_tf.utils.isolation import without_stderr


def whole(source: Source, int8: bool) -> bytes:
    """From one uint8 image to `features`. TensorFlow's 8 bits are too coarse to go unasked."""
    return _directly(source, int8, None) or _by_tensorflow(source, False, None)


def with_head(source: Source, int8: bool, head: Head | None) -> bytes:
    """The same, with any `probabilities` first."""
    return _directly(source, int8, head) or _by_tensorflow(source, int8, head)


def lower(branch: Branch, int8: bool) -> bytes:
    """From pixels to the prefix."""
    graph, size = Graph(int8), branch.trunk.settings.image_size
    parts = _vit(graph, branch, *branch.trunk.models).lower(graph.input((size, size, 3), "uint8"))
    prefix = graph.concatenate(parts, 0)
    return graph.finish({"features": graph.reshape(prefix, 1, *prefix.shape)})


def last(branch: Branch) -> bytes:
    return _last_stage(branch, branch.trunk.last_stage)


def tuned(branch: Branch) -> bytes:
    return _last_stage(branch, branch.tuned)


def _last_stage(branch: Branch, stage: keras.Model) -> bytes:
    """In floats, as it is trained. It is a hundredth of the work."""
    graph, shape = Graph(), stage.input_shape[1:]
    tokens = graph.reshape(graph.input(shape), *shape)
    return graph.finish({"features": _vit(graph, branch, stage).last_stage(tokens)})


def _directly(source: Source, int8: bool, head: Head | None) -> bytes | None:
    """None for all but our transformers under a linear head. A method may have added layers."""
    linear = head and head.linear()
    if not are_transformers(source.blocks) or (head and not linear):
        return None
    try:
        extractor = source.extractor
    except UserError:
        return None
    graph, size = Graph(int8), max(block.image_size for block in source.blocks)
    pixels = graph.input((size, size, 3), "uint8")
    if isinstance(extractor, JoinedExtractor):
        blocks = [x for branch in extractor.branches for x in _blocks(graph, branch, pixels)]
        features = graph.concatenate(blocks, 1)
    else:
        vit = Vit(graph, find_backbone(source.blocks[0].backbone), extractor.network)
        features = vit.whole(pixels)
        if vit.unused:
            return None
    answers = {"probabilities": _probabilities(graph, linear, features)} if linear else {}
    return graph.finish({**answers, "features": features})


def _vit(graph: Graph, branch: Branch, *models: keras.Model) -> Vit:
    return Vit(graph, branch.trunk.settings.entry, *models)


def _blocks(graph: Graph, branch: Branch, pixels: Node) -> Sequence[Node]:
    frozen = _vit(graph, branch, *branch.trunk.models)
    views, tokens = frozen.lower(_resized(graph, pixels, branch.trunk.settings.image_size))
    blocks = [graph.unit(frozen.last_stage(tokens)), graph.reshape(graph.unit(views), 1, -1)]
    if branch.tuned:
        blocks.append(graph.unit(_vit(graph, branch, branch.tuned).last_stage(tokens)))
    return blocks


def _resized(graph: Graph, pixels: Node, size: int) -> Node:
    """`resize`, as two products: LiteRT's own resizing does not antialias."""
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


def _by_tensorflow(source: Source, int8: bool, head: Head | None) -> bytes:
    extract, classify = source.given.traced.apply, head and head.traced.apply
    takes = tf.TensorSpec([1, *extract.get_concrete_function().inputs[0].shape[1:]], tf.uint8)

    @tf.function(input_signature=[takes], autograph=False)
    def respond(images: tf.Tensor) -> list[tf.Tensor]:
        features = extract(images)
        return [classify(features), features] if classify else [features]

    converter = tf.lite.TFLiteConverter.from_concrete_functions([respond.get_concrete_function()])
    converter.optimizations = [tf.lite.Optimize.DEFAULT] if int8 else []
    try:
        with without_stderr():
            model = convert_bytearray_to_object(converter.convert())
    except (MemoryError, OSError):
        raise
    except Exception as error:  # The converter's share no other base.
        raise Unconvertible from error
    return packed(model, ["probabilities", "features"] if head else ["features"])
