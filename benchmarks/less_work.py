"""Ways to run less of SigLIP 2 than `fit` does, for `benchmarks.suite` to score."""

import functools
import math
from dataclasses import dataclass, fields

from fc_tf.data.images.decoder import Pixels
from fc_tf.model.engines.graph import Node
from fc_tf.model.engines.interpreter import Interpreter
from fc_tf.model.engines.litert_graph import LiteGraph
from fc_tf.model.engines.vit import Vit
from fc_tf.model.head import Floats
from fc_tf.model.model import Model

MERGED_FROM, LAST_BLOCK = 6, 10


class Merging(Vit):
    """Each two by two tokens become their mean after six blocks: 62% of the work."""

    def views(self, pixels: Node) -> list[Node]:
        pooled, tokens = self.prefix(pixels)
        return [self.last_stage(tokens), pooled]

    def _block(self, x: Node, index: int, first_only: bool = False) -> Node:
        g, (count, width) = self.graph, x.shape
        if index == MERGED_FROM:
            across = g.mean(g.reshape(x, -1, 2, width), 1)
            x = g.reshape(g.mean(g.reshape(across, math.isqrt(count) // 2, 2, -1), 1), -1, width)
        return super()._block(x, index, first_only)


class Stopping(Vit):
    """Ten blocks: 83% of the work. The mean patch replaces the output, so names are lost."""

    def views(self, pixels: Node) -> list[Node]:
        g, depths = self.graph, [self._embed(pixels)]
        for index in range(LAST_BLOCK):
            depths.append(self._block(depths[-1], index))
        pooled = self.pooled(depths[8], depths[-1])
        return [g.mean(self._patches(depths[-1]), 0), pooled]


@dataclass(frozen=True, eq=False, repr=False)
class Shortened(Model):
    way: type[Merging | Stopping] = Merging

    @classmethod
    def of(cls, way: type[Merging | Stopping], model: Model) -> "Shortened":
        return cls(**{one.name: getattr(model, one.name) for one in fields(Model)}, way=way)

    def features(self, pixels: Pixels, keep: bool = True) -> Floats:
        key = f"{self.way.__name__} {self.encoders[0].key}"
        return self.cache.rows(key, lambda images: self._network.features(images), pixels, keep)

    @functools.cached_property
    def _network(self) -> Interpreter:
        graph, (encoder,), size = LiteGraph(int8=True), self.encoders, self.preprocess.size
        views = self.way(graph, encoder, encoder.weights).views(
            graph.input((size, size, 3), "uint8")
        )
        features = graph.reshape(graph.unit(graph.concatenate(views, 0)), 1, -1)
        return Interpreter(graph.finish({"features": features}))
