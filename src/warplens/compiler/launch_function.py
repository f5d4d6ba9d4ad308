"""A source's launch function as a kernel of one thread, so that it needs no host compiler.

The function and its helpers become device code. Each kernel becomes a stub that prints its name
and arguments, and `launch_function.h` does the same for `<<< >>>` and the runtime's calls.
Every line keeps its number. `runtime/launch_function.py` runs the result, and reads the records.
"""

import difflib
import functools
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from warplens.cards import H100
from warplens.compiler import host_code
from warplens.errors import Diagnostic
from warplens.isa import parser
from warplens.isa.syntax import Immediate
from warplens.source import Source, text
from warplens.source.declarations import Function
from warplens.source.launch_function import CHEVRONS, LaunchFunction

ENTRY = "warplens_launch"
# The function gets addresses at which there is no memory, so far apart that each names its array.
FIRST_ARRAY, FIRST_ALLOCATION, SPACING = 1 << 60, 1 << 61, 1 << 44
_MOST_UPLOADED = 1024  # bytes; they travel as a kernel's argument
SHAPE = "shape"  # the one array that a function may read, as on Tensara
ANSWERS, MOST_QUESTIONS = "wl_answers", 16

PRELUDE = (
    f"#define WL_SMS {H100.sms}\n#define WL_SHARED_BYTES {H100.shared_per_block}\n"
    f"#define WL_FIRST_ARRAY {FIRST_ARRAY}ull\n#define WL_FIRST_ALLOCATION {FIRST_ALLOCATION}ull\n"
    f"#define WL_SPACING {SPACING}ull\n#define WL_MOST_UPLOADED {_MOST_UPLOADED}\n"
    f"#define WL_SM_THREADS {H100.threads_per_sm}\n#define WL_SM_BLOCKS {H100.blocks_per_sm}\n"
    f"#define WL_SM_SHARED_BYTES {H100.shared_per_sm}\n"
    f"#define WL_MOST_QUESTIONS {MOST_QUESTIONS}\n#define WL_HEAP_BYTES {_MOST_UPLOADED}\n"
    "#define WL_VECTOR_ITEMS 64\n"
) + Path(__file__).with_suffix(".h").read_text(encoding="utf-8")

_STAND_INS = {
    **{f"cuda{name}": f"wl__{name}" for name in re.findall(r"\bwl__(\w+)", PRELUDE)},
    **{f"std::{name}": f"wl_::{name}" for name in ("min", "max", "clamp")},
    **dict.fromkeys(("cout", "cerr", "endl"), "wl_::Stream()"),
    **dict.fromkeys(("runtime_error", "invalid_argument", "logic_error"), "wl_::Exception"),
    **dict.fromkeys(("exit", "abort"), "wl_exit"),
    **dict.fromkeys(("malloc", "calloc"), "wl_malloc"),
    **dict.fromkeys(("string", "to_string"), "wl_::String"),
    **dict.fromkeys(("puts", "perror"), "wl_puts"),
    "new": "new (wl_::New{__LINE__})",
    "delete": "(void)",
    "vector": "wl_::vector",
    "swap": "wl_::swap",
    "fprintf": "wl_fprintf",
    "fflush": "wl_fflush",
    "throw": "wl_::Throw{__LINE__} =",
    "EXIT_FAILURE": "1",
}
_CALLED_STAND_INS = {  # a variable may have such a name too
    **{name: f"wl_::{name}" for name in ("pow", *re.findall(r"WL_MATH\(([a-z]\w+)\)", PRELUDE))},
    "free": "(void)",
    "__builtin_clz": "__clz",
    "__builtin_clzll": "__clzll",
    "__builtin_popcount": "__popc",
}
_NEEDS_A_HOST = re.compile(r"::|->|\bcu[a-z]*[A-Z]|\b(?:new|delete|__builtin\w+)\b|\.\w+\s*\(")
_UNKNOWN = re.compile(r"""identifier ["'](\w+)""")
_OF_THE_RUNTIME = re.compile(r"\bcuda[A-Z]\w+")
_NO_MEMBER = re.compile(r"""(?=.*wl__DeviceProp).*no member (?:named )?["'](\w+)""")
_NAME = re.compile(r"(?<![\w.])(?:std::)?(\w+)(?:(?<=\bdelete) *\[ *\])?")
_OPENING = re.compile(r"\s*\(")
_FOR_KERNELS_ONLY = re.compile(
    r"\b(?:__launch_bounds__|__maxnreg__|__cluster_dims__)\s*\(|\b__grid_constant__\b"
)
_BEFORE_SPECIFIERS = re.compile(r'\s*(?:extern\s*(?:"C")?\s*|template\s*<[^{;()]*?>\s*(?=\w))*')
_CONFIGURATION_END = re.compile(r">\s*>\s*>\s*(?:\\\n\s*)?\(")
_ON_DEVICE = {"__device__", "__constant__", "__shared__", "__managed__"}


