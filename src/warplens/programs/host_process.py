"""The running program: its output, the channel whose other end is channel.cpp, and the lines
that its addresses stand for.
"""

import codecs
import contextlib
import mmap
import os
import re
import selectors
import signal
import socket
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from warplens.programs import runtime_library
from warplens.programs.executable import Executable
from warplens.programs.units import HOST_SUFFIXES
from warplens.source import Source

Write = Callable[[str], object]

_RETURN, _READ, _WRITE, _MAP, _UNMAP, _PRINT, _KEEP, _SIZE, _PROTECT, _WATCH = range(10)
_CALL = struct.Struct("<96s3Q12Q32Q")
_PER_THREAD_TWIN = re.compile("_pt(?:ds|sz)$")
_POLL_SECONDS = 0.1


class HostCall(NamedTuple):
    name: str  # as the program spells it, without what the headers' macros add
    thread: int
    words: tuple[int, ...]
    frames: tuple[int, ...]  # addresses in the executable, innermost first
    host_ms: float = 0.0  # that the host code took since the last call
    is_per_thread: bool = False  # stream 0 is the thread's own, by `--default-stream per-thread`
    clock_readings: int = 0  # that its thread has made so far


class ProgramEnded(Exception):
    """The program ended in the middle of a call, as when another thread exits."""


class BadHostMemory(Exception):
    """The program's own memory has no such range. The arguments are its address and size."""


def _unnamed_file() -> int:
    if sys.platform == "linux":
        return os.memfd_create("warplens")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _inherited() -> Iterator[int]:
    """Files that a shell opened for it, as for `<(…)`. Python's own are not inheritable."""
    for number in (int(path.name) for path in Path("/proc/self/fd").iterdir()):
        with contextlib.suppress(OSError):
            if os.get_inheritable(number):
                yield number


