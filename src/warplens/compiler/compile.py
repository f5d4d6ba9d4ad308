"""From source as people give it to one compiled kernel."""

import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from warplens.compiler import (
    compiler_choice,
    diagnostics,
    headers,
    host_code,
    includes,
    launch_function,
    reflection,
    symbols,
)
from warplens.compiler import defines as defining
from warplens.compiler import resources as assembler
from warplens.compiler.interface import FILE_NAME, XRAY_ARCH, Compiler, Output
from warplens.compiler.resources import Resources
from warplens.compiler.symbols import KernelName, function_name
from warplens.errors import CannotServe, CompileError, MachineError
from warplens.isa import ptx
from warplens.isa.estimates import estimate_registers
from warplens.isa.ptx import Entry
from warplens.source import Source, fingerprint, text
from warplens.source.declarations import Function

# A variable's symbol and size, with its region. In another build, `$str` may be another string.
Homes = tuple[tuple[tuple[str, int], int], ...]

HOST_CODE_LEFT_OUT = "This source has host code. Only its kernels are used."
_NAME_IT = " For its <<< >>> to count, call that function launch, solve or solution."
_PTX_ONLY = XRAY_ARCH.replace("sm_", "compute_")  # for this target, no assembler runs
_MOST_MISSING_HEADERS = 24
_NVIDIAS_HEADER = re.compile(r"(?:cuda_\w+|mma|cooperative_groups)\.h|cuda/[\w/]+")
_EXAMPLE_ARGUMENTS = (("float", "16"), ("int", "32"), ("float", "256"), ("int", "1"))


@dataclass(frozen=True)
class Parameter:
    name: str
    type: reflection.CType  # for a pointer, what it points to

    @property
    def is_pointer(self) -> bool:
        return bool(self.type.extents)


@dataclass(frozen=True, eq=False)
class Compiled:
    source: str  # normalised; its lines are the user's lines
    name: str
    defines: defining.Defines
    arch: str
    symbol: str  # the entry's name in the PTX and the cubin
    ptx: str
    cubin: bytes = b""  # empty if the compiler has no assembler
    parameters: tuple[Parameter, ...] = ()
    variables: tuple[reflection.Variable, ...] = ()
    # Integer macros and constants, as the compiler evaluated them.
    constants: dict[str, int] = dataclasses.field(default_factory=dict)
    assembled: Resources | None = None  # None if the compiler has no assembler
    notices: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    expression: str = ""  # the kernel, as C++ names it
    homes: Homes = ()  # on the executor: the regions of lasting variables
    keyed_constants: dict[str, int] = dataclasses.field(default_factory=dict)  # see `fingerprint`

    @property
    def identity(self) -> dict[str, Any]:
        """Its part of a recording's key."""
        return fingerprint.kernel_identity(
            Source.of(self.source).keyed_text, self.name, self.defines, self.keyed_constants
        )

    @functools.cached_property
    def former_identity(self) -> dict[str, Any]:
        """With the text of its launch function, and without the constants that only that uses."""
        constants = self.keyed_constants
        if Source.of(self.source).keyed_text != self.source:
            roots = [
                self.name,
                *(one.template_arguments for one in Source.of(self.source).launches),
            ]
            kept = Source.of(host_code.without_host_code(self.source, " ".join(roots))).words
            constants = {name: value for name, value in constants.items() if name in kept}
        return fingerprint.kernel_identity(self.source, self.name, self.defines, constants)

    @property
    def entry(self) -> Entry:
        """It answers what the kernel's PTX uses."""
        return ptx.entry(self.ptx, self.symbol)

    @functools.cached_property
    def known_resources(self) -> Resources | None:
        """Only these may refuse a launch."""
        return self.assembled or assembler.recorded(self.resources_key)

    @functools.cached_property
    def resources(self) -> Resources:
        found = self.known_resources or self._estimated_resources()
        is_dynamic = self.entry.uses_dynamic_shared
        return dataclasses.replace(found, has_dynamic_shared=is_dynamic)

    def _estimated_resources(self) -> Resources:
        registers = estimate_registers(self.entry.text, self.symbol)
        log = f"No assembler ran, as clang has none. Registers, estimated: about {registers}."
        return Resources(registers, self.shared_bytes, self.local_bytes, 0, 0, log, "estimated")

    @property
    def resources_key(self) -> str:
        return assembler.key(
            Source.of(self.source).keyed_text, self.name, self.defines, self.constants
        )

    @functools.cached_property
    def shared_bytes(self) -> int:
        """Static shared memory per block."""
        if self.assembled:
            return self.assembled.shared_bytes
        return self.entry.declared_bytes("shared")

    @functools.cached_property
    def local_bytes(self) -> int:
        if self.assembled:
            return self.assembled.local_bytes
        return self.entry.declared_bytes("local")

    @functools.cached_property
    def module_variables(self) -> tuple[symbols.ModuleVariable, ...]:
        return symbols.module_variables(self.ptx, self.variables)

    @functools.cached_property
    def named_variables(self) -> dict[str, symbols.ModuleVariable]:
        """Those of the source itself."""
        return symbols.by_name(self.module_variables)

    @property
    def module_key(self) -> object:
        """Equal for kernels that can share their variables."""
        return self.source, self.defines

    def placed(self, homes: Homes) -> "Compiled":
        return _placed(self, homes)


