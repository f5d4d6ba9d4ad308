"""A kernel and a problem put together: the checked launches, without their arrays."""

import contextlib
import dataclasses
import inspect
import math
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from warplens.analysis.occupancy import LaunchOccupancy, launch_occupancy
from warplens.cards import Card
from warplens.compiler import Compiled
from warplens.compiler.launch_function import SHAPE
from warplens.errors import CannotServe, WarplensError, whole
from warplens.launch import bind
from warplens.problems.problem import (
    LAUNCH_SETTINGS,
    Arrays,
    Problem,
    Stage,
    check_bytes,
    evaluate,
    named_arrays,
)
from warplens.report import Index3
from warplens.runtime import launch_function
from warplens.runtime.kernel import Kernel, compiled, launched_with
from warplens.runtime.launch_function import ArrayName as ArrayName
from warplens.runtime.launch_function import Call, Step
from warplens.source import Location, Source
from warplens.source.launch_function import NAMES

_FLOPS_A_BYTE = 10  # what moving a byte costs the executor
_IN_ORDER = (
    "The launches ran one after another, whatever their streams, so neither a missing wait nor an "
    "overlap shows. %%cuda_run finds both."
)
LAUNCH_IS_FIXED = "This exercise fixes the launch, so your launch function is not used."

Request = tuple[Kernel, Problem, Mapping[str, Any]]
_requests: ContextVar[list[Request]] = ContextVar("requests")


@dataclass(frozen=True)
class PlannedStage:
    """One checked launch."""

    kernel: Kernel
    grid: Index3
    block: Index3
    covers: tuple[int, ...]  # the elements that a block is taken to handle
    shared_mem: int
    args: tuple[Any, ...]
    location: Location | None = None  # in the source's launch function, if that made it

    @property
    def blocks(self) -> int:
        return math.prod(self.grid)

    @property
    def parameter_names(self) -> list[str]:
        return [parameter.name for parameter in compiled(self.kernel).parameters]

    def arguments(self, arrays: Arrays) -> tuple[Any, ...]:
        return tuple(arrays[one.name] if isinstance(one, ArrayName) else one for one in self.args)


