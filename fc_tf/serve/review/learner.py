"""Two threads behind the page: one reads the images, and one updates the model as labels come."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from fc_tf.adapt.pool import Pool
from fc_tf.adapt.queries import queries
from fc_tf.adapt.update import update
from fc_tf.model.model import Model
from fc_tf.serve.review.library import Library
from fc_tf.serve.review.progress import Labelled, Trend, start_of_latest
from fc_tf.serve.review.sheet import Row, Sheet, shown
from fc_tf.utils.errors import RunFailed, UserError
from fc_tf.utils.isolation import isolated_state
from fc_tf.utils.text import first_line

log = logging.getLogger(__name__)

_QUERIES = 16
"""Enough to last several tabs until the next update."""
_GROWTH = 1.5
"""While images are being read, the model is updated each time they grow by this factor."""
_TREND_EVERY = 10
"""In labels. The trend costs a second update."""


@dataclass(frozen=True, eq=False)
class Snapshot:
    """The model after one update, and what it makes of the images. It never changes."""

    version: int
    model: Model
    labelled: Labelled
    """What it has learned."""
    answers: dict[int, tuple[str, float]]
    """By digest, the likeliest class and its probability."""
    queries: list[int]
    """Digests, the most useful first."""


class Learner:
    """Every update starts from the given model with all the labels, so an undo leaves no trace."""

    def __init__(self, model: Model, library: Library, sheet: Sheet) -> None:
        self.snapshot = Snapshot(0, model, {}, {}, [])
        self.trend: Trend | None = None
        self._problems: dict[str, str] = {}
        self._model, self._library, self._sheet = model, library, sheet
        self._changed = threading.Condition()
        self._wanted, self._done, self._is_stopping, self._judged = 1, 0, False, (0, 0)
        self._threads = [
            threading.Thread(target=self._attempt, args=["reading", self._read], daemon=True),
            threading.Thread(target=self._learn, daemon=True),
        ]

    @property
    def is_learning(self) -> bool:
        return self._done < self._wanted

    @property
    def problem(self) -> str:
        return next(filter(None, list(self._problems.values())), "")

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._is_stopping = True
        self.wake()
        for thread in self._threads:
            thread.join()

    def wake(self) -> None:
        """Asks for an update. One update serves all that asked while the last was running."""
        with self._changed:
            self._wanted += 1
            self._changed.notify_all()

    def caught_up(self) -> Snapshot:
        """Waits for a model that has learned every label so far."""
        with self._changed:
            wanted = self._wanted
            self._changed.wait_for(lambda: self._done >= wanted or self._is_stopping)
        if self.snapshot.version < wanted:
            raise RunFailed(self.problem or "the server is stopping")
        return self.snapshot

    def labelled(self, rows: tuple[Row, ...]) -> dict[int, Row]:
        digests = self._library.digests
        in_order = sorted((row for row in rows if row.label), key=lambda row: row.order)
        return {digests[row.image]: row for row in in_order if row.image in digests}

    def _read(self) -> None:
        learned_at = 0
        for chunks, _ in enumerate(self._library.read_folder(), 1):
            if self._is_stopping:
                return
            if chunks >= _GROWTH * learned_at or not self._library.unread:
                learned_at = chunks
                self.wake()

    def _learn(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self.is_learning)
            if self._is_stopping:
                return
            wanted = self._wanted
            self._attempt("learning", partial(self._update, wanted))
            with self._changed:
                self._done = wanted
                self._changed.notify_all()
            self._attempt("judging the trend", self._judge)

    def _attempt(self, job: str, work: Callable[[], None]) -> None:
        """Labelling goes on after a failure here, since the sheet does not depend on it."""
        try:
            with isolated_state(progress=False):
                work()
            self._problems[job] = ""
        except Exception as error:
            is_ours = isinstance(error, UserError | RunFailed)
            self._problems[job] = f"{job} failed: {first_line(error if is_ours else repr(error))}"
            log.warning("%s", self._problems[job])

    def _update(self, version: int) -> None:
        rows = self._sheet.rows
        for _ in self._library.read([row.image for row in rows if row.label and row.image]):
            if self._is_stopping:
                return
        if not (items := self._library.items()):
            return
        digests = np.array([item.digest for item in items], np.uint64)
        self._pool = pool = Pool.of(digests, np.stack([item.features for item in items]))
        labelled = self.labelled(rows)
        model = self._taught(labelled)
        asked = pool.digests[queries(model, pool, _QUERIES)].tolist()
        self.snapshot = Snapshot(version, model, labelled, self._answers(model), asked)

    def _judge(self) -> None:
        now = self.snapshot
        if (stage := (len(now.labelled) // _TREND_EVERY, len(now.answers))) == self._judged:
            return
        self._judged, pairs = stage, list(now.labelled.items())
        others = now.answers.keys() - now.labelled.keys()
        if (start := start_of_latest([row for _, row in pairs])) is None or not others:
            self.trend = None
            return
        before = self._answers(self._taught(dict(pairs[:start])))
        changed = np.mean([before[one][0] != now.answers[one][0] for one in others])
        names = {digest: name for digest, (name, _) in before.items()}
        self.trend = Trend.of(dict(pairs[start:]), names, float(changed))

    def _taught(self, labelled: Labelled) -> Model:
        labels = {digest: row.meaning for digest, row in labelled.items()}
        return update(self._model, self._pool, labels).model

    def _answers(self, model: Model) -> dict[int, tuple[str, float]]:
        probabilities = self._pool.through(model.require_head().probabilities)
        names = np.array(list(map(shown, model.classes)), object)[probabilities.argmax(axis=1)]
        answers = zip(names, probabilities.max(axis=1).tolist(), strict=True)
        return dict(zip(self._pool.digests.tolist(), answers, strict=True))