@functools.lru_cache(maxsize=64)  # the same object again, so that it is lowered once
def _placed(kernel: Compiled, homes: Homes) -> Compiled:
    return dataclasses.replace(kernel, homes=homes)


def compile_kernel(
    source: str,
    name: str | None = None,
    defines: Mapping[str, object] | None = None,
    arch: str = XRAY_ARCH,
    compiler: Compiler | None = None,
    beside: tuple[str, ...] = (),
) -> Compiled:
    """Compile the kernel `name`, which may be left out if the source has only one.

    `beside` are the expressions of other kernels that the same module must hold.
    """
    if name is not None:
        KernelName.parse(name)
    compiler = compiler or compiler_choice.current()
    return _compile(text.normalise(source), name, defining.spell(defines), arch, compiler, beside)


def kernel_names(source: str) -> list[str]:
    """The kernels in a source, as names that `compile_kernel` takes."""
    return _kernel_names(_Unit(text.normalise(source), (), XRAY_ARCH, compiler_choice.current()))


def compile_for_debugging(kernel: Compiled) -> Compiled:
    """The same kernel with no optimisation, its variables in memory, and debug information."""
    return _for_debugging(kernel, compiler_choice.for_debugging())


@functools.lru_cache(maxsize=16)
def _for_debugging(kernel: Compiled, compiler: Compiler) -> Compiled:
    unit = _Unit(kernel.source, kernel.defines, _PTX_ONLY, compiler, kernel.expression)

    def attempt() -> Output:
        return unit.attempt(Source.of(unit.code).with_variables_in_memory(), kernel.expression)

    if not (output := attempt()).succeeded:
        unit.attempt_shedding()
        if not (output := attempt()).succeeded:  # then fewer variables can be shown
            output = unit.attempt(unit.code, kernel.expression)
    if not output.succeeded:
        raise CompileError(
            f"{kernel.name} does not compile without optimisation, which the debugger needs.\n"
            + diagnostics.explain_failure(output.log, kernel.source)
        )
    # In this build, the compiler's own names such as `$str` mean other things.
    named = {one.symbol for one in kernel.named_variables.values()}
    homes = tuple(home for home in kernel.homes if home[0][0] in named)
    symbol = output.symbols[0]
    return dataclasses.replace(kernel, ptx=output.ptx, symbol=symbol, cubin=b"", homes=homes)


def compile_launch_function(source: str, defines: defining.Defines) -> Compiled:
    """The source's launch function as a kernel of one thread, under the function's name."""
    unused = launch_function.unused_macros(includes.expand(source)) if defines else ()
    defines = tuple(one for one in defines if one[0] not in unused)
    built = _launch_function(source, defines, compiler_choice.current())
    if isinstance(built, CannotServe):
        raise CannotServe(*built.args)
    return built


