"""Local files: their paths, writes that no kill, full disk or race leaves half done, and JSON."""

import ctypes
import errno
import fcntl
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4
from zipfile import BadZipFile

from fc_tf.utils.errors import RunFailed, UserError

AnyPath = str | os.PathLike[str]

# One slash is enough, since `Path` drops the second.
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:/")
_PLAIN = re.compile(r"[\w /.,+=-]*")

PARTIAL = ".partial-"
"""Begins the name of all that a writer keeps beside its output while it works."""
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_UNSUPPORTED = errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL
"""How Lustre, NFS, SMB and FUSE mounts refuse `flock` or `fsync`."""


def local_path(given: AnyPath, keyword: str) -> Path:
    """The path that a keyword, such as "out", was given. A URL is refused."""
    text = os.fspath(given)
    if _URL.match(text):
        raise UserError(f"`{keyword}={text}` is a URL; give a local path, or mount the storage")
    return Path(os.path.expanduser(text))


@contextmanager
def for_tensorflow(folder: Path) -> Iterator[str]:
    """A name for `folder`, which need not exist yet, to give to `tf.saved_model.save` or `load`.

    TensorFlow reads `[`, `*` and `?` in a path as a pattern, so such a folder gets a link.
    """
    folder = folder.absolute()
    if _PLAIN.fullmatch(str(folder)):
        yield str(folder)
        return
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="fc_tf-") as links:
        link = Path(links, "model")
        link.symlink_to(folder)
        yield str(link)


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


def leftovers(folder: Path, *names: str) -> list[Path]:
    """What writers of these names keep in `folder`. Unless they are at work, they were killed."""
    return [path for path in folder.glob(f"{PARTIAL}*") if path.name.endswith(names)]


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


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Mapping[str, Any], indent: int | None = 1) -> None:
    write_text(path, json.dumps(content, indent=indent, allow_nan=False) + "\n")


def read_json(path: Path, newest_format: int, keys: Iterable[str] = ()) -> dict[str, Any]:
    """The content of a file of ours, which must have `keys`."""
    with naming_damage(path):
        content = json.loads(path.read_bytes())
        version = content.get("format") if isinstance(content, dict) else None
        check_format(path, version, newest_format)
        for key in keys:
            if key not in content:
                raise KeyError(key)
    return dict(content)


@contextmanager
def reading_json(path: Path, newest_format: int) -> Iterator[dict[str, Any]]:
    """Yields the content. What the block then finds missing or misshapen is blamed on the file."""
    with naming_damage(path):
        yield read_json(path, newest_format)


@contextmanager
def naming_damage(path: Path) -> Iterator[None]:
    """Turns a failure to read or to interpret a stored file into one line that names it."""
    try:
        yield
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror or error}") from None
    except (LookupError, TypeError, ValueError, AttributeError, EOFError, BadZipFile) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).split("\n")[0]
        raise UserError(
            f"cannot read {path}, which is damaged ({cause}); restore it, or make it again"
        ) from error


def check_format(path: Path, version: object, newest_format: int) -> None:
    if type(version) is not int or version < 1:
        raise UserError(f"{path} has no format version, so it is not a file that fc_tf wrote")
    if version > newest_format:
        raise UserError(f"{path} has format {version}, newer than {newest_format}; upgrade fc_tf")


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
