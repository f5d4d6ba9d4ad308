"""Calling a source's launch function: the launches that it makes for some numbers, as data.

It runs as one thread on the executor, whatever the back end. Of its arrays it sees only `shape`.
"""

import dataclasses
import functools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warplens import limits
from warplens.cards import H100, WARP
from warplens.compiler import (
    Compiled,
    ModuleVariable,
    Parameter,
    compile_kernel,
    compile_launch_function,
)
from warplens.compiler.launch_function import (
    ANSWERS,
    FIRST_ARRAY,
    MOST_QUESTIONS,
    SHAPE,
    SPACING,
    instance_name,
)
from warplens.compiler.reflection import CType
from warplens.errors import CannotServe, KernelFault, LaunchError, LimitError, UnsupportedError
from warplens.launch import Argument, KernelLaunch, Launch, bind
from warplens.report import Index3, Kind
from warplens.runtime import backend
from warplens.source import Location, Source

_RECORD = "\1"  # begins what launch_function.h prints
_BYTES = CType("u", 1, 1, (-1,))
# The runtime's own work takes its turn, and its time, as a launch like any other.
_MOVES = """\
#define WORD unsigned
__global__ void cudaMemset(WORD* to, size_t words, unsigned pattern) {
    size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    uint4 all = make_uint4(pattern, pattern, pattern, pattern);
    if (i < words) to[i] = *(WORD*)&all;
}
__global__ void cudaMemcpy(WORD* to, const WORD* from, size_t words) {
    size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < words) to[i] = from[i];
}
"""
_UPLOAD = """\
#define SIZE 4
struct Bytes { unsigned char at[SIZE]; };
__global__ void cudaMemcpy(unsigned char* to, Bytes from) {
    if (threadIdx.x < SIZE) to[threadIdx.x] = from.at[threadIdx.x];
}
"""
_WORDS = {16: "uint4", 4: "unsigned", 1: "unsigned char"}
_MOVE_THREADS = 256
_MOST_SIDES = 64  # in `shape`
_NO_SIZE = "Such a size comes of a negative number, a division by zero, or a variable never set."


@dataclass(frozen=True)
class ArrayName:
    """Stands for an array among the arguments of a launch. Its repr enters recordings' keys."""

    name: str


@dataclass(frozen=True)
class ArrayPart(ArrayName):
    """A pointer to some other place than an array's start."""

    offset: int  # in bytes


@dataclass(frozen=True)
class Step:
    """One checked launch; or a cudaMemset or cudaMemcpy of `moved_bytes`, as a launch."""

    code: Compiled
    grid: Index3
    block: Index3
    shared_mem: int
    args: tuple[Any, ...]
    location: Location
    moved_bytes: int = 0

    def bound(self, arrays: Mapping[str, Any]) -> KernelLaunch:
        """C++ has checked the pointers' types, and may have cast them."""
        launch = bind(self.code, self.grid, self.block, _numbers(self.args), self.shared_mem)
        arguments = tuple(
            self._pointer(one.parameter, given, arrays) if isinstance(given, ArrayName) else one
            for one, given in zip(launch.arguments, self.args, strict=True)
        )
        return KernelLaunch(self.code, dataclasses.replace(launch, arguments=arguments))

    def _pointer(
        self, parameter: Parameter, given: ArrayName, arrays: Mapping[str, Any]
    ) -> Argument:
        array = arrays[given.name]
        if self.moved_bytes:
            _check_range(given, self.moved_bytes, array.nbytes, self.location)
        if isinstance(array, np.ndarray) and not array.flags.writeable:
            parameter = Parameter(
                parameter.name, dataclasses.replace(parameter.type, is_const=True)
            )
        return Argument(parameter, array, offset=_offset(given))


@dataclass(frozen=True)
class SymbolCopy:
    variable: ModuleVariable
    offset: int
    size: int
    given: ArrayName | bytes
    location: Location = dataclasses.field(repr=False)

    @property
    def array(self) -> str | None:
        return self.given.name if isinstance(self.given, ArrayName) else None

    def applied(self, before: bytes, arrays: Mapping[str, Any]) -> bytes:
        """The variable's value after the copy."""
        data = self.given
        if isinstance(data, ArrayName):
            array = arrays[data.name]
            _check_range(data, self.size, array.nbytes, self.location)
            data = (
                _on_host(array).reshape(-1).view(np.uint8)[_offset(data) :][: self.size].tobytes()
            )
        return before[: self.offset] + data + before[self.offset + self.size :]


