"""Files and folders that are never seen half-written, after a kill, a full disk or a race."""

import ctypes
import errno
import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from fc_tf.utils.errors import RunFailed

PARTIAL = ".partial-"
"""Begins the name of all that a writer keeps beside its output while it works."""
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_UNSUPPORTED = errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL
"""How Lustre, NFS, SMB and FUSE mounts refuse `flock` or `fsync`."""


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a free path, whose file or folder becomes `path` if the block ends well.

    Writers of one path take turns, and each clears away what a killed one left.
    """

    def beside(role: str) -> Path:
        # The end of the name, as some libraries go by the suffix, and a name may be very long.
        return path.with_name(f"{PARTIAL}{role}{path.name[-50:]}")

    def tidy() -> None:
        if previous.exists() and not path.exists():
            previous.rename(path)
        remove(previous)
        remove(scratch)

    path.parent.mkdir(parents=True, exist_ok=True)
    with locked(beside("lock-")) as is_alone:
        scratch, previous = beside("" if is_alone else f"{uuid4().hex}-"), beside("old-")
        tidy()
        try:
            yield scratch
            for written in (*scratch.rglob("*"), scratch):
                sync(written)
            if not (scratch.is_dir() and path.is_dir()):
                scratch.replace(path)
            elif not _exchange(scratch, path):
                path.rename(previous)
                scratch.rename(path)
        finally:
            tidy()


@contextmanager
def locked(path: Path, busy: Exception | None = None) -> Iterator[bool]:
    """Holds the lock file `path`, which a kill releases. Waits for it, or else raises `busy`.

    Yields False on a file system without locks, where the work goes on: a lock made of a file's
    presence would outlive a killed job, and nothing on another host could tell.
    """
    while True:
        with path.open("ab") as file:
            is_held = False
            try:
                with _where_supported():
                    fcntl.flock(file, fcntl.LOCK_EX | (fcntl.LOCK_NB if busy else 0))
                    is_held = True
            except BlockingIOError as error:
                raise (busy or error) from None
            if is_held and not _is_at(file.fileno(), path):
                continue  # Its last holder deleted it meanwhile.
            try:
                yield is_held
            finally:
                path.unlink(missing_ok=True)
            return


def sync(path: Path) -> None:
    """Waits until what was flushed to a file or folder is on the disk, if the file system can."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        with _where_supported():
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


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


def _is_at(descriptor: int, path: Path) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(descriptor), path.stat())
    return False


@contextmanager
def _where_supported() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise


def _exchange(one: Path, other: Path) -> bool:
    """Swaps two folders in one step, which only Linux can, and only on some file systems."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    if rename is None:
        return False
    return bool(rename(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE) == 0)
