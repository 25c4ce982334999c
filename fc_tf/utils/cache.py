"""The one cache on disk. It is private to its user, and deletes only entries that it wrote.

Nothing in it is needed: where it is damaged, full or read-only, the value is computed again.
"""

import hashlib
import io
import os
import sqlite3
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import diskcache
import numpy as np
import platformdirs
from numpy.typing import NDArray

from fc_tf.utils.files import AnyPath, local_path

FORMAT = 3
"""Part of the folder's name. Raise it when an entry's meaning changes."""
MAX_BYTES = 10 * 10**9
_CHECKSUM_BYTES = 4


def cache_root(cache_dir: AnyPath | None = None) -> Path:
    try:
        return local_path(cache_dir or platformdirs.user_cache_dir("fc_tf"), "cache_dir")
    except RuntimeError:  # A container's user may have no home. Then nothing can be cached.
        return Path(os.devnull)


@dataclass(frozen=True)
class Cache:
    root: Path | None
    """None keeps nothing."""
    max_bytes: int = MAX_BYTES
    """Past it, what was used longest ago is deleted."""

    def folder(self, name: str) -> Path:
        """One that is the cache's alone, and that no other user can enter."""
        if self.root is None:
            raise FileNotFoundError("there is no cache")
        own = self.root / f"fc_tf-{FORMAT}"
        own.mkdir(0o700, parents=True, exist_ok=True)
        (own / name).mkdir(exist_ok=True)
        return own / name

    def get(self, key: str) -> bytes | None:
        with self._forgiving():
            stored = self._entries.get(_digest(os.fsencode(key)), b"")
            content, checksum = stored[:-_CHECKSUM_BYTES], stored[-_CHECKSUM_BYTES:]
            if checksum == _checksum(content):  # A power cut can leave a large entry short.
                return bytes(content)
        return None

    def put(self, key: str, content: bytes) -> None:
        with self._forgiving():
            self._entries[_digest(os.fsencode(key))] = content + _checksum(content)

    def remember(self, key: str, make: Callable[[], bytes]) -> bytes:
        if (content := self.get(key)) is None:
            self.put(key, content := make())
        return content

    def rows(
        self, key: str, compute: Callable[[Any], NDArray[Any]], inputs: NDArray[Any], keep: bool
    ) -> NDArray[Any]:
        """`compute(inputs)`, run only on the rows whose content it has not met under `key`."""
        if self.root is None:
            return compute(inputs)
        keys = [f"{key} {_digest(_content(row))}" for row in inputs]
        rows = [stored and np.load(io.BytesIO(stored)) for stored in map(self.get, keys)]
        if missing := [index for index, row in enumerate(rows) if row is None]:
            for index, row in zip(missing, compute(inputs[missing]), strict=True):
                rows[index] = row
                if keep:
                    np.save(content := io.BytesIO(), row)
                    self.put(keys[index], content.getvalue())
        return np.array(rows)

    @cached_property
    def _entries(self) -> Any:
        options = {"size_limit": self.max_bytes, "eviction_policy": "least-recently-used"}
        return diskcache.Cache(self.folder("entries"), **options)

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        with suppress(OSError, diskcache.Timeout):
            try:
                yield
            except sqlite3.OperationalError:  # The file system's fault, and not the file's.
                pass
            except sqlite3.DatabaseError:
                vars(self).pop("_entries", None)
                folder = self.folder("entries")
                for damaged in (*folder.glob("cache.db*"), *folder.glob("??/??/*.val")):
                    damaged.unlink()


NO_CACHE = Cache(None)


def _content(row: Any) -> bytes:
    return row.encode(errors="replace") if isinstance(row, str) else row.tobytes()


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content, 1).to_bytes(_CHECKSUM_BYTES)  # From 1, so that zeros fail it.


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
