"""`predict`'s CSV for any number of images: written in constant memory, and resumed after a kill.

Rows wait in a journal beside the output, a line of JSON for each chunk. Its name digests the model
and the columns, and each line its images' files, so a row is kept only if it would be the same.
"""

import glob
import hashlib
import itertools
import json
import logging
import os
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import joblib
import numpy as np

import fc_tf
from fc_tf.data.images.preprocess import Prepared, doubt_warnings
from fc_tf.data.readers.walk import Listing
from fc_tf.model.embed import embed_stream, warn_of_unreadable
from fc_tf.model.model import Model
from fc_tf.utils.errors import Interrupted, RunFailed, UserError
from fc_tf.utils.files import PARTIAL, locked
from fc_tf.utils.outputs import Output
from fc_tf.utils.progress import progress_bar
from fc_tf.utils.sheets import write_sheet
from fc_tf.utils.text import counted

log = logging.getLogger(__name__)

FORMAT = 1
"""The journal's. It is part of the digest in its name."""


class Chunk(NamedTuple):
    images: int
    stamp: str
    """Of their files, as they were before they were read."""
    rows: list[list[Any]]
    unreadable: list[str]
    doubted: list[tuple[str, Sequence[str]]]


@dataclass
class Tally:
    labels: Counter[Any] = field(default_factory=Counter)
    flags: Counter[str] = field(default_factory=Counter)
    """Of each column of true or false, how many rows are true."""


def write_predictions(model: Model, images: Listing, out: Output, **columns: bool) -> Tally:
    """Writes a row for each readable image, or no file if there is none.

    `columns` are the options of `Model.answers`.
    """

    def beside(role: str) -> Path:
        return out.path.with_name(f"{PARTIAL}rows-{role}-{out.path.name[-50:]}")

    job = _digest_of_job(model, columns)
    busy = UserError(f"{out.name} is in use by another process; wait, or give another `out`")
    out.path.parent.mkdir(parents=True, exist_ok=True)
    with locked(beside("lock"), busy):
        beside(job).touch()
        with beside(job).open("r+b") as journal:
            done = _resume(journal, model, images)
            try:
                for chunk in _predict(model, images, done, columns):
                    journal.write(json.dumps(chunk).encode() + b"\n")
                    journal.flush()
            except KeyboardInterrupt:
                raise Interrupted("run the same command again to go on") from None
            finally:
                if not journal.tell():
                    beside(job).unlink()
            no_features = np.zeros((0, sum(model.widths)), np.float32)
            header = ["path", *model.answers(no_features, **columns)]
            tally = _finish(journal, header, len(images), out)
        for finished in out.path.parent.glob(glob.escape(beside(job).name).replace(job, "?" * 32)):
            finished.unlink(missing_ok=True)
    return tally


def _digest_of_job(model: Model, columns: Mapping[str, bool]) -> str:
    parts = {one.name: getattr(model, one.name) for one in fields(model)}
    parts["encoders"] = [encoder.to_json() for encoder in model.encoders]
    parts |= {"engine": model.chosen_engine, "cache": None}
    return str(joblib.hash([FORMAT, fc_tf.__version__, parts, columns]))


def _resume(journal: IO[bytes], model: Model, images: Listing) -> int:
    """Cuts the journal off where it no longer holds, and returns how many images are done."""
    done, end, paths = 0, 0, iter(images)
    for chunk in _chunks(journal):
        if chunk.stamp != _joined(map(_stamp, itertools.islice(paths, chunk.images))):
            break
        again = list(model.preprocess.prepare(chunk.unreadable))
        if any(isinstance(outcome, Prepared) for outcome in again):  # An extra was installed, say.
            break
        warn_of_unreadable(again)
        done, end = done + chunk.images, journal.tell()
    journal.truncate(journal.seek(end))
    if done:
        log.info("resuming after %s", counted(done))
    return done


def _predict(
    model: Model, images: Listing, done: int, columns: Mapping[str, bool]
) -> Iterator[Chunk]:
    begun: deque[tuple[str, str]] = deque()

    def stamped() -> Iterator[str]:
        for path in itertools.islice(images, done, None):
            begun.append((path, _stamp(path)))
            yield path

    with progress_bar(None, "predicting", len(images), initial=done, unit=" images") as progress:
        for one in embed_stream(partial(model.features, keep=False), model.preprocess, stamped()):
            paths, stamps = zip(*(begun.popleft() for _ in one.readable), strict=True)
            answers = model.answers(one.features, **columns)
            cells = zip(paths, *(column.tolist() for column in answers.values()), strict=True)
            rows = [list(row) for row in cells if row[1] is not None]
            unreadable = list(itertools.compress(paths, ~one.readable))
            doubted = [pair for pair in zip(paths, one.doubts, strict=True) if pair[1]]
            yield Chunk(len(paths), _joined(stamps), rows, unreadable, doubted)
            progress.update(len(paths))


def _finish(journal: IO[bytes], header: list[str], images: int, out: Output) -> Tally:
    tally = Tally()

    def rows() -> Iterator[list[Any]]:
        missing = images
        for chunk in _chunks(journal):
            missing -= chunk.images
            for row in chunk.rows:
                tally.labels[row[1]] += 1
                tally.flags.update(itertools.compress(header, (cell is True for cell in row)))
                yield row
        if missing:  # Only on a file system without locks.
            raise RunFailed(f"another process is writing {out.name}; run the same command later")

    for warning in doubt_warnings(pair for chunk in _chunks(journal) for pair in chunk.doubted):
        log.warning("%s", warning)
    if any(chunk.rows for chunk in _chunks(journal)):
        with out.writing() as scratch:
            write_sheet(scratch, header, rows())
    return tally


def _chunks(journal: IO[bytes]) -> Iterator[Chunk]:
    """Up to the first line that a kill or a power cut has spoiled."""
    journal.seek(0)
    for line in itertools.takewhile(lambda line: line.endswith(b"\n"), journal):
        try:
            yield Chunk(*json.loads(line))
        except (ValueError, TypeError):
            return


def _stamp(path: str) -> str:
    """It differs once the file has been changed or replaced."""
    try:
        status = os.stat(path)
    except OSError:
        return path
    return f"{path}\0{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _joined(stamps: Iterable[str]) -> str:
    return hashlib.sha256(json.dumps(list(stamps)).encode()).hexdigest()[:32]
