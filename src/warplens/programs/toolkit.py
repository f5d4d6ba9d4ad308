"""What `warplens shell` puts in the place of a CUDA toolkit: a folder, and variables that name it.

bin/      our nvcc, the tools that Makefiles ask about the card, and g++ and ld with options
include/  the compiler's headers and ours
lib64/    our runtime library, under each name that it stands for
"""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from warplens import json_files, packages, temporary
from warplens.cards import H100
from warplens.compiler import compiler_choice, nvcc
from warplens.errors import SetupError, WarplensError
from warplens.gpu.card_choice import chosen_card
from warplens.programs import cache, executable, runtime_library, units
from warplens.timing.card_timings import figure

XRAY_VARIABLE = "WARPLENS_XRAY"
_PYTHON = (sys.executable, "-P", "-m", "warplens.cli._toolkit")
_HEADER_PATHS = ("C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
# Where g++ looks for ld, headers and libraries.
_SEARCHED = {
    "COMPILER_PATH": "bin", **dict.fromkeys(_HEADER_PATHS, "include"), "LIBRARY_PATH": "lib64",
}  # fmt: skip
_HOST_TOOLS = ("ld", "g++", "gcc", "c++", "cc")
_HOST_COMPILER = Path(__file__).resolve().with_name("host_compiler.sh")
_FOR_A_GPU = ("compute-sanitizer", "cuda-memcheck", "nvprof", "ncu", "nv-nsight-cu-cli", "nsys")


def variables(has_gpu: bool, is_xray: bool) -> dict[str, str]:
    """Those to set. With a GPU, they only lead to NVIDIA's nvcc, headers and libraries."""
    compiler = compiler_choice.for_programs()
    if has_gpu:
        wheels = packages.in_wheels(f"{compiler.root.name}/lib")
        libraries = [*_with_plain_names(wheels), compiler.root / "lib"]
        paths = {"PATH": [compiler.path.parent]}
        paths |= dict.fromkeys(["LIBRARY_PATH", "CMAKE_LIBRARY_PATH"], libraries)
        # The first is stored in a program, unless its Makefile gives an -rpath of its own.
        paths |= dict.fromkeys(["LD_RUN_PATH", "LD_LIBRARY_PATH"] if wheels else [], wheels)
        paths |= dict.fromkeys(_HEADER_PATHS, [*compiler.header_folders])
        settings = {}
    else:
        home = _folder(compiler)
        paths = {name: [home / part] for name, part in ({"PATH": "bin"} | _SEARCHED).items()}
        settings = {
            **dict.fromkeys(["CUDA_HOME", "CUDA_PATH"], str(home)),
            "CUDACXX": str(home / "bin" / "nvcc"),
            "WARPLENS_BACKEND": "cpu",
            XRAY_VARIABLE: str(int(is_xray)),
        }
    for name, folders in paths.items():
        settings[name] = os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(name)]))
    return settings


def _with_plain_names(folders: Sequence[Path]) -> list[Path]:
    """These, and one of links: a wheel has libcudart.so.13 only, which -lcudart misses."""
    files = [file for folder in folders for file in sorted(folder.glob("lib*.so.*"))]
    links = temporary.cache_root() / f"links-{cache.key(files)}"
    if not cache.is_intact(links):
        with temporary.folder() as made:
            for name, file in {one.name.partition(".so.")[0]: one for one in files[::-1]}.items():
                (made / f"{name}.so").symlink_to(file)
            cache.keep_folder(made, links)
    return [links, *folders]


def _folder(compiler: units.Compiler) -> Path:
    """Its path lasts through upgrades, as CMake remembers it."""
    if sys.platform != "linux":
        raise nvcc.MissingTool("`warplens shell` needs Linux. Here, use `warplens run`.")
    home = temporary.cache_root() / f"toolkit-{cache.key(sys.executable, compiler.name)}"
    others = [one for one in os.get_exec_path() if not Path(one).is_relative_to(home.parent)]
    tools = {name: shutil.which(name, path=os.pathsep.join(others)) for name in _HOST_TOOLS}
    ours = cache.contents([Path(__file__), Path(units.__file__)])
    # The folder names these by their paths, and the same files may be installed elsewhere.
    named = home, _HOST_COMPILER, units.INCLUDE, compiler, compiler.header_folders, tools
    facts = runtime_library.version(), ours, named
    try:
        home.parent.mkdir(parents=True, exist_ok=True)
        with json_files.locked(home):
            if not cache.is_intact(home, facts):
                shutil.rmtree(home, ignore_errors=True)
                _write_tools(home, compiler, tools)
                _write_headers(home / "include", compiler)
                _write_libraries(home / "lib64", compiler)
                (home / "nvvm" / "libdevice").mkdir(parents=True)  # by which CMake knows a toolkit
                cache.seal(home, facts)
    except OSError as error:
        raise SetupError(
            f"`warplens shell` cannot write {home}: {error.strerror}.",
            "Set WARPLENS_CACHE_DIR to a folder that you can write.",
        ) from None
    return home


