"""A linked program with its units: built from its sources, or read back from its own file."""

import contextlib
import dataclasses
import os
import re
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from elftools.elf.elffile import ELFFile

from warplens import temporary
from warplens.causes import Cause, Lines
from warplens.compiler import compiler_choice, diagnostics, nvcc, symbols
from warplens.compiler.interface import Output, only_on_hopper
from warplens.errors import CompileError, UnsupportedError, WarplensError
from warplens.isa import linking, ptx
from warplens.programs import compiler_messages, runtime_library, units
from warplens.programs.command_line import Command, Flags
from warplens.programs.libraries import installed
from warplens.programs.units import Unit
from warplens.report import Finding
from warplens.source import Source, join

_SECTION = ".warplens"  # of an object file, for its unit; the linker puts them all in a row
_ON_DEVICE = ".device"  # ends the name that a symbol of device code has for ld
_MOST_WARNINGS = 10


@dataclass(frozen=True)
class Executable:
    path: Path
    name: str  # of its main file, or its own if no file is the main one
    units: list[Unit]
    names: dict[Path, str]  # each of the user's files, as messages call it
    source: str  # all of them, joined

    @classmethod
    def of(
        cls,
        path: Path,
        name: str,
        parts: Sequence[Unit],
        name_of: Callable[[Path], str],
        host_files: Sequence[Path] = (),
    ) -> "Executable":
        """`host_files` are those that g++ compiled by itself, which have no units."""
        texts = {file: body for unit in parts for file, body in unit.texts.items()}
        texts |= {file: units.text_of(file) for file in host_files if file not in texts}
        names = {file: name_of(file) for file in texts}
        named = {names[file]: body for file, body in texts.items()}
        source = join(named.pop(name, ""), named)
        return cls(path, name, _with_device_code_linked(parts), names, source)

    @property
    def notices(self) -> list[str]:
        return list(dict.fromkeys(notice for unit in self.units for notice in unit.notices))

    @property
    def warnings(self) -> list[Finding]:
        """The compiler's first few, on the program's own lines."""
        source = Source.of(self.source, self.name)
        log, lines = "\n".join(unit.output.log for unit in self.units), Lines(source)
        found = []
        for one in diagnostics.parse(log, "warning"):
            if (file := Path(one.file).resolve()) in self.names:
                line = source.starts[self.names[file]] + one.line
                message = f"The compiler warns of {lines.name(line)}: {one.text}."
                found.append(lines.finding(Cause.COMPILER_WARNING, [line], message))
        return [*dict.fromkeys(found)][:_MOST_WARNINGS]


def embed(packed_unit: bytes, object_file: Path) -> None:
    """The object file is in a temporary folder."""
    object_file.with_name("unit").write_bytes(packed_unit)
    command = ["objcopy", f"--add-section={_SECTION}=unit", object_file.name]
    runtime_library.run(command, object_file.parent)


def show_device_symbols(unit: Unit, object_file: Path) -> None:
    """So that ld takes from a static library the files whose device code this one uses."""
    code = unit.output.ptx
    wanted = sorted(one for one in linking.imports(code) if _is_the_users(one, [code]))
    linked = f"linked-{object_file.name}"
    undefined = [f"--undefined={one}{_ON_DEVICE}" for one in wanted]
    runtime_library.run(["ld", "-r", *undefined, object_file, "-o", linked], object_file.parent)
    offered = sorted(linking.exports(code))
    defined = [f"--add-symbol={one}{_ON_DEVICE}=.text:0,weak" for one in offered]
    runtime_library.run(["objcopy", *defined, linked, object_file], object_file.parent)


def read(path: Path) -> Executable:
    """A program that was built in `warplens shell`, with the libraries that it loads at once."""
    listing = subprocess.run(["ldd", path], capture_output=True, errors="surrogateescape").stdout
    if "=>" not in listing:
        raise UnsupportedError(
            f"{path.name} was linked with -static, which the executor does not support. "
            "Link it again without that."
        )
    parts, has_runtime = [], False
    for file in [path, *map(Path, re.findall(r"^\t(?:.* => )?(.*/.*) \(0x", listing, re.M))]:
        with file.open("rb") as stream:
            section = ELFFile(stream).get_section_by_name(_SECTION)
            data = section.data() if section else b""
        has_runtime |= section is not None
        while data := data.lstrip(b"\0"):
            unit, data = Unit.unpacked(data)
            parts.append(unit)
    if not has_runtime:
        raise UnsupportedError(
            f"{path.name} loads CUDA code while it runs, which the executor does not support. "
            "Link that code into a program."
        )
    host_files = _host_files(path)
    sources = [*(next(iter(unit.texts)) for unit in parts), *host_files]
    home = os.path.commonpath([file.parent for file in sources or [path]])
    return Executable.of(path, path.name, parts, lambda f: os.path.relpath(f, home), host_files)