@functools.lru_cache(maxsize=128)
def _launch_function(
    source: str, defines: defining.Defines, compiler: Compiler
) -> Compiled | CannotServe:
    """A failure is kept too, since every plan asks again."""
    unit = _Unit(source, defines, _PTX_ONLY, compiler)
    found = unit.parsed.launch_function
    assert found
    if found.function.is_template:
        fix = "Make its parameters constants, such as `#define`s, which settings can turn."
        return CannotServe(found.name, f"it is a template (line {found.function.line}). {fix}")
    unit.become_launch_function()
    head = Source.of(unit.code).kernels_named(launch_function.ENTRY)[0]
    signature = reflection.signature_question(head.name)
    if not (output := unit.attempt(unit.code + signature, head.name)).succeeded:
        try:
            unit.compile_plainly()
        except MachineError:
            raise
        except CompileError as error:
            for first in error.diagnostics[:1]:
                where = Source.of(source).location(first.line)
                if launch_function.is_slip(source, first):
                    said = f"it does not compile.\n{error}"
                    return CannotServe(found.name, said, where, is_typo=True)
                if not first.file and (name := launch_function.lacking_name(source, first)):
                    said = f"line {where} uses {name}, which is not available here."
                    return CannotServe(found.name, said, where)
            return CannotServe(found.name, f"it does not compile on its own.\n{error}")
        output = unit.attempt(unit.code + signature, head.name)
    types = reflection.Questions("", ()).read(output.log).parameters
    return Compiled(
        source=source,
        name=found.name,
        defines=defines,
        arch=unit.arch,
        symbol=output.symbols[0],
        ptx=output.ptx,
        parameters=_parameters(head.parameter_names, types),
        assembled=Resources(0, 0, 0, 0, 0, ""),
    )


