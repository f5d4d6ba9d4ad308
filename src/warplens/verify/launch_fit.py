"""Whether the launch fits the kernel: signs of a slip, and a better launch, proved by a run."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from warplens.errors import WarplensError
from warplens.problems.arrays import data_steers
from warplens.problems.data import data_of
from warplens.problems.plan import Plan
from warplens.problems.problem import defaults_taken
from warplens.report import Kind
from warplens.runtime.kernel import Kernel, compiled
from warplens.source import Location
from warplens.verify.effort import EVERY_BLOCK, SECOND
from warplens.verify.execution import Execution, execute, stored_by_block, stored_bytes
from warplens.verify.verdict import Verdict, in_full, judge
from warplens.wording import counted, sentences, shape_text, sides

_MOST_TRIES, _MOST_SIDES = 7, 8
_QUICKLY_TRIED = SECOND // 16  # work


@dataclass(frozen=True)
class BetterLaunch:
    plan: Plan  # with the launch as it is, showing the stage that does not fit
    grid: tuple[int, ...]  # with these two, the result is right
    block: tuple[int, ...]
    is_idle: bool = False  # the result is right as it is, and the other blocks write nothing
    is_smaller: bool = False  # found at a smaller size than was asked for

    @property
    def location(self) -> Location | None:
        """Of the `<<< >>>`, if the launch is the source's own."""
        return self.plan.launch_location

    def __str__(self) -> str:
        plan = self.plan
        at = f" at {plan.problem.size_text}" if plan.problem.sizes else ""
        launch = f"The launch on line {self.location}" if self.location else "The launch"
        blocks = "1 block" if plan.blocks == 1 else f"{shape_text(plan.grid)} blocks"
        has = f"{blocks} of {shape_text(plan.block)} threads"
        if self.is_idle:
            axes = zip("xyz", self.grid, plan.grid, strict=True)
            where = " or ".join(
                f"blockIdx.{a} ≥ {fewer}" for a, fewer, side in axes if fewer < side
            )
            return sentences(
                f"{launch} has {has}{at}, and {plan.blocks - math.prod(self.grid):,} of those",
                f"blocks are idle: those with {where} write nothing.",
                f"{self._blocks_text} would do.",
                self._how,
                "Until then, counts from a sample may be far off." if self.is_smaller else "",
            )
        if self.block != plan.block and not self.location:
            return (
                f"The launch does not fit this kernel. It has {has}; it follows TILE, which this "
                f"kernel does not define. Pass `block={sides(self.block)}`, with which the result "
                "is right."
            )
        if self.block != plan.block:
            better = f"Blocks of {shape_text(self.block)} threads"
        else:
            better = self._blocks_text
        is_too_large = math.prod(self.block) < math.prod(plan.block)
        trouble = "has too many threads" if is_too_large else "misses part of the output"
        return sentences(
            f"{launch} {trouble}: it has {has}{at}.",
            f"{better} would give the right result.",
            self._how,
        )

    @property
    def _blocks_text(self) -> str:
        count = math.prod(self.grid)
        if count != self.grid[0]:
            return f"{shape_text(self.grid)} blocks"
        return counted(count, "block") if self.plan.grid[1] == 1 else f"{count} × 1 blocks"

    @property
    def _how(self) -> str:
        if self.location and self.block != self.plan.block:
            more = math.prod(self.block) // math.prod(self.plan.block)
            return f"Or keep the block, and let each thread do the work of {more}." if more else ""
        if self.location and self.grid == _exchanged(self.plan.grid):
            return "Its x and y are exchanged: x is the first number of a `dim3`."
        if self.location:
            return "Divide each size by the elements that one block handles, and round up."
        if self.plan.overrides_source:
            return "Your settings override the source's launch function; leave them out to use it."
        problem = self.plan.problem
        if problem.grid is not None or isinstance(problem.covers, int | tuple | list):
            return f"Check the problem's `{'covers' if problem.grid is None else 'grid'}`."
        return (
            f"That launch comes from {problem.name}. State your own in the source: "
            "a host function called `launch`, with `<<<grid, block>>>`."
        )