@dataclass(frozen=True)
class Call:
    """What one call of the function does. Arrays go by the names of its pointers."""

    function: Compiled
    steps: tuple[Step, ...]
    allocations: Mapping[str, int]  # the bytes of each cudaMalloc
    allocated_at: Mapping[str, Location]
    copies: tuple[SymbolCopy, ...]  # they can all be made before the first step
    printed: str
    shape: bytes = b""  # that array's contents, if the function needed them

    @property
    def pointers(self) -> list[Parameter]:
        return [one for one in self.function.parameters if one.is_pointer]

    def own_step(self, kernel: Compiled) -> int:
        """The kernel's first. At some sizes the function may choose another instance or kernel."""
        bare = kernel.name.partition("<")[0]

        def distance(number: int) -> tuple[bool, ...]:
            step = self.steps[number]
            is_other = step.code.name.partition("<")[0] != bare
            return step.code is not kernel, is_other, bool(step.moved_bytes)

        return min(range(len(self.steps)), key=distance)

    def uses(self, array: str) -> list[tuple[Step, Parameter]]:
        return _uses(self.steps, array)

    def type_of(self, array: str) -> CType:
        """As the function declares it, or else its first kernel. Const if no step may write it."""
        uses = self.uses(array)
        types = [one.type for one in self.pointers if one.name == array]
        types += [parameter.type for step, parameter in uses if not step.moved_bytes]
        known = next((one for one in types if one.kind != "V" or one.size > 1), _BYTES)
        return dataclasses.replace(known, is_const=all(one.type.is_const for _, one in uses))

    def sized_calls(self) -> Iterator[tuple[str, int, Location]]:
        """Each cudaMalloc, cudaMemset and copy: an array of it, its bytes, and its line."""
        for name, size in self.allocations.items():
            yield name, size, self.allocated_at[name]
        for step in self.steps:
            if step.moved_bytes:
                yield step.args[0].name, step.moved_bytes, step.location
        yield from ((copy.array, copy.size, copy.location) for copy in self.copies if copy.array)

    def elements_of(self, allocation: str) -> int:
        return -(-self.allocations[allocation] // self.type_of(allocation).size)

    def with_allocations(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        """New memory is all ones, which is a NaN."""
        made = dict(arrays)
        for name in self.allocations:
            ctype = self.type_of(name)
            made[name] = np.full(self.elements_of(name) * ctype.size, 255, np.uint8)
            made[name] = made[name].view(ctype.dtype)
        return made

    def launches(self, arrays: Mapping[str, Any], start: Mapping[str, bytes]) -> list[KernelLaunch]:
        """`start` has the values of the variables that were set, by symbol."""
        if self.shape and arrays[SHAPE].tobytes() != self.shape:
            raise LaunchError(f"The launch reads `{SHAPE}`, so that must follow from the sizes.")
        values = dict(start)
        launches = [step.bound(arrays) for step in self.steps]
        for copy in self.copies:
            symbol = copy.variable.symbol
            if symbol not in values and copy.size < copy.variable.size:
                values = backend.executor().start_values(launches) | values
            values[symbol] = copy.applied(values.get(symbol, b""), arrays)
        return [
            KernelLaunch(code, dataclasses.replace(launch, variables=values))
            for code, launch in launches
        ]


def has_launch(kernel: Compiled) -> bool:
    """Whether its source has a launch function that knows of this kernel, or misspells them all."""
    source = Source.of(kernel.source)
    found, heads = source.launch_function, source.kernels_named(kernel.name)
    if not (found and heads):
        return False
    known = found.words & {one.bare_name for one in source.kernels}
    return heads[0].bare_name in known or not known


def function_of(kernel: Compiled) -> Compiled:
    """The launch function as a kernel, with its name and its parameters."""
    if not has_launch(kernel):
        raise LaunchError(
            f"No launch function starts {kernel.name}. Add a host function called launch, solve or "
            "solution to its source, with `<<<grid, block>>>` in it."
        )
    return compile_launch_function(kernel.source, kernel.defines)


def constants(kernel: Compiled) -> dict[str, int]:
    """Those in the function and its helpers that are plain numbers, for settings to turn."""
    source, given = Source.of(kernel.source), dict(kernel.defines)
    found = source.launch_function
    own = [one for one in source.constants if found.holds(one.value_span[0])] if found else []
    values = {one.name: given.get(one.name, one.value) for one in own if one.value.isdecimal()}
    return {name: int(value) for name, value in values.items() if value.isdecimal()}


def call_on_arrays(kernel: Compiled, args: Sequence[object]) -> tuple[Call, dict[str, Any]]:
    """The call, and all the arrays that its steps need."""
    arguments = bind(function_of(kernel), 1, 1, args).arguments
    arrays = {one.parameter.name: one.array for one in arguments}
    made = call(kernel, args, lambda: arrays[SHAPE])
    return made, made.with_allocations(arrays)


def call(kernel: Compiled, args: Sequence[object], shape: Callable[[], Any]) -> Call:
    """`args` are for the function's parameters. For a pointer, only None or not None counts.

    `shape` gives that array or None, and is asked only if the function cannot do without.
    """
    function = function_of(kernel)
    pairs = list(zip(function.parameters, args, strict=True))
    numbers = [None if parameter.is_pointer else given for parameter, given in pairs]
    values = [one.value for one in bind(function, 1, 1, numbers).arguments]
    for position, (parameter, given) in enumerate(pairs):
        if parameter.is_pointer and given is not None:
            values[position] = (FIRST_ARRAY + position * SPACING).to_bytes(8, "little")
    try:
        return _call(kernel, function, tuple(values))
    except CannotServe:
        types = [p.type for p, _ in pairs if p.is_pointer and p.name == SHAPE]
        sides = shape() if types and types[0].kind in "iu" else None
        if sides is None or np.size(sides) > _MOST_SIDES:
            raise
    return _call(kernel, function, tuple(values), _on_host(sides).astype(types[0].dtype).tobytes())


class _NewAnswer(Exception):
    """The function has asked about occupancy, and must run again."""


@functools.lru_cache(maxsize=256)
def _call(
    kernel: Compiled,
    function: Compiled,
    values: tuple[bytes, ...],
    shape: bytes = b"",
    answers: tuple[tuple[int, int], ...] = (),
) -> Call:
    reader, sides = _Reader(kernel, function, len(answers)), bytearray(shape)
    arguments = tuple(
        Argument(p, np.frombuffer(sides, p.type.dtype))
        if shape and p.name == SHAPE
        else Argument(p, value=value)
        for p, value in zip(function.parameters, values, strict=True)
    )
    variables = {ANSWERS: np.array(answers, np.int32).tobytes()}
    launch = Launch((1, 1, 1), (1, 1, 1), arguments, 0, variables)
    try:
        backend.executor().run_host_code(KernelLaunch(function, launch), reader.read)
    except _NewAnswer as answer:
        return _call(kernel, function, values, shape, (*answers, answer.args))
    except KernelFault as fault:
        raise _explained(fault, function) from None
    except UnsupportedError as error:
        raise CannotServe(function.name, f"it runs on the executor. {error}") from None
    if sides != shape:
        raise CannotServe(function.name, f"it writes to `{SHAPE}`.")
    printed = "".join(reader.printed)
    steps, copies = tuple(reader.steps), tuple(reader.copies)
    return Call(function, steps, reader.allocations, reader.allocated_at, copies, printed, shape)


def _explained(fault: KernelFault, function: Compiled) -> Exception:
    source, finding = Source.of(function.source), next(iter(fault.findings), None)
    if finding is None or finding.kind == Kind.HANG:
        assert source.launch_function
        line = source.launch_function.function.line
        return LimitError(
            f"`{function.name}` (line {source.name(line)}) was still running after "
            f"{limits.LAUNCH_FUNCTION_WORK:,} instructions.",
            "Check that its loops end.",
        )
    where = f"line {source.name(finding.lines[0])}" if finding.lines else "it"
    if finding.kind == Kind.ASSERTION:
        return LaunchError(f"In `{function.name}`, the assert fails on {where}.")
    return CannotServe(function.name, f"{where} reads or writes memory that is not the host's.")


class _Reader:
    """Turns the printed records into steps. Each kind of record has a method of its name."""

    def __init__(self, subject: Compiled, function: Compiled, answers: int) -> None:
        self.steps: list[Step] = []
        self.allocations: dict[str, int] = {}
        self.allocated_at: dict[str, Location] = {}
        self.copies: list[SymbolCopy] = []
        self.printed: list[str] = []
        self._subject, self._name = subject, function.name
        self._source = Source.of(subject.source)
        self._location = self._source.location(1)  # of the record that is being read
        self._arrays = {
            FIRST_ARRAY + position * SPACING: parameter.name
            for position, parameter in enumerate(function.parameters)
        }
        self._shape_at, self._answers, self._questions = 0, answers, 0
        self._freed: dict[str, Location] = {}
        self._kernels: dict[tuple[str, str], Compiled] = {}
        self._called: tuple[str, str] | None = None  # a stub's number, and its instance
        self._bytes = b""
        self._allowed_shared = limits.STATIC_SHARED_BYTES
        self._room = limits.PRINTED_CHARACTERS  # past that, records would be lost

    def read(self, printed: str) -> None:
        self._room -= max(len(printed), 16)
        if self._room <= 200 or len(self.steps) > limits.LAUNCHES:
            raise LimitError(
                f"`{self._name}` makes too many calls: the limit is {limits.LAUNCHES:,} launches, "
                f"and it was still going on line {self._location}.",
                "Check that the loop ends, or move it into the kernel.",
            )
        if not printed.startswith(_RECORD):
            self.printed.append(printed)
            return
        kind, line, *rest = printed[1:].split(" ", 2)
        if line != "0":
            self._location = self._source.location(int(line))
        method = getattr(self, f"_{kind}")
        method(*(rest and rest[0].split(" ", method.__code__.co_argcount - 2)))

    def _mistake(self, what: str, fix: str = "", limit: str = "") -> LaunchError:
        return LaunchError(f"Line {self._location}: {what}", fix, limit, self._location)

    def _beyond_us(self, what: str) -> CannotServe:
        return CannotServe(self._name, f"line {self._location} {what}.", self._location)

    def _array(self, address: int) -> ArrayName | None:
        if self._shape_at and 0 <= address - self._shape_at <= 8 * _MOST_SIDES:
            offset = address - self._shape_at
            return ArrayPart(SHAPE, offset) if offset else ArrayName(SHAPE)
        start = (address + SPACING // 2) // SPACING * SPACING
        if (name := self._arrays.get(start)) is None:
            return None
        if name in self._freed:
            raise self._mistake(f"{name} is used after line {self._freed[name]} freed it.")
        return ArrayName(name) if address == start else ArrayPart(name, address - start)

    def _shape(self, address: str) -> None:
        self._shape_at = int(address)

    def _data(self, word: str) -> None:
        self._bytes += int(word).to_bytes(8, "little")

    def _kernel(self, number: str, instance: str) -> None:
        if self._called:
            raise self._called_plainly()
        self._called, self._bytes = (number, instance), b""

    def _called_plainly(self) -> LaunchError:
        assert self._called
        name = self._source.kernels[int(self._called[0])].name
        return LaunchError(f"`{self._name}` calls the kernel {name} without `<<<grid, block>>>`.")

    def _end(self) -> None:
        if self._called:
            raise self._called_plainly()

    def _allow(self, shared: str) -> None:
        self._allowed_shared = max(self._allowed_shared, int(shared))

    def _launch(self, gx: str, gy: str, gz: str, bx: str, by: str, bz: str, shared: str) -> None:
        code, args = self._taken_call()
        self._add(code, (int(gx), int(gy), int(gz)), (int(bx), int(by), int(bz)), int(shared), args)
        if int(shared) > self._allowed_shared:
            raise self._mistake(
                f"{int(shared):,} bytes of dynamic shared memory must be asked for first.",
                f"Call cudaFuncSetAttribute({code.name}, "
                f"cudaFuncAttributeMaxDynamicSharedMemorySize, {shared}) before the launch.",
            )

    def _taken_call(self) -> tuple[Compiled, tuple[Any, ...]]:
        """The kernel whose stub has just run, and its arguments."""
        if self._called is None:
            raise self._beyond_us("launches a kernel whose body is in a macro")
        if self._called not in self._kernels:
            self._kernels[self._called] = self._compiled(*self._called)
        code, head = self._kernels[self._called], self._source.kernels[int(self._called[0])]
        args = tuple(map(self._argument, code.parameters, head.parameter_names))
        self._called, self._bytes = None, b""
        return code, args

    def _occupancy(self, least: str, most: str, shared: str) -> None:
        code, _ = self._taken_call()
        self._questions += 1
        if self._questions > MOST_QUESTIONS:
            raise self._beyond_us(f"asks about occupancy more than {MOST_QUESTIONS} times")
        if not 0 < int(most) <= limits.THREADS_PER_BLOCK:
            raise self._mistake(f"No block has {most} threads.")
        if self._questions > self._answers:
            bound = code.entry.thread_bound or limits.THREADS_PER_BLOCK
            sizes = [int(most), *range((int(most) - 1) // WARP * WARP, int(least) - 1, -WARP)]
            needs = code.resources.registers, code.resources.shared_bytes + int(shared)
            fits = [
                (min(H100.blocks_allowed(needs[0], n, needs[1]).values()) if n <= bound else 0, n)
                for n in sizes
            ]
            raise _NewAnswer(*max(fits, key=math.prod))

    def _compiled(self, number: str, instance: str) -> Compiled:
        subject = self._subject
        name = instance_name(self._source.kernels[int(number)], instance)
        spelled = re.sub(
            r"\w+", lambda w: str(subject.constants.get(w[0], w[0])), subject.expression
        )
        if name.replace(" ", "") == spelled.replace(" ", ""):
            return subject
        code = compile_kernel(subject.source, name, dict(subject.defines))
        return subject if code.symbol == subject.symbol else code

    def _argument(self, parameter: Parameter, name: str) -> Any:
        """A parameter with no name is not used, and not printed."""
        ctype = parameter.type
        size = 8 if parameter.is_pointer else ctype.size
        data = self._bytes[:size] if name else bytes(size)
        self._bytes = self._bytes[-(-size // 8) * 8 if name else 0 :]
        words = [int.from_bytes(data[at : at + 8], "little") for at in range(0, size, 8)]
        if parameter.is_pointer:
            if words[0] and not self._array(words[0]):
                raise self._beyond_us(f"passes memory of the host's as {name}")
            return self._array(words[0])
        if ctype.kind == "V" and any(map(self._array, words)):
            raise self._beyond_us(f"passes a pointer inside the struct {name}")
        value = np.frombuffer(data, ctype.dtype)
        return value.item() if ctype.kind != "V" and value.size == 1 else value

    def _add(
        self, code: Compiled, grid: Any, block: Any, shared: int, args: Any, moved: int = 0
    ) -> None:
        try:
            launch = bind(code, grid, block, _numbers(args), shared)
        except LaunchError as error:
            fix = _NO_SIZE if np.max([np.max(grid), np.max(block)]) >= 1 << 31 else error.fix
            raise self._mistake(error.problem, fix, error.limit) from None
        self.steps.append(
            Step(code, launch.grid, launch.block, shared, args, self._location, moved)
        )

    def _allocate(self, address: str, size: str, written: str) -> None:
        if sum(self.allocations.values()) + int(size) > limits.EXECUTOR_ARRAY_BYTES:
            raise self._mistake(
                f"cudaMalloc asks for {int(size):,} bytes; the limit for all arrays is "
                f"{limits.EXECUTOR_ARRAY_BYTES:,}."
            )
        pointer = re.sub(r"\[.*?\]", "", written.partition(",")[0])
        name = first = "".join(re.findall(r"[A-Za-z_]\w*", pointer)[-1:])
        taken = set(self._arrays.values())
        for number in range(2, len(taken) + 3):
            name = f"{first}_{number}" if name in taken else name
        self._arrays[int(address)], self.allocations[name] = name, int(size)
        self.allocated_at[name] = self._location

    def _release(self, address: str) -> None:
        array = self._array(int(address))
        if int(address) and (type(array) is not ArrayName or array.name not in self.allocations):
            raise self._mistake("cudaFree needs a pointer that this function got from cudaMalloc.")
        if array:
            self._freed[array.name] = self._location

    def _fill(self, to: str, byte: str, size: str) -> None:
        self._move("cudaMemset", [to], int(size), int(byte) * 0x01010101)

    def _copy(self, to: str, origin: str, size: str, is_on_device: str) -> None:
        if not int(is_on_device):
            raise self._beyond_us("copies from or to the host, and its arrays are on the device")
        self._move("cudaMemcpy", [to, origin], int(size))

    def _download(self, origin: str) -> None:
        if not self._array(int(origin)):
            raise self._beyond_us("gives cudaMemcpy memory that is not on the device")
        if not all(one.type.is_const for _, one in _uses(self.steps, SHAPE)):
            raise self._beyond_us(f"reads {SHAPE} after a launch may have written it")

    def _upload(self, to: str, size: str) -> None:
        data, self._bytes = self._bytes[: int(size)], b""
        if not (array := self._array(int(to))):
            raise self._beyond_us("gives cudaMemcpy memory that is not on the device")
        if data:
            code = compile_kernel(_UPLOAD, "cudaMemcpy", {"SIZE": size})
            value = np.frombuffer(data, code.parameters[1].type.dtype)
            self._add(code, 1, len(data), 0, (array, value), len(data))

    def _move(self, name: str, addresses: list[str], size: int, *more: int) -> None:
        arrays = [self._array(int(address)) for address in addresses]
        if not all(arrays):
            raise self._beyond_us(f"gives {name} memory that is not on the device")
        if size:
            numbers = [size, *map(int, addresses)]
            width = next(one for one in _WORDS if not any(n % one for n in numbers))
            code, words = compile_kernel(_MOVES, name, {"WORD": _WORDS[width]}), size // width
            blocks = -(-words // _MOVE_THREADS)
            self._add(code, blocks, _MOVE_THREADS, 0, (*arrays, words, *more), size)

    def _symbol(self, origin: str, size: str, offset: str, name: str) -> None:
        variable, array = self._subject.named_variables.get(name), self._array(int(origin))
        if variable is None:
            raise self._beyond_us(f"copies to {name}, which names no variable on the device")
        if int(offset) + int(size) > variable.size:
            end = int(offset) + int(size)
            raise self._mistake(f"The copy ends at byte {end:,}, and {name} has {variable.size:,}.")
        if any(variable.symbol in step.code.entry.symbols_used for step in self.steps):
            raise self._beyond_us(f"copies to {name} after a launch has used it")
        if array and not all(one.type.is_const for _, one in _uses(self.steps, array.name)):
            raise self._beyond_us(f"copies {array.name} to {name} after a launch has written it")
        data, self._bytes = self._bytes[: int(size)], b""
        self.copies.append(
            SymbolCopy(variable, int(offset), int(size), array or data, self._location)
        )

    def _host(self) -> None:
        raise self._beyond_us("allocates more than a little memory on the host")

    def _vector(self, most: str) -> None:
        raise CannotServe(self._name, f"it has a std::vector of more than {most} elements.")

    def _stop(self) -> None:
        said = "".join(self.printed).strip()
        raise self._mistake(f"`{self._name}` stops the program here.", said and f"It said: {said}")


def _uses(steps: Sequence[Step], array: str) -> list[tuple[Step, Parameter]]:
    return [
        (step, parameter)
        for step in steps
        for parameter, given in zip(step.code.parameters, step.args, strict=True)
        if isinstance(given, ArrayName) and given.name == array
    ]


def _on_host(array: Any) -> NDArray[Any]:
    return np.asarray(array.get() if hasattr(array, "get") else array)


def _numbers(args: Sequence[Any]) -> list[Any]:
    return [None if isinstance(one, ArrayName) else one for one in args]


def _offset(array: ArrayName) -> int:
    return array.offset if isinstance(array, ArrayPart) else 0


def _check_range(array: ArrayName, size: int, held: int, location: Location) -> None:
    start = _offset(array)
    if start < 0 or start + size > held:
        raise LaunchError(
            f"Line {location}: the call takes bytes {start:,} to {start + size:,} of {array.name}, "
            f"which has {held:,}.",
            location=location,
        )