class _Unit:
    """A source on its way through the compiler, shedding what only a host could use."""

    def __init__(
        self, source: str, defines: defining.Defines, arch: str, compiler: Compiler, name: str = ""
    ) -> None:
        self.source, self.defines, self.name = source, defines, name
        self.arch, self.compiler = arch, compiler
        self.parsed = Source.of(source)
        self.notices: list[str] = []
        self.macros, self.code = defining.override(includes.expand(source), defines)
        self._left_out: dict[str, str] = {}  # headers, each with the reason
        self._host_code_dropped = False
        self._whole, self._own_prelude = self.code, ""
        # Its kernels compile as they would without the function, and so have the same constants.
        self._is_launched = bool(self.parsed.launch_function) and not self.parsed.has_main
        if self._is_launched:
            self.code = launch_function.without(self.code)
        libraries = (one.name.startswith(("thrust/", "cub/")) for one in self.parsed.includes)
        if Source.of(self.parsed.keyed_text).is_whole_program or any(libraries):
            self._drop_host_code()

    def become_launch_function(self) -> None:
        self.code, self._host_code_dropped = launch_function.as_kernel(self._whole), True
        self._own_prelude = launch_function.PRELUDE

    def _drop_host_code(self) -> None:
        before = self.code
        roots = [self.name, *(one.template_arguments for one in Source.of(self._whole).launches)]
        self.code = host_code.without_host_code(before, " ".join(roots))
        self._host_code_dropped = True
        if not self._is_launched and fingerprint.tokens(self.code) != fingerprint.tokens(before):
            is_misnamed = self.parsed.launches and not self.parsed.has_main
            self.notices.append(HOST_CODE_LEFT_OUT + (_NAME_IT if is_misnamed else ""))

    def attempt(self, code: str, *expressions: str) -> Output:
        define_lines = "".join(f"#define {name} {value}\n" for name, value in self.macros)
        early = ""
        if define_lines:  # these come before our defines for the reason that -D is not used
            included = (one.name for one in Source.of(self.code).includes if not one.is_quoted)
            early = "".join(f"#include <{h}>\n" for h in included if _NVIDIAS_HEADER.fullmatch(h))
        # A header that was left out may have brought types that device code uses.
        supplied = headers.prelude("\n".join([define_lines + code, *self._left_out]))
        prelude = reflection.PRELUDE + supplied + self._own_prelude + early + define_lines
        program = f'#line 1 "prelude"\n{prelude}#line 1 "{FILE_NAME}"\n{code}\n'
        arch = ptx.target_for(self.arch, define_lines + code)
        return self.compiler.compile(program, expressions, arch)

    def compiles(self, expression: str) -> bool:
        return self.attempt(self.code, expression).succeeded

    def compile_plainly(self) -> Output:
        """Compile with nothing of ours added, so that any error is the source's own."""
        output = self.attempt_shedding()
        if output.succeeded:
            return output
        self._refuse_colliding_define()
        problem, reasons = diagnostics.explain_failure(output.log, self.source), []
        undefined = set(re.findall(r'identifier "(\w+)" is undefined', output.log))
        on_host = set() if self._own_prelude else host_code.host_functions(self.source)
        for name in sorted(undefined & on_host):
            reasons.append(f"{name} is a host function. Mark it __device__ to call it in a kernel.")
        reasons += [f"The header {name} {reason}." for name, reason in self._left_out.items()]
        if self.compiler.name == "clang" and re.search(r'file "(cub|thrust|cuda)/', output.log):
            reasons.append("CUB, Thrust and most of libcu++ need NVRTC, and the compiler is clang.")
        raise CompileError(problem, reasons, diagnostics.messages(output.log, self.source, "error"))

    def attempt_shedding(self) -> Output:
        for _ in range(_MOST_MISSING_HEADERS):
            output = self.attempt(self.code)
            if output.succeeded or not (
                self._shed_headers(output.log) or self._shed_code(output.log)
            ):
                break
        return output

    def _shed_headers(self, log: str) -> bool:
        """Leave out a header that is missing, or those that only a host compiler can read."""
        included = {one.name: one for one in Source.of(self.code).includes}
        missing = re.search(r'(?:could not|cannot) open source file "([^"]+)"', log)
        if missing and missing[1] in included and not diagnostics.blames_a_header(log):
            # Beside kernels alone, a header in quotes is the author's own, and is surely needed.
            is_needed = included[missing[1]].is_quoted and not self._host_code_dropped
            names, reason = [] if is_needed else [missing[1]], "was not found"
        elif diagnostics.blames_a_header(log):
            names = [name for name in included if not _is_readable(name, self.arch, self.compiler)]
            reason = "is for host code only"
        else:
            return False
        if names and not self._host_code_dropped:
            self._drop_host_code()
        spans = [one.span for one in Source.of(self.code).includes if one.name in names]
        self.code = text.blank_spans(self.code, spans)
        for name in names:
            self._left_out[name] = reason
            self.notices.append(f"The header {name} {reason}, and is left out.")
        return bool(names)

    def _shed_code(self, log: str) -> bool:
        # Any other error may lie in a kernel that is too broken to be told from host code.
        is_hosts = bool(re.search(r'JIT mode|"(?:std|cuda[A-Z]\w*)"|namespace name', log))
        if self.compiler.name == "clang":  # which minds only what a host function uses
            is_hosts |= bool(host_code.host_functions(self.code))
        if is_hosts and not self._host_code_dropped and Source.of(self.code).kernels:
            self._drop_host_code()
            return True
        return False

    def _refuse_colliding_define(self) -> None:
        """A define that replaces a name which means something else breaks lines that are right."""
        code, own = Source.of(self.code), {macro.name for macro in self.parsed.macros}
        cure = "Only a macro, a constant or a kernel's template parameter can be set."
        for name, value in (one for one in self.macros if one[0] not in own):
            role = code.role_of(name)
            if not (role and not value.isidentifier()) and not self._compiles_without(name):
                continue
            if role is None:
                raise CompileError(f"{name} cannot be set: CUDA itself uses that name. {cure}")
            line = self.parsed.name(code.compilers_line(role.at))
            raise CompileError(f"{name} cannot be set: on line {line} it is {role.what}. {cure}")

    def _compiles_without(self, define: str) -> bool:
        if define in self.parsed.tested_names:  # it turns on code, which may well be wrong
            return False
        others = tuple(one for one in self.defines if one[0] != define)
        unit = _Unit(self.source, others, self.arch, self.compiler, self.name)
        return unit.attempt_shedding().succeeded


@functools.lru_cache(maxsize=128)
def _is_readable(header: str, arch: str, compiler: Compiler) -> bool:
    """A header that is not found counts as readable: it may be in a branch that is skipped."""
    test = f"#if __has_include(<{header}>)\n#include <{header}>\n#endif\n"
    return compiler.compile(test, (), arch).succeeded


