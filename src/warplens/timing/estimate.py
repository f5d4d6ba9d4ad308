"""From a launch to its time: trace a sample of the blocks, replay the busiest SM, and scale up.

Then: how busy each unit is, which one limits, and on which lines. All of it is numbers.
"""

import functools
import heapq
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warplens.cards import Card
from warplens.compiler import Compiled
from warplens.executor import program as programs
from warplens.executor.interpreter import state
from warplens.executor.lowering.steps import Step
from warplens.executor.program import Program
from warplens.executor.provenance import data_addressed, differs_by_lane, stores_from_shared
from warplens.launch import KernelLaunch, Launch
from warplens.timing import footprints, traces, warp_paths
from warplens.timing import memory_system as memory
from warplens.timing.block_work import BlockWork, may_hide_work
from warplens.timing.card_timings import CardTimings
from warplens.timing.code_map import CodeMap, code_map
from warplens.timing.instruction_table import ADDRESS, PIPES, instruction_table, spill_requests
from warplens.timing.sm_replay import SCHEDULERS, Replay, Surroundings, run_sm
from warplens.timing.traces import Tracer
from warplens.timing.warp_paths import BlockPaths


@dataclass(frozen=True)
class CodeTraits:
    """Each is a mask over the instructions. Most advice needs none, so they are made on demand."""

    code: CodeMap
    program: Program

    @functools.cached_property
    def closes_a_loop(self) -> NDArray[np.bool_]:
        listed = enumerate(self.code.code)
        return np.array([one.name == "BRA" and one.target <= at for at, one in listed])

    @functools.cached_property
    def is_data_addressed(self) -> NDArray[np.bool_]:
        return self._accesses(lambda program, step: step in data_addressed(program))

    @functools.cached_property
    def differs_by_lane(self) -> NDArray[np.bool_]:
        return self._accesses(differs_by_lane)

    @functools.cached_property
    def stores_from_shared(self) -> NDArray[np.bool_]:
        return self._accesses(stores_from_shared)

    def _accesses(self, test: Callable[[Program, Step], bool]) -> NDArray[np.bool_]:
        sites = self.program.sites
        lines = {step.origin.ptx_line for step in sites if step.origin and test(self.program, step)}
        return np.array([one.ptx_line in lines for one in self.code.code])


_REPLAYED = 1_000_000  # machine instructions
_ROUNDS, _FEWEST_BLOCKS = 5, 48  # to replay, if they are short
_MISSED_MEAN, _MISSED_MOST = 1.05, 1.25
_DEALT = 20_000  # blocks, at most, that are dealt out one by one
_LONG = 1.5  # times the mean work, from which it matters when a block starts


@dataclass(frozen=True)
class Estimate:
    """Cycles and usages are those of the busiest SM."""

    bound: KernelLaunch
    timings: CardTimings
    fixed_ns: float
    cycles: float
    dispatch_cycles: float
    peers: float  # the launch is the work of so many such SMs
    slots: int  # blocks that an SM can hold
    table: NDArray[Any]  # of instruction_table.INSTRUCTION
    usages: dict[str, NDArray[np.float64]]  # by the fields of memory_system.USAGE
    stalls: NDArray[np.float64]
    schedule: NDArray[Any]  # of sm_replay.ISSUE, for a block that has the card to itself
    idle_lanes: float  # as a share
    longest_block: float  # its share of the cycles, if the blocks are uneven
    mean_work: float  # of the blocks that were traced, in the executor's steps
    most_work: int
    heaviest_block: int
    blocks_traced: int
    unseen_blocks: int  # that did not run, though any of them might be long
    atomic_spread: float  # over how many slices of L2 its global atomics are spread, in effect
    traits: CodeTraits
    dram_byte_cycles: float  # what a byte costs DRAM if it comes in long, whole runs
    has_late_block: bool = False  # the longest, which is long only after the others have run
    unfed_kernel: str = ""  # a later one whose work may depend on results that were not made

    @property
    def card(self) -> Card:
        return self.timings.card

    @property
    def fixed_cycles(self) -> float:
        return self.fixed_ns * self.timings.running_ghz

    @property
    def ms(self) -> float:
        return float(self.fixed_ns + self.cycles / self.timings.running_ghz) / 1e6

    def misses_work(self, block_work: BlockWork) -> bool:
        return bool(block_work.works.mean() > _MISSED_MEAN * self.mean_work) or self.misses_a_block(
            block_work
        )

    def misses_a_block(self, block_work: BlockWork) -> bool:
        return bool(block_work.works.max() > _MISSED_MOST * self.most_work)