def without(code: str) -> str:
    """The code with no launch function, as it would be had that never been written."""
    found = Source.of(code).launch_function
    return text.apply_edits(code, _emptied(code, found.spans)) if found else code


def as_kernel(code: str) -> str:
    """The code with the kernel ENTRY, which takes the function's arguments, and calls it."""
    source = Source.of(code)
    found, masked = source.launch_function, text.mask(code)
    assert found
    macros = [macro.span for macro in source.macros if macro.name in found.words]
    edits = [*_stubs(source, masked), *_moved_to_device(source, found)]
    own = {one.bare_name for one in source.functions} | {one.name for one in source.variables}
    own |= {name for one in source.functions for name in one.parameter_names}
    for start, end in (*found.spans, *macros):
        for name in _NAME.finditer(masked, start, end):
            new = _STAND_INS.get(name[0]) or _STAND_INS.get(name[1])
            if _OPENING.match(masked, name.end()):
                new = new or _CALLED_STAND_INS.get(name[1])
            if new and name[0] not in own:
                edits.append((*name.span(), new))
    plain = _with_plain_calls(text.apply_edits(code, edits))
    return host_code.without_host_code(plain + _entry(source, masked, found))


@functools.lru_cache(maxsize=64)
def unused_macros(code: str) -> frozenset[str]:
    """Those that only kernels' bodies use, so that another value needs no new compilation."""
    source = Source.of(as_kernel(code))
    uses = Counter(text.IDENTIFIER.findall(text.mask(source.text)))
    uses.subtract(macro.name for macro in source.macros)
    return frozenset(macro.name for macro in source.macros if not uses[macro.name])


def lacking_name(code: str, error: Diagnostic) -> str | None:
    """The part of the CUDA runtime that has no stand-in here, if the error comes of one."""
    if member := _NO_MEMBER.match(error.text):
        return f"cudaDeviceProp::{member[1]}"
    if unknown := _UNKNOWN.search(error.text):
        names = _OF_THE_RUNTIME.findall(unknown[1])
    else:  # NVRTC declares some itself, with types that the stand-ins do not take
        names = _OF_THE_RUNTIME.findall(_line_of(code, error)) if "wl__" in error.text else []
    return next((name for name in names if name not in _STAND_INS), None)


def _line_of(code: str, error: Diagnostic) -> str:
    return "" if error.file else "".join(text.mask(code).splitlines()[error.line - 1 : error.line])


def is_slip(code: str, error: Diagnostic) -> bool:
    """Whether a host's compiler would refuse it too, and it is not for want of a library."""
    masked, line = text.mask(code), _line_of(code, error)
    if not line or _NEEDS_A_HOST.search(line):
        return False
    if unknown := _UNKNOWN.search(error.text):
        others = set(text.IDENTIFIER.findall(masked)) - {unknown[1]}
        is_launched = re.search(rf"\b{unknown[1]}\s*(?:<[^<]*>\s*)?<<", line)
        is_jumbled = sorted(unknown[1]) in map(sorted, others)
        is_near = difflib.get_close_matches(unknown[1], others, cutoff=0.8)
        return bool(is_launched or is_jumbled or is_near)
    return "<<" in line or "expected" in error.text


def instance_name(kernel: Function, pretty: str) -> str:
    """Such as `gemm<float, 16>`, from the `__PRETTY_FUNCTION__` of an instance."""
    if not kernel.is_template:
        return kernel.name
    listed = re.search(r"\) \[(?:with )?(.*)\]$", pretty)
    if not listed:  # a specialisation has its arguments after its name
        return kernel.name + "".join(re.findall(rf"\b{kernel.bare_name}(<.*>)\(", pretty))
    parts = text.split_list(listed[1].replace(";", ","))[: len(kernel.template_parameters)]
    values = ", ".join(part.partition("=")[2].strip() for part in parts)
    values = re.sub(r"\b(\d+)[UL]+\b", r"\1", values.replace("__nv_bool", "bool"))
    return f"{kernel.name}<{re.sub(r'(<unnamed>|.anonymous namespace.)::', '', values)}>"


def instances(module: str, template: Function) -> list[str]:
    """Those that the function can launch, going by the strings in its PTX."""
    strings = (
        bytes(int(one.value) & 255 for one in variable.initial if isinstance(one, Immediate))
        .rstrip(b"\0")
        .decode(errors="replace")
        for variable in parser.parse_variables(module).values()
    )
    head = re.compile(rf"[^(]*\bvoid (?:\S*::)?{template.bare_name}[(<]")
    return sorted({instance_name(template, one) for one in strings if head.match(one)})