def _kernel_names(unit: _Unit) -> list[str]:
    kernels = unit.parsed.kernels
    if not kernels and "__global__" not in unit.code and host_code.host_functions(unit.code):
        return []  # the compiler would complain of those functions instead
    written = [kernel for kernel in kernels if kernel.is_spelled_out]
    if len(written) == 1 and not written[0].is_template:
        return [written[0].name]
    # Only the compiler knows what the preprocessor kept or made.
    entries = ptx.entry_symbols(unit.compile_plainly().ptx)
    templates = dict.fromkeys(kernel.name for kernel in kernels if kernel.is_template)
    names = [name for name in map(function_name, entries) if name not in templates]
    for template in templates:
        names += list(filter(unit.compiles, _launched_instances(unit, template))) or [template]
    return list(dict.fromkeys(names))


def _launched_instances(unit: _Unit, template: str) -> list[str]:
    """The instances of a kernel template that the host code launches, such as `k<16>`."""
    launches = unit.parsed.launches_of(template)
    written = {one.template_arguments for one in launches if one.template_arguments}
    if unit.parsed.launch_function and _needs_context(unit.parsed, template, written):
        built = _launch_function(unit.source, unit.defines, unit.compiler)
        if isinstance(built, Compiled):
            return launch_function.instances(built.ptx, unit.parsed.kernels_named(template)[0])
    return sorted(template + arguments for arguments in written)


def _needs_context(source: Source, template: str, written: set[str]) -> bool:
    """Whether template arguments are deduced, or use names that only a host function knows."""
    if not written:
        return not all(one.default for one in source.kernels_named(template)[0].template_parameters)
    on_host = [one for one in source.functions if not one.is_on_device]
    local = {one.name for one in source.variables if one.function in on_host}
    local |= {one.name for function in on_host for one in function.template_parameters}
    local |= source.aliases
    return not local.isdisjoint(text.IDENTIFIER.findall(" ".join(written)))


def _expression(unit: _Unit, name: str, kernel: Function) -> str:
    """The kernel as C++ names it: with its namespace, and its template arguments."""
    arguments = KernelName.parse(name).arguments
    if kernel.is_template and not arguments:
        launched = _launched_instances(unit, kernel.name)
        is_clear = len(launched) == 1 or launched and unit.parsed.launch_function
        arguments = launched[0].removeprefix(kernel.name) if is_clear else "<>"
    return kernel.name + defining.template_arguments(kernel, arguments, unit.defines)


@functools.lru_cache(maxsize=128)
def _compile(
    source: str,
    name: str | None,
    defines: defining.Defines,
    arch: str,
    compiler: Compiler,
    beside: tuple[str, ...],
) -> Compiled:
    unit = _Unit(source, defines, arch, compiler, " ".join([name or "", *beside]))
    name = name or _only_kernel(unit)
    heads = unit.parsed.kernels_named(name)
    expression = _expression(unit, name, heads[0]) if heads else name
    if heads and (spelled := KernelName.parse(name)).arguments:  # a define may have changed them
        name = spelled.qualified + expression.removeprefix(heads[0].name)
    questions, output = _ask(unit, list(dict.fromkeys([expression, *beside])))
    symbol = output.symbols[0] if output.symbols else ""
    if symbol not in ptx.entry_symbols(output.ptx):
        raise CompileError(_why_not_a_kernel(unit, name, heads, output.log))

    answers = questions.read(output.log)
    matching = (
        h.parameter_names for h in heads if len(h.parameter_names) == len(answers.parameters)
    )
    names = next(matching, ("",) * len(answers.parameters))
    return Compiled(
        source=source,
        name=name,
        defines=defines,
        arch=arch,
        symbol=symbol,
        expression=expression,
        ptx=output.ptx,
        cubin=output.cubin,
        parameters=_parameters(names, answers.parameters),
        variables=answers.variables,
        constants=_with_template_arguments(answers.constants, heads[:1], expression, defines),
        keyed_constants=answers.keyed_constants,
        assembled=assembler.from_log(output.log, symbol),
        notices=tuple(unit.notices),
        warnings=tuple(one.shown for one in diagnostics.messages(output.log, source, "warning")),
    )


def _parameters(names: Sequence[str], types: Sequence[reflection.CType]) -> tuple[Parameter, ...]:
    pairs = enumerate(zip(names, types, strict=True), 1)
    return tuple(Parameter(name or f"argument{number}", ctype) for number, (name, ctype) in pairs)