def _host_files(program: Path) -> list[Path]:
    """The user's sources that its debugging records name, unless they have changed since."""
    found = []
    with program.open("rb") as stream:
        elf = ELFFile(stream)
        for unit in (
            elf.get_dwarf_info().iter_CUs() if elf.get_section_by_name(".debug_info") else ()
        ):
            with contextlib.suppress(OSError, KeyError):
                file = Path(unit.get_top_DIE().get_full_path()).resolve()
                is_ours = file.parent == runtime_library.START.parent
                if not is_ours and file.stat().st_mtime <= program.stat().st_mtime:
                    found.append(file)
    return found


def _with_device_code_linked(parts: Sequence[Unit]) -> list[Unit]:
    """Units that use each other's device code all get the same, linked code."""
    modules = [unit.output.ptx for unit in parts if unit.is_relocatable]
    wanted = set[str]().union(*map(linking.imports, modules))
    offered = set[str]().union(*map(linking.exports, modules))
    # The others are the driver's, such as vprintf.
    if missing := sorted(one for one in wanted - offered if _is_the_users(one, modules)):
        raise compiler_messages.not_defined([*map(symbols.function_name, missing)])
    if not wanted & offered:
        return list(parts)
    linked = Output("", True, linking.link(modules))
    options, notices = _assembler_options([unit for unit in parts if unit.is_relocatable])
    if isinstance(compiler := compiler_choice.for_programs(), nvcc.Nvcc):
        with temporary.folder() as folder:
            linked = compiler.assemble(linked.ptx, folder, others=options)
    if not linked.succeeded:
        raise CompileError(f"The device code could not be linked.\n{linked.log[-1000:]}")
    said = (compiler_messages.without_assembler(unit.output.log) for unit in parts)
    linked = dataclasses.replace(linked, log="\n".join([*said, linked.log]))
    return [
        dataclasses.replace(
            unit, output=linked, assembler_options=options, notices=[*unit.notices, *notices]
        )
        if unit.is_relocatable
        else unit
        for unit in parts
    ]


def _assembler_options(parts: Sequence[Unit]) -> tuple[list[str], list[str]]:
    """Those that all the files with kernels were given, and a notice if they had others too."""
    given = [unit.assembler_options for unit in parts if ptx.entry_symbols(unit.output.ptx)]
    listed = dict.fromkeys(option for own in given for option in own)
    common = [option for option in listed if all(option in own for own in given)]
    if not (others := [option for option in listed if option not in common]):
        return common, []
    return common, [
        "The linked device code was assembled without these options, as not all of its files "
        f"with kernels have them: {' '.join(others)}."
    ]


def _is_the_users(symbol: str, modules: Sequence[str]) -> bool:
    is_foreign = any(symbol in ptx.foreign_symbols(module) for module in modules)
    return is_foreign and not symbol.startswith("__")


def build(command: Command, folder: Path, gpu_arch: str | None) -> Executable:
    """For the GPU of this architecture, or if that is None for the executor."""
    try:
        return _Builder(command, folder, gpu_arch).build()
    except CompileError as error:
        own = {path.name for path in command.files}
        if own.isdisjoint(Path(one.file).name for one in error.diagnostics):
            _prove_tools(folder / "proof", gpu_arch)
        raise


def _is_binary(file: Path) -> bool:
    with contextlib.suppress(OSError):
        if file.is_file():  # a pipe can be read only once
            with file.open("rb") as stream:
                return stream.read(4) == b"\x7fELF"
    return False


def _prove_tools(folder: Path, gpu_arch: str | None) -> None:
    """A broken compiler must not pass for a mistake in the program."""
    folder.mkdir()
    (source := folder / "empty.cu").write_text("int main() {}\n")
    try:
        _Builder(Command([source]), folder, gpu_arch).build()
    except CompileError as error:
        raise nvcc.MissingTool(
            "The compiler cannot build even an empty program, so repair or reinstall it. "
            f"It says: {error.problem.strip()}"
        ) from None


