"""Files and folders that are never seen half-written, after a kill, a full disk or a race."""

import ctypes
import errno
import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fc_tf.utils.errors import RunFailed

PARTIAL = ".partial-"
"""Begins the name of all that a writer keeps beside its output while it works."""
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a free path, whose file or folder becomes `path` if the block ends well.

    Writers of one path take turns, and each clears away what a killed one left.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    # The end of the name, as some libraries go by the suffix, and a name may be as long as can be.
    scratch, previous, lock = (
        path.with_name(f"{PARTIAL}{role}{path.name[-50:]}") for role in ("", "old-", "lock-")
    )

    def tidy() -> None:
        if previous.exists() and not path.exists():
            previous.rename(path)
        remove(previous)
        remove(scratch)

    with _locked(lock):
        tidy()
        try:
            yield scratch
            for written in (*scratch.rglob("*"), scratch):
                _sync(written)
            if not (scratch.is_dir() and path.is_dir()):
                scratch.replace(path)
            elif not _exchange(scratch, path):
                path.rename(previous)
                scratch.rename(path)
        finally:
            tidy()


@contextmanager
def watching_disk(advice: str) -> Iterator[None]:
    """Turns a full disk, met by Python or by a library, into one line."""
    try:
        yield
    except Exception as error:
        if isinstance(error, RunFailed) or not is_full_disk(error):
            raise
        raise RunFailed(f"the disk is full; {advice}") from None


def is_full_disk(error: Exception) -> bool:
    codes = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
    return any(os.strerror(code) in str(error) for code in codes)


def remove(path: Path) -> None:
    """Deletes a file or a folder, if there is one."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """A lock that leaves no file behind, which filelock's does."""
    while True:
        with path.open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if not _is_at(file.fileno(), path):
                continue  # Its last holder deleted it meanwhile.
            try:
                yield
            finally:
                path.unlink(missing_ok=True)
            return


def _is_at(descriptor: int, path: Path) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(descriptor), path.stat())
    return False


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _exchange(one: Path, other: Path) -> bool:
    """Swaps two folders in one step, which only Linux can, and only on some file systems."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    if rename is None:
        return False
    return bool(rename(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE) == 0)