def _ask(unit: _Unit, expressions: list[str]) -> tuple[reflection.Questions, Output]:
    """Compile with the questions about shapes and constants, or as many of them as compile."""
    signature = reflection.signature_question(expressions[0])
    questions = reflection.Questions(unit.code, unit.macros)
    tried = questions.annotated
    output = unit.attempt(tried + signature, *expressions)
    if output.succeeded:
        return questions, output
    unit.compile_plainly()
    failed = {tried}
    for keyed, others in ((True, True), (True, False), (False, True)):
        questions = reflection.Questions(unit.code, unit.macros, keyed, others)
        if questions.annotated not in failed:
            failed.add(questions.annotated)
            if (output := unit.attempt(questions.annotated + signature, *expressions)).succeeded:
                return questions, output
    return questions, unit.attempt(unit.code + signature, *expressions)


def _with_template_arguments(
    constants: dict[str, int], heads: list[Function], expression: str, defines: defining.Defines
) -> dict[str, int]:
    """The TILE of `gemm<32>` is a constant too, if it is given as a number or a constant's name."""
    listed = text.split_list(KernelName.parse(expression).arguments[1:-1])
    given, found = iter(filter(None, map(str.strip, listed))), dict(constants)
    for parameter in (one for head in heads for one in head.template_parameters):
        value = next(given, None) or dict(defines).get(parameter.name, parameter.default)
        if parameter.name and (value.isdecimal() or value in found):
            found[parameter.name] = int(value) if value.isdecimal() else found[value]
    return found


def _only_kernel(unit: _Unit) -> str:
    names = _kernel_names(unit)
    if not names:
        raise CompileError("The source has no kernel. A kernel is a `__global__ void` function.")
    if len(names) > 1 and (found := unit.parsed.launch_function):
        # The longest of those that it launches most likely does the work, and the others help.
        heads = {name: head for name in names for head in unit.parsed.kernels_named(name)}
        lengths = {n: h.last_line - h.line for n, h in heads.items() if h.bare_name in found.words}
        names = [max(lengths, key=lengths.__getitem__)] if lengths else names
    if len(names) > 1:
        raise CompileError(f"The source has several kernels; name one of: {_usable(unit, names)}.")
    return names[0]


def _usable(unit: _Unit, names: list[str]) -> str:
    """The names, with an instance in place of each bare template."""
    templates = {kernel.name: kernel for kernel in unit.parsed.kernels if kernel.is_template}
    return ", ".join(_instance(unit, templates[n]) or n if n in templates else n for n in names)


def _instance(unit: _Unit, template: Function) -> str:
    """One that compiles, if any is found."""
    instances = _launched_instances(unit, template.name)
    wanted = [one.type for one in template.template_parameters if not one.default]
    for type_name, number in _EXAMPLE_ARGUMENTS:
        kinds = {"typename": type_name, "bool": "true"}
        instances.append(f"{template.name}<{', '.join(kinds.get(one, number) for one in wanted)}>")
    return next(filter(unit.compiles, dict.fromkeys(instances)), "")


def _why_not_a_kernel(unit: _Unit, name: str, heads: list[Function], log: str) -> str:
    is_template = bool(heads) and heads[0].is_template
    if is_template and "<" not in name and _is_complete(unit, heads[0]):
        name = _expression(unit, name, heads[0])
    if is_template and "<" not in name:
        example = _instance(unit, heads[0])
        return (
            f"{name} is a template with the parameters <{heads[0].template}>. "
            "Name it with its arguments" + (f', as in "{example}".' if example else ".")
        )
    if len(heads) > 1 and not heads[0].is_template:
        return f"Several kernels are called {name}. Give each a name of its own."
    if heads and "<" in name:
        return f"{name} does not compile.\n{diagnostics.explain_failure(log, unit.source)}"
    others = _usable(unit, _kernel_names(unit)) or "none"
    return f"The source has no kernel called {name}. Its kernels are: {others}."


def _is_complete(unit: _Unit, template: Function) -> bool:
    """Whether the defines give a template the arguments that its name lacks."""
    unset = [one for one in template.template_parameters if one.name not in dict(unit.defines)]
    return len(unset) < len(template.template_parameters) and all(one.default for one in unset)
