"""Which image to ask about next, and what to do with an answer."""

import random
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fc_tf.model.model import Model
from fc_tf.serve.review.learner import Learner, Snapshot
from fc_tf.serve.review.library import Item, Library
from fc_tf.serve.review.progress import CHECK_EVERY
from fc_tf.serve.review.sheet import MODEL, RANDOM, USER, Row, Sheet, shown
from fc_tf.utils.errors import UserError
from fc_tf.utils.files import AnyPath
from fc_tf.utils.text import printable

_HOLD_SECONDS = 300
"""For how long the images that one tab was given are kept from the others."""
_SURE = 0.9
"""An answer is sure above this probability, or in the surer half: some models are never so sure."""


class Conflict(UserError):
    """The label is no longer what the page saw."""


@dataclass(frozen=True)
class Answer:
    item: Item
    label: str
    """Empty to take a label back."""
    was: str
    model_said: str
    chosen_by: str


class Session:
    def __init__(self, model: Model, images: AnyPath, labels: AnyPath) -> None:
        self.library = Library(model, images)
        source = self.library.source
        self.sheet = Sheet(labels or f"{source.root.name}_labels.csv", source, model.classes)
        self.learner = Learner(model, self.library, self.sheet)
        self._holds: dict[str, tuple[float, set[int | None]]] = {}
        self._lock = threading.Lock()

    def labelled(self) -> dict[int, Row]:
        """As the disk has them now."""
        with self._lock:
            if self.sheet.refresh():
                self.learner.wake()
        return self.learner.labelled(self.sheet.rows)

    def label_of(self, row: Row | None) -> str:
        """As the page spells it."""
        if row is None or not row.label:
            return ""
        return self.sheet.skip if row.meaning is None else shown(row.meaning)

    def next_question(self, tab: str, showing: int | None) -> tuple[Item, str] | None:
        """The image to follow the one on show, and what chose it."""
        labelled, snapshot = self.labelled(), self.learner.snapshot
        asked = sum(row.chosen_by in (MODEL, RANDOM) for row in labelled.values())
        asked += showing is not None and showing not in labelled
        with self._lock:
            left = self._unlabelled(snapshot, labelled) - {showing}
            if not left:
                return None
            left = left - self._held_from(tab) or left
            useful = [digest for digest in snapshot.queries if digest in left]
            is_check = not useful or (asked + 1) % CHECK_EVERY == 0
            digest = random.choice(list(left)) if is_check else useful[0]
            self._holds[tab] = time.monotonic() + _HOLD_SECONDS, {showing, digest}
        return self.library[digest], RANDOM if is_check else MODEL

    def sure(self, count: int, set_aside: Collection[int]) -> list[Item]:
        """The surest answers of the class that has most of them, and then of the next."""
        snapshot = self.learner.snapshot
        answers, left = snapshot.answers, self._unlabelled(snapshot, self.labelled())
        if not left:
            return []
        least = min(_SURE, np.median([probability for _, probability in answers.values()]))
        by_class = defaultdict(list)
        for digest in sorted(left - set(set_aside), key=lambda digest: -answers[digest][1]):
            if answers[digest][1] >= least:
                by_class[answers[digest][0]].append(self.library[digest])
        largest_first = sorted(by_class.values(), key=len, reverse=True)
        return [item for items in largest_first for item in items][:count]

    def record(self, answers: Sequence[Answer]) -> None:
        """All of them are on the disk when it returns, and none if it raises."""
        with self._lock:
            try:
                with self.sheet.editing() as rows:
                    self._enter(answers, rows)
            finally:  # Even after a refusal, the sheet may have been read anew.
                self.learner.wake()

    def _enter(self, answers: Sequence[Answer], rows: list[Row]) -> None:
        """Every row of an image gets its label, since `adapt` refuses an image that has two."""
        labelled, places = self.learner.labelled(tuple(rows)), defaultdict(list)
        for at, row in enumerate(rows):
            places[self.library.digests.get(row.image)].append(at)
        meanings = {label: self.sheet.meaning(label) for label in {one.label for one in answers}}
        first_turn = 1 + max((row.order for row in rows), default=0)
        for turn, answer in enumerate(answers, first_turn):
            item, meaning = answer.item, meanings[answer.label]
            label = answer.label if meaning is None else str(meaning)
            if (now := self.label_of(labelled.get(item.digest))) not in (answer.was, label):
                became = f"was labelled {now!r}" if now else "lost its label"
                raise Conflict(f"{printable(item.name)} {became} elsewhere, which stands")
            if not places[item.digest]:
                places[item.digest].append(len(rows))
                rows.append(Row(item.name, image=item.file, is_added=True))
            for at in places[item.digest]:
                rows[at] = replace(_stamped(rows[at], answer, turn), label=label, meaning=meaning)
        rows[:] = [row for row in rows if row.label or not row.is_added]

    def _unlabelled(self, snapshot: Snapshot, labelled: Collection[int]) -> set[int]:
        """Without those whose label was just taken back, until the model has forgotten it."""
        left = snapshot.answers.keys() - snapshot.labelled.keys() - set(labelled)
        return {digest for digest in left if self.library[digest].name}

    def _held_from(self, tab: str) -> set[int | None]:
        self._holds = {one: hold for one, hold in self._holds.items() if hold[0] > time.monotonic()}
        return {digest for one, (_, held) in self._holds.items() if one != tab for digest in held}


def _stamped(row: Row, answer: Answer, turn: int) -> Row:
    """A correction keeps what the model said at first: by now it has learned the old label."""
    if not answer.label:
        return replace(row, model_said="", chosen_by="", turn="")
    if row.label:
        return replace(row, chosen_by=row.chosen_by or USER)
    return replace(row, model_said=answer.model_said, chosen_by=answer.chosen_by, turn=str(turn))
