"""The cache's folder, and temporary ones. A full one is named as the cause when a tool fails.

A folder's owner holds a lock beside it, which the system releases if the owner is killed. So a
folder whose lock can be taken was left behind, and the next one to need a folder removes it.
"""

import contextlib
import errno
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from warplens.errors import SetupError

_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_PREFIX = "warplens-scratch-"
_MEGABYTES = 8  # what compiling a small program takes


class NoRoom(SetupError):
    """Temporary files cannot be written."""


def cache_root() -> Path:
    """Where compiled code is kept between runs."""
    given = os.environ.get("WARPLENS_CACHE_DIR")
    return Path(given or platformdirs.user_cache_dir("warplens")).absolute()


@contextlib.contextmanager
def folder() -> Iterator[Path]:
    """A new one, which is removed afterwards. Raises `NoRoom` if there is none, or it fills up."""
    with contextlib.ExitStack() as stack:
        try:
            made = Path(tempfile.gettempdir(), _PREFIX + uuid.uuid4().hex).resolve()
            stack.enter_context(_owning(made))
            made.mkdir(mode=0o700)
        except OSError as error:
            raise NoRoom(
                f"No temporary folder can be made: {error.strerror}.",
                "Free some space, or set TMPDIR to a folder that you can write.",
            ) from None
        _remove_abandoned(beside=made)
        try:
            yield made
        except OSError as error:
            if error.errno in _FULL:  # which may also be of another disk
                require_room(made)
            raise


def lock_beside(path: Path) -> Path:
    return path.with_suffix(".lock")


@contextlib.contextmanager
def _owning(path: Path) -> Iterator[None]:
    """Removes the folder afterwards. Raises `TimeoutError` if it has an owner already."""
    import filelock  # slow to load

    lock = filelock.FileLock(lock_beside(path), timeout=0)
    with lock:
        try:
            yield
        finally:
            shutil.rmtree(path, ignore_errors=True)
            with contextlib.suppress(OSError):  # on Windows, releasing it removes it
                Path(lock.lock_file).unlink()


def _remove_abandoned(beside: Path) -> None:
    for path in beside.parent.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            if path != beside and path.is_dir() and path.lstat().st_uid == beside.stat().st_uid:
                with _owning(path):
                    pass


def require_room(where: Path, megabytes: int = _MEGABYTES) -> None:
    """Raises `NoRoom` unless a file of that size can be written in this temporary folder."""
    try:
        with tempfile.TemporaryFile(dir=where) as probe:
            for _ in range(megabytes):
                probe.write(bytes(1 << 20))
    except OSError as error:
        if error.errno == errno.EFBIG:
            why = "A temporary file cannot be written, as the size of files is limited."
            raise NoRoom(why, "Raise that limit, which `ulimit -f` shows.") from None
        raise NoRoom(
            f"The temporary folder {tempfile.gettempdir()} has too little room: {error.strerror}.",
            "Free some space there, or set TMPDIR to another folder.",
        ) from None