def better_launch(verdict: Verdict) -> BetterLaunch | None:
    """From a run of every block, maybe at a smaller size, which a fixed grid need not suit."""
    asked, full = verdict.execution.plan, verdict.full
    if not full and any(_other_blocks(verdict.execution)):
        full = in_full(verdict.execution)
        full = full if full and full.findings else None
    if not full:
        return None
    plan, is_smaller = full.plan, full.plan.problem.sizes != asked.problem.sizes
    is_fixed_grid = (
        full.ok and plan.grid == asked.grid if plan.call else plan.problem.grid is not None
    )
    if plan.problem.stages or plan.work > SECOND or is_smaller and is_fixed_grid:
        return None
    with suppress(WarplensError):  # a block on its own may wait for others
        if full.ok:
            grid = _grid_without_idle_blocks(full)
            return BetterLaunch(plan, grid, plan.block, True, is_smaller) if grid else None
        for other in itertools.islice(_other_launches(full), _MOST_TRIES):
            if right := _if_right(other, full.seed):
                grid = _grid_without_idle_blocks(right) or other.grid
                return BetterLaunch(plan.showing(other.shown), grid, other.block)
    return None


def exchanged_sizes(wrong: Execution) -> tuple[str, str] | None:
    """Two sizes that a launch function takes for each other, proved by a run."""
    plan = wrong.plan
    if not plan.call or wrong.ok or plan.work > _QUICKLY_TRIED:
        return None
    sizes = {name: size for name, size in plan.problem.sizes.items() if isinstance(size, int)}
    pairs = ((a, b) for a, b in itertools.combinations(sizes, 2) if sizes[a] != sizes[b])
    for first, second in itertools.islice(pairs, _MOST_TRIES):
        with suppress(WarplensError):
            other = plan.with_settings(**sizes | {first: sizes[second], second: sizes[first]})
            if _if_right(replace(other, problem=plan.problem, known=plan.known), wrong.seed):
                return first, second
    return None


def missing_sizeof(wrong: Execution) -> Iterator[str]:
    """The calls of a launch function whose sizes in bytes look like counts of elements."""
    if not (call := wrong.plan.call):
        return
    held = {name: wrong.array_bytes.get(shown, 0) for name, shown in wrong.plan.array_names.items()}
    is_overrun = any(finding.kind == Kind.OUT_OF_BOUNDS for finding in wrong.findings)
    sides = [size for size in wrong.plan.problem.sizes.values() if isinstance(size, int)]
    counts = {*sides, *map(math.prod, itertools.combinations_with_replacement(sides, 2))}
    for name, size, location in call.sized_calls():
        element = call.type_of(name).size
        is_too_small = is_overrun and size == held[name] and size in counts
        if element > 1 and (is_too_small or size * element == held[name]):
            yield (
                f"Line {location} takes {counted(size, 'byte')} for `{name}`, which is "
                f"{counted(size // element, 'element')}. "
                "Sizes are in bytes: does it lack a `sizeof`?"
            )


def blocks_overlap(wrong: Execution) -> bool:
    """Whether there is one store for each element, and yet many elements get none."""
    if wrong.is_sampled or len(wrong.plan.stages) > 1 or not wrong.finished:
        return False
    is_enough = wrong.needed_bytes <= stored_bytes(wrong.reports[0]) <= 1.5 * wrong.needed_bytes
    return is_enough and not wrong.outputs.wrong and 4 * wrong.outputs.missing > wrong.outputs.total


def first_right(
    plan: Plan, seed: int, candidates: Iterable[Mapping[str, Any]]
) -> Mapping[str, Any] | None:
    """The first of these settings with which the kernel is right."""
    for settings in candidates:
        with suppress(WarplensError):  # no such block can be launched
            if _if_right(plan.with_settings(**settings), seed):
                return settings
    return None


def tile_sides(kernel: Kernel) -> list[int]:
    """The tile sides that the kernel may be written for, going by its constants and its arrays."""
    suggested = list(kernel.constants.values())
    for variable in compiled(kernel).variables:
        for extent in variable.type.extents:
            suggested += [extent, extent - 1, math.isqrt(max(extent, 0))]
    return [side for side in dict.fromkeys(suggested) if 2 < side <= 1024][:_MOST_SIDES]


def _if_right(plan: Plan, seed: int) -> Execution | None:
    if plan.work <= 4 * SECOND:
        with suppress(WarplensError):  # no such block can be launched
            execution = execute(plan, EVERY_BLOCK, data_of(plan, seed))
            if execution.ok and judge(execution).ok:
                return execution
    return None


