"""What runs an encoder: TensorFlow; or LiteRT or ONNX Runtime, which start at once.

An engine is a module that reads an encoder's description, and makes a function of one part of it:
the "whole" of a plain one; or, with intermediates, the "prefix", or the "last" or "tuned" stage
that follows it. So every model on one backbone shares the large part.
"""

import ctypes
import hashlib
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from fc_tf.data.images.decoder import Pixels
from fc_tf.data.images.resize import resize
from fc_tf.model import cluster
from fc_tf.model.backbone_files import CONVERSION, StoredWeights
from fc_tf.model.encoder import Encoder, Weights, split_prefix
from fc_tf.model.engines.vit import transformer_part
from fc_tf.model.head import Floats, unit
from fc_tf.utils.cache import Cache
from fc_tf.utils.errors import UserError
from fc_tf.utils.hardware import has_usable_gpu, lacks_vnni
from fc_tf.utils.isolation import load_tensorflow

ENGINES = "auto", "float32", "float16", "litert", "int8", "int8_avx2"
AUTO, FLOAT32, FLOAT16, LITERT, INT8, INT8_AVX2 = ENGINES
ON_TENSORFLOW, ROUNDING = (FLOAT32, FLOAT16), (INT8, INT8_AVX2)

_MIN_INT8_WIDTH = 768
"""8 bits move the features by 2 to 5%. Only a base transformer is slow enough to be worth that."""

Function = Callable[[Any], Floats]

_ready: weakref.WeakKeyDictionary[Weights, dict[tuple[str, ...], Any]] = weakref.WeakKeyDictionary()
"""What has been built from some weights, for as long as a model holds them."""
_building = threading.RLock()


def check(asked: str, encoders: Sequence[Encoder]) -> None:
    if asked in ROUNDING and not all(encoder.transformer for encoder in encoders):
        fix = "use `engine=litert` or float32"
        raise UserError(f"`engine={asked}` is for DINOv2 and SigLIP; {fix}")


def choose(asked: str, encoders: Sequence[Encoder], cache: Cache) -> str:
    """The engine that runs them on this machine."""
    return FLOAT16 if asked == AUTO and has_usable_gpu() else _without_gpu(asked, encoders, cache)


def conversions(
    encoders: Sequence[Encoder], asked: str, cache: Cache
) -> dict[str, Callable[[], bytes]]:
    """The files that let a model start at once on this kind of processor, and what makes each."""
    engine = _without_gpu(asked, encoders, cache)
    if engine in ON_TENSORFLOW:
        return {}
    return {
        _file_name(encoder, part, engine): partial(_conversion, encoder, part, engine, cache)
        for encoder in encoders
        for part in _parts(encoder)
    }


def features(encoder: Encoder, pixels: Pixels, engine: str, cache: Cache, keep: bool) -> Floats:
    """The encoder's blocks, side by side. Those in the cache are read, and `keep` adds the rest."""

    def compute(images: Pixels) -> Floats:
        if workers := cluster.current():
            return workers.features(partial(features, engine=engine, keep=False), encoder, images)
        if not encoder.intermediates:
            return _function(encoder, "whole", engine, cache)(_resized(images, encoder))
        pooled, tokens = split_prefix(prefix(encoder, images, engine, cache))
        blocks = [_function(encoder, "last", engine, cache)(tokens), *pooled.swapaxes(0, 1)]
        if encoder.tuned:
            blocks.append(_function(encoder, "tuned", engine, cache)(tokens))
        return np.hstack(list(map(unit, blocks)))

    tuned = encoder.tuned.digest if encoder.tuned else ""
    return cache.rows(f"{engine} {encoder.key} {tuned}", compute, pixels, keep)


def prefix(encoder: Encoder, pixels: Pixels, engine: str, cache: Cache) -> Floats:
    """What all stages but the last give, for `split_prefix`."""
    return _function(encoder, "prefix", engine, cache)(_resized(pixels, encoder))


def last_stage(encoder: Encoder, tokens: Floats, engine: str, cache: Cache, tuned: bool) -> Floats:
    """What the last stage, or its tuned copy, makes of a prefix's tokens."""
    return _function(encoder, "tuned" if tuned else "last", engine, cache)(tokens)


def forward_intermediates(encoder: Encoder, pixels: Pixels, stage: int) -> Floats:
    """The exact output of a stage, counted from 1: tokens, or a convolutional network's maps."""
    network = in_keras(encoder)
    run = _once(encoder.weights, (encoder.key, str(stage)), lambda: network.up_to(stage))
    return run(_resized(pixels, encoder))


