"""What the compiler and the linker said of a program, as errors and warnings for its author."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from warplens import packages
from warplens.compiler import compiler_choice, diagnostics
from warplens.errors import CompileError, Diagnostic, SetupError, UnsupportedError, WarplensError
from warplens.source import Source, text

_MOST_NAMES = 5
_MISSING_HEADER = re.compile(
    r'(?:fatal error: |cannot open source file ")(.+)(?:: No such file|"$)', re.MULTILINE
)
_LIBRARIES = {
    "cublas": "a part of cuBLAS", "curand": "a part of cuRAND", "cufft": "cuFFT",
    "cusparse": "cuSPARSE",
    "cusolver": "cuSOLVER", "cudnn": "cuDNN", "nccl": "NCCL", "npp": "NPP", "nvrtc": "NVRTC",
    "nvml": "NVML", "nvToolsExt": "NVTX", "nvtx": "NVTX", "mpi": "MPI", "GL/": "OpenGL",
    "opencv": "OpenCV", "torch/": "PyTorch", "cu[A-Z]": "CUDA's driver API",
}  # fmt: skip


def refusal(log: str) -> WarplensError | None:
    """If compiling or linking failed for want of something that Warplens does not have."""
    if re.search("kernel launch from __device__|reference to __global__ function", log):
        return UnsupportedError(
            "A kernel launches a kernel (dynamic parallelism), which Warplens does not support."
        )
    headers = _MISSING_HEADER.findall(log)
    if any(name.startswith("nvtx3/") for name in headers) and not compiler_choice.is_clang():
        fix = f"Add them with `{packages.install_command('nvtx')}`."
        return SetupError("The program uses NVTX, whose headers are not installed.", fix)
    for name in [*headers, *undefined_names(log), *_missing_libraries(log)]:
        for start, library in _LIBRARIES.items():
            if re.match(start, name):
                return UnsupportedError(
                    f"The program uses {library} ({name}), which Warplens does not support. "
                    "It has the CUDA runtime, the main calls of cuBLAS and cuRAND, and with nvcc "
                    "Thrust, CUB and NVTX."
                )
    return None


def compile_error(log: str, name_of: Callable[[Path], str]) -> WarplensError:
    if refused := refusal(log):
        return refused
    errors = {}
    for one in diagnostics.parse(log, "error"):
        path = Path(one.file).resolve()
        if not (Path(one.file).is_absolute() and path.is_file()):
            continue
        if 0 < one.line <= len((source := Source.of(text.read_source(path))).lines):
            said = diagnostics.explained(one, "error", source, one.line)
            shown = f"{name_of(path)}, line {one.line}: {said}"
            errors[path, one.line, one.text] = Diagnostic(one.line, str(path), one.text, shown)
    advice = []
    if _MISSING_HEADER.search(log):
        advice.append("Put the header beside the file, or name its folder with -I.")
    if compiler_choice.is_clang() and re.search(r'"cuda\w+" is undef', log):
        advice.append("The compiler here is clang, with the basic CUDA runtime only.")
    if lacking := re.search(r'"((?:cublas[A-Z]|CUBLAS|curand|CURAND)\w+)" is undef', log):
        advice.append(
            f"If {lacking[1]} is spelled right and its header is included, it is a part of cuBLAS "
            "or cuRAND that Warplens does not support."
        )
    problem = diagnostics.first_few([error.shown for error in errors.values()])
    return CompileError(
        problem or diagnostics.explain_without_lines(log), advice, [*errors.values()]
    )


def link_error(log: str) -> WarplensError:
    undefined = undefined_names(log)
    if "main" in undefined:
        return CompileError("The program has no main(). To run one kernel, use `warplens xray`.")
    if refused := refusal(log):
        return refused
    if missing := _missing_libraries(log):
        return CompileError(f"The library -l{missing[0]} was not found. Name its folder with -L.")
    if undefined:
        return not_defined(undefined)
    if twice := re.search(r"multiple definition of `([^']+)'", log):
        return CompileError(f"More than one file of the program defines {twice[1]}.")
    return CompileError(f"The program could not be linked.\n{log[-1000:]}")


def not_defined(names: Sequence[str]) -> CompileError:
    return CompileError(
        f"No file of the program defines {', '.join(names[:_MOST_NAMES])}. "
        "Name all of its .cu and .cpp files."
    )


def undefined_names(log: str) -> list[str]:
    return _found(r"""[Uu]ndefined reference to [`']([^']+)'|"_?([^"]+)", referenced from""", log)


def _missing_libraries(log: str) -> list[str]:
    return _found(r"(?:cannot find|library not found for) -l([^\s:]+)|library '(.+)' not f", log)


def _found(spellings: str, log: str) -> list[str]:
    """GNU's linker and Apple's have a spelling each."""
    groups: Iterable[tuple[str, ...]] = re.findall(spellings, log)
    return list(dict.fromkeys(map("".join, groups)))


def without_assembler(log: str) -> str:
    """Without the registers and memory that ptxas is always asked to report."""
    return re.sub(r"^(?:ptxas info .*| +\d+ bytes stack frame.*)\n", "", log, flags=re.MULTILINE)
