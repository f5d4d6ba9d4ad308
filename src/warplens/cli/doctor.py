"""Check this installation, and say how to fix what is missing.

It compiles and X-rays a small kernel. The exit status is 1 if the course cannot run here.
"""

import argparse
import contextlib
import functools
import importlib.util
import json
import platform
import sys
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from importlib import metadata
from pathlib import Path
from typing import Literal

from warplens import confinement, packages, temporary
from warplens.errors import SetupError, WarplensError

_NOTEBOOK_PACKAGES = ("jupyterlab", "ipywidgets", "matplotlib", "nbval")
_SQUARES = "__global__ void squares(int* out) { out[threadIdx.x] = threadIdx.x * threadIdx.x; }"


@dataclass(frozen=True)
class Check:
    # absent: optional, and not here. warning: the course runs, with a loss. error: it does not.
    status: Literal["ok", "absent", "warning", "error", "skipped"]
    detail: str
    cure: str = ""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def main(args: argparse.Namespace) -> int:
    checks = {}
    for name, check in _examine():
        checks[name] = asdict(check)
        if not args.json:
            print(f"{check.status:8} {name:18} {check.detail}", flush=True)
            if check.cure:
                print(f"{'':27} {check.cure}")
    usable = all(check["status"] != "error" for check in checks.values())
    if args.json:
        print(json.dumps({"version": 1, "usable": usable, "checks": checks}, indent=1))
    else:
        print("\nThe course can run here." if usable else "\nThe course cannot run here as it is.")
    return 0 if usable else 1


def _examine() -> Iterator[tuple[str, Check]]:
    """Each check by its name, as it is made. Each imports what it needs, which may be broken."""
    checks: dict[str, tuple[Callable[[], Check], str]] = {  # and the check that must pass first
        "warplens": (_release, ""),
        "cupy": (_cupy, ""),
        "compiler": (_compiler, ""),
        "headers": (_headers, "compiler"),
        "executor": (_executor, "compiler"),
        "cache": (_cache, "compiler"),
        "temporary": (_temporary, ""),
        "backend": (_backend, ""),
        "card": (_card, "backend"),
        "driver": (_driver, "backend"),
        "ncu": (functools.partial(_tool, "ncu"), "backend"),
        "compute-sanitizer": (functools.partial(_tool, "compute-sanitizer"), "backend"),
        "cublas": (_cublas, "backend"),
        "notebook": (_notebook, ""),
        "programs": (_programs, "compiler"),
        "sandbox": (_sandbox, ""),
    }
    failed = set()
    for name, (check, needed) in checks.items():
        result = Check("skipped", f"needs the {needed}") if needed in failed else _guarded(check)
        if result.status == "error":
            failed.add(name)
        yield name, result


def _guarded(check: Callable[[], Check]) -> Check:
    try:
        return check()
    except SetupError as error:
        return Check("error", error.why, error.fix)
    except WarplensError as error:
        return Check("error", str(error))
    except Exception as error:
        cause = packages.explain(error)
        return Check("error", cause.why, cause.fix)


def _run(command: str) -> str:
    return f"Run `{command}`."


def _release() -> Check:
    system = f"Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    return Check("ok", f"{metadata.version('warplens')}, {system}, in {sys.prefix}")


def _cupy() -> Check:
    if sys.platform == "darwin":
        return Check("skipped", "does not exist for macOS")
    found = packages.cupys()
    if not found and _has_clang():
        cure = _run(packages.install_command("cupy", "nvrtc", "runtime", "crt", "cccl"))
        return Check("absent", "optional; only NVRTC and a GPU need it", cure)
    listed = " and ".join(f"{name} {version}" for name, version in sorted(found.items()))
    if not found:
        return Check("error", "not installed", _run(packages.install_command("cupy")))
    if len(found) > 1:
        removal = f"{packages.pip_command('uninstall')} {' '.join(sorted(found))}"
        cure = f"Run `{removal}`, then install one of them again (docs/install.md)."
        return Check("error", f"{listed} have overwritten each other", cure)
    return Check("ok", listed)


def _has_clang() -> bool:
    """Whether clang is the compiler."""
    from warplens.compiler import compiler_choice

    with contextlib.suppress(WarplensError):
        return compiler_choice.is_clang()
    return False


def _compiler() -> Check:
    from warplens.compiler import compiler_choice, nvrtc

    if not compiler_choice.is_clang():
        found = nvrtc.toolchain()
        cards = f"sm_{min(found.architectures)} to sm_{max(found.architectures)}"
        return Check("ok", f"NVRTC {found.version[0]}.{found.version[1]}, for {cards}")
    clang = compiler_choice.find_clang()
    detail = f"clang {clang.version}, {clang.path}; registers are recorded or estimated"
    if compiler_choice.asked_for() == "auto" and packages.cupys():
        try:
            nvrtc.toolchain()
        except SetupError as error:
            return Check("warning", f"{detail}. {error.why}", error.fix)
    return Check("ok", detail)