@dataclass(frozen=True)
class Plan:
    """The launches of a kernel on a problem. It holds no arrays, so it is cheap at any size.

    `kernel`, `grid`, `block` and `shared_mem` are those of the stage that is `shown`.
    """

    subject: Kernel  # the kernel that was given, with the settings' defines
    problem: Problem
    stages: tuple[PlannedStage, ...]
    shown: int
    known: dict[str, Any]  # what the problem's functions can ask for
    flops: int
    bytes: int
    call: Call | None = None  # of the source's launch function, if that is in use
    notices: tuple[str, ...] = ()  # why that function is not in use, or what of it is not followed

    @property
    def launch_location(self) -> Location | None:
        """Of the shown stage's `<<< >>>`, if the source's launch function is in use."""
        return self.stage.location

    @property
    def overrides_source(self) -> tuple[str, ...]:
        """The stated settings that keep the source's launch function from being used."""
        is_choice = self.subject.has_launch and not self.problem.is_launch_fixed
        return self.problem.stated if is_choice else ()

    @property
    def is_staged(self) -> bool:
        """Whether arrays go by the problem's or the function's names, and not by one kernel's."""
        return bool(self.problem.stages) or len(self.stages) > 1

    @property
    def stage(self) -> PlannedStage:
        return self.stages[self.shown]

    @property
    def kernel(self) -> Kernel:
        return self.stage.kernel

    @property
    def grid(self) -> Index3:
        return self.stage.grid

    @property
    def block(self) -> Index3:
        return self.stage.block

    @property
    def shared_mem(self) -> int:
        return self.stage.shared_mem

    @property
    def blocks(self) -> int:
        return self.stage.blocks

    @property
    def scalars(self) -> tuple[Any, ...]:
        return tuple(one for one in self.stage.args if not isinstance(one, ArrayName))

    @property
    def work(self) -> int:
        """What a full X-ray costs, in FLOPs: 300 million take about a second."""
        threads = sum(stage.blocks * math.prod(stage.block) for stage in self.stages)
        return self.flops + _FLOPS_A_BYTE * max(self.bytes, 8 * threads)

    @property
    def label(self) -> str:
        names = " + ".join(dict.fromkeys(stage.kernel.name for stage in self.stages))
        defines = ", ".join(f"{name} = {value}" for name, value in self.subject.defines.items())
        return f"{names} ({defines})" if defines else names

    @property
    def identity(self) -> dict[str, Any]:
        """All that decides the launches' speed: the code, the defines in effect, the launches."""
        return self._identity([compiled(stage.kernel).identity for stage in self.stages])

    @property
    def former_identity(self) -> dict[str, Any]:
        """As releases made it when a launch function was host code like any other."""
        return self._identity([compiled(stage.kernel).former_identity for stage in self.stages])

    def _identity(self, kernels: list[dict[str, Any]]) -> dict[str, Any]:
        each = [
            kernel | {"sizes": self.problem.sizes, "launch": [one.grid, one.block, one.shared_mem]}
            for kernel, one in zip(kernels, self.stages, strict=True)
        ]
        if not self.is_staged and self._has_usual_arguments:
            return each[0]
        args = [list(map(str, stage.args)) for stage in self.stages]
        if self.call is None:
            return {"stages": each, "args": args}
        arrays = [pointer.name for pointer in self.call.pointers]
        return {"stages": each, "args": args, "call": [arrays, repr(self.call.copies)]}

    @property
    def _has_usual_arguments(self) -> bool:
        """Whether the one launch gets what it would get from the problem alone."""
        if self.call is None:
            return True
        try:
            usual = _arguments(Stage(), self.kernel, self.problem, self.known)
        except WarplensError:
            return False
        arrays = [one for one in usual if isinstance(one, ArrayName)]
        given = [ArrayName(self.array_names[one.name]) for one in self.call.pointers]
        is_by_name = all(name == shown for name, shown in self.array_names.items())
        return (
            not self.call.copies
            and not any(isinstance(one, np.ndarray) for one in self.stage.args)
            and usual == self.stage.args
            and (given == arrays or is_by_name and set(given) == set(arrays))
        )

    @property
    def array_names(self) -> dict[str, str]:
        """What a run calls each array of the launch function."""
        return _array_names(self.call) if self.call else {}

    @property
    def scratch_shapes(self) -> dict[str, tuple[int, ...]]:
        shapes = named_arrays(self.problem, "scratch", self.known)
        if self.call:  # it takes those that it wants
            shapes = {p.name: shapes[p.name] for p in self.call.pointers if p.name in shapes}
        return {
            name: tuple(
                whole(f"A side of the scratch array {name}", side)
                for side in (shape if isinstance(shape, tuple | list) else [shape])
            )
            for name, shape in shapes.items()
        }

    def occupancy(self, gpu: str | Card = "H100") -> LaunchOccupancy:
        return launch_occupancy(compiled(self.kernel), math.prod(self.block), self.shared_mem, gpu)

    def showing(self, stage: int) -> "Plan":
        return dataclasses.replace(self, shown=stage)

    def reshaped(self, grid: Sequence[int], block: Sequence[int] = ()) -> "Plan":
        """With another shape for the shown stage. It is checked only when it is launched."""
        shape: dict[str, Any] = {"grid": tuple(grid), "block": tuple(block) or self.block}

        def changed(launches: Sequence[Any]) -> tuple[Any, ...]:
            new = dataclasses.replace(launches[self.shown], **shape)
            return (*launches[: self.shown], new, *launches[self.shown + 1 :])

        call = self.call and dataclasses.replace(self.call, steps=changed(self.call.steps))
        return dataclasses.replace(self, stages=changed(self.stages), call=call)

    def with_settings(self, **settings: Any) -> "Plan":
        return make_plan(self.subject, self.problem, settings)

    def refuse_stages(self, verb: str) -> None:
        if len(self.stages) > 1:
            if self.call:
                raise WarplensError(
                    f"{verb} takes one launch, and `{self.call.function.name}` makes "
                    f"{len(self.stages)}, counting each cudaMemset and cudaMemcpy. Give it a "
                    "function with only the launch that you want to look at."
                )
            raise WarplensError(
                f"{verb} takes one launch, and {self.problem.name} has {len(self.stages)} stages. "
                "Give it a problem with only the launch that you want to look at."
            )

    def __str__(self) -> str:
        return f"{self.label} on {self.problem}"