def _emptied(code: str, spans: tuple[text.Span, ...]) -> Iterator[text.Edit]:
    """Directives stay, since they may hold for what follows."""
    kept = [one for one in Source.of(code).directives if one.keyword != "pragma"]
    for start, end in spans:
        for one in kept:
            if start <= one.start < end:
                yield start, one.start, text.blank(code[start : one.start])
                start = one.end
        yield start, end, text.blank(code[start:end])


def _stubs(source: Source, masked: str) -> Iterator[text.Edit]:
    plain = text.mask_directives(masked)
    for number, kernel in enumerate(source.kernels):
        if (start := kernel.body_start) is not None:
            instance = "__PRETTY_FUNCTION__" if kernel.is_template else '""'
            passed = ", ".join([str(number), instance, *filter(None, kernel.parameter_names)])
            yield start - 1, start, f"{{ wl_::kernel({passed});"
            yield from _emptied(source.text, ((start, text.closing(plain, start - 1)),))
    for word in re.finditer(r"(?<!define )\b__global__\b", masked):
        yield *word.span(), "__device__"
    for word in _FOR_KERNELS_ONLY.finditer(masked):
        end = text.closing(masked, word.end() - 1) + 1 if word[0].endswith("(") else word.end()
        yield word.start(), end, text.blank(masked[word.start() : end])


def _moved_to_device(source: Source, found: LaunchFunction) -> Iterator[text.Edit]:
    """The functions, and those of the host's variables that are no plain constants."""
    variables = [
        one.at
        for one in source.variables
        if one.scope in ("file", "namespace") and one.name in found.words and one.at is not None
        if one.specifiers.isdisjoint(_ON_DEVICE)
        if one.extents or "dim3" in one.specifiers or not one.specifiers & {"const", "constexpr"}
    ]
    for one in source.declarations:
        start, end = one.span[1] - len(one.code), one.span[1]
        is_moved = (start, end) in found.spans or any(start <= at < end for at in variables)
        head = one.expanded.partition("(")[0]
        if is_moved and "__device__" not in head:
            before = _BEFORE_SPECIFIERS.match(one.code)
            at = start + (before.end() if before else 0)
            yield at, at, "__device__ "
            if host := re.search(r"\b__host__\b", one.code.partition("(")[0]):
                yield start + host.start(), start + host.end(), ""


def _entry(source: Source, masked: str, found: LaunchFunction) -> str:
    """It follows all the code, since an `#if` may choose between two such functions."""
    function = found.function
    assert function.body_start
    start = next(start for start, end in found.spans if start < function.body_start <= end)
    opening = re.compile(rf"\b{found.name}\s*\(").search(masked, start)
    listed = masked[opening.end() : text.closing(masked, opening.end() - 1)] if opening else ""
    parameters, passed, shape = [], [], ""
    declared = text.split_list(" ".join(text.mask_directives(listed).replace("&", " ").split()))
    for one, name in zip(declared, function.parameter_names, strict=False):
        is_stream = "cudaStream_t" in one  # it gets the default stream
        parameters += [] if is_stream else [one]
        passed.append(name if name and not is_stream else "{}")
        if name == SHAPE and {"*", "["} & set(one):
            shape = f'WL_RECORD("shape 0 %llu", (wl_::Word){SHAPE}); '
    body = f'{shape}{found.name}({", ".join(passed)}); WL_RECORD("end %d", 0);'
    entry = f"__global__ void {ENTRY}({', '.join(parameters)}) {{ {body} }}"
    if namespace := function.name.rpartition("::")[0]:
        entry = f"namespace {namespace} {{ {entry} }}"
    return f"\n\n#line {source.compilers_line(start)}\n{entry}\n"


def _with_plain_calls(code: str) -> str:
    """`k<<<grid, block>>>(x)` becomes `k(x), wl_::launch(line, grid, block)`."""
    source, masked, edits = Source.of(code), text.mask(code), []
    for opening in CHEVRONS.finditer(masked):
        if closing := _CONFIGURATION_END.search(masked, opening.end()):
            at, end = opening.start(), text.closing(masked, closing.end() - 1) + 1
            is_in_macro = any(one.start <= at < one.end for one in source.directives)
            line = "__LINE__" if is_in_macro else source.compilers_line(at)
            call = code[closing.start() : end].replace(">", "", 3)
            shape = code[opening.end() : closing.start()]
            edits.append((at, end, f"{call}, wl_::launch({line}, {shape})"))
    return text.apply_edits(code, edits)
