"""Networks' outputs on disk, found again by the content of their inputs. Imports no TensorFlow.

An entry is one file that ends in its checksum. One that a kill, a power cut or a second process
left unfinished fails the check and is computed again, so there is nothing to lock or to repair.
"""

import contextlib
import hashlib
import io
import os
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fc_tf.utils.errors import UserError

FORMAT = 1
"""Part of every key, so raise it when what an engine computes changes."""
MAX_BYTES = 10 * 10**9
_CHECKSUM = 4

Floats = NDArray[np.float32]


@dataclass(eq=False)
class FeatureCache:
    root: Path | None
    most_bytes: int = MAX_BYTES
    _until_trim: int = 0

    def through(
        self,
        network: str,
        compute: Callable[[Any], Floats],
        inputs: NDArray[Any],
        keep: bool = True,
    ) -> Floats:
        """`compute(inputs)`, of which only the rows not met before are computed, and then kept.

        `network` tells the function, with its engine, from any other. If it is empty, nothing is
        cached.
        """
        if not network or self.root is None:
            return compute(inputs)
        paths = [self._folder(network) / _hash(_content(row)) for row in inputs]
        rows = [stored and np.load(io.BytesIO(stored)) for stored in map(_read, paths)]
        if missing := [index for index, row in enumerate(rows) if row is None]:
            for index, row in zip(missing, compute(inputs[missing]), strict=True):
                rows[index] = row
                if keep:
                    np.save(content := io.BytesIO(), row)
                    self._write(paths[index], content.getvalue())
        return np.array(rows)

    def file(self, name: str, make: Callable[[], bytes]) -> bytes:
        """What `make` returns, such as a converted network. It is kept like the features."""
        if not name or self.root is None:
            return make()
        path = self._folder(name) / "file"
        if (content := _read(path)) is None:
            self._write(path, content := make())
        return content

    def _folder(self, name: str) -> Path:
        assert self.root
        return self.root / "features" / _hash(f"{FORMAT} {name}".encode())

    def _trim(self, folder: Path, needed: int) -> None:
        """Deletes the entries that were used longest ago, to make room for a while."""
        self._until_trim = max(self.most_bytes // 10, needed)
        entries = []
        for path in folder.glob("*/*"):
            with contextlib.suppress(OSError):  # Another process may be trimming too.
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size, path))
        excess = sum(size for _, size, _ in entries) + self._until_trim - self.most_bytes
        for _, size, path in sorted(entries) if excess > 0 else ():
            path.unlink(missing_ok=True)
            if (excess := excess - size) <= 0:
                return

    def _write(self, path: Path, content: bytes) -> None:
        stored = content + _checksum(content)
        try:
            if self._until_trim < len(stored):
                self._trim(path.parents[1], len(stored))
            self._until_trim -= len(stored)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(stored)
        except OSError as error:
            raise UserError(
                f"cannot cache features in {self.root}: {error.strerror}; free some space there, "
                "or give another `cache_dir`"
            ) from None


NO_CACHE = FeatureCache(None)


def _content(row: Any) -> bytes:
    return row.encode(errors="replace") if isinstance(row, str) else row.tobytes()


def _read(path: Path) -> bytes | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):  # A cache that cannot be written can still be read.
        os.utime(path)
    content, checksum = stored[:-_CHECKSUM], stored[-_CHECKSUM:]
    return content if checksum == _checksum(content) else None


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content, 1).to_bytes(_CHECKSUM)  # From 1, so that zeros fail it.


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