def _write_tools(home: Path, compiler: units.Compiler, host_tools: dict[str, str | None]) -> None:
    commands = {
        "nvcc": ["env", f"WARPLENS_COMPILER={compiler.name}", *_PYTHON, "nvcc", str(home)],
        "nvidia-smi": [*_PYTHON, "nvidia-smi"],
        "__nvcc_device_query": ["printf", H100.arch.removeprefix("sm_")],
    }
    commands |= {name: [*_PYTHON, "needs-a-gpu", name] for name in _FOR_A_GPU}
    headers = (folder / "cuda_runtime_api.h" for folder in compiler.header_folders)
    runtime = str(next(filter(Path.exists, headers)))
    wrapper = ["sh", str(_HOST_COMPILER), f"{home}/include", runtime, units.REMOVED_IN_13.pattern]
    for name, path in host_tools.items():
        # Our libraries come before a toolkit's that a Makefile names, and host code gets lines.
        if path and name == "ld":
            commands[name] = [path, f"-L{home}/lib64"]
        elif path:
            commands[name] = [*wrapper, path, *units.CALLS_ON_THEIR_LINES]
    (home / "bin").mkdir(parents=True)
    # Without our folder on PATH, a wrapper such as ccache cannot come back to this script.
    setup = [f"PATH=${{PATH##*{shlex.quote(f'{home}/bin:')}}}"]
    # CMake counts on the shell's variables, also when it later builds outside the shell.
    for name, part in _SEARCHED.items():
        setup.append(f'export {name}={shlex.quote(str(home / part))}"${{{name}:+:${name}}}"')
    for name, words in commands.items():
        lines = ["#!/bin/sh", *(setup if name in host_tools else ())]
        script = home / "bin" / name
        script.write_bytes(os.fsencode("\n".join([*lines, f'exec {shlex.join(words)} "$@"\n'])))
        script.chmod(0o755)
    (home / "bin" / nvcc.BEHIND_OURS).symlink_to(compiler.path)


def _write_headers(folder: Path, compiler: units.Compiler) -> None:
    folder.mkdir()
    homes = [*reversed(compiler.header_folders), units.INCLUDE]
    for name, path in {path.name: path for home in homes for path in home.glob("*")}.items():
        if path.is_dir():
            (folder / name).symlink_to(path)
        else:  # through a link, it would not find the headers that it names by "../"
            (folder / name).write_bytes(os.fsencode(f'#include "{path}"\n'))


def _write_libraries(folder: Path, compiler: units.Compiler) -> None:
    """Each name is a script for the linker, which takes the whole library once, in any order."""
    folder.mkdir()
    words = [*_PYTHON, "supervise", runtime_library.version()]
    spelled = ",".join('"' + "".join(f"\\{b:o}" for b in os.fsencode(word)) + '"' for word in words)
    with temporary.folder() as scratch:
        objects = runtime_library.objects(compiler, scratch)
        sources = [runtime_library.START.with_name("supervise.cc"), *objects]
        joining = ["g++", "-w", "-fPIC", f"-DSUPERVISOR={spelled}", "-r", "-nostdlib"]
        runtime_library.run([*joining, *sources, "-o", "runtime.o"], scratch)
        executable.embed(b"\0", scratch / "runtime.o")
        runtime_library.run(["ar", "rcs", folder / "libwarplens.a", "runtime.o"], scratch)
    needed = " ".join(["-lstdc++", *runtime_library.SYSTEM_LIBRARIES])
    script = f'EXTERN(warplens_call) INPUT("{folder}/libwarplens.a" {needed})\n'
    for name in runtime_library.STANDS_FOR:
        for file in (f"lib{name}.so", f"lib{name}.a", f"lib{name}_static.a"):
            (folder / file).write_bytes(os.fsencode(script))
    folder.with_name("lib").symlink_to(folder)


def nvidia_smi(words: Sequence[str]) -> str:
    """What Makefiles and scripts ask of it."""
    line, card = " ".join(words), chosen_card()
    mib = round(figure(card, "memory_bytes").value / 2**20) if card != H100 else 81559
    known = {
        "name": card.drivers_name, "gpu_name": card.drivers_name, "index": "0", "count": "1",
        "compute_cap": "{}.{}".format(*card.capability), "memory.total": f"{mib} MiB",
    }  # fmt: skip
    asked = re.search(r"--query-gpu[= ](\S+)", line)
    if not asked:
        return f"GPU 0: {card.drivers_name} (simulated by Warplens)"
    fields = asked[1].split(",")
    if unknown := [field for field in fields if field not in known]:
        raise WarplensError(f"This nvidia-smi knows {', '.join(known)}, and not {unknown[0]}.")
    values = ", ".join(known[field] for field in fields)
    values = values.replace(" MiB", "") if "nounits" in line else values
    return values if "noheader" in line else f"{', '.join(fields)}\n{values}"
