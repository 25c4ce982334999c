"""What comes before and after the networks, in `Graph`'s operations: for LiteRT and ONNX alike."""

import math
from collections.abc import Callable

import numpy as np

from fc_tf.data.images.intensity import Window
from fc_tf.data.images.resize import taps
from fc_tf.model.encoder import Encoder
from fc_tf.model.engines.graph import Graph, Node
from fc_tf.model.engines.litert import gain
from fc_tf.model.familiarity import Familiarity
from fc_tf.model.head import LinearHead
from fc_tf.model.model import Model

_TINY = 1e-7
"""Its logarithm is finite in half precision too."""


def windowed(graph: Graph, samples: Node, window: Window) -> Node:
    scaled = graph.apply("MUL", graph.apply("SUB", samples, window.low), gain(window))
    return graph.apply("ROUND", graph.apply("MINIMUM", graph.apply("RELU", scaled), 255))


def features(
    graph: Graph, model: Model, pixels: Node, network: Callable[[Encoder, Node], Node]
) -> Node:
    """What `network` makes of the pixels for each encoder, side by side."""
    each = [network(one, _resized(graph, pixels, one.image_size)) for one in model.encoders]
    return graph.concatenate(each, 1) if len(each) > 1 else each[0]


def answers(graph: Graph, model: Model, features: Node, details: bool = True) -> dict[str, Node]:
    """Every output, as a row. Without `details`, only those that `predict` has without."""
    if model.head is None:
        return {"features": features}
    probabilities = graph.softmax(_logits(graph, model.head, features))
    outputs = {"probabilities": probabilities}
    if details:
        known, outputs["features"] = model.out_of_distribution, features
        outputs["unfamiliarity"] = (
            _by_distance(graph, known, features) if known else _by_doubt(graph, probabilities)
        )
    if details or model.threshold is not None:
        margin = graph.apply("SUB", graph.max(probabilities, 1), model.graph_threshold)
        outputs["accepted"] = graph.apply("RELU", graph.apply("SIGN", margin))
    return outputs


def _resized(graph: Graph, pixels: Node, size: int) -> Node:
    """As `data.images` resizes, in two products: the runtimes' own resizing does not antialias."""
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


def _logits(graph: Graph, head: LinearHead, features: Node) -> Node:
    inputs = graph.apply("SUB", graph.unit(features) if head.unit_length else features, head.centre)
    return graph.dense(inputs, head.kernel.T, head.bias, exact=True)


def _by_distance(g: Graph, familiarity: Familiarity, features: Node) -> Node:
    ratios = []
    for columns, prototypes, limit in familiarity.parts:
        own = g.unit(g.part(features, slice(None), columns))
        # The greatest of (cosine - 1) / limit is minus the ratio to the nearest.
        minus_one = np.full(len(prototypes), -1 / limit)
        ratios.append(g.max(g.dense(own, prototypes / limit, minus_one, exact=True), 1))
    ratio = g.mean(g.apply("RELU", g.apply("MUL", g.concatenate(ratios, 1), -1)), 1)

    assert familiarity.head
    lead = g.max(g.centred(_logits(g, familiarity.head, features)), 1)
    doubt = g.apply("RELU", g.apply("ADD", g.apply("MUL", lead, -1 / familiarity.usual_lead), 1))
    ratio = g.apply("MUL", ratio, g.apply("ADD", g.apply("MUL", doubt, 0.5), 0.7))
    return g.apply("DIV", ratio, g.apply("ADD", ratio, 1))


def _by_doubt(g: Graph, probabilities: Node) -> Node:
    classes = probabilities.shape[1]
    logs = g.apply("LOG", g.apply("MAXIMUM", probabilities, _TINY))
    mean = g.mean(g.apply("MUL", probabilities, logs), 1)
    evenness = g.apply("MUL", mean, -classes / math.log(max(classes, 2)))
    return g.apply("SQUARE", g.apply("SQUARE", g.apply("SQUARE", evenness)))
