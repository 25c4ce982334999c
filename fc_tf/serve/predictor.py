"""Answers for encoded images. Those that arrive while the network is busy form its next batch."""

import asyncio
from collections import deque
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

import joblib
import numpy as np

from fc_tf.data.images.decoder import Picture, Pixels, UnreadableImage
from fc_tf.data.images.resize import resize
from fc_tf.model.model import Model
from fc_tf.serve.metrics import Metrics
from fc_tf.utils.cache import NO_CACHE
from fc_tf.utils.errors import RunFailed
from fc_tf.utils.hardware import engine_threads
from fc_tf.utils.isolation import isolated_state, thread_pool

MAX_BATCH = 16
"""The first image of a batch waits for the last."""
MAX_DECODERS = 4
"""Each may hold an image of the largest size."""

Prediction = dict[str, Any]


class Predictor:
    """Making one builds the network and runs it, so that no request waits for that."""

    def __init__(self, model: Model, metrics: Metrics) -> None:
        self._model, self._metrics = model, metrics
        size = model.preprocess.size
        for count in {1, engine_threads()}:  # An engine may run a batch in another way.
            self._predict(np.zeros((count, size, size, 3), np.uint8))
        # The cache is not even read, or an answer's speed would tell which images it has met.
        self._model = replace(model, cache=NO_CACHE, engine=model.chosen_engine)
        self._decoders = thread_pool(min(joblib.cpu_count() + 1, MAX_DECODERS))
        self._network = thread_pool(1)
        self._waiting: deque[tuple[Pixels, Future[Prediction]]] = deque()

    async def predict(self, image: bytes) -> Prediction:
        """The columns of `Model.predict` with `details`, and any `warnings`; or an `error`."""
        picture = await asyncio.wrap_future(self._decoders.submit(self._prepare, image))
        if isinstance(picture, str):
            return {"error": picture}
        answer: Future[Prediction] = Future()
        self._waiting.append((picture.pixels, answer))
        self._network.submit(self._run_batch)
        prediction = await asyncio.shield(asyncio.wrap_future(answer))
        if picture.doubts:
            prediction["warnings"] = [f"an image {doubt}" for doubt in picture.doubts]
        return prediction

    def _prepare(self, image: bytes) -> Picture | str:
        """Or why it is unreadable. An exception's traceback would keep the image in memory."""
        try:
            picture = self._model.preprocess.read(image)
            return picture._replace(pixels=resize(picture.pixels, self._model.preprocess.size))
        except UnreadableImage as error:
            return error.reason
        except (RunFailed, MemoryError):
            return "memory ran out while decoding it; scale it down"

    def _run_batch(self) -> None:
        """It is called once for each image, so an earlier call may have taken them all."""
        batch = [self._waiting.popleft() for _ in range(min(len(self._waiting), MAX_BATCH))]
        if not batch:
            return
        pixels, answers = zip(*batch, strict=True)
        self._metrics.batch_size.observe(len(batch))
        try:
            predictions = self._predict(np.stack(pixels))
        except Exception as error:
            for answer in answers:
                answer.set_exception(error)
        else:
            for answer, prediction in zip(answers, predictions, strict=True):
                answer.set_result(prediction)

    def _predict(self, pixels: Pixels) -> list[Prediction]:
        with isolated_state():
            columns = self._model.answers(self._model.features(pixels, keep=False), details=True)
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        return [dict(zip(columns, row, strict=True)) for row in rows]
