"""What is kept between builds. Where it cannot be read or written, everything is built anew."""

import contextlib
import hashlib
import os
import shutil
import uuid
from collections.abc import Iterable
from pathlib import Path

from warplens.temporary import cache_root

_MOST_UNITS = 200
_SEAL = "seal"


def key(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:24]


def contents(paths: Iterable[Path]) -> str:
    """A key for what these files hold now."""
    digest = hashlib.sha256()
    for path in paths:
        with contextlib.suppress(OSError):
            digest.update(path.read_bytes())
        digest.update(b"\0")
    return digest.hexdigest()[:24]


def tools(compiler: Path) -> list[object]:
    """What changes when this compiler or g++ is replaced, or is told to work differently."""
    paths = [Path(shutil.which(tool) or compiler).resolve() for tool in (compiler, "g++")]
    settings = (item for item in os.environ.items() if item[0].endswith(("CPATH", "INCLUDE_PATH")))
    flags = (item for item in os.environ.items() if item[0].startswith(("NVCC_", "SDKROOT")))
    return [*((path, path.stat().st_mtime_ns) for path in paths), *sorted([*settings, *flags])]


def read_unit(name: str) -> bytes:
    with contextlib.suppress(OSError):
        os.utime(path := cache_root() / "units" / name)  # so that it is among the last to go
        checksum, _, data = path.read_bytes().partition(b"\n")
        return data if checksum == _checksum(data) else b""
    return b""


def write_unit(name: str, data: bytes) -> None:
    """Only the user may read it, as it holds the source."""
    folder = cache_root() / "units"
    with contextlib.suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        (folder / name).write_bytes(b"\n".join([_checksum(data), data]))
        for old in sorted(folder.iterdir(), key=os.path.getmtime)[:-_MOST_UNITS]:
            old.unlink()


def _checksum(data: bytes) -> bytes:
    """It tells a file that is damaged, or is still being written."""
    return hashlib.sha256(data).hexdigest().encode()


def seal(folder: Path, *facts: object) -> None:
    """Note what a finished folder holds, and the facts that it was made from."""
    (folder / _SEAL).write_bytes(_state(folder, facts))


def is_intact(folder: Path, *facts: object) -> bool:
    """Whether it is still as it was sealed, with the same facts."""
    with contextlib.suppress(OSError):
        return (folder / _SEAL).read_bytes() == _state(folder, facts)
    return False


def _state(folder: Path, facts: object) -> bytes:
    held = []
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in [*folders, *files] if name != _SEAL):
            content = path.readlink() if path.is_symlink() else contents([path])
            held.append((str(path.relative_to(folder)), content, os.access(path, os.X_OK)))
    return key(facts, sorted(held)).encode()


def keep_folder(made: Path, home: Path) -> None:
    """Copy it there, whole or not at all. It takes the place of a damaged one."""
    partial = home.with_name(f".{home.name}.{uuid.uuid4().hex}")
    with contextlib.suppress(OSError):
        shutil.copytree(made, partial, symlinks=True)
        seal(partial)
        if home.exists() and not is_intact(home):
            shutil.rmtree(home)
        partial.rename(home)
    shutil.rmtree(partial, ignore_errors=True)
