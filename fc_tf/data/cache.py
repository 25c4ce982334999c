"""Each domain decoded once, into an array on disk that training maps and never loads."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import filelock
import numpy as np
from numpy.typing import NDArray

from fc_tf.data.fingerprint import digest
from fc_tf.data.images.copies import SIDE, THUMBNAIL_SHAPE, thumbnail
from fc_tf.data.images.decoder import ImageInput, Pixels, UnreadableImage, read_all
from fc_tf.data.images.preprocess import Preprocess
from fc_tf.data.images.resize import resize
from fc_tf.data.readers.domain import Domain
from fc_tf.utils.atomic import replacing
from fc_tf.utils.errors import UserError
from fc_tf.utils.files import write_json
from fc_tf.utils.progress import progress_bar

FORMAT = 3
"""Part of every key, so raise it when decoding or resizing changes."""
_RELEASED_FORMAT = 1


@dataclass(frozen=True)
class Findings:
    """What decoding tells of a domain's examples, whatever the image size."""

    digests: NDArray[np.uint64]
    """Equal for examples with the same content."""
    thumbnails: Pixels | None
    """For the audit. A generated domain needs none."""
    broken: dict[int, str]
    """Why each unreadable example is so, by position."""


@dataclass(frozen=True)
class Store:
    pixels: Pixels
    """One row for each example; a broken one's is black."""
    findings: Findings
    key: str


def examine(domain: Domain, count: int) -> Findings:
    """Decodes the `count` examples and keeps no pixels. Needs no TensorFlow."""
    if domain.is_generated:
        return _known_by_digests(np.asarray(domain.images()))
    return _decode(
        domain, count, Preprocess(SIDE), lambda pixels: pixels[:0].copy(), lambda _: None
    )


def open_store(domain: Domain, count: int, preprocess: Preprocess, cache_root: Path) -> Store:
    """Maps the domain's array, after building it if any of its files has changed."""
    size = preprocess.size
    if domain.is_generated:
        return _generate(domain, size)
    # Runs with other sources have other windows, and must not replace each other's arrays.
    is_plain = preprocess == Preprocess(size) or not preprocess.keep_contrast
    window = [] if is_plain else [repr(preprocess)]
    version = FORMAT if preprocess.keep_contrast else _RELEASED_FORMAT
    key = _hash(chain([f"{version} {size} {count}"], window, map(_status, domain.files())))
    folder = cache_root / "images" / f"{_hash([domain.origin, *window])}-{size}"
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder.with_suffix(".lock")):
        try:
            store = _read(folder, key)
            if not _has_healed(domain, store.findings, preprocess):
                return store
        except (OSError, ValueError, KeyError, TypeError, EOFError):
            pass  # Absent or damaged: either way it can be made again.
        for stale in folder.iterdir():
            stale.unlink()
        _write(domain, count, preprocess, folder / key)
        return _read(folder, key)


def _generate(domain: Domain, size: int) -> Store:
    pixels = np.asarray(domain.images())
    findings = _known_by_digests(pixels)
    if pixels.shape[1:3] != (size, size):
        pixels = np.stack([resize(image, size) for image in pixels])
    return Store(pixels, findings, f"{domain.origin}-{size}")


def _known_by_digests(pixels: Pixels) -> Findings:
    coloured = np.broadcast_to(pixels, (*pixels.shape[:3], 3))
    return Findings(np.fromiter(map(digest, coloured), np.uint64), None, {})


def _read(folder: Path, key: str) -> Store:
    content = json.loads((folder / f"{key}.json").read_bytes())
    digests = np.frombuffer(bytes.fromhex(content["digests"]), np.uint64)
    broken = {int(position): reason for position, reason in content["broken"].items()}
    thumbnails = np.load(folder / f"{key}.thumbnails", mmap_mode="r")
    pixels = np.load(folder / f"{key}.npy", mmap_mode="r")
    if thumbnails.shape[1:] != THUMBNAIL_SHAPE:
        raise ValueError("the thumbnails are of another size")
    return Store(pixels, Findings(digests, thumbnails, broken), key)


def _has_healed(domain: Domain, findings: Findings, preprocess: Preprocess) -> bool:
    """A file may have failed through no fault of its own: a missing decoder, a lost connection."""
    if domain.stream:
        return False
    files = (domain.rows[position].image for position in findings.broken)
    outcomes = read_all(files, lambda file: preprocess.read(file).digest)
    return any(not isinstance(outcome, UnreadableImage) for outcome in outcomes)


def _write(domain: Domain, count: int, preprocess: Preprocess, stem: Path) -> None:
    """Appends to a plain file: a full disk is then an error, where a mapped one would crash."""
    shape = (count, preprocess.size, preprocess.size, 3)
    needed, free = int(np.prod(shape)), shutil.disk_usage(stem.parent).free
    if needed > free:
        raise UserError(
            f"caching {domain.name} needs {needed / 1e9:.1f} GB, and {stem.parent} has "
            f"{free / 1e9:.1f} GB free; give another `cache_dir` or a smaller `image_size`"
        )
    black = np.zeros(shape[1:], np.uint8)
    with replacing(stem.with_suffix(".npy")) as scratch, scratch.open("wb") as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        findings = _decode(
            domain,
            count,
            preprocess,
            lambda pixels: resize(pixels, preprocess.size),
            lambda row: file.write((black if row is None else row).tobytes()),
        )
    with replacing(stem.with_suffix(".thumbnails")) as scratch, scratch.open("wb") as file:
        np.save(file, np.asarray(findings.thumbnails))
    content = {"digests": findings.digests.tobytes().hex(), "broken": findings.broken}
    write_json(stem.with_suffix(".json"), {"format": FORMAT, **content}, indent=None)


def _decode(
    domain: Domain,
    count: int,
    preprocess: Preprocess,
    shrink: Callable[[Pixels], Pixels],
    keep: Callable[[Pixels | None], object],
) -> Findings:
    def work(file: ImageInput) -> tuple[int, Pixels, Pixels]:
        picture = preprocess.read(file)
        return picture.digest, thumbnail(picture.pixels), shrink(picture.pixels)

    digests = np.zeros(count, np.uint64)
    thumbnails = np.zeros((count, *THUMBNAIL_SHAPE), np.uint8)
    broken = {}
    outcomes = read_all(domain.images(), work)
    with progress_bar(outcomes, f"reading {domain.name}", count) as progress:
        for position, outcome in enumerate(progress):
            if isinstance(outcome, UnreadableImage):
                broken[position] = outcome.reason
                keep(None)
            else:
                digests[position], thumbnails[position], pixels = outcome
                keep(pixels)
    return Findings(digests, thumbnails, broken)


def _status(path: str) -> str:
    try:
        status = os.stat(path)
    except OSError:
        return path
    return f"{path} {status.st_size} {status.st_mtime_ns} {status.st_mode}"


def _hash(texts: Iterable[str]) -> str:
    hashed = hashlib.sha256()
    for text in texts:
        hashed.update(os.fsencode(text) + b"\0")
    return hashed.hexdigest()[:24]