@contextlib.contextmanager
def requests() -> Iterator[list[Request]]:
    """Gathers what is planned within, which is how sliders learn what a user's function runs."""
    token = _requests.set([])
    try:
        yield _requests.get()
    finally:
        _requests.reset(token)


def make_plan(kernel: object, problem: object, settings: Mapping[str, Any]) -> Plan:
    """Hand each setting to the problem or to the kernel's defines, and work out the launch."""
    if not isinstance(kernel, Kernel):
        raise WarplensError(
            f"The first argument must be a kernel, as a %%cuda cell makes, not {_kind(kernel)}."
        )
    if not isinstance(problem, Problem):
        raise WarplensError(
            "The second argument must be a problem, such as warplens.Gemm(N=128), "
            f"not {_kind(problem)}."
        )
    _requests.get([]).append((kernel, problem, settings))
    turnable = define_names(kernel)
    for name in settings:
        if name not in turnable and name not in problem.setting_names:
            is_variable = any(one.name == name for one in Source.of(kernel.source).variables)
            raise WarplensError(
                f"{name} is no setting of {problem.name} ({', '.join(problem.setting_names)}) "
                f"and no #define of {kernel.name} ({', '.join(turnable) or 'it has none'})."
                + (f" To set it, declare it as `const int {name}`." if is_variable else "")
            )
    defines = {n: v for n, v in settings.items() if n in turnable and n not in LAUNCH_SETTINGS}
    kernel = kernel.with_defines(**defines) if defines else kernel
    problem = problem.with_settings(
        **{name: value for name, value in settings.items() if name in problem.setting_names}
    )

    known = kernel.defines | kernel.constants | problem.sizes
    call, notices = _call_of_source(kernel, problem, known)
    if call:
        names = _array_names(call)
        stages = [_of_step(step, kernel, problem, names) for step in call.steps]
        shown = call.own_step(compiled(kernel))
        known["block"] = stages[shown].block
    elif not problem.has_launch and kernel.has_launch and problem.stated:
        raise WarplensError(
            f"Setting {problem.stated[0]} overrides the source's launch function, and "
            f"{problem.name} has no grid of its own. Change the function, or pass a grid too."
        )
    elif not problem.has_launch:
        source = Source.of(kernel.source)
        for one in () if source.launch_function else source.functions:
            if one.bare_name in NAMES and not one.is_on_device:
                raise WarplensError(
                    f"`{one.bare_name}` does not launch {kernel.name}, and {problem.name} has no "
                    f"launch of its own. Add `{kernel.name}<<<grid, block>>>(…)` to that function."
                )
        raise WarplensError(
            f"The problem {problem.name!r} needs an extent or a grid, or else a kernel whose "
            "source states the launch: a host function called launch, with `<<<grid, block>>>`."
        )
    elif problem.stages:
        known["block"] = _sides(evaluate(problem.block, known))
        stages = [_planned(stage, kernel, problem, known) for stage in _stages(problem, known)]
        shown = _own_stage(stages, kernel, problem)
    else:
        stages, shown = [_planned(Stage(), kernel, problem, known)], 0
        known["block"] = stages[0].block
    flops, traffic = int(evaluate(problem.flops, known)), int(evaluate(problem.bytes, known))
    check_bytes(problem, traffic)
    return Plan(kernel, problem, tuple(stages), shown, known, flops, traffic, call, notices)


