"""A plan with its arrays: launches that are ready to run, on either back end."""

import dataclasses
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warplens.compiler import Compiled, ModuleVariable
from warplens.compiler.launch_function import SHAPE
from warplens.compiler.reflection import CType
from warplens.errors import WarplensError
from warplens.launch import Argument, KernelLaunch
from warplens.problems.data import Data, blank_data, data_of, within_memory
from warplens.problems.deferred import Deferred
from warplens.problems.plan import ArrayName, Plan
from warplens.problems.problem import Arrays, check_bytes
from warplens.runtime import backend, variables
from warplens.runtime.kernel import compiled, kernel_launch, start_values

Layout = tuple[tuple[int, ...], np.dtype[Any]]
Make = Callable[[tuple[int, ...], Any, str], NDArray[Any]]  # a shape, a type, "zeros" or "random"

# As a float this is a NaN that no arithmetic yields; as an integer, a most unlikely result.
_POISON = {1: 0xA5, 2: 0x7FA5, 4: 0x7FC5A5A5, 8: 0x7FF8A5A5A5A5A5A5}


@dataclass(frozen=True)
class Slot:
    """Where one of a problem's arrays goes: behind a pointer, or into a variable."""

    role: str  # the problem's name for the array
    type: CType | None
    is_const: bool  # no launch can write to it
    variable: ModuleVariable | None = None

    @property
    def dtype(self) -> np.dtype[Any] | None:
        """None for a struct, which takes whatever the problem gives."""
        return self.type.dtype if self.type and self.type.kind != "V" else None

    def converted(self, array: Any) -> NDArray[Any]:
        array = np.asarray(array)
        if array.dtype.names:  # records become rows of their first field's type, which compare
            return np.ascontiguousarray(array).view(array.dtype[0].base).reshape(*array.shape, -1)
        with np.errstate(all="ignore"):  # too large for a float is infinite, in a kernel too
            return np.ascontiguousarray(array, self.dtype)

    def layout(self, like: Any, scratch: tuple[int, ...]) -> Layout:
        """The shape and type of an output that is `like` this; else of that many whole elements."""
        if like is None:
            assert self.type
            parts = self.type.size // self.type.dtype.itemsize
            return (*scratch, parts) if parts > 1 else scratch, self.type.dtype
        if not isinstance(like, Deferred) and like.dtype.names:
            like = self.converted(like)
        return like.shape or (1,), like.dtype if self.dtype is None else self.dtype


class PlanArrays:
    """The inputs from `data`, and the other arrays as garbage that shows what was never written.

    Arrays go by their slots' names. Those in `zeroed` start as zeros. If `make` is given, it makes
    all the other arrays that hold no data.
    """

    def __init__(
        self, plan: Plan, data: Data, zeroed: Collection[str] = (), make: Make | None = None
    ) -> None:
        self.plan, self.data = plan, data
        like, scratch = data.inputs | dict(data.reference), plan.scratch_shapes
        if call := plan.call:
            scratch |= {_allocated(name): (call.elements_of(name),) for name in call.allocations}
        self.slots = _slots(plan, data)
        self.inputs = {  # as they are before the launch
            name: slot.converted(data.inputs[slot.role])
            for name, slot in self.slots.items()
            if slot.role in data.inputs and not data.is_blank
        }
        layouts = {
            name: slot.layout(like.get(slot.role), scratch.get(slot.role, ()))
            for name, slot in self.slots.items()
            if name not in self.inputs
        }
        held = sum(array.nbytes for array in self.inputs.values())
        held += sum(math.prod(shape) * dtype.itemsize for shape, dtype in layouts.values())
        check_bytes(plan.problem, held)

        self.arrays: Arrays = {}
        self.before = dict(self.inputs)  # all that does not start as garbage
        for name, slot in self.slots.items():
            if name in self.inputs:
                given = self.inputs[name]
                self.arrays[name] = given if slot.is_const else given.copy()
            elif slot.variable or name in zeroed or slot.role in zeroed:
                self.arrays[name], self.before[name] = (np.zeros(*layouts[name]) for _ in range(2))
            elif make:
                fill = "random" if slot.role in data.inputs else "zeros"
                self.arrays[name] = make(*layouts[name], fill)
            else:
                self.arrays[name] = _poisoned(*layouts[name])
        self.outputs = {
            name: self.arrays[name]
            for name, slot in self.slots.items()
            if slot.role in data.reference
        }
        are_set = [name for name, slot in self.slots.items() if slot.role in data.inputs]
        self.launches = _launches(plan, self.slots, self.arrays, are_set)
        if self._checked_variables and make is None:
            self.read_variables(backend.executor().start_values(self.launches))
            self.before |= {name: self.outputs[name].copy() for name in self._checked_variables}

    @property
    def expected(self) -> Arrays:
        return {
            name: self.slots[name].converted(self.data.expected[self.slots[name].role])
            for name in self.outputs
        }

    def expected_at(self, name: str, positions: NDArray[np.intp]) -> NDArray[Any]:
        slot = self.slots[name]
        reference = self.data.reference[slot.role]
        if isinstance(reference, Deferred):
            with np.errstate(all="ignore"):
                return slot.converted(reference.take_flat(positions))[: len(positions)]
        return np.asarray(slot.converted(reference).reshape(-1)[positions])

    def read_variables(self, values: Mapping[str, bytes]) -> None:
        """Fill the outputs that are variables of the module. `values` go by symbol."""
        for name, variable in self._checked_variables.items():
            output = self.outputs[name].reshape(-1).view(np.uint8)
            if len(output) > variable.size:
                raise WarplensError(
                    f"{self.plan.problem.name} expects the shape {self.outputs[name].shape} of "
                    f"{name}, which is declared as {variables.layout(variable)[1]}."
                )
            output[:] = np.frombuffer(values[variable.symbol], np.uint8)[: len(output)]

    @property
    def _checked_variables(self) -> dict[str, ModuleVariable]:
        return {name: found for name in self.outputs if (found := self.slots[name].variable)}


