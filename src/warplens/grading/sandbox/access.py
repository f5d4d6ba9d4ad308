"""What every sandbox gets of this machine: the installed software, and a bare environment."""

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import warplens
from warplens import confinement, course_folder, temporary
from warplens.compiler import compiler_choice, nvcc
from warplens.confinement import Access
from warplens.errors import SetupError, WarplensError
from warplens.exercises import starters

_SYSTEM = "/usr/share /etc/ld.so.cache /proc/cpuinfo /sys/devices/system/cpu /dev/urandom"
_DEVICES = "/dev/null /dev/zero /dev/full"
# Only these parts of a prefix, since a course may lie beside them.
_SOFTWARE = "bin lib lib64 libexec include targets nvvm *-linux-gnu conda-meta pyvenv.cfg"
_PASSED_ON = """
    LD_LIBRARY_PATH CONDA_PREFIX CUDA_HOME CUDA_PATH SYSTEMROOT NUMBA_CPU_NAME NUMBA_CPU_FEATURES
"""
_VARIABLES = {
    "WARPLENS_BACKEND": "cpu",
    "WARPLENS_STRICT": "1",
    "WARPLENS_CORES": "1",  # each core has a submission, whose CPU time is limited
    "OPENBLAS_NUM_THREADS": "1",
    "MPLBACKEND": "agg",
    "PYTHONUTF8": "1",
}


@dataclass(frozen=True)
class Installation:
    access: Access | None  # None on a throwaway machine that has no sandbox
    variables: dict[str, str]

    @contextlib.contextmanager
    def environment(self) -> Iterator[None]:
        """A process that starts meanwhile has never had the instructor's variables."""
        own = dict(os.environ)
        os.environ.clear()
        os.environ.update(self.variables, TMPDIR=tempfile.gettempdir())
        try:
            yield
        finally:
            os.environ.clear()
            os.environ.update(own)


def find(private: Sequence[Path], is_throwaway: bool) -> Installation:
    """Raises unless there is a sandbox that hides the `private` paths, or none is needed."""
    private = [*private, *(course_folder.folder() / name for name in ("solutions", "tests"))]
    private = [path.resolve() for path in private if path.exists()]
    tools = list(_tools())
    cache = temporary.cache_root().resolve()
    variables = _VARIABLES | {
        "PATH": os.pathsep.join([*(str(tool.parent) for tool in tools), os.defpath]),
        "PYTHONPATH": os.pathsep.join(map(str, libraries := _libraries(private))),
        "WARPLENS_CACHE_DIR": str(cache),
        "MPLCONFIGDIR": str(cache / "matplotlib"),
        # Chosen once, or a judge in which NVRTC failed to load would quietly go on with clang.
        compiler_choice.VARIABLE: compiler_choice.current().name,
    }
    variables |= {name: os.environ[name] for name in _PASSED_ON.split() if name in os.environ}
    readable = [*libraries, *_software(tools)]
    if named := os.environ.get(course_folder.RECORDINGS_VARIABLE):
        readable.append(Path(named).resolve())
        variables[course_folder.RECORDINGS_VARIABLE] = str(readable[-1])
    try:
        confinement.prove()
        _refuse_to_expose(private, readable)
    except SetupError as error:
        if is_throwaway:
            return Installation(None, variables)
        raise WarplensError(
            f"Nothing was graded. {error} If this machine is a throwaway, with nothing on it to "
            "steal or spoil, add --throwaway."
        ) from None
    return Installation(Access(tuple(readable), tuple(map(Path, _DEVICES.split()))), variables)


def compiled_code() -> tuple[Path, ...]:
    """The cache's folders of our own code, each named by a hash. Others hold users' sources."""
    return tuple(temporary.cache_root().glob(f"[!.]*-{'[0-9a-f]' * 16}*"))


def _tools() -> Iterator[Path]:
    if compiler_choice.is_clang():
        yield compiler_choice.find_clang().path
    with contextlib.suppress(nvcc.MissingTool):
        yield compiler_choice.for_programs().path
    yield from map(Path, filter(None, map(shutil.which, ("g++", "nm", "addr2line"))))
    yield Path(sys.executable)


def _libraries(private: Sequence[Path]) -> list[Path]:
    """Where Python and the loader look, but for folders that are the instructor's own."""
    named = [*sys.path, *os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)]
    own = [*private, Path.cwd(), Path.home().resolve(), Path(tempfile.gettempdir()).resolve()]
    return [
        folder
        for folder in dict.fromkeys(Path(name).resolve() for name in named)
        if not any(path.is_relative_to(folder) for path in own)
        if not any(map(folder.is_relative_to, private))
    ]


def _software(tools: Sequence[Path]) -> list[Path]:
    prefixes = {Path(name) for name in ("/", "/usr", "/usr/local", sys.prefix, sys.base_prefix)}
    prefixes |= {tool.resolve().parents[1] for tool in tools}
    course = course_folder.folder()
    return [
        Path(warplens.__file__).parents[1],
        course / "kernels",
        course / "chapters" / starters.FOLDER,
        *(path for prefix in prefixes for part in _SOFTWARE.split() for path in prefix.glob(part)),
        *map(Path, _SYSTEM.split()),
    ]


def _refuse_to_expose(private: Sequence[Path], readable: Sequence[Path]) -> None:
    for folder in readable:
        for path in (*private, Path(tempfile.gettempdir()).resolve()):
            if path.is_relative_to(folder.resolve()):
                raise SetupError(
                    f"A sandbox cannot hide {path}, as students' code must read {folder}.",
                    "Move it out of that folder.",
                )
