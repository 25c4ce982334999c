"""Any extractor, run by LiteRT. Once it is converted, TensorFlow is not imported."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from types import ModuleType
from typing import TYPE_CHECKING

from fc_tf.data.images.decoder import Pixels
from fc_tf.model.card import Block, by_branch
from fc_tf.model.engines.choice import AUTO, FLOAT32, INT8, choose
from fc_tf.model.engines.program import Program, Unconvertible
from fc_tf.model.extractor import Extractor
from fc_tf.model.feature_cache import FeatureCache, Floats
from fc_tf.model.views import Reader, joined_features
from fc_tf.utils.errors import UserError
from fc_tf.utils.isolation import load_tensorflow

if TYPE_CHECKING:
    from fc_tf.model.as_keras import Source
    from fc_tf.model.forward import Traced
    from fc_tf.model.joined import Branch


def on_engine(
    extractor: Extractor, blocks: Sequence[Block], asked: str, cache: FeatureCache
) -> Extractor:
    engine = choose(asked, blocks)
    if engine == FLOAT32:
        return extractor.exact
    return FastExtractor(extractor.exact, blocks, engine, cache, may_give_up=asked in ("", AUTO))


class FastExtractor(Extractor):
    def __init__(
        self,
        exact: Extractor,
        blocks: Sequence[Block],
        engine: str,
        cache: FeatureCache,
        may_give_up: bool,
    ) -> None:
        self._exact, self._blocks, self.engine = exact, blocks, engine
        self._cache, self._may_give_up = cache, may_give_up

    @property
    def exact(self) -> Extractor:
        return self._exact

    @property
    def identity(self) -> str:
        return self._exact.identity

    def trace(self) -> "Traced":
        return self._exact.traced

    def features(self, pixels: Pixels, cache: FeatureCache) -> Floats:
        if self.engine == FLOAT32:
            return self._exact.features(pixels, cache)
        try:
            return cache.through(self._name, lambda rows: self._run(rows, cache), pixels)
        except Unconvertible:
            if not self._may_give_up:
                raise UserError("LiteRT cannot run this model; use `engine=float32`") from None
            self.engine = FLOAT32
            return self._exact.features(pixels, cache)

    @property
    def _name(self) -> str:
        return self.identity and f"{self.engine} {self.identity}"

    @cached_property
    def _run(self) -> Callable[[Pixels, FeatureCache], Floats]:
        if len(self._blocks) <= 1:
            int8 = self.engine == INT8
            whole = Program(self._name, lambda: _convert().whole(self._source, int8), self._cache)
            return lambda pixels, _: whole(pixels)
        readers = [self._reader(*numbered) for numbered in enumerate(by_branch(self._blocks))]
        return partial(joined_features, readers)

    def _reader(self, index: int, blocks: Sequence[Block]) -> Reader:
        def branch() -> "Branch":
            return self._source.extractor.branches[index]

        tuned = self.identity and f"{self.identity} {index}"
        return reader(blocks, tuned, branch, self.engine, self._cache)

    @cached_property
    def _source(self) -> "Source":
        load_tensorflow()
        from fc_tf.model.as_keras import Source

        return Source(self._exact, self._blocks, self._cache.root)


def reader(
    blocks: Sequence[Block],
    tuned_name: str,
    branch: Callable[[], "Branch"],
    engine: str,
    cache: FeatureCache,
) -> Reader:
    """The branch in three programs, so that every model on one trunk shares the large one."""
    size, revision = blocks[0].image_size, blocks[0].revision
    name = revision and f"{engine} {revision}/{size}/views"

    def program(owner: str, part: str, convert: Callable[[], bytes]) -> Program:
        return Program(owner and f"{owner} {part}", convert, cache)

    lower = program(name, "lower", lambda: _convert().lower(branch(), engine == INT8))
    last = program(name, "last", lambda: _convert().last(branch()))
    tuned = program(tuned_name, "tuned", lambda: _convert().tuned(branch()))
    return Reader(name, size, lower, last, tuned if blocks[-1].view == "tuned" else None)


def _convert() -> ModuleType:
    load_tensorflow()
    from fc_tf.model.engines import convert

    return convert