class _Builder:
    def __init__(self, command: Command, folder: Path, gpu_arch: str | None) -> None:
        self.compiler, self.folder, self.gpu_arch = compiler_choice.for_programs(), folder, gpu_arch
        if not command.files:
            raise WarplensError("Name the program's .cu file.")
        for file in command.files:
            if _is_binary(file):
                raise WarplensError(
                    f"{file} is already compiled, and `warplens run` takes source files. "
                    "To build and run a project's own binaries, use `warplens shell`."
                )
        self.command, self.flags = command, command.flags()
        self.sources = list(dict.fromkeys(path.resolve() for path in command.files))
        self.code = "\n".join(units.code_of(path, self.flags) for path in command.files)
        if any(include.name == "omp.h" for include in Source.of(self.code).includes):
            self.flags.host.append("-fopenmp")

    def name(self, path: Path) -> str:
        """Relative to the main file, or for a cell's headers to the working folder."""
        if path.is_relative_to(self.compiler.root):
            return path.name
        home = self.sources[0].parent
        is_cell = home.parent == self.folder
        return os.path.relpath(path, None if is_cell and path.parent != home else home)

    def build(self) -> Executable:
        made = [self._compile(source, self.flags) for source in self.sources]
        on_device = [one for one in self.sources if one.suffix not in units.HOST_SUFFIXES]
        if len(on_device) > 1 and any(unit.needs_device_linking for unit, _ in made):
            relocatable = dataclasses.replace(self.flags, is_relocatable=True)
            made = [
                self._compile(source, relocatable) if source in on_device else earlier
                for source, earlier in zip(self.sources, made, strict=True)
            ]
        for unit, _ in made:
            if not unit.output.succeeded:
                raise self._failure(unit.output.log)
        self._link([object_file.relative_to(self.folder) for _, object_file in made])
        parts = [unit for unit, _ in made]
        if self.gpu_arch:  # where nvcc has linked the device code
            parts = [dataclasses.replace(unit, is_relocatable=False) for unit in parts]
        return Executable.of(self.folder / "program", self.name(self.sources[0]), parts, self.name)

    def _compile(self, source: Path, flags: Flags) -> tuple[Unit, Path]:
        is_temporary = source.is_relative_to(self.folder)
        compile_file = units.compile_unit if is_temporary else units.compile_if_changed
        return compile_file(self.compiler, source, flags, self.folder, self.gpu_arch)

    def _failure(self, log: str) -> WarplensError:
        instruction = ptx.hopper_instruction(self.code)
        if self.gpu_arch and instruction and "not supported on .target" in log:
            return UnsupportedError(
                f"This GPU cannot run the program. {only_on_hopper(instruction)}. "
                "With WARPLENS_BACKEND=cpu it runs on the executor."
            )
        return compiler_messages.compile_error(log, self.name)

    def _link(self, objects: Sequence[Path]) -> None:
        given = [one.resolve() for one in self.command.library_folders]
        real = installed.find(self.compiler.root, given) if self.gpu_arch else []
        searched = [*map(str, dict.fromkeys([*given, *(one.parent for one in real)]))]
        folders = [
            word for one in searched for word in (f"-L{one}", "-Xlinker", "-rpath", "-Xlinker", one)
        ]
        names = [*self.command.libraries, *(["gomp"] if "-fopenmp" in self.flags.host else [])]
        command: list[str | Path]
        if self.gpu_arch:
            nvcc.write_options(self.folder / "options", ["-Wl,--as-needed", *folders])
            (self.folder / "start.cpp").symlink_to(runtime_library.START)
            (self.folder / "cuda").symlink_to(self.compiler.root)
            target = units.target(self.code, self.flags, self.gpu_arch)
            command = [self.compiler.path, target, "-Lcuda/lib", "-Xcompiler=@options"]
            command += [*objects, "start.cpp"]
            names = [n for n in names if n not in installed.LINKED]
            names += [f":{one.name}" for one in real]
        else:
            ours = runtime_library.objects(self.compiler, self.folder)
            command = [*self.compiler.linker, *ours, *objects, *folders]
            names = [
                n for n in names if n.removesuffix("_static") not in runtime_library.STANDS_FOR
            ]
        command += ["-o", "program", *(f"-l{name}" for name in names)]
        (self.folder / "program").touch(0o755)  # in grading's sandbox, ld cannot set its mode
        succeeded, log = nvcc.run_tool([*command, *runtime_library.SYSTEM_LIBRARIES], self.folder)
        if not succeeded:
            undefined = compiler_messages.undefined_names(log) if self.gpu_arch else []
            raise installed.missing(undefined, real) or compiler_messages.link_error(log)