def _call_of_source(
    kernel: Kernel, problem: Problem, known: dict[str, Any]
) -> tuple[Call | None, tuple[str, ...]]:
    """What the source's launch function does, if it is to be used; or else notices."""
    if not kernel.has_launch:
        return None, ()
    if problem.is_launch_fixed:
        return None, (LAUNCH_IS_FIXED,)
    if problem.stated:
        return None, ()
    try:
        function = launch_function.function_of(compiled(kernel))
        try:
            args = _arguments_for(function, problem)
        except WarplensError as error:
            raise CannotServe(function.name, f"its parameters do not fit. {error}") from None
        call = launch_function.call(compiled(kernel), args, lambda: _shape(problem, known))
    except CannotServe as error:
        if error.is_typo or not problem.has_launch:
            raise
        return None, (f"The launch of {problem.name} is used, because {error}",)
    if not call.steps:
        raise WarplensError(f"`{function.name}` launches nothing at {problem.size_text}.")
    found = Source.of(kernel.source).launch_function
    if (
        found
        and call.steps[1:]
        and any(word.startswith("cudaStreamCreate") for word in found.words)
    ):
        return call, (_IN_ORDER,)
    return call, ()


def _shape(problem: Problem, known: dict[str, Any]) -> Any:
    """The input of that name. Zeros that nobody touches take no memory."""
    tools = {"rng": np.random.default_rng(0), "random": lambda *sides: np.zeros(sides, np.float32)}
    with np.errstate(all="ignore"):
        return named_arrays(problem, "inputs", known | tools).get(SHAPE)


def _array_names(call: Call) -> dict[str, str]:
    """With one launch they are the kernel's names, where that leaves no doubt."""
    own = {name: name for name in (*(one.name for one in call.pointers), *call.allocations)}
    if len(call.steps) > 1:
        return own
    names = {name: next((one.name for _, one in call.uses(name)), name) for name in own}
    return names if len(set(names.values())) == len(names) else own


def _of_step(step: Step, subject: Kernel, problem: Problem, names: dict[str, str]) -> PlannedStage:
    kernel = launched_with(subject, step.code)
    args = tuple(
        dataclasses.replace(one, name=names[one.name]) if isinstance(one, ArrayName) else one
        for one in step.args
    )
    covers = (1, 1, 1) if step.moved_bytes else _covers(step, problem)
    return PlannedStage(kernel, step.grid, step.block, covers, step.shared_mem, args, step.location)