def estimate(
    kernel: Compiled,
    launch: Launch,
    timings: CardTimings,
    block_work: BlockWork | None = None,
    only: int | None = None,
) -> Estimate:
    """Of a launch on its own, with cold caches."""
    return Sample(kernel, launch, timings, block_work, only).estimate()


class Sample:
    """Some blocks of a launch, traced.

    `block_work` counts many more blocks, or all. `only` is a block with the card to itself.
    """

    def __init__(
        self,
        kernel: Compiled,
        launch: Launch,
        timings: CardTimings,
        block_work: BlockWork | None = None,
        only: int | None = None,
    ) -> None:
        if kernel.entry.uses("wgmma.mma_async"):
            timings = replace(timings, running_ghz=timings.running_ghz * timings.wgmma_clock)
        card, program = timings.card, programs.load(kernel)
        self._timings, self._is_alone = timings, only is not None
        self._code = code_map(kernel, program)
        self.tracer = tracer = Tracer(program, launch, self._code)
        shared = kernel.shared_bytes + launch.shared_mem
        allowed = card.blocks_allowed(kernel.resources.registers, launch.threads_per_block, shared)
        self._blocks = 1 if self._is_alone else launch.blocks
        self._slots, self._load = min(allowed.values()), math.ceil(self._blocks / card.sms)
        self._shared_bytes = self._slots * (shared + card.shared_reserved)
        self._most_rounds = max(_ROUNDS, math.ceil(_FEWEST_BLOCKS / self._slots))
        if only is not None:
            self._traces = [tracer.trace(only)]
        elif block_work is None or (
            block_work.seed is None and not traces.differ(block_work.works)
        ):
            self._traces = traces.sample(tracer, min(self._load, self._most_rounds * self._slots))
        else:
            self._traces = traces.light_to_heavy(tracer, block_work)
        traced = np.array([(trace.number, trace.work) for trace in self._traces])
        self._counted = block_work or BlockWork(*traced.T)
        steps = tracer.machine.steps
        active_lanes = steps["active_lanes"].sum() / steps["executions"].sum()
        self._idle_lanes = float(1 - active_lanes / state.LANES)
        self._base = max(self._traces, key=lambda trace: trace.work)
        self._neighbours = [None] * 3 if self._is_alone else traces.neighbours(tracer, self._base)

    @functools.cached_property
    def _uses(self) -> footprints.Uses:
        tracer, timings = self.tracer, self._timings
        mean_work = float(self._counted.works.mean())
        blocks = self._traces, self._base, self._neighbours
        concurrent = self._slots * timings.card.sms
        uses = footprints.find_uses(tracer, mean_work, *blocks, concurrent, timings)
        if tracer.machine.program.signals.has_async_proxy and not self._is_alone:
            footprints.compare_wave(tracer, uses, concurrent, timings)
        return uses

    def bytes_in_l2(self, array: int) -> float:
        """The room that the whole launch takes there, for one array."""
        return footprints.bytes_in_l2(self._uses, array, self.tracer.machine.launch.grid)

    def estimate(self, in_l2: Mapping[int, float] | None = None) -> Estimate:
        """With `in_l2`, it is queued behind work that left those shares of its arrays in L2."""
        tracer, code, sample, counted = self.tracer, self._code, self._traces, self._counted
        timings, card, program = self._timings, self._timings.card, tracer.machine.program
        blocks, slots, load = self._blocks, self._slots, self._load
        table = instruction_table(code, program, timings.pipes)
        concurrent = min(slots * card.sms, blocks)

        # Whole rounds are left out, so that the last, partly filled one is replayed as it is.
        work, mean = float(np.mean([trace.work for trace in sample])), float(counted.works.mean())
        rounds = min(max(int(_REPLAYED / work / slots), 1), self._most_rounds)
        count = min(load, rounds * slots + load % slots)
        rivals = blocks // load if load <= slots else 1
        heaviest = self._base if self._is_alone else traces.heaviest(tracer)
        replayed = traces.for_one_sm(sample, heaviest, count, rivals)
        distinct = {trace.number: trace for trace in replayed}
        paths = {n: warp_paths.follow(tracer, trace, code, table) for n, trace in distinct.items()}
        chosen = [paths[trace.number] for trace in replayed]
        instructions = sum(one.instructions for one in chosen)
        kept = min(1.0, 1.5 * _REPLAYED / instructions, *(trace.logged for trace in replayed))
        spills = spill_requests(code, table, tracer.lines)
        works = np.array([trace.work for trace in replayed], float)
        total = max(mean * load, works.max()) if load > slots else works.sum()
        peers = blocks * mean / total
        around = Surroundings(
            timings,
            slots,
            self._shared_bytes,
            min(2 * peers, blocks / load),  # SMs with less work soon leave it their share
            footprints.first_touches(tracer, self._uses, concurrent, timings, in_l2),
            footprints.nanoseconds_per_pass(tracer, code, concurrent, timings),
        )
        replay = run_sm(table, tracer.lines, spills, chosen, kept, around, self._is_alone)

        repeats = _repeats(chosen, replay.usages["runs"])
        if counted.seed is not None and load <= slots:  # some work shows only after other blocks
            repeats *= 1 + max(mean - work, 0) * load / total
        stretch = float(np.average(repeats, weights=replay.usages["waits"] + replay.usages["runs"]))
        scale = repeats * total / works.sum()
        usages = {
            name: (replay.usages[name].T * scale).T for name in replay.usages.dtype.names or ()
        }
        busiest = max(
            *np.bincount(table["pipe"], usages["pipe"]),
            usages["l1"].sum(),
            usages["runs"].sum() / SCHEDULERS,
        )
        if load > slots and works.max() > _LONG * mean:
            # A block of one or two warps has only a part of the SM's schedulers.
            parts = max(min(SCHEDULERS // tracer.machine.warp_count, slots), 1)
            queue, pace = counted.of_all(blocks, heaviest), busiest * parts / stretch / total
            cycles = _last_end(replay, works, queue, concurrent, card.sms * parts, pace) * stretch
        else:
            cycles = _extrapolated(replay, works, total, slots) * stretch
        launch_us = timings.launch_us if in_l2 is None else timings.queued_launch_us
        dispatch = blocks * timings.dispatch_ns * timings.running_ghz
        spins = [
            trace.spun_until for trace in replayed
        ]  # those turns are too few to take their time
        spinning = max(*spins, statistics.fmean(spins) * math.ceil(load / slots))
        cycles = max(cycles, busiest, *usages["queues"].sum(axis=0), dispatch, spinning)
        longest = (replay.blocks["end"] - replay.blocks["start"]).max() * stretch / cycles
        return Estimate(
            bound=KernelLaunch(program.kernel, tracer.machine.launch),
            timings=timings,
            fixed_ns=1000 * launch_us + timings.fetch_ns * np.count_nonzero(usages["runs"]),
            cycles=float(cycles),
            dispatch_cycles=dispatch,
            peers=peers,
            slots=slots,
            table=table,
            usages=usages,
            stalls=replay.stalls,
            schedule=replay.schedule,
            idle_lanes=self._idle_lanes,
            longest_block=float(longest) if works.max() > 2 * mean else 0.0,
            mean_work=work,
            most_work=heaviest.work,
            heaviest_block=heaviest.number,
            blocks_traced=len(tracer.traces),
            unseen_blocks=blocks - len(counted.works) if may_hide_work(program) else 0,
            atomic_spread=timings.atomic_pass_ns / (around.atomic_pass_ns or math.inf),
            traits=CodeTraits(code, program),
            dram_byte_cycles=footprints.plain_byte_ns(around.first_touches)
            * (timings.running_ghz * around.peers),
        )


def _repeats(chosen: Sequence[BlockPaths], replayed: NDArray[np.float64]) -> NDArray[np.float64]:
    """How many runs of each instruction one in the replay stands for.

    A shortened path has a part of its main loop, but all that comes before and after it.
    """
    runs = sum(
        np.bincount(one.steps[:, 0], minlength=len(replayed)) / one.trace.logged for one in chosen
    )
    usual = np.sum(runs) / replayed.sum()
    repeats = np.minimum(runs / np.maximum(replayed, 1), 2 * usual)  # a few runs say little
    return np.asarray(repeats * np.sum(runs) / (repeats @ replayed))


def _extrapolated(replay: Replay, works: NDArray[np.float64], total: float, slots: int) -> float:
    """The work that was not replayed goes at the pace of the rounds that were full."""
    lasted = replay.blocks["end"] - replay.blocks["start"]
    full = len(works) - len(works) % slots
    if not full:
        return replay.cycles
    pace = lasted[:full].sum() / slots / works[:full].sum()
    return float(max(replay.cycles + pace * (total - works.sum()), lasted.max()))


def _last_end(
    replay: Replay,
    works: NDArray[np.float64],
    queue: NDArray[np.int64],
    concurrent: int,
    units: int,
    least_pace: float,
) -> float:
    """Uneven blocks start in order as slots come free, so a long one that starts late ends last.

    `queue` has the work of each. They are dealt out blindly, so one of the `units` that run them
    gets more than its share, and needs `least_pace` cycles for each step of that.
    """
    lasted = replay.blocks["end"] - replay.blocks["start"]
    duration = np.poly1d([lasted.mean() / works.mean(), 0])
    if np.ptp(works) > 0.5 * works.mean():
        duration = np.poly1d(np.polyfit(works, lasted, 1))
    each = np.maximum(duration(queue), lasted.min())
    shared = max(len(queue) - _DEALT, 0)  # the start of a long queue goes evenly to all
    starts = np.append(0, each[:shared]).cumsum() / concurrent
    owners = np.random.default_rng(0).permutation(concurrent) % units
    free = [(float(starts[-1]), turn, unit) for turn, unit in enumerate(owners.tolist())]
    dealt = [float(queue[:shared].sum() / units)] * units
    for lasts, work in zip(each[shared:].tolist(), queue[shared:].tolist(), strict=True):
        now, turn, unit = free[0]
        heapq.heapreplace(free, (now + lasts, turn, unit))
        dealt[unit] += work
    early = (starts[:-1] + each[:shared]).max(initial=0)
    return float(max(max(free)[0], early, max(dealt) * least_pace))


_SATURATED = 0.65  # of the kernel's cycles; below this, it mostly waits


@dataclass(frozen=True)
class Bottleneck:
    limit: str
    shares: dict[str, float]  # of the whole time
    pipe: str  # the busiest, if it is busier than the schedulers
    costs: NDArray[np.float64]  # of each instruction, where the limit is
    lines: dict[int, float]


def find_bottleneck(estimate: Estimate) -> Bottleneck:
    usages, table, queues = estimate.usages, estimate.table, estimate.usages["queues"].T
    by_pipe = np.bincount(table["pipe"], usages["pipe"])[: len(PIPES)]
    issue, pipe = usages["runs"] / SCHEDULERS, int(by_pipe.argmax())
    is_pipe = by_pipe[pipe] > issue.sum()
    costs = {
        "instructions": usages["pipe"] * (table["pipe"] == pipe) if is_pipe else issue,
        "l1": max(usages["l1"], usages["pipe"] * (table["pipe"] == ADDRESS), key=np.sum),
        "l2": max(queues[[memory.READ_PORT, memory.WRITE_PORT, memory.L2]], key=np.sum),
        "dram": queues[memory.DRAM],
        "atomics": queues[memory.ATOMICS] + usages["retries"],
    }
    busy = {unit: min(float(cost.sum()), estimate.cycles) for unit, cost in costs.items()}
    fixed = estimate.fixed_cycles
    limit = max(busy, key=lambda unit: busy[unit] * (1.1 if unit == "atomics" else 1))
    if fixed > estimate.cycles or estimate.dispatch_cycles > max(
        busy[limit], 0.9 * estimate.cycles
    ):
        limit = "launch"
    elif busy[limit] < _SATURATED * estimate.cycles:
        limit = "latency"
    busy = {"launch": fixed + estimate.dispatch_cycles} | busy
    blamed = costs.get(limit, usages["waits"])
    by_line = np.bincount(table["line"], blamed) / (blamed.sum() or 1)
    return Bottleneck(
        limit,
        {unit: float(cycles / (fixed + estimate.cycles)) for unit, cycles in busy.items()},
        PIPES[pipe] if is_pipe else "",
        blamed,
        {n: float(by_line[n]) for n in np.argsort(-by_line).tolist() if n and by_line[n]},
    )