class HostProcess:
    """On leaving the `with`, nothing of the program is left running."""

    before_access: Callable[[int, int], None] | None = None  # gets what is to be read or written

    def __init__(
        self,
        executable: Path,
        argv: Sequence[str],
        stdin: IO[Any] | int | None,
        outputs: tuple[Write, Write] | None,
    ) -> None:
        """Without `outputs`, it writes to our own files, and gets all that we were started with."""
        self._socket, theirs = socket.socketpair()
        self._shared, self._shared_size = _unnamed_file(), 0
        pipe = subprocess.PIPE if outputs else None
        with theirs:
            self._process = subprocess.Popen(
                argv,
                executable=executable,
                stdin=stdin,
                stdout=pipe,
                stderr=pipe,
                pass_fds=(theirs.fileno(), self._shared, *(() if outputs else _inherited())),
                env=os.environ | {"WARPLENS_CHANNEL": f"{theirs.fileno()},{self._shared}"},
                start_new_session=True,
            )
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._socket, selectors.EVENT_READ)
        streams = self._process.stdout, self._process.stderr
        for stream, write in zip(streams, outputs or (), strict=False):
            assert stream is not None
            decoder = codecs.getincrementaldecoder("utf-8")("replace")
            self._selector.register(stream, selectors.EVENT_READ, (decoder, write))

    def __enter__(self) -> "HostProcess":
        return self

    def __exit__(self, *_: object) -> None:
        self._kill()
        self._selector.close()
        self._socket.close()  # which ends it, if signals are refused
        self._process.__exit__(None, None, None)
        os.close(self._shared)

    def calls(self) -> Iterator[HostCall]:
        """Each must be answered with `finish`."""
        with contextlib.suppress(ProgramEnded):
            while True:
                spelled, thread, ns, readings, *words = _CALL.unpack(self._receive(_CALL.size))
                arguments, frames = tuple(words[:12]), tuple(filter(None, words[12:]))
                name, twins = _PER_THREAD_TWIN.subn("", spelled.rstrip(b"\0").decode())
                name = name.removesuffix("_v2")
                yield HostCall(name, thread, arguments, frames, ns / 1e6, bool(twins), readings)

    def wait(self) -> int:
        """The exit status, as a shell gives it."""
        self._selector.unregister(self._socket)
        while self._process.poll() is None:
            if not self._selector.get_map():
                self._process.wait()
            self._pump(_POLL_SECONDS * bool(self._selector.get_map()))
        self._kill()  # what it started and left behind
        for _ in range(64):  # a pipe's worth; a process that escaped could write for ever
            self._pump(0)
        status = self._process.returncode
        return 128 - status if status < 0 else status

    @property
    def has_crashed(self) -> bool:
        return self._process.returncode in (-signal.SIGSEGV, -signal.SIGBUS)

    def finish(self, result: int) -> None:
        self._send(_RETURN, 0, result % 2**64)

    def read(self, address: int, size: int) -> bytearray:
        self._send(_READ, address, size)
        if not self._word():
            raise BadHostMemory(address, size)
        return self._receive(size)

    def write(self, address: int, data: Any) -> None:
        view = memoryview(data).cast("B")
        self._send(_WRITE, address, len(view))
        if not self._word():
            raise BadHostMemory(address, len(view))
        self._send_all(view)

    def put(self, address: int, layout: str, *values: float) -> None:
        self.write(address, struct.pack(f"<{layout}", *values))

    def string(self, address: int) -> str:
        found = bytearray()
        while 0 not in found:  # never past the end of a page, as the next may not exist
            found += self.read(address + len(found), 256 - (address + len(found)) % 256)
        return found.partition(b"\0")[0].decode(errors="replace")

    def is_readable(self, address: int) -> bool:
        with contextlib.suppress(BadHostMemory):
            return bool(self.read(address, 1))
        return False

    def size_of(self, address: int) -> int | None:
        """The bytes that malloc or new gave out at this very address, if that is known."""
        self._send(_SIZE, address, 0)
        size = self._word()
        return None if size == 2**64 - 1 else size

    def new_shared(self, size: int) -> tuple[mmap.mmap, int]:
        """Memory that `map` can give to the program too, and its offset for that."""
        offset = self._shared_size
        self._shared_size += (size // mmap.PAGESIZE + 1) * mmap.PAGESIZE
        os.ftruncate(self._shared, self._shared_size)
        return mmap.mmap(self._shared, self._shared_size - offset, offset=offset), offset

    def map(self, address: int, size: int, offset: int) -> bool:
        self._send(_MAP, address, size, offset)
        return bool(self._word())

    def unmap(self, address: int, size: int) -> None:
        self._send(_UNMAP, address, size)

    def protect(self, address: int, size: int, protection: int) -> None:
        self._send(_PROTECT, address, size, protection)

    def watch(self, ranges: Sequence[tuple[int, int]]) -> None:
        """The program will call `host_free` before it frees memory between a start and its end."""
        self._send(_WATCH, 0, len(ranges))
        self._send_all(b"".join(struct.pack("<2Q", *one) for one in ranges))

    def print(self, text: str) -> None:
        """Through the program's own stdout, so that it keeps its place in the output."""
        self._send(_PRINT, 0, len(data := text.encode()))
        self._send_all(data)

    def keep(self, text: str) -> int:
        """The address of a copy that lasts."""
        self._send(_KEEP, 0, len(data := text.encode()))
        self._send_all(data)
        return self._word()

    def _kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def _send(self, request: int, address: int, size: int, offset: int = 0) -> None:
        if self.before_access and request in (_READ, _WRITE):
            self.before_access(address, size)
        self._send_all(struct.pack("<4Q", request, address % 2**64, size, offset))

    def _send_all(self, data: Any) -> None:
        view = memoryview(data)
        while view:
            try:
                view = view[self._socket.send(view, socket.MSG_DONTWAIT) :]
            except BlockingIOError:  # it may be waiting for us to read its output
                self._selector.modify(self._socket, selectors.EVENT_WRITE)
                self._pump(_POLL_SECONDS)
                self._selector.modify(self._socket, selectors.EVENT_READ)
            except ConnectionError:
                raise ProgramEnded from None

    def _word(self) -> int:
        return int.from_bytes(self._receive(8), "little")

    def _receive(self, size: int) -> bytearray:
        data = bytearray(size)
        view = memoryview(data)
        while view:
            if self._pump(_POLL_SECONDS):
                try:
                    count = self._socket.recv_into(view)
                except ConnectionError:
                    count = 0
                if not count:
                    raise ProgramEnded
                view = view[count:]
            elif self._process.poll() is not None:
                raise ProgramEnded
        return data

    def _pump(self, seconds: float) -> bool:
        """Pass output on. Returns whether the channel is ready."""
        is_ready = False
        for key, _ in self._selector.select(seconds):
            if key.data is None:
                is_ready = True
                continue
            (decoder, write), chunk = key.data, os.read(key.fd, 1 << 16)
            if text := decoder.decode(chunk, final=not chunk):
                write(text)
            if not chunk:
                self._selector.unregister(key.fileobj)
        return is_ready


def _locate(program: Path, offsets: Sequence[int]) -> list[list[str]]:
    """For each address, lines that name its place, and then those where its code was inlined."""
    if sys.platform == "darwin":
        start = 1 << 32  # where macOS links a program
        addresses = (hex(start + offset) for offset in offsets)
        command = ["atos", "-fullPath", "-o", str(program), "-l", hex(start), *addresses]
    else:
        command = ["addr2line", "--addresses", "--inlines", "-e", str(program), *map(hex, offsets)]
    printed = subprocess.run(command, capture_output=True, errors="surrogateescape").stdout
    groups = re.split(r"(?m)^0x\w+\n", printed)[1:] or printed.splitlines()
    return [group.splitlines() for group in groups]


def _is_host_source(file: Path) -> bool:
    """Not a header, nor a file that nvcc wrote, nor one of the runtime library."""
    is_ours = file.resolve().parent == runtime_library.START.parent or file.stem == "forwarders"
    return file.suffix in HOST_SUFFIXES and ".cudafe1." not in file.name and not is_ours


class HostLines:
    """Lines are counted through all the files, as `Source` does; 0 is unknown."""

    def __init__(self, executable: Executable) -> None:
        self._executable = executable
        self.source = Source.of(executable.source, executable.name)
        self._known: dict[int, int] = {}
        self.lost_files: dict[str, None] = {}  # with calls in them, and no text to show

    def start_of(self, path: str) -> int | None:
        """None for a file that is not the program's own."""
        name = self._executable.names.get(Path(path).resolve())
        return None if name is None else self.source.starts[name]

    def line(self, frames: Sequence[int]) -> int:
        """The innermost that lies in the program's own files."""
        if new := [frame for frame in dict.fromkeys(frames) if frame not in self._known]:
            self._known |= dict.fromkeys(new, 0)
            for frame, places in zip(new, _locate(self._executable.path, new), strict=False):
                for place in reversed(places):
                    found = re.match(r"(?:.* \(in program\) \()?(.*):([1-9]\d*)", place)
                    if found and (start := self.start_of(found[1])) is not None:
                        line = start + int(found[2])
                        # A kernel's host side, inlined into its launch, has the kernel's lines.
                        is_stub = any(kernel.encloses(line) for kernel in self.source.kernels)
                        if not (is_stub and self._known[frame]):
                            self._known[frame] = line
                    elif found and _is_host_source(file := Path(found[1])):
                        self.lost_files[file.name] = None
        return next(filter(None, map(self._known.get, frames)), 0)
