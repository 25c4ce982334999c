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
from tqdm import tqdm

from fc_tf.core.errors import UserError
from fc_tf.core.files import replacing, write_json
from fc_tf.data.domain import Domain, GeneratedDomain
from fc_tf.data.images import Pixels, UnreadableImage, decode_all, resizer

FORMAT = 1
"""Part of every key, so raise it when decoding or resizing changes."""


@dataclass(frozen=True)
class Findings:
    """What decoding tells of a domain's examples, whatever the image size."""

    digests: NDArray[np.uint64]
    """Equal for examples with the same pixels."""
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
    return _decode(domain, count, lambda pixels: pixels[:0].copy(), lambda _: None)


def open_store(domain: Domain, count: int, size: int, cache_root: Path) -> Store:
    """Maps the domain's array, after building it if any of its files has changed."""
    if isinstance(domain, GeneratedDomain):
        return _generate(domain, size)
    key = _hash(chain([f"{FORMAT} {size} {count}"], map(_fingerprint, domain.files())))
    folder = cache_root / "images" / f"{_hash([domain.origin])}-{size}"
    folder.mkdir(parents=True, exist_ok=True)
    array, index = folder / f"{key}.npy", folder / f"{key}.json"
    with filelock.FileLock(folder.with_suffix(".lock")):
        try:
            return _read(array, index, key)
        except (OSError, ValueError, KeyError, EOFError):
            pass  # Absent or damaged: either way it can be made again.
        for stale in folder.iterdir():
            stale.unlink()
        findings = _write(domain, (count, size, size, 3), array)
        content = {"digests": findings.digests.tobytes().hex(), "broken": findings.broken}
        write_json(index, {"format": FORMAT, **content}, indent=None)
        return _read(array, index, key)


def _generate(domain: GeneratedDomain, size: int) -> Store:
    pixels = domain.generate()
    coloured = np.broadcast_to(pixels, (*pixels.shape[:3], 3)).copy()
    digests = np.fromiter(map(digest, coloured), np.uint64)
    if pixels.shape[1:3] != (size, size):
        from fc_tf.data.resize import resize

        pixels = resize(pixels, size).numpy()
    return Store(pixels, Findings(digests, {}), f"{domain.origin}-{size}")


def _read(array: Path, index: Path, key: str) -> Store:
    content = json.loads(index.read_bytes())
    digests = np.frombuffer(bytes.fromhex(content["digests"]), np.uint64)
    broken = {int(position): reason for position, reason in content["broken"].items()}
    return Store(np.load(array, mmap_mode="r"), Findings(digests, broken), key)


def _write(domain: Domain, shape: tuple[int, int, int, int], array: Path) -> Findings:
    """Appends to a plain file: a full disk is then an error, where a mapped one would crash."""
    needed, free = int(np.prod(shape)), shutil.disk_usage(array.parent).free
    if needed > free:
        raise UserError(
            f"caching {domain.name} needs {needed / 1e9:.1f} GB, and {array.parent} has "
            f"{free / 1e9:.1f} GB free; give another --cache_dir or a smaller --image_size"
        )
    black = np.zeros(shape[1:], np.uint8)
    with replacing(array) as scratch, scratch.open("wb") as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        return _decode(
            domain,
            shape[0],
            resizer(shape[1]),
            lambda row: file.write((black if row is None else row).tobytes()),
        )


def _decode(
    domain: Domain,
    count: int,
    shrink: Callable[[Pixels], Pixels],
    keep: Callable[[Pixels | None], object],
) -> Findings:
    findings = Findings(np.zeros(count, np.uint64), {})
    outcomes = decode_all(domain.images(), lambda pixels: (digest(pixels), shrink(pixels)))
    with tqdm(outcomes, f"reading {domain.name}", count, leave=False, disable=None) as progress:
        for position, outcome in enumerate(progress):
            if isinstance(outcome, UnreadableImage):
                findings.broken[position] = outcome.reason
                keep(None)
            else:
                findings.digests[position] = outcome[0]
                keep(outcome[1])
    return findings


def digest(pixels: Pixels) -> int:
    hashed = hashlib.sha256(str(pixels.shape).encode())
    hashed.update(pixels.data)
    return int.from_bytes(hashed.digest()[:8])


def _fingerprint(path: str) -> str:
    """The mode is there so that a file is tried again once it may be read."""
    try:
        status = os.stat(path)
    except OSError:
        return path
    return f"{path} {status.st_size} {status.st_mtime_ns} {status.st_mode}"


def _hash(texts: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for text in texts:
        digest.update(os.fsencode(text) + b"\0")
    return digest.hexdigest()[:24]