def _covers(step: Step, problem: Problem) -> tuple[int, ...]:
    """A unit to shrink sizes by: the roundest tile that gives the grid, or else the block."""
    sizes = [size for size in problem.sizes.values() if isinstance(size, int)]
    sides = {1, *step.block, *(n for n in step.code.constants.values() if 0 < n <= 4096)}
    tiles = {side * factor for side in sides for factor in (*step.block, 1, 2, 4, 8, 16)}

    def tile(blocks: int, threads: int) -> int:
        fitting = [n for n in tiles if blocks > 1 and any(-(-s // n) == blocks for s in sizes)]
        return max(fitting, key=lambda n: (n % threads == 0, n & -n), default=threads)

    return tuple(map(tile, step.grid, step.block))


def _own_stage(stages: Sequence[PlannedStage], kernel: Kernel, problem: Problem) -> int:
    own = [n for n, stage in enumerate(stages) if compiled(stage.kernel) is compiled(kernel)]
    own = own or [n for n, stage in enumerate(stages) if stage.kernel.name == kernel.name]
    if not own:
        raise WarplensError(
            f"No stage of {problem.name} launches {kernel.name}. "
            "A stage that names no kernel launches the one that you pass."
        )
    return own[0]


def _stages(problem: Problem, known: dict[str, Any]) -> Sequence[Stage]:
    stages = evaluate(problem.stages, known)
    if not (
        stages and isinstance(stages, list | tuple) and all(isinstance(s, Stage) for s in stages)
    ):
        raise WarplensError(f"The stages of {problem.name} must be a list of warplens.Stage.")
    if all(stage.has_grid for stage in stages):
        for name in ("grid", "covers", "extent"):
            if getattr(problem, name) is not None:
                raise WarplensError(
                    f"Each stage of {problem.name} has its own grid, so {name} would do nothing."
                )
    return stages


def _planned(
    stage: Stage, subject: Kernel, problem: Problem, known: dict[str, Any]
) -> PlannedStage:
    kernel = _kernel_of(stage, subject)
    known = known | kernel.constants | problem.sizes
    rules = stage if stage.has_grid else problem
    if rules.extent is None and rules.grid is None:
        raise WarplensError(f"Each stage of {problem.name} needs an extent or a grid.")

    def rule(name: str, fallback: Any) -> Any:
        return evaluate(getattr(fallback if getattr(stage, name) is None else stage, name), known)

    code, block = compiled(kernel), rule("block", problem)
    if stage.args:
        known["block"] = _sides(block)
    args = _arguments(stage, kernel, problem, known)
    plain = [None if isinstance(one, ArrayName) else one for one in args]
    known["block"] = bind(code, 1, block, plain).block
    if rules.grid is not None:
        covers, grid = known["block"], evaluate(rules.grid, known)
    else:
        covers = rule("covers", rules)
        covers = known["block"] if covers is None else _sides(covers)
        if min(covers) < 1:
            raise WarplensError(
                f"A block must cover at least one element each way, not {covers[:2]}."
            )
        extent = _sides(evaluate(rules.extent, known))
        grid = tuple(-(-side // part) for side, part in zip(extent, covers, strict=True))
    launch = bind(code, grid, known["block"], plain, rule("shared_mem", problem))
    covers = tuple(int(side) for side in covers)
    return PlannedStage(kernel, launch.grid, launch.block, covers, launch.shared_mem, args)


def _kernel_of(stage: Stage, subject: Kernel) -> Kernel:
    """A setting such as TILE reaches every kernel that has it."""
    given = stage.kernel
    if given is None or given == subject.name:
        return subject
    if isinstance(given, str):
        return subject.sibling(given)
    if not isinstance(given, Kernel):
        raise WarplensError(f"A stage takes a kernel or a kernel's name, not {_kind(given)}.")
    defines = {n: value for n, value in subject.defines.items() if n in define_names(given)}
    return given.with_defines(**defines) if defines else given


def _arguments_for(code: Compiled, problem: Problem) -> tuple[Any, ...]:
    """Of a kernel or a launch function, by its parameters."""
    names = [parameter.name for parameter in code.parameters if not parameter.is_pointer]
    scalars = iter(problem._scalars(names, problem.sizes))
    return tuple(ArrayName(p.name) if p.is_pointer else next(scalars) for p in code.parameters)


def _arguments(
    stage: Stage, kernel: Kernel, problem: Problem, known: dict[str, Any]
) -> tuple[Any, ...]:
    parameters = compiled(kernel).parameters
    if stage.args is None:
        return _arguments_for(compiled(kernel), problem)
    asked = inspect.signature(stage.args).parameters
    arrays = {n: ArrayName(n) for n, one in asked.items() if one.default is one.empty}
    try:
        args = tuple(evaluate(stage.args, arrays | known))
    except (TypeError, AttributeError) as error:
        raise WarplensError(
            f"The args of the stage for {kernel.name} must return a tuple of numbers and whole "
            f"arrays, and failed: {error}."
        ) from None
    for parameter, given in zip(parameters, args, strict=False):
        if isinstance(given, ArrayName) and not parameter.is_pointer:
            raise WarplensError(
                f"{parameter.name} of {kernel.name} needs a number, and gets {given.name}, which "
                f"is no size of {problem.name} and no constant of the kernel."
            )
        if parameter.is_pointer and not isinstance(given, ArrayName | None):
            raise WarplensError(
                f"{parameter.name} of {kernel.name} needs one of the problem's arrays, asked for "
                f"by name, not {_kind(given)}."
            )
    return args


def define_names(kernel: Kernel) -> list[str]:
    """The names in the kernel's source that a setting can turn."""
    macros = Source.of(kernel.source).settable_names
    return list(dict.fromkeys([*macros, *kernel.constants, *kernel.defines]))


def _kind(value: object) -> str:
    return f"the class {value.__name__}" if isinstance(value, type) else type(value).__name__


def _sides(shape: Any) -> tuple[int, ...]:
    return (*np.atleast_1d(shape).tolist(), 1, 1)[:3]