def in_keras(encoder: Encoder, engine: str = FLOAT32) -> Any:
    """Its `tensorflow.Network`."""
    load_tensorflow()
    from fc_tf.model.engines.half import half_backbone_of
    from fc_tf.model.engines.tensorflow import Network, backbone_of

    build = partial(half_backbone_of if engine == FLOAT16 else backbone_of, encoder)
    return Network(encoder, _once(encoder.weights, (encoder.key, engine), build))


def _without_gpu(asked: str, encoders: Sequence[Encoder], cache: Cache) -> str:
    """Whether LiteRT can run them may take a conversion to tell."""
    if asked in ON_TENSORFLOW:
        return asked
    if not all(one.transformer or _function(one, "whole", LITERT, cache) for one in encoders):
        if asked == AUTO:
            return FLOAT32
        raise UserError("LiteRT cannot run this model; use `engine=float32`")
    if asked != AUTO:
        return asked
    if not any(one.transformer and one.width >= _MIN_INT8_WIDTH for one in encoders):
        return LITERT
    return INT8_AVX2 if lacks_vnni() and all(one.transformer for one in encoders) else INT8


def _parts(encoder: Encoder) -> list[str]:
    if not encoder.intermediates:
        return ["whole"]
    return ["prefix", "last", "tuned"] if encoder.tuned else ["prefix", "last"]


def _function(encoder: Encoder, part: str, engine: str, cache: Cache) -> Any:
    """A `Function`, or None if LiteRT's operations cannot express the network."""

    def start() -> Function | None:
        if engine in ON_TENSORFLOW:
            return in_keras(encoder, engine).function(part)
        content = _conversion(encoder, part, engine, cache)
        if engine == INT8_AVX2:
            from fc_tf.model.engines.session import Session

            return Session(content).features
        from fc_tf.model.engines.interpreter import Interpreter

        return Interpreter(content).features if content else None

    if engine in ON_TENSORFLOW:
        load_tensorflow()
    function = _once(_weights(encoder, part), (_key(encoder, part, engine),), start)
    if engine == FLOAT16:
        from fc_tf.model.engines.half import guarded

        return partial(guarded, function, partial(_function, encoder, part, FLOAT32, cache))
    return function


def _conversion(encoder: Encoder, part: str, engine: str, cache: Cache) -> bytes:
    """The engine's file: from the model's folder, or else from the cache, or else made now."""

    def convert() -> bytes:
        # The last stage stays in floats, as it is trained. It is a hundredth of the work.
        int8 = engine in ROUNDING and part in ("whole", "prefix")
        if engine == INT8_AVX2:
            from fc_tf.model.engines.runtime_graph import RuntimeGraph

            return transformer_part(RuntimeGraph(int8), encoder, part)
        from fc_tf.model.engines import litert, litert_graph

        if encoder.transformer:
            return transformer_part(litert_graph.LiteGraph(int8), encoder, part)
        return litert.by_tensorflow([in_keras(encoder)])

    weights, name = encoder.weights, _file_name(encoder, part, engine)
    carried = isinstance(weights, StoredWeights) and weights.files.read(name)
    return carried or cache.remember(_key(encoder, part, engine), convert)


def _weights(encoder: Encoder, part: str) -> Weights:
    return encoder.tuned if encoder.tuned and part == "tuned" else encoder.weights


def _key(encoder: Encoder, part: str, engine: str) -> str:
    return f"{encoder.key} {_weights(encoder, part).digest} {part} {engine}"


def _file_name(encoder: Encoder, part: str, engine: str) -> str:
    digest = hashlib.sha256(_key(encoder, part, engine).encode()).hexdigest()[:16]
    return CONVERSION.format(f"{digest}.{'onnx' if engine == INT8_AVX2 else 'tflite'}")


def _once(weights: Weights, key: tuple[str, ...], build: Callable[[], Any]) -> Any:
    with _building:
        ready = _ready.setdefault(weights, {})
        if key not in ready:
            ready[key] = build()
        return ready[key]


def _resized(pixels: Pixels, encoder: Encoder) -> Pixels:
    return np.stack([resize(image, encoder.image_size) for image in pixels])


def _forget_after_fork() -> None:
    """The interpreters' threads stayed in the parent: to use or to free one would hang."""
    global _building
    _building = threading.RLock()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(list(_ready.values())))
    _ready.clear()


os.register_at_fork(after_in_child=_forget_after_fork)
