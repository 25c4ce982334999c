"""Scores each way to run SigLIP 2 for less, under `fit`'s head.

    python -m benchmarks.less_work SETS WORK

The arguments and the protocol are those of `benchmarks.suite`. It writes
benchmarks/results/less_work.json after each way.
"""

import argparse
import functools
import math
from collections import defaultdict
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from benchmarks.features import Features, balanced_accuracy
from benchmarks.suite import RESULTS, Scores, by_set, with_margins
from fc_tf.backbones.build import BackboneSettings
from fc_tf.data.images.decoder import Pixels
from fc_tf.data.images.preprocess import Preprocess
from fc_tf.data.readers.walk import subfolders
from fc_tf.model.encoder import Encoder
from fc_tf.model.engines import INT8
from fc_tf.model.engines.graph import Node
from fc_tf.model.engines.interpreter import Interpreter
from fc_tf.model.engines.litert_graph import LiteGraph
from fc_tf.model.engines.vit import Vit
from fc_tf.model.head import Floats
from fc_tf.model.model import Model
from fc_tf.utils.files import write_json

FORMAT = 1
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


def on_int8(model: Model) -> Model:
    return model.on_engine(INT8)


def interpolated(size: int, model: Model) -> Model:
    encoder = Encoder.pretrained(BackboneSettings.choose(model.encoders[0].backbone, size))
    encoders = (replace(encoder, intermediates=True),)
    return replace(model, preprocess=Preprocess(size), encoders=encoders)


WAYS: dict[str, dict[str, Any]] = {
    "best": {"budget": "best"},
    "default": {"budget": "default"},
    "quick": {"budget": "quick"},
    "160 px, interpolated": {"budget": "best", "change": functools.partial(interpolated, 160)},
    "best, on int8": {"budget": "best", "change": on_int8},
    "tokens merged": {"budget": "best", "change": functools.partial(Shortened.of, Merging)},
    "ten blocks": {"budget": "best", "change": functools.partial(Shortened.of, Stopping)},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path)
    parser.add_argument("work", type=Path)
    options = parser.parse_args()

    scores: Scores = defaultdict(dict)
    for name, way in WAYS.items():
        for folder in subfolders(options.sets):
            features = Features(folder, options.work, **way)
            for fold, given in features.folds():
                own = features.blended(given, names=name != "ten blocks")
                scores[name][fold] = balanced_accuracy(features.sample.labels[~given], own)
        table = with_margins(by_set(scores), "best")
        print(table.T.to_string(), flush=True)
        content = {"format": FORMAT, "balanced_accuracy": table.to_dict("index")}
        write_json(RESULTS.with_name("less_work.json"), content)


if __name__ == "__main__":
    main()
