"""Each domain decoded once, into an array on disk that training maps and never loads."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from fc_tf.data.fingerprint import digest
from fc_tf.data.images.copies import THUMBNAIL_SHAPE, are_blank
from fc_tf.data.images.decoder import Pixels, UnreadableImage
from fc_tf.data.images.preprocess import Prepared, Preprocess
from fc_tf.data.images.resize import resize
from fc_tf.data.readers.domain import Domain
from fc_tf.utils.cache import Cache
from fc_tf.utils.errors import UserError
from fc_tf.utils.files import locked, replacing
from fc_tf.utils.progress import progress_bar

FORMAT = 5
"""Part of every key, so raise it when decoding or resizing changes."""


@dataclass(frozen=True)
class Findings:
    """What decoding tells of a domain's rows. All but the digests are by a row's position."""

    digests: list[int] = field(default_factory=list)
    """Equal for rows with the same content."""
    blank: list[int] = field(default_factory=list)
    broken: dict[int, str] = field(default_factory=dict)
    """Why each unreadable row is so."""
    doubts: dict[int, tuple[str, ...]] = field(default_factory=dict)

    def to_bytes(self) -> bytes:
        parts = self.digests, self.blank, list(self.broken.items()), list(self.doubts.items())
        return json.dumps(parts).encode()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Findings":
        digests, blank, broken, doubts = json.loads(content)
        return cls(digests, blank, dict(broken), {row: tuple(own) for row, own in doubts})


@dataclass(frozen=True)
class Store:
    pixels: Pixels
    """One image for each row; a broken one's is black."""
    thumbnails: Pixels | None
    """To find near copies by. A generated domain needs none."""
    findings: Findings
    key: str


def open_store(domain: Domain, preprocess: Preprocess, cache: Cache) -> Store:
    """Maps the domain's array, after building it if any of its files has changed."""
    if domain.is_generated:
        return _generate(domain, preprocess.size)
    # Runs that prepare images differently must not replace each other's arrays.
    slot = text_digest([domain.origin, repr(preprocess)])
    key = text_digest(chain([f"{FORMAT} {slot} {len(domain.rows)}"], file_statuses(domain)))
    if (folder := _writable_folder(cache)) is None:
        with tempfile.TemporaryFile() as scratch:
            findings = _write(domain, preprocess, scratch, Path(tempfile.gettempdir()))
            return _mapped(scratch, preprocess.size, findings, key)
    path = folder / f"{slot}-{key}.pixels"
    with locked(folder / f"{slot}.lock"):
        with suppress(OSError, ValueError):  # Absent or damaged: it can be made again.
            findings = Findings.from_bytes(cache.get(f"findings {key}") or b"")
            if not _has_healed(domain, findings, preprocess):
                return _mapped(path, preprocess.size, findings, key)
        for stale in folder.glob(f"{slot}-{'[0-9a-f]' * len(key)}.pixels"):
            stale.unlink()
        with replacing(path) as unfinished, unfinished.open("wb") as file:
            findings = _write(domain, preprocess, file, folder)
        cache.put(f"findings {key}", findings.to_bytes())
        return _mapped(path, preprocess.size, findings, key)


def examine(domain: Domain, preprocess: Preprocess) -> Store:
    """Decodes a domain, and keeps nothing on disk. The thumbnails stand in for its pixels."""
    if domain.is_generated:
        return _generate(domain)
    thumbnails = np.zeros((len(domain.rows), *THUMBNAIL_SHAPE), np.uint8)
    findings = _decode(
        domain, preprocess, lambda row, one: np.copyto(thumbnails[row], one.thumbnail)
    )
    return Store(thumbnails, thumbnails, findings, "")


def file_statuses(domain: Domain) -> Iterable[str]:
    """For each of its files, a line that changes when the file does."""
    for path in domain.files():
        try:
            status = os.stat(path)
            yield f"{path} {status.st_size} {status.st_mtime_ns} {status.st_mode}"
        except OSError:
            yield path


def text_digest(texts: Iterable[str]) -> str:
    hashed = hashlib.sha256()
    for text in texts:
        hashed.update(os.fsencode(text) + b"\0")
    return hashed.hexdigest()[:24]


def _generate(domain: Domain, size: int = 0) -> Store:
    pixels = np.asarray(domain.images())
    digests = list(map(digest, np.broadcast_to(pixels, (*pixels.shape[:3], 3))))
    if size and pixels.shape[1:3] != (size, size):
        pixels = np.stack([resize(image, size) for image in pixels])
    return Store(pixels, None, Findings(digests), f"{domain.origin}-{size}")


def _writable_folder(cache: Cache) -> Path | None:
    with suppress(OSError):
        if cache.root and os.access(folder := cache.folder("images"), os.W_OK):
            return folder
    return None


def _record(size: int) -> np.dtype[Any]:
    return np.dtype([("pixels", "u1", (size, size, 3)), ("thumbnail", "u1", THUMBNAIL_SHAPE)])


def _mapped(file: Path | IO[bytes], size: int, findings: Findings, key: str) -> Store:
    records: NDArray[Any] = np.memmap(file, _record(size), "r", shape=len(findings.digests))
    return Store(records["pixels"], records["thumbnail"], findings, key)


def _has_healed(domain: Domain, findings: Findings, preprocess: Preprocess) -> bool:
    """A file may have failed through no fault of its own: a missing decoder, a lost connection."""
    files = [] if domain.stream else [domain.rows[row].image for row in findings.broken]
    return any(isinstance(outcome, Prepared) for outcome in preprocess.prepare(files))


def _write(domain: Domain, preprocess: Preprocess, file: IO[bytes], folder: Path) -> Findings:
    """Writes a plain file: a full disk is then an error, where a mapped one would crash."""
    record_bytes = _record(preprocess.size).itemsize
    needed, free = len(domain.rows) * record_bytes, shutil.disk_usage(folder).free
    if needed > free:
        raise UserError(
            f"caching {domain.name} needs {needed / 1e9:.1f} GB, and {folder} has "
            f"{free / 1e9:.1f} GB free; give another `cache_dir` or a smaller `image_size`"
        )

    def keep(row: int, prepared: Prepared) -> None:
        file.seek(row * record_bytes)
        file.write(prepared.pixels.tobytes() + prepared.thumbnail.tobytes())

    findings = _decode(domain, preprocess, keep)
    file.truncate(needed)
    return findings


def _decode(
    domain: Domain, preprocess: Preprocess, keep: Callable[[int, Prepared], None]
) -> Findings:
    findings, outcomes = Findings(), preprocess.prepare(domain.images())
    with progress_bar(outcomes, f"reading {domain.name}", len(domain.rows)) as progress:
        for row, outcome in enumerate(progress):
            if isinstance(outcome, UnreadableImage):
                findings.digests.append(0)
                findings.broken[row] = outcome.reason
                continue
            keep(row, outcome)
            findings.digests.append(outcome.digest)
            if are_blank(outcome.thumbnail[None])[0]:
                findings.blank.append(row)
            if outcome.doubts:
                findings.doubts[row] = outcome.doubts
    return findings
