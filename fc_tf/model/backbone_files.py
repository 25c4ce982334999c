"""The large files of a model's folder, which models on one backbone share as hard links.

Writing into one in place would change them all, so nothing here does, and each is held against its
checksum before it is used or passed on. Imports no TensorFlow.
"""

import json
import math
import os
import shutil
import weakref
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fc_tf.backbones.entry import Tensors
from fc_tf.model.encoder import Weights
from fc_tf.utils.cache import Cache
from fc_tf.utils.errors import UserError
from fc_tf.utils.files import read_json
from fc_tf.utils.outputs import CARD

FORMAT = 2
GRAPH = "saved_model.pb"
INDEX, DATA = "variables/variables.index", "variables/variables.data-00000-of-00001"
MANIFEST = CARD.with_name("fc_tf_weights.json")
CONVERSION = "assets.extra/fc_tf_engine_{}"
MAX_CACHED = 5
"""Backbones. Each takes room of its own only once its last model is deleted."""

_CHUNK_BYTES = 2**22


@dataclass(frozen=True, eq=False)
class StoredWeights(Weights):
    files: "BackboneFiles"


class BackboneFiles:
    """Holds them open, so that they can still be read once the folder is replaced or deleted."""

    def __init__(self, folder: Path) -> None:
        stored = read_json(folder / MANIFEST, FORMAT, ["graph", "bytes", "weights", "checksums"])
        self.folder, self.checksums = folder, stored["checksums"]
        self.graph_key, self.places = stored["graph"], stored["weights"]
        self._descriptors = {name: os.open(folder / name, os.O_RDONLY) for name in _names(folder)}
        for descriptor in self._descriptors.values():
            weakref.finalize(self, os.close, descriptor)
        data = self._descriptors.get(DATA)
        if data is None or os.fstat(data).st_size != stored["bytes"]:
            raise damaged(folder / DATA)

    @classmethod
    def cached(cls, cache: Cache, graph_key: str) -> "BackboneFiles | None":
        with suppress(OSError, UserError):
            folder = cache.folder("saved") / graph_key
            os.utime(folder)
            return cls(folder)
        return None

    def weights(self, digest: str) -> StoredWeights:
        places = self.places[digest]
        return StoredWeights(digest, lambda: self._tensors(places), self)

    def read(self, name: str) -> bytes | None:
        """None if it is missing or damaged."""
        if (descriptor := self._descriptors.get(name)) is None:
            return None
        content = os.pread(descriptor, os.fstat(descriptor).st_size, 0)
        return content if zlib.crc32(content) == self.checksums.get(name) else None

    def share(self, name: str, folder: Path) -> int | None:
        """Puts a file in `folder`. Returns its checksum, or None if it is missing or damaged."""
        descriptor = self._descriptors.get(name)
        if descriptor is None or _checksum(descriptor) != self.checksums.get(name):
            return None
        _link(self.folder / name, descriptor, folder / name)
        return int(self.checksums[name])

    def _tensors(self, places: Mapping[str, Any]) -> Tensors:
        tensors = {}
        for name, (offset, dtype, shape, checksum) in places.items():
            size = math.prod(shape) * np.dtype(dtype).itemsize
            content = os.pread(self._descriptors[DATA], size, offset)
            if zlib.crc32(content) != checksum:
                raise damaged(self.folder / DATA)
            tensors[name] = np.frombuffer(content, dtype).reshape(shape)
        return tensors


def write_manifest(
    folder: Path, graph_key: str, places: Mapping[str, Any], known: Mapping[str, int | None]
) -> None:
    """`places` say where each weight lies in `DATA`. `known` checksums spare a second reading."""

    def checksum(name: str) -> int:
        with (folder / name).open("rb") as file:
            return known.get(name) or _checksum(file.fileno())

    manifest = {
        "format": FORMAT,
        "graph": graph_key,
        "bytes": (folder / DATA).stat().st_size,
        "weights": places,
        "checksums": {name: checksum(name) for name in _names(folder)},
    }
    (folder / MANIFEST).write_text(json.dumps(manifest) + "\n")


def keep(cache: Cache, folder: Path, blank_graph: bytes) -> None:
    """Caches a folder's backbone, with a graph that holds no head.

    It needs no lock: what a kill or a rival leaves half done fails its checksums.
    """
    with suppress(OSError):
        files, root = BackboneFiles(folder), cache.folder("saved")
        entry = root / files.graph_key
        others = sorted(set(root.iterdir()) - {entry}, key=os.path.getmtime, reverse=True)
        for outdated in (entry, *others[MAX_CACHED - 1 :]):
            shutil.rmtree(outdated, ignore_errors=True)
        (entry / MANIFEST).parent.mkdir(parents=True)
        (entry / GRAPH).write_bytes(blank_graph)
        known = {name: files.share(name, entry) for name in _names(folder) if name != GRAPH}
        known[GRAPH] = zlib.crc32(blank_graph)
        write_manifest(entry, files.graph_key, files.places, known)


def damaged(file: Path) -> UserError:
    return UserError(f"{file} is incomplete or damaged; copy or export the model again")


def _names(folder: Path) -> list[str]:
    patterns = GRAPH, INDEX, DATA, CONVERSION.format("*")
    return sorted(str(path.relative_to(folder)) for one in patterns for path in folder.glob(one))


def _link(source: Path, descriptor: int, target: Path) -> None:
    """It is copied where it cannot be linked: on another disk, or once `source` is another file."""
    target.parent.mkdir(exist_ok=True)
    with suppress(OSError):
        target.hardlink_to(source.resolve())
        if os.path.samestat(target.stat(), os.fstat(descriptor)):
            return
    target.unlink(missing_ok=True)
    with target.open("xb") as file:
        file.writelines(_chunks(descriptor))


def _checksum(descriptor: int) -> int:
    checksum = 0
    for chunk in _chunks(descriptor):
        checksum = zlib.crc32(chunk, checksum)
    return checksum


def _chunks(descriptor: int) -> Iterator[bytes]:
    for offset in range(0, os.fstat(descriptor).st_size, _CHUNK_BYTES):
        yield os.pread(descriptor, _CHUNK_BYTES, offset)