def _grid_without_idle_blocks(full: Execution) -> tuple[int, ...] | None:
    plan = full.plan
    if plan.is_staged or plan.blocks == 1 or data_steers(plan):
        return None
    if stored_by_block(full, plan.blocks - 1):
        return None
    needed = []
    for axis, side in enumerate(plan.grid):
        low, high = 1, side  # the first idle block along this axis lies between these
        while low < high:
            middle = (low + high) // 2
            is_idle = not stored_by_block(full, middle * math.prod(plan.grid[:axis]))
            low, high = (low, middle) if is_idle else (middle + 1, high)
        needed.append(low)
    is_fewer = tuple(needed) != plan.grid and _if_right(plan.reshaped(needed), full.seed)
    return tuple(needed) if is_fewer else None


def _other_launches(full: Execution) -> Iterator[Plan]:
    plan, outputs = full.plan, full.outputs
    # In an array that was cleared, or is updated in place, an element that is missed is wrong.
    starts_filled = plan.is_staged or not set(outputs.stored).issubset(full.garbage)
    done = outputs.written - outputs.wrong
    has_gaps = starts_filled or done and not outputs.wrong and not blocks_overlap(full)
    if has_gaps and not full.findings:
        factor = round(outputs.total / done) if done else 1
        own = (
            [n for n, step in enumerate(plan.call.steps) if not step.moved_bytes]
            if plan.call
            else []
        )
        for number in dict.fromkeys([plan.shown, *own[-1:], *own[:1]]):
            yield from _larger_launches(plan.showing(number), factor)
    yield from _other_blocks(full)
    if (
        not plan.call
        and "TILE" not in plan.known
        and defaults_taken(plan.problem.block, plan.known)
    ):
        for side in tile_sides(plan.kernel):  # its tile may go by another name
            if 4 <= side <= 32 and (side, side, 1) != plan.block:
                yield plan.with_settings(block=(side, side, 1))


def _other_blocks(wrong: Execution) -> Iterator[Plan]:
    """Too many threads overrun a shared tile, and too few leave some of it unwritten."""
    plan, arrays = wrong.plan, wrong.reports[0].arrays
    if not (plan.call and wrong.findings) or plan.is_staged:
        return
    fault, (x, y, z) = wrong.findings[0], plan.block
    power = {Kind.OUT_OF_BOUNDS: -1, Kind.UNINITIALIZED_READ: 1}.get(fault.kind)
    if power and any(
        a.array in arrays and arrays[a.array].space == "shared" for a in fault.accesses
    ):
        for by in (4**power, 2**power, 8**power):
            for block in [(x, y * by), (x * by, y * by)] if y > 1 else [(x * by, y)]:
                if not any(side % 1 for side in block):
                    yield plan.reshaped(plan.grid, [*map(int, block), z])


def _exchanged(grid: tuple[int, ...]) -> tuple[int, ...]:
    return grid[1], grid[0], *grid[2:]


def _larger_launches(plan: Plan, factor: int) -> Iterator[Plan]:
    """With x and y exchanged; `factor` times as large; or with a grid that is rounded up."""
    registers = compiled(plan.kernel).entry.special_registers
    axes = [n for n, axis in enumerate("xyz") if f"%ctaid.{axis}" in registers]

    def scaled(shape: tuple[int, ...], by: int, along: list[int], more: int = 0) -> list[int]:
        return [side * by + more if n in along else side for n, side in enumerate(shape)]

    grids = (
        [list(_exchanged(plan.grid))] if axes[:2] == [0, 1] and plan.grid[0] != plan.grid[1] else []
    )
    grids += [scaled(plan.grid, factor, [axis]) for axis in axes] if factor > 1 else []
    if len(axes) > 1 and factor > 2:
        grids.append(scaled(plan.grid, math.ceil(factor ** (1 / len(axes))), axes))
    grids += [scaled(plan.grid, 1, axes, 1)] if axes else []
    yield from (plan.reshaped(grid) for grid in grids)
    for axis in (1, 0) if plan.call and factor > 1 else ():
        yield plan.reshaped(plan.grid, scaled(plan.block, factor, [axis]))