def _headers() -> Check:
    from warplens.compiler import nvrtc

    if _has_clang():
        return Check("ok", "Warplens's own, for clang; no CUB or Thrust")
    found = nvrtc.toolchain()
    if missing := found.missing_headers:
        detail = f"{', '.join(missing)} not found; some kernels will not compile"
        return Check("warning", detail, _run(packages.install_command(*missing.values())))
    return Check("ok", ", ".join(found.include_folders))


def _executor() -> Check:
    if not importlib.util.find_spec("numba"):
        cure = "Install a Python that Numba supports, or use conda (docs/install.md)."
        return Check("error", "numba is not installed, and no kernel runs without it", cure)
    import numba
    import numpy as np

    from warplens.runtime.kernel import Kernel

    out = np.zeros(32, np.int32)
    report = Kernel(_SQUARES).xray((1,), (32,), (out,))
    if report.findings or not np.array_equal(out, np.arange(32) ** 2):
        return Check("error", "a small kernel gave wrong results", "Please report this output.")
    return Check("ok", f"compiled and X-rayed a small kernel, with Numba {numba.__version__}")


def _programs() -> Check:
    from warplens.compiler import compiler_choice, nvcc

    try:
        found = compiler_choice.for_programs()
    except nvcc.MissingTool as missing:
        return Check("absent", "optional; only whole programs need more tools", str(missing))
    rest = "with g++" if isinstance(found, nvcc.Nvcc) else "with the basic runtime"
    return Check("ok", f"{found.path}, {rest}")


def _sandbox() -> Check:
    try:
        return Check("ok", f"{confinement.prove()}, for grading")
    except SetupError as error:
        return Check("absent", f"optional; only grading needs it. {error.why}", error.fix)


def _backend() -> Check:
    from warplens.runtime import backend

    found = backend.current()
    detail = f"{found.name}: {found.description.removesuffix(found.problem).strip()}"
    return Check("warning" if found.problem else "ok", detail, found.problem)


def _card() -> Check:
    from warplens.gpu import card_choice

    card_choice.card_names()  # reads every profile
    card = card_choice.chosen_card()
    source = f", from {card.profile}" if card.profile else ""
    return Check("ok", f"predictions are for the {card.name}{source}")


def _driver() -> Check:
    from warplens.gpu import driver

    if version := driver.driver_version():
        return Check("ok", f"NVIDIA's, for CUDA up to {version[0]}.{version[1]}")
    return Check("absent", "no NVIDIA driver; only a GPU needs one")


def _on_gpu() -> bool:
    from warplens.runtime import backend

    return backend.current().name == "gpu"


def _tool(name: str) -> Check:
    from warplens import gpu

    try:
        return Check("ok", gpu.find_tool(name))
    except gpu.ToolError as error:
        if _on_gpu():
            return Check("absent", "optional", str(error))
        return Check("absent", "not found; only of use with a GPU")


def _cublas() -> Check:
    from warplens.gpu import peers

    if not _on_gpu():
        return Check("skipped", "only of use with a GPU")
    if version := peers.cublas_version():
        return Check("ok", version)
    command = packages.install_command("cublas")
    return Check("absent", "optional; the ladder is timed against it", _run(command))


def _cache() -> Check:
    from warplens.executor.interpreter import jit

    folder = jit.cache_folder()
    try:
        jit.check_writable()
    except OSError as error:
        return Check(
            "warning",
            f"{folder} cannot be written ({error.strerror}), so each kernel restart compiles "
            "again what is not there",
            "Free some space there, or set WARPLENS_CACHE_DIR to a folder that you can write.",
        )
    if damaged := jit.damaged_files():
        return Check(
            "warning",
            f"{len(damaged)} of the files in {folder} cannot be used",
            "Each is rebuilt when it is next needed. You can also delete the folder.",
        )
    return Check("ok", str(folder))


def _temporary() -> Check:
    try:
        with temporary.folder() as folder:
            temporary.require_room(folder)
            return Check("ok", str(folder.parent))
    except temporary.NoRoom as error:
        return Check("warning", f"{error.why} Whole programs and grading write there.", error.fix)


def _notebook() -> Check:
    if missing := [name for name in _NOTEBOOK_PACKAGES if not importlib.util.find_spec(name)]:
        command = f"{packages.pip_command('install')} {' '.join(missing)}"
        return Check("error", f"{', '.join(missing)} not installed", _run(command))
    from jupyter_core.paths import jupyter_path

    detail = ", ".join(f"{name} {metadata.version(name)}" for name in _NOTEBOOK_PACKAGES)
    if not any(Path(folder).is_dir() for folder in jupyter_path("labextensions", "warplens")):
        cure = "Install Warplens into the environment that JupyterLab runs in."
        return Check("warning", f"{detail}; %%cuda cells are not highlighted as C++", cure)
    return Check("ok", detail)
