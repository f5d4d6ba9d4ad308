"""The library that takes the place of NVIDIA's: the C++ files of this folder, and for each other
call that a header declares, a function that forwards it to Python.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from warplens import temporary
from warplens.compiler import nvcc
from warplens.errors import CompileError
from warplens.programs import cache
from warplens.programs.units import INCLUDE, Compiler

# What a program may name after -l. A call that the library lacks is refused by its own name.
STANDS_FOR = (
    *("cudart", "cudadevrt", "cuda", "culibos"),
    *("cublas", "cublasLt", "curand", "nvToolsExt", "nvtx3interop"),
    *("cufft", "cusparse", "cusolver"),  # Makefiles often name these without using them
)
SYSTEM_LIBRARIES = ("-lm", "-ldl", "-lpthread")
START = Path(__file__).resolve().with_name("start.cpp")

_DECLARED = re.compile(r"\b(?:cuda|cublas|curand)[A-Z]\w+(?=\s*\()")
_UNDECLARED = (  # the compiler itself writes these calls
    *("__cudaRegisterFatBinary", "__cudaRegisterFatBinaryEnd", "__cudaUnregisterFatBinary"),
    *("__cudaRegisterFunction", "__cudaRegisterVar", "__cudaRegisterManagedVar"),
    *("__cudaInitModule", "__cudaRegisterTexture", "__cudaRegisterSurface"),
)
_FORWARDERS = """#include <stdint.h>
using W = uint64_t;
extern "C" W warplens_call(const char* name, const W* words);
#define FORWARD(name) \\
    extern "C" [[gnu::weak]] W name(W a, W b, W c, W d, W e, W f, W g, W h) { \\
        W all[12] = {a, b, c, d, e, f, g, h}; return warplens_call(#name, all); }
"""


def version() -> str:
    """A program can be served only by the Warplens whose library it was linked with."""
    files = [*START.parent.glob("*.c*"), *START.parent.glob("*.inc"), *START.parent.glob("*.h")]
    ours = [Path(__file__), *INCLUDE.rglob("*")]
    return cache.contents(sorted([*files, *ours]))


def objects(compiler: Compiler, folder: Path) -> list[Path]:
    """From the cache, or else compiled in this temporary folder."""
    # start.cpp comes first, as macOS runs constructors in the order of the files.
    first = [START, START.with_name("channel.cpp")]
    sources = [
        *dict.fromkeys([*first, *sorted(START.parent.glob("*.cpp"))]),
        Path("forwarders.cpp"),
    ]
    names = [f"{source.stem}.o" for source in sources]
    headers = [one / "cuda_runtime_api.h" for one in compiler.header_folders]
    key = cache.key(version(), cache.tools(compiler.path), cache.contents(headers))
    home = temporary.cache_root() / f"runtime-{key}"
    if cache.is_intact(home):
        return [home / name for name in names]
    (made := folder / "runtime").mkdir()
    command = [*compiler.plain, "-std=c++17", "-fPIC", "-w", "-I", INCLUDE]
    calls = sorted({*_declared(command, made), *_UNDECLARED})
    (made / sources[-1]).write_text(_FORWARDERS + "".join(f"FORWARD({one})\n" for one in calls))
    run([*command, "-c", *sources], made)
    cache.keep_folder(made, home)
    return [made / name for name in names]


def _declared(command: list[str | Path], folder: Path) -> list[str]:
    """Macros rename some calls, and do so otherwise if each thread has a default stream."""
    headers = ["cuda_runtime_api.h", *sorted(header.name for header in INCLUDE.glob("cu*.h"))]
    (folder / "all.cpp").write_text("".join(f"#include <{header}>\n" for header in headers))
    choices = (f"-{flag}CUDA_API_PER_THREAD_DEFAULT_STREAM" for flag in "UD")
    texts = [run([*command, choice, "-E", "all.cpp"], folder) for choice in choices]
    return _DECLARED.findall("\n".join(texts))


def run(command: Sequence[str | Path], folder: Path) -> str:
    succeeded, log = nvcc.run_tool(command, folder)
    if not succeeded:
        raise CompileError(
            f"{Path(command[0]).name} failed on Warplens's own files.\n{log[-1000:]}"
        )
    return log
