"""Launches for `warplens xray`: the values typed after `-a NAME=`, and guesses for the rest.

Where the source's launch function serves, only its arguments are guessed.
"""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from warplens import limits
from warplens.cards import WARP
from warplens.compiler import Compiled, Parameter
from warplens.compiler.launch_function import SHAPE
from warplens.errors import LimitError, WarplensError
from warplens.launch import KernelLaunch, bind
from warplens.runtime import launch_function
from warplens.runtime.kernel import Kernel, compiled, kernel_launch, start_values
from warplens.runtime.launch_function import ArrayPart, Call
from warplens.source import Source

_SIDE_BY_AXES = {1: 1024, 2: 128, 3: 32}
_BLOCK_BY_AXES = {1: 256, 2: 16, 3: 8}
_BLOCK_CONSTANT = re.compile(r"(TILE|BLOCK)(_?(SIZE|DIM|WIDTH))?|T|TS|BS", re.IGNORECASE)
_THREADS_CONSTANT = re.compile(r"(NUM_)?THREADS(_PER_BLOCK)?|TPB", re.IGNORECASE)
_NO_SIZE = {"offset": 0, "shift": 0, "stride": 1, "step": 1}
_ALONG = (("N", "n", "cols", "width", "w", "nx"), ("M", "m", "rows", "height", "h", "ny"), ("nz",))

Sides = tuple[int, ...]


@dataclass(frozen=True)
class Guess:
    launches: list[KernelLaunch]
    guesses: list[str]  # as the options that would have given them
    call: Call | None = None  # of the source's launch function


def guess_call(kernel: Kernel, given: dict[str, str], seed: int) -> Guess:
    code, guesses = compiled(kernel), list[str]()
    function = launch_function.function_of(code)
    _check_names(function, kernel, given)
    values = _given_numbers(function, given)
    size_names = [p.name for p in function.parameters if _is_size(p)]
    usual = _SIDE_BY_AXES[max(_axes(code), min(len(size_names), 2))]
    side = max(int(max((values[n] for n in size_names if n in values), default=usual)), 1)
    values |= _other_numbers(function, given, side, guesses)
    rng, pointers = np.random.default_rng(seed), [p for p in function.parameters if p.is_pointer]
    arrays = {
        p.name: read_array(p, given[p.name], rng)
        for p in pointers
        if p.name == SHAPE and SHAPE in given
    }
    args = [values.get(p.name, p.name) for p in function.parameters]
    call = launch_function.call(code, args, lambda: arrays.get(SHAPE))
    if not call.steps:
        raise WarplensError(f"`{function.name}` launches nothing. Set its sizes with -a.")
    for declared in (one for one in pointers if one.name not in arrays):
        pointer = Parameter(declared.name, call.type_of(declared.name))
        if pointer.name in given:
            arrays[pointer.name] = read_array(pointer, given[pointer.name], rng)
        else:
            shape = _largest_shape(call, pointer, side)
            arrays[pointer.name] = random_array(pointer, shape, rng)
            guesses.append(f"-a {pointer.name}={'x'.join(map(str, shape))}")
    bind(function, 1, 1, [(values | arrays)[p.name] for p in function.parameters])
    return Guess(call.launches(call.with_allocations(arrays), start_values(kernel)), guesses, call)


