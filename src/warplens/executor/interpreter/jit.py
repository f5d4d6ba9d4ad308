"""Compiling the executor's small functions with Numba: each on first use, and only once.

Compiled code is kept on disk, where a file that is damaged, or cannot be written, only costs a
compilation. Numba's own cache trusts its files, fails with the disk, and misses an edit to a helper
in another file. Of processes that need the same function, one compiles it and the others wait.
"""

import contextlib
import ctypes
import functools
import hashlib
import os
import pickle
import sys
import types
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import serialize
from numba.core.ccallback import CFunc
from numba.core.compiler import CompileResult
from numba.core.sigutils import normalize_signature

from warplens import temporary
from warplens.executor.interpreter import state

# Numba's records and pointers, which have no Python types.
Record = Any
Pointer = Any
Handler = Callable[[Record, Record, int, int], None]  # machine, step, registers, lanes

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
HANDLER = numba.void(
    numba.from_dtype(state.MACHINE), numba.from_dtype(state.STEP), numba.int64, numba.int64
)
_HERE = Path(__file__).parent
_SUFFIX = ".code"
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_PATIENCE_SECONDS = 30  # with another process, which may have been stopped
_PROBE_BYTES = 1 << 20  # more than any one function takes


def inner(function: Callable[..., Any], **more: Any) -> Any:
    """Mark a function that only compiled code calls."""
    options: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(**options, **more)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """The same, for one that is tiny, or has one caller: it is compiled only as part of that."""
    return inner(function, inline="always")


def specialise(function: Any, name: str, **constants: object) -> Any:
    """A copy of `function` in which the given globals have other values.

    A closure would do the same, but Numba cannot cache one that holds compiled functions.
    """
    copy = types.FunctionType(function.__code__, function.__globals__ | constants)
    copy.__name__ = copy.__qualname__ = "".join(c if c.isalnum() else "_" for c in name)
    return copy


@functools.cache
def native(function: Callable[..., Any], signature: Any = HANDLER) -> Any:
    """Compile a function that Python calls, or load it from the cache."""
    compiled: Any = CFunc(function, normalize_signature(signature), {}, dict(_OPTIONS))
    compiled._cache = CodeCache(function)
    with compiled._cache.locks:
        compiled.compile()
    return compiled


def address(function: Callable[..., Any] | None, signature: Any = HANDLER) -> int:
    """For `intrinsics.call`, or for `call` here. It is no C function: see `_prototype`."""
    return _compiled(function, signature)[0] if function else 0


@functools.cache
def _compiled(function: Callable[..., Any], signature: Any) -> tuple[int, object]:
    """The code's address, and what keeps it there."""
    dispatcher = inner(function)
    dispatcher._cache = CodeCache(function)
    with dispatcher._cache.locks:
        dispatcher.compile(signature)
    (result,) = dispatcher.overloads.values()
    return result.library.get_pointer_to_function(result.fndesc.llvm_func_name), dispatcher


def _prototype(count: int) -> Any:
    """Numba's own convention: places for a result and for an exception come first.

    A C function around each step's would double the cost of calling it, and of compiling it.
    """
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, *[ctypes.c_int64] * count)


def call(function_address: int, *arguments: int) -> None:
    place = ctypes.byref(ctypes.c_void_p())
    _prototype(len(arguments))(function_address)(place, place, *arguments)


def callback(function: Callable[..., None], count: int) -> Any:
    """A Python function of so many integers, which compiled code can call while this is kept."""
    return _prototype(count)(lambda _, __, *arguments: function(*arguments))


class CodeCache:
    """One function's file, behind the two methods that Numba asks of a cache.

    A miss locks the file, so whatever may compile must run inside `with cache.locks`.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.locks = contextlib.ExitStack()

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        path = self._path(signature, context.codegen())
        if not (content := _read(path)):
            self._lock(path)
            content = _read(path)
        return CompileResult._rebuild(context, *pickle.loads(content)) if content else None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # addresses, which hold only in this process
            return
        with contextlib.suppress(OSError):
            _write(self._path(signature, result.codegen), serialize.dumps(result._reduce()))

    def _lock(self, path: Path) -> None:
        import filelock  # it loads asyncio, which a full cache does without

        place = path.parent.with_name(f".{path.stem}.lock")
        lock = filelock.FileLock(place, thread_local=False)
        self.locks.callback(_remove, place)  # whoever comes later finds the code
        # Without the lock, the function is only compiled twice. A timeout is an OSError.
        with contextlib.suppress(OSError, NotImplementedError):
            self.locks.enter_context(lock.acquire(_PATIENCE_SECONDS, poll_interval=0.02))

    def _path(self, signature: Any, codegen: Any) -> Path:
        code, name = self._function.__code__, self._function.__qualname__
        source = Path(code.co_filename)
        closure = [cell.cell_contents for cell in self._function.__closure__ or ()]
        key = source.name, name, code.co_firstlineno, code.co_code, str(signature)
        digest = hashlib.sha256(repr((key, codegen.magic_tuple())).encode())
        digest.update(serialize.dumps(closure))
        return cache_folder(source.parent) / f"{digest.hexdigest()[:32]}{_SUFFIX}"


def cache_folder(package: Path = _HERE) -> Path:
    """Where a package's code goes. An edit to any file of the package starts a new folder."""
    return temporary.cache_root() / f"{package.name}-{_digest(package)}"


def check_writable() -> None:
    """Raises the `OSError` that storing a function would meet."""
    probe = cache_folder() / f"probe-{uuid.uuid4().hex}"
    _write(probe, os.urandom(_PROBE_BYTES))
    probe.unlink()


def damaged_files() -> list[Path]:
    return [path for path in cache_folder().glob(f"[!.]*{_SUFFIX}") if not _read(path)]


@functools.cache
def _digest(package: Path) -> str:
    digest = hashlib.sha256(f"{numba.__version__} {sys.implementation.cache_tag}".encode())
    for path in [_HERE / "jit.py", *sorted(package.rglob("[!.]*.py"))]:
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _read(path: Path) -> bytes | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    return content if hashlib.sha256(content).digest() == checksum else None


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


def _write(path: Path, content: bytes) -> None:
    temporary = path.with_name(f".{uuid.uuid4().hex}")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        temporary.write_bytes(hashlib.sha256(content).digest() + content)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
