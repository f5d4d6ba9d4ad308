"""Which blocks to trace, what each of their warps did, and which stand for the busiest SM's."""

import functools
import itertools
import math
import random
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from warplens.executor.interpreter import state
from warplens.executor.logged_run import MOST_BLOCKS, BlockTrace, LoggedRun, polling
from warplens.executor.lowering.steps import Step
from warplens.executor.program import Program
from warplens.launch import Launch
from warplens.timing import phases
from warplens.timing.block_work import BlockWork
from warplens.timing.code_map import CodeMap, origins_by_line


class Tracer(LoggedRun):
    """It logs the steps that the machine code can be followed by, and all requests."""

    def __init__(
        self, program: Program, launch: Launch, code: CodeMap, logs_requests: bool = True
    ) -> None:
        # For each step: the anchor that it is, and the PTX line whose request it makes; or -1.
        self.anchors, self.requests, self.roles = _marks(program, code)
        if not logs_requests:  # then the log has room for far longer paths
            self.requests = np.where(self.roles, self.requests, -1).astype(np.int32)
        self.code = code
        spill_lines = 2 * state.LANES + len(code.code)
        super().__init__(program, launch, self.anchors >= 0, self.requests >= 0, spill_lines)


@functools.lru_cache(maxsize=32)
def _marks(
    program: Program, code: CodeMap
) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.int8]]:
    anchors, requests = np.full((2, len(program.steps)), -1, np.int32)
    roles = np.array([phases.role(step) for step in program.steps], np.int8)
    origins, polls = origins_by_line(program), polling(program)
    seen = set()
    # Signals come first: a wait counts once, when it is over, however often its loop goes round.
    for number in np.argsort(roles == 0, kind="stable").tolist():
        step = program.steps[number]
        if not step.origin or not step.handler or polls[number] and not roles[number]:
            continue
        line = step.origin.ptx_line
        if line in code.anchors and step.origin == origins[line] and id(step.origin) not in seen:
            seen.add(id(step.origin))
            anchors[number] = code.anchors[line]
        if roles[number] or _is_request(step):
            requests[number] = line
    return anchors, requests, roles


def _is_request(step: Step) -> bool:
    assert step.origin
    if "spaces" not in step.fields or "param" in step.origin.modifiers:
        return False
    if step.origin.opcode == "call":  # our own stack frames
        return False
    if step.origin.opcode == "cp" and step.fields["action"] != state.LOAD:
        return False
    return bool(step.fields["issued_width"] or step.fields.get("period"))


_EFFORT = 1_500_000  # steps of the executor, after which no more blocks are sampled
_MOST_EFFORT = 20_000_000  # likewise, for the few blocks that are looked at for a reason
_FEWEST, _SPARE = 8, 16
_UNEVEN_BLOCKS = 64
_GLIMPSE = 2000  # steps for each warp
_EVEN = 0.05  # blocks whose work varies less than this are alike
_SLOPE = 0.001  # but so small a step between neighbours can add up along the grid
# Steps along each axis that never fall into line, for grids of one, two and three dimensions.
_STEPS = ((0.6180339887,), (0.7548776662, 0.5698402910), (0.8191725134, 0.6710436067, 0.5497004779))


def sample(tracer: Tracer, wanted: int) -> list[BlockTrace]:
    """Blocks from all over the grid, in its order: `wanted` if they are alike, or else more."""
    grid, found = tracer.machine.launch.grid, dict[int, BlockTrace]()
    axes = [(side, math.prod(grid[:axis])) for axis, side in enumerate(grid) if side > 1]
    for turn in range(MOST_BLOCKS - _SPARE):
        is_enough = turn >= max(wanted, _FEWEST) and not is_uneven(list(found.values()))
        effort = _EFFORT * (4 if turn < _FEWEST and is_uneven(list(found.values())) else 1)
        if turn and (
            is_enough or tracer.effort * (turn + 1) / turn > effort or not tracer.has_room
        ):
            break
        places = zip(axes, _STEPS[len(axes) - 1], strict=False)
        number = sum(
            int((0.5 + turn * step) % 1 * side) * stride for (side, stride), step in places
        )
        found[number] = tracer.trace(number)
    return [found[number] for number in sorted(found)]