def _largest_shape(call: Call, pointer: Parameter, side: int) -> Sides:
    """Of those that the array's uses suggest."""
    shapes: list[Sides] = []
    copied = [(one.given, one.size) for one in call.copies if one.array == pointer.name]
    for step, parameter in call.uses(pointer.name):
        passed = dict(zip(step.code.parameters, step.args, strict=True))
        sizes = {p.name: max(passed[p], 1) for p in passed if _is_size(p)}
        axes = _axes(step.code)
        longest = max([side, *sizes.values()]) if axes == 1 else side
        shape = _array_shape(step.code, parameter, sizes, longest, axes)
        is_plain = not isinstance(passed[parameter], ArrayPart) and not step.moved_bytes
        if is_plain and parameter.type.size == pointer.type.size:
            shapes.append(shape)
        else:
            size = step.moved_bytes or math.prod(shape) * parameter.type.size
            copied.append((passed[parameter], size))
    for array, size in copied:
        end = size + (array.offset if isinstance(array, ArrayPart) else 0)
        shapes.append((-(-end // pointer.type.size),))
    return max(shapes, key=math.prod, default=(side,))


def guess_launch(
    kernel: Kernel,
    given: dict[str, str],
    grid: Sides | None,
    block: Sides | None,
    shared_mem: int | None,
    seed: int,
) -> Guess:
    code, guesses = compiled(kernel), []
    _check_names(code, kernel, given)
    axes, written = _axes(code), _written_launch(code)
    if block is None:
        block = written[1] or _block(code, axes)
        guesses.append(f"--block {','.join(map(str, block))}")

    if grid is None and written[0] and block == written[1] and not given:
        grid = written[0]
        guesses.append(f"--grid {','.join(map(str, grid))}")

    values = _given_numbers(code, given)
    size_names = [p.name for p in code.parameters if _is_size(p)]
    covers = _covers(code, block, axes)
    side = max((values[name] for name in size_names if name in values), default=None)
    if side is None:
        side = grid[0] * covers[0] if grid else _SIDE_BY_AXES[axes]
    side = max(int(side), 1)
    values |= _other_numbers(code, given, side, guesses)
    sizes = {name: max(int(values[name]), 1) for name in size_names}

    if grid is None:
        extent = [next((sizes[n] for n in along if n in sizes), side) for along in _ALONG[:axes]]
        extent = extent if axes > 1 else [side]
        grid = tuple(-(-whole // max(part, 1)) for whole, part in zip(extent, covers, strict=False))
        guesses.append(f"--grid {','.join(map(str, grid))}")
    rng = np.random.default_rng(seed)
    for p in code.parameters:
        if p.is_pointer and p.name in given:
            values[p.name] = read_array(p, given[p.name], rng)
        elif p.is_pointer:
            # With no size to go by, leave room for an index such as i + blockDim.x.
            room = side if sizes or axes > 1 else max(4 * side, _SIDE_BY_AXES[1])
            shape = _array_shape(code, p, sizes, room, axes)
            values[p.name] = random_array(p, shape, rng)
            guesses.append(f"-a {p.name}={'x'.join(map(str, shape))}")
    if shared_mem is None:
        shared_mem = 8 * math.prod(block) if code.entry.uses_dynamic_shared else 0
        shared_mem = written[2][0] if written[2] and block == written[1] else shared_mem
        if shared_mem:
            guesses.append(f"--shared-mem {shared_mem}")
    args = [values[parameter.name] for parameter in code.parameters]
    return Guess([kernel_launch(kernel, grid, block, args, shared_mem)], guesses)


def _check_names(code: Compiled, kernel: Kernel, given: dict[str, str]) -> None:
    names = [parameter.name for parameter in code.parameters]
    for name in given.keys() - set(names):
        known = ", ".join([*names, *kernel.variables])
        raise WarplensError(f"{code.name} has no parameter {name}; it has: {known}.")


def _axes(code: Compiled) -> int:
    indices = (one for one in code.entry.special_registers if one.startswith(("%tid", "%ctaid")))
    return max(("xyz".index(index[-1]) + 1 for index in indices), default=1)


def _given_numbers(code: Compiled, given: dict[str, str]) -> dict[str, Any]:
    names = [p.name for p in code.parameters if not p.is_pointer and p.name in given]
    return {name: read_number(name, given[name]) for name in names}


def _other_numbers(
    code: Compiled, given: dict[str, str], side: int, guesses: list[str]
) -> dict[str, Any]:
    others = [p for p in code.parameters if not p.is_pointer and p.name not in given]
    values = {p.name: side if _is_size(p) else _plain_value(p) for p in others}
    guesses += [f"-a {name}={value}" for name, value in values.items() if isinstance(value, int)]
    return values


def _constant(code: Compiled, pattern: re.Pattern[str]) -> int | None:
    return next((value for name, value in code.constants.items() if pattern.fullmatch(name)), None)


def _written_launch(code: Compiled) -> list[Sides]:
    """The grid, block and shared bytes of the first `<<< >>>`; each empty unless it is literal."""
    launches = Source.of(code.source).launches_of(code.name)
    parts = [*(launches[0].configuration if launches else ()), "", "", ""]
    shapes = []
    for part in parts[:3]:
        words = re.sub(r"^\s*dim3\s*\((.*)\)\s*$", r"\1", part).replace(" ", "").split(",")
        sides = tuple(int(w) if w.isdecimal() else code.constants.get(w, 0) for w in words)
        shapes.append(sides if min(sides) > 0 else ())
    return shapes


def _block(code: Compiled, axes: int) -> Sides:
    most = code.entry.thread_bound
    if "%tid.y" not in code.entry.special_registers and (
        threads := _constant(code, _THREADS_CONSTANT)
    ):
        return (min(threads, most or threads),)
    tiles = (v.type.extents[0] for v in code.variables if len(v.type.extents) == axes)
    side = _constant(code, _BLOCK_CONSTANT) or next((n for n in tiles if axes > 1 or n >= WARP), 0)
    rows = code.constants.get("BLOCK_ROWS", side)
    sides = (side, rows, side)[:axes]
    if min(sides) > 0 and math.prod(sides) <= (most or limits.THREADS_PER_BLOCK):
        return sides
    return (int((most + 0.5) ** (1 / axes)) if most else _BLOCK_BY_AXES[axes],) * axes


def _covers(code: Compiled, block: Sides, axes: int) -> Sides:
    """The elements that one block is taken to handle, along each axis."""
    constants, (x, y, z) = code.constants, (*block, 1, 1)[:3]
    for across, down in (("TILE_N", "TILE_M"), ("BN", "BM")):
        if across in constants and down in constants:
            return constants[across], constants[down], z
    y = x if "BLOCK_ROWS" in constants else y
    return (x * constants.get("COARSE_FACTOR", 1), y, z)[:axes]


def _is_size(parameter: Parameter) -> bool:
    ctype = parameter.type
    is_integer = not parameter.is_pointer and ctype.kind in "iu" and ctype.size == ctype.scalar_size
    return is_integer and ctype.size > 1 and parameter.name.lower() not in _NO_SIZE


def _plain_value(parameter: Parameter) -> Any:
    ctype = parameter.type
    if ctype.kind == "V" or ctype.size != ctype.scalar_size:
        return np.zeros(ctype.size // ctype.scalar_size, ctype.dtype)
    return _NO_SIZE.get(parameter.name.lower(), 1)


def _array_shape(
    code: Compiled, pointer: Parameter, sizes: dict[str, int], side: int, axes: int
) -> Sides:
    """A matrix if the array's subscripts multiply by a size, as in A[row * K + k]."""
    uses = (one for one in Source.of(code.source).subscripts if one.array == pointer.name)
    factors = {name for use in uses for name in use.indices[0].factors}
    for name, width in sizes.items():
        if axes < 3 and name in factors:
            return _height(code, pointer, sizes, name, side), width
    return (side,) * axes


def _height(code: Compiled, pointer: Parameter, sizes: dict[str, int], wide: str, side: int) -> int:
    others = [size for name, size in sizes.items() if name != wide]
    if {name.upper() for name in sizes} == set("MKN"):  # a product's second array is K × N
        is_second = [p for p in code.parameters if p.is_pointer][1:2] == [pointer]
        return {name.upper(): size for name, size in sizes.items()}["K" if is_second else "M"]
    return max(others, default=side)


def read_number(name: str, given: str) -> float:
    spelled = {"true": "1", "false": "0"}.get(given.lower(), given)
    for convert in (lambda: int(spelled, 0), lambda: float(spelled.removesuffix("f"))):
        try:
            if math.isfinite(value := convert()):
                return value
        except (ValueError, OverflowError):
            continue
    raise WarplensError(f"{name} needs a number, not {given!r}.")


def set_variables(kernel: Kernel, given: dict[str, str]) -> dict[str, str]:
    """Set those that name a module variable, and return the rest. A parameter hides a variable."""
    names = set(kernel.variables) - {parameter.name for parameter in compiled(kernel).parameters}
    for name in sorted(names & given.keys()):
        if given[name].endswith(".npy"):
            try:
                kernel.variables[name] = np.load(given[name], allow_pickle=False)
            except (OSError, ValueError, EOFError):
                raise WarplensError(f"{name}: {given[name]} is no readable .npy file.") from None
        else:
            parts = given[name].strip("[]{}").split(",")
            kernel.variables[name] = [read_number(name, part.strip()) for part in parts]
    return {name: value for name, value in given.items() if name not in names}


def read_array(pointer: Parameter, given: str, rng: np.random.Generator) -> Any:
    if re.fullmatch(r"\d+([x×]\d+)*", given):
        return random_array(pointer, tuple(map(int, re.findall(r"\d+", given))), rng)
    try:
        return np.ascontiguousarray(np.load(given, allow_pickle=False))
    except (OSError, ValueError, EOFError):
        raise WarplensError(
            f"{pointer.name} needs a shape such as 100x64, or a .npy file; {given!r} is neither."
        ) from None


def random_array(pointer: Parameter, shape: tuple[int, ...], rng: np.random.Generator) -> Any:
    ctype = pointer.type
    element_bytes = ctype.size * math.prod(ctype.extents[1:])
    if math.prod(shape) * element_bytes > limits.EXECUTOR_ARRAY_BYTES:
        raise LimitError(
            f"{pointer.name} of shape {shape} is past the limit of "
            f"{limits.EXECUTOR_ARRAY_BYTES:,} bytes."
        )
    if ctype.kind in "VP":
        return np.zeros((*shape, element_bytes // ctype.scalar_size), ctype.dtype)
    if element_bytes > ctype.scalar_size:
        shape = (*shape, element_bytes // ctype.scalar_size)
    least = -3 if ctype.kind == "f" else 0  # integers may be indices
    return rng.integers(least, 4, shape, dtype=np.int8).astype(ctype.dtype)