def launches_to_time(plan: Plan, make: Make, seed: int = 0) -> list[KernelLaunch]:
    """For a GPU or the time model, which look at no result. `make` is a back end's `stand_in`.

    The problem's own inputs are made only where their values can matter.
    """
    with within_memory(plan.problem):
        data = None if data_steers(plan) else blank_data(plan)
        if data is None or any(slot.dtype is None for slot in _slots(plan, data).values()):
            data = data_of(plan, seed)
        return PlanArrays(plan, data, make=make).launches


def data_steers(plan: Plan) -> bool:
    """Whether a value from an array or a variable reaches a branch or an address."""
    return any(backend.executor().data_steers(compiled(stage.kernel)) for stage in plan.stages)


def float_roles(plan: Plan, data: Data) -> set[str]:
    """The problem's arrays that the kernels take as floating-point numbers."""
    slots = _slots(plan, data).values()
    return {slot.role for slot in slots if slot.dtype is not None and slot.dtype.kind == "f"}


def is_poison(array: NDArray[Any]) -> NDArray[np.bool_]:
    """Which elements of an output were never written."""
    size = array.dtype.itemsize
    return np.asarray(array.view(f"u{size}") == _POISON[size])


def _poisoned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    if dtype.itemsize not in _POISON:  # scratch of structs
        return np.full((*shape, dtype.itemsize), _POISON[1], np.uint8).view(dtype).reshape(shape)
    return np.full(shape, _POISON[dtype.itemsize], f"u{dtype.itemsize}").view(dtype)


def _slots(plan: Plan, data: Data) -> dict[str, Slot]:
    """By the names that a run shows: the kernel's own, or with stages the problem's."""
    roles = [*(data.inputs | dict(data.reference)), *plan.scratch_shapes]
    if len(set(roles)) < len(roles):
        twice = next(role for role in roles if roles.count(role) > 1)
        raise WarplensError(
            f"{twice} is both scratch and an input or output of {plan.problem.name}."
        )
    declared: dict[str, ModuleVariable] = {}
    for stage in reversed(plan.stages):
        declared |= compiled(stage.kernel).named_variables
    slots = _by_name(plan, roles) if plan.problem.stages else _by_place(plan, roles, declared)
    for role in [role for role in roles if all(slot.role != role for slot in slots.values())]:
        if role not in declared:
            raise WarplensError(
                f"{plan.problem.name} has the array {role}, which no stage passes to its kernel, "
                "and which is no __device__ or __constant__ variable."
            )
        slots[role] = Slot(role, declared[role].type, False, declared[role])
    if data.is_large and not data.is_blank and not plan.is_staged:
        # A copy of an input, and the X-ray's records of it, would cost more than a sample's run.
        only_read = backend.executor().only_read(compiled(plan.kernel))
        passed = zip(plan.stage.parameter_names, plan.stage.args, strict=True)
        arrays = [(one.name, name) for name, one in passed if isinstance(one, ArrayName)]
        written = {array for array, parameter in arrays if parameter not in only_read}
        for name in {array for array, _ in arrays} - written:
            if slots[name].dtype is not None and slots[name].role not in data.reference:
                slots[name] = dataclasses.replace(slots[name], is_const=True)
    return slots