def light_to_heavy(tracer: Tracer, block_work: BlockWork) -> list[BlockTrace]:
    """Blocks from the lightest to the heaviest, where the work of each one is known."""
    by_work = block_work.numbers[np.lexsort((block_work.numbers, block_work.works))]
    start, effort = 0.5, 4 * _EFFORT
    if block_work.seed is not None:
        start, effort = random.Random(block_work.seed).random(), _MOST_EFFORT
    tracer.trace(int(by_work[-1]))
    effort += tracer.effort
    found = {}
    for turn in range(_UNEVEN_BLOCKS if differ(block_work.works) else _FEWEST):
        if turn and (tracer.effort > effort or not tracer.has_room):
            break
        number = int(by_work[int((start + turn * _STEPS[0][0]) % 1 * len(by_work))])
        found[number] = tracer.trace(number)
    return [found[number] for number in sorted(found)]


def is_uneven(traces: Sequence[BlockTrace]) -> bool:
    return bool(traces) and differ(np.array([trace.work for trace in traces]))


def differ(works: NDArray[np.int64]) -> bool:
    return bool(np.ptp(works) > _EVEN * works.max())


def neighbours(tracer: Tracer, base: BlockTrace) -> list[BlockTrace | None]:
    """The next block along each axis. Those that share a line do so in aligned pairs."""
    grid, found = tracer.machine.launch.grid, list[BlockTrace | None]()
    for axis, side in enumerate(grid):
        stride = math.prod(grid[:axis])
        index = base.number // stride % side
        other = index ^ 1 if index ^ 1 < side else index - 1
        found.append(
            _if_cheap(tracer, base.number + (other - index) * stride) if side > 1 else None
        )
    return found


def glimpses(tracer: Tracer, count: int) -> Iterator[tuple[Tracer, BlockTrace]]:
    """How each of the first blocks begins."""
    machine = tracer.machine
    for number in range(count):
        own = Tracer(machine.program, machine.launch, tracer.code)
        yield own, own.glimpse(number, _GLIMPSE * machine.warp_count)


def heaviest(tracer: Tracer) -> BlockTrace:
    """Where work is uneven, it is often greatest in a corner, which a sample would miss."""
    grid = tracer.machine.launch.grid
    is_cheap = tracer.effort < _EFFORT
    works = np.array([trace.work for trace in tracer.traces.values()])
    if is_cheap or np.ptp(works) > _SLOPE * works.max():
        for corner in itertools.product(*({0, side - 1} for side in grid)):
            _if_cheap(tracer, int(np.ravel_multi_index(corner, grid, order="F")))
    elif _strides_over_grid(tracer.machine.program):
        _if_cheap(tracer, 0)
    return max(tracer.traces.values(), key=lambda trace: trace.work)


def _strides_over_grid(program: Program) -> bool:
    """Whether a loop goes on by the size of the grid, which gives the first block the most."""
    exits = (value for loop in program.loops.values() for s in loop.exits for value in s.reads)
    feeding = program.dataflow.feeding(exits)
    return any(read.name == "%nctaid.x" for step in feeding for read in step.reads)


def _if_cheap(tracer: Tracer, number: int) -> BlockTrace | None:
    if number in tracer.traces or tracer.effort < _MOST_EFFORT and tracer.has_room:
        return tracer.trace(number)
    return None


def for_one_sm(
    traces: Sequence[BlockTrace], longest: BlockTrace, count: int, rivals: int
) -> list[BlockTrace]:
    """`count` blocks in the grid's order, typical of the sample, but with the longest among them.

    Blocks that all start at once are dealt out blindly, and then the unluckiest of `rivals` SMs
    decides the time.
    """
    by_work = sorted(traces, key=lambda trace: trace.work)
    places = (np.arange(count) + 0.5) * len(by_work) / count
    if rivals > 1 and is_uneven(traces):
        hands = np.random.default_rng(0).integers(len(by_work), size=(min(rivals, 16), count))
        works = np.array([trace.work for trace in by_work])
        places = np.sort(hands[works[hands].sum(axis=1).argmax()])
    chosen = [by_work[int(place)] for place in places]
    if longest.work > (1 + _EVEN) * chosen[-1].work:
        chosen[-1] = longest
    if count > len(traces) and not is_uneven(traces):  # copies of one block must not run together
        return [traces[place % len(traces)] for place in range(count - 1)] + chosen[-1:]
    return sorted(chosen, key=lambda trace: trace.number)