def _by_place(plan: Plan, roles: list[str], declared: Collection[str]) -> dict[str, Slot]:
    """Pointers get the arrays by name, or else by position."""
    call, shown = plan.call, plan.array_names
    code = call.function if call else compiled(plan.kernel)
    pointers = [p for p in code.parameters if p.is_pointer]
    names, passed = [pointer.name for pointer in pointers], roles
    if len(names) != len(roles):
        passed = [role for role in roles if role in names or role not in declared]
    if len(names) != len(passed):
        also = f", and has the variables ({', '.join(declared)})" if declared else ""
        taker = f"`{code.name}`" if call else "the kernel"
        raise WarplensError(
            f"{plan.problem.name} has the arrays ({', '.join(roles)}), "
            f"and {taker} takes the pointers ({', '.join(names)}){also}."
        )
    if SHAPE in names and SHAPE in passed:  # an input, which by custom follows the output
        passed = [role for role in passed if role != SHAPE]
        passed.insert(names.index(SHAPE), SHAPE)
    passed = names if sorted(names) == sorted(passed) else passed
    by_name = dict(zip(names, passed, strict=True))
    if call is None:
        return {p.name: Slot(by_name[p.name], p.type, p.type.is_const) for p in pointers}
    by_name |= {name: _allocated(name) for name in call.allocations}
    types = {name: call.type_of(name) for name in by_name}
    return {shown[n]: Slot(role, types[n], types[n].is_const) for n, role in by_name.items()}


def _allocated(name: str) -> str:
    """The role of what a launch function allocates; no array of a problem has such a name."""
    return f"cudaMalloc({name})"


def _by_name(plan: Plan, roles: list[str]) -> dict[str, Slot]:
    slots: dict[str, Slot] = {}
    for number, stage in enumerate(plan.stages, 1):
        for parameter, given in zip(compiled(stage.kernel).parameters, stage.args, strict=True):
            if not isinstance(given, ArrayName):
                continue
            if given.name not in roles:
                raise WarplensError(
                    f"Stage {number} ({stage.kernel.name}) needs the array {given.name}, and "
                    f"{plan.problem.name} has ({', '.join(roles)}). Add it to scratch, or say "
                    "with the stage's args which array the kernel gets."
                )
            first = slots.get(given.name, Slot(given.name, parameter.type, True))
            is_const = first.is_const and parameter.type.is_const
            slots[given.name] = dataclasses.replace(first, is_const=is_const)
    return {role: slots[role] for role in roles if role in slots}


def _launches(
    plan: Plan, slots: dict[str, Slot], arrays: Arrays, given: Collection[str]
) -> list[KernelLaunch]:
    """Variables that are among the `given` arrays start with those values."""
    if plan.call:
        held = {name: arrays[shown] for name, shown in plan.array_names.items()}
        code = compiled(plan.subject)
        return plan.call.launches(
            held, start_values(plan.subject) | _values(code, slots, arrays, given)
        )
    launches = []
    for stage in plan.stages:
        # Without stages, a slot may know better than the declaration that its array is only read.
        shared = (
            {}
            if plan.problem.stages
            else {n: arrays[n] for n in slots if slots[n].is_const and slots[n].dtype is not None}
        )
        args = stage.arguments(arrays | dict.fromkeys(shared))
        code, launch = kernel_launch(stage.kernel, stage.grid, stage.block, args, stage.shared_mem)
        arguments = tuple(_as_const(one, shared) for one in launch.arguments)
        values = _values(code, slots, arrays, given)
        launch = dataclasses.replace(
            launch, arguments=arguments, variables={**launch.variables, **values}
        )
        launches.append(KernelLaunch(code, launch))
    return launches


def _values(
    code: Compiled, slots: dict[str, Slot], arrays: Arrays, given: Collection[str]
) -> dict[str, bytes]:
    return {
        variable.symbol: _encoded(variable, arrays[name])
        for name, variable in code.named_variables.items()
        if name in given and slots[name].variable
    }


def _as_const(argument: Argument, arrays: Arrays) -> Argument:
    parameter = argument.parameter
    if parameter.name not in arrays:
        return argument
    const = dataclasses.replace(parameter.type, is_const=True)
    return Argument(dataclasses.replace(parameter, type=const), arrays[parameter.name])


def _encoded(variable: ModuleVariable, array: NDArray[Any]) -> bytes:
    """A shorter array fills the start, as cudaMemcpyToSymbol would; zeros follow."""
    if variable.type and variable.type.is_const:
        raise WarplensError(f"{variable.name} is declared const, so a problem cannot set it.")
    spare = (variable.size - array.nbytes) // array.itemsize
    if spare > 0 and len(variables.layout(variable)[1]) <= 1:
        array = np.pad(array.reshape(-1), (0, spare))
    return variables.encode(variable, array.reshape(-1) if not spare else array)
