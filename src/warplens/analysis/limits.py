"""From the time model's numbers to a prediction: what limits a launch, where, and by which cause.

Why an access or a branch is slow is asked of `counters`, so that it agrees with the X-ray.
"""

import functools
import math
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warplens.analysis import counters
from warplens.analysis.causes import FIX, Advice, Cause
from warplens.analysis.occupancy import launch_occupancy
from warplens.analysis.prediction import Prediction
from warplens.cards import H100, WARP
from warplens.compiler.symbols import unset_constants
from warplens.executor import provenance
from warplens.executor.interpreter import state
from warplens.report import Report
from warplens.source import Source
from warplens.times import Time
from warplens.timing import instruction_table as kinds
from warplens.timing import memory_system, sm_replay
from warplens.timing.estimate import Bottleneck, Estimate, find_bottleneck
from warplens.wording import counted, sentences

_WITHOUT_CUBIN = 0.1  # on top of a card's usual error; docs/prediction.md has the method

_SOME, _MUCH, _MOST = 0.2, 0.4, 0.9  # likewise, for a doubt
_NOTABLE = 0.2  # of the time, or of L2's bytes
_FEW_SLICES = 1.1, 16
_RETRIED = 0.05  # of the time, before the retries, which can multiply it

_WASTEFUL = 1.9  # times the bytes or cycles needed, from which the waste may be the limit
_WORTH_A_FIX = 0.2
_BUSY, _NEARLY_FULL = 0.4, 0.8
_FEWEST_WARPS = 6  # per SM: with about one for each scheduler, every wait shows
_VECTOR_BYTES = 16
_MOSTLY_WGMMA, _BUSY_WGMMA = 0.3, 0.85  # of the kernel's cycles
_FEWEST_LANES = 4  # with fewer in a request, there is nothing to coalesce
_FEW_ACCESSES = 0.03  # of the instructions
_DRAM_PENALTY = 0.25  # of DRAM's time
_PART_SECTORS = 1.1  # bytes moved for each byte that is written
_SHORT_LOOP, _LITTLE_WORK = 32, 2  # per iteration: instructions; accesses, and FP32 instructions
_WAITS = {
    sm_replay.GLOBAL: "global memory",
    sm_replay.SHARED: "shared memory",
    sm_replay.ARITHMETIC: "arithmetic",
    sm_replay.BARRIER: "a barrier",
}
_FAST_FORM = re.compile(r"__(?:sin|cos|tanh?|sincos|exp(?:10)?|log(?:2|10)?|pow)f")
_SLOW_OPCODES = "div", "rem", "sqrt"
_IN_DOUBLE = re.compile(
    r"(?:pow|erfc?|a(?:sin|cos|tan)h?|atan2|sinh|cosh|expm1|exp10|log1p|log10|r?cbrt|r?hypot"
    r"|fmod|remainder|normcdf|[lt]gamma)f"
)


class _Found(NamedTuple):
    cause: Cause
    evidence: str
    aside: str = ""


def explain(estimate: Estimate, xray: Callable[[], Report]) -> Prediction:
    """`xray` gives the launch's counters, and is called only if the cause needs them."""
    (kernel, launch), card = estimate.bound, estimate.card
    neck = find_bottleneck(estimate)
    reader = _Reader(estimate, neck, xray)
    cause, evidence, aside = reader.find()
    if neck.shares["launch"] > neck.shares.get(neck.limit, 1):  # else the bars seem to disagree
        overlaps = estimate.dispatch_cycles > estimate.fixed_cycles
        but = ", but most of it overlaps with the work" if overlaps else ""
        aside = sentences(aside, f"Launch overhead is large too{but}.")
    doubts = _doubts(estimate, neck)
    further = max(doubts.values(), default=0) + (0 if kernel.cubin else _WITHOUT_CUBIN)
    usual_error = round(estimate.timings.usual_error + further, 2)
    levels = ("l1", "l2", "dram")
    return Prediction(
        kernel=kernel.name,
        source=kernel.source,
        time=Time.predicted(
            estimate.ms, card.name, usual_error, estimate.timings.is_checked, bool(card.profile)
        ),
        limited_by=neck.limit,
        limit=Advice(cause, (reader.line,) if reader.line and cause not in _NOWHERE else ()),
        evidence=evidence,
        aside=aside,
        shares=neck.shares,
        traffic={at: float(estimate.usages[f"{at}_bytes"].sum() * estimate.peers) for at in levels},
        lines=neck.lines,
        blocks=launch.blocks,
        blocks_per_sm=estimate.slots,
        gpu=card,
        doubts=tuple(doubts),
    )


# Causes that lie in the launch as a whole.
_NOWHERE = (
    Cause.IDLE_SMS,
    Cause.UNEVEN_BLOCKS,
    Cause.TINY_BLOCKS,
    Cause.TINY_PROBLEM,
    Cause.BYTES,
)


def _doubts(estimate: Estimate, neck: Bottleneck) -> dict[str, float]:
    """Why the time may be off by more than usual, and what each reason adds to the stated error."""
    (kernel, launch), found = estimate.bound, _hardware_doubts(estimate, neck)
    if estimate.unseen_blocks:
        found[
            "Its work may differ from block to block, and the model ran "
            f"{launch.blocks - estimate.unseen_blocks:,} of its {launch.blocks:,} blocks: it may "
            "have missed a few long ones."
        ] = _SOME
    if estimate.unfed_kernel:
        found[
            f"{kernel.name} is too large to run here, and its results may decide the work of "
            f"{estimate.unfed_kernel}: the time may be far too low. Try a smaller size."
        ] = _MOST
    if kernel.entry.calls_printf:
        found["It leaves out the time of `printf`, which is slow."] = _MOST
    calls = () if kernel.cubin else Source.of(kernel.source).calls
    if call := next((call.name for call in calls if _IN_DOUBLE.fullmatch(call.name)), None):
        found[
            f"With clang, `{call}` works in double, and on a GPU it does not. So this time may "
            "be several times too long, and advice on doubles may not apply to your code."
        ] = _MOST
    if not launch.heap:
        is_steered = state.CONSTANT in provenance.steering(kernel).spaces
        for variable in unset_constants(kernel.ptx, kernel.symbol, kernel.module_variables):
            if variable.symbol not in launch.variables:
                unset = (
                    f"Nothing set the __constant__ variable {variable.name}, so it is all zeros."
                )
                found[unset] = _MOST * is_steered
    return found


def _hardware_doubts(estimate: Estimate, neck: Bottleneck) -> dict[str, float]:
    """The model is rough where the time hangs on what NVIDIA does not publish."""
    usages, found = estimate.usages, _cache_doubt(estimate, neck)
    timings, is_hopper = estimate.timings, estimate.card.capability == H100.capability
    is_crowded = 0 < estimate.atomic_spread < min(_FEW_SLICES[1], timings.atomic_slices / 2)
    if estimate.has_late_block and estimate.longest_block > _NOTABLE:
        found["Its last block works alone, and may take twice as long as predicted, or more."] = (
            _MOST if estimate.longest_block > 0.5 else _MUCH
        )
    if _retries_in_global(estimate, neck, is_crowded):
        found[
            "Atomics on `half` and `atomicCAS` loops retry in global memory, which the model "
            "leaves out: the time may be many times too low."
        ] = _MOST
    tensor = usages["pipe"][estimate.table["pipe"] == kinds.TENSOR].sum()
    if timings.is_checked and tensor > _NOTABLE * estimate.cycles:
        origins = [step.origin for step in estimate.traits.program.steps if step.origin]
        if not is_hopper:
            found["No measurement has checked the tensor cores of this card."] = _SOME
        elif any(one.opcode == "mma" for one in origins):
            found["On this card, `mma` has taken up to a quarter longer than predicted."] = _SOME
        elif any(one.opcode == "wgmma" and {"f16", "bf16"} & {*one.modifiers} for one in origins):
            found["A 16-bit `wgmma` has taken up to a quarter longer than predicted."] = _SOME
    copying = usages["waits"][estimate.table["kind"] == kinds.BULK_COPY].sum()
    if copying > _NOTABLE * usages["waits"].sum():
        found["Bulk copies that many lanes start go one by one, and may take longer still."] = _MUCH
    if neck.limit == "atomics" and is_crowded and estimate.atomic_spread > _FEW_SLICES[0]:
        found["Atomics on a few cache lines are faster or slower by where those lie in L2."] = _MUCH
    if usages["retries"].sum() > _NOTABLE * estimate.cycles:
        found["Float atomics in shared memory retry, and the model can only guess how often."] = (
            _SOME
        )
    return found


def _cache_doubt(estimate: Estimate, neck: Bottleneck) -> dict[str, float]:
    """The weightiest, if there is any."""
    usages, table, launch = estimate.usages, estimate.table, estimate.bound.launch
    moved, is_spill = usages["l2_bytes"], table["spill"] > 0
    is_store = (table["kind"] == kinds.STORE) & ~table["is_local"]
    is_partial = is_store & (moved > _PART_SECTORS * usages["l1_bytes"])
    warps = launch.blocks * math.ceil(launch.threads_per_block / WARP) / estimate.peers
    is_repeated = usages["runs"][is_partial].sum() > 1.5 * warps
    if is_repeated and usages["queues"][is_partial].sum(axis=0).max() > 0.5 * estimate.cycles:
        return {"Each thread stores to parts of several sectors, which the caches may join.": _MUCH}
    if neck.limit not in ("l2", "dram", "latency"):
        return {}
    if moved[is_spill].sum() > _NOTABLE * moved.sum():
        return {"The cost of its spilled registers depends on what the caches keep.": _SOME}
    if moved[table["is_local"]].sum() > _NOTABLE * moved.sum():
        return {"The cost of its local arrays depends on what the caches keep.": _MUCH}
    reread = "The time is less certain than usual, as it rereads data that may have left L1."
    return {reread: _SOME} if usages["reread_bytes"].sum() > _NOTABLE * moved.sum() else {}


def _retries_in_global(estimate: Estimate, neck: Bottleneck, is_crowded: bool) -> bool:
    """The executor runs one warp at a time, so no other warp spoils a compare-and-swap.

    An atomic on one 16-bit float is such a loop, and neighbours share the word that it swaps.
    """
    table, program = estimate.table, estimate.traits.program
    in_loops = {step for loop in program.loops.values() for step in loop.steps}
    retrying = [
        step.origin.ptx_line
        for step in program.sites
        if step.origin
        and step.origin.opcode in ("atom", "red")
        and (
            not {"f16", "bf16"}.isdisjoint(step.origin.modifiers)
            or ("cas" in step.origin.modifiers and is_crowded and step in in_loops)
        )
    ]
    here = np.isin(table["ptx_line"], retrying) & (estimate.usages["l2_bytes"] > 0)
    share = max((neck.lines.get(int(line), 0) for line in table["line"][here]), default=0)
    return bool(here.any()) and max(share, neck.shares["atomics"]) > _RETRIED


class _Reader:
    """Looks at one line at a time. Each limit has a method of its name."""

    def __init__(self, estimate: Estimate, neck: Bottleneck, xray: Callable[[], Report]) -> None:
        self.estimate, self.neck, self.xray = estimate, neck, functools.cache(xray)
        self.table, self.usages, self.card = estimate.table, estimate.usages, estimate.card
        self.kernel, self.launch = estimate.bound
        self.look_at(neck.costs)

    def look_at(self, costs: NDArray[np.float64]) -> None:
        """Choose the costliest line, and of its accesses those of the kind that costs most."""
        table = self.table
        self.line = int(np.bincount(table["line"], costs).argmax())
        self.on_line = table[table["line"] == self.line]
        here = (table["line"] == self.line) & (table["is_access"] | (table["spill"] > 0))
        self.at = int((costs * here).argmax())
        self.worst = table[self.at]
        self.here = here & (table["is_shared"] == self.worst["is_shared"])

    def name(self, line: int) -> str:
        return f"line {Source.of(self.kernel.source).name(line)}" if line else "the kernel"

    @property
    def where(self) -> str:
        return self.name(self.line)

    def total(self, usage: str) -> float:
        return float(self.usages[usage][self.here].sum())

    @property
    def has_few_blocks(self) -> bool:
        return self.launch.blocks < 0.75 * self.card.sms

    def access_cause(self) -> Cause | None:
        """What the X-ray says of the accesses that are being looked at."""
        report, space = self.xray(), "shared" if self.worst["is_shared"] else "global"
        sites = [site for site in report.sites if (site.line, site.space) == (self.line, space)]
        sites.sort(key=counters.wasted, reverse=True)
        advice = (counters.on_access(report, site) for site in sites)
        return next((one.cause for one in advice if one), None)

    def uncoalesced(self, evidence: str, otherwise: Cause) -> _Found:
        """`otherwise` is the cause if no sector is wasted."""
        if self.estimate.traits.is_data_addressed[self.at]:
            otherwise = Cause.GATHER
        cause = self.access_cause() or otherwise
        can_widen = cause is Cause.STRIDE and self.worst["width"] < _VECTOR_BYTES
        other_way = "If a thread needs neighbouring elements, move them as one vector instead."
        return _Found(cause, evidence, other_way if can_widen else "")

    def little_sharing(self) -> Cause:
        """A patch of twice the sides leaves a quarter of the warps."""
        cause = counters.why_little_sharing(self.xray(), Cause.LITTLE_SHARING)
        warps = self.launch.blocks * math.ceil(self.launch.threads_per_block / WARP)
        is_short = warps / 4 < _FEWEST_WARPS * self.card.sms
        return Cause.NO_THREADS_TO_SPARE if cause is Cause.LITTLE_SHARING and is_short else cause

    def find(self) -> _Found:
        blocks, limit = self.launch.blocks, self.neck.limit
        if limit == "launch":
            return self.launch_cost()
        found: _Found = self.warpgroups() or getattr(self, limit)()
        if found.cause.topic == "coalescing":
            return found
        is_conversion = self.on_line["is_double"] & (self.on_line["pipe"] == kinds.SPECIAL)
        if limit in ("l1", "latency") and is_conversion.any():
            # A maths function of doubles loads its own tables, which no tile would save.
            found = _Found(Cause.DOUBLES, f", as {self.where} computes with doubles")
        if limit in ("dram", "atomics"):
            return found
        if self.has_few_blocks:
            idle = f"{self.card.sms - blocks} of {self.card.sms} SMs idle"
            leave = "leave" if blocks > 1 else "leaves"
            return _Found(Cause.IDLE_SMS, f", and {counted(blocks, 'block')} {leave} {idle}")
        if self.estimate.longest_block > 0.7:
            return _Found(Cause.UNEVEN_BLOCKS, ", in a few long blocks")
        return found

    def warpgroups(self) -> _Found | None:
        """Where wgmma does most of the work, what counts is how busy it keeps the tensor cores."""
        is_product, usages = self.table["kind"] == kinds.WGMMA, self.usages
        tensor, reading = (usages[name][is_product].sum() for name in ("pipe", "l1"))
        is_in_the_sm = self.neck.limit in ("instructions", "l1", "latency")
        if not is_in_the_sm or max(tensor, reading) < _MOSTLY_WGMMA * self.estimate.cycles:
            return None
        if conflicts := self.conflicts():
            return conflicts
        self.look_at(usages["pipe"] * is_product)
        busy = tensor / self.estimate.cycles
        said = f", and `wgmma` keeps the tensor cores busy for {busy:.0%} of the time"
        if reading > tensor:
            return _Found(Cause.NARROW_WGMMA, f"{said}, as its operands take longer to read")
        if busy > _BUSY_WGMMA:
            return _Found(Cause.TENSOR_CORES, said)
        barriers = usages["runs"][self.table["kind"] == kinds.BARRIER].max(initial=0)
        is_in_step = barriers > usages["runs"][is_product].max() / 2
        return _Found(Cause.WARPGROUPS_IN_STEP if is_in_step else Cause.IDLE_TENSOR_CORES, said)

    def launch_cost(self) -> _Found:
        if self.estimate.dispatch_cycles < self.estimate.fixed_cycles:
            fixed = f"{self.estimate.fixed_ns / 1000:.1f} µs"
            return _Found(Cause.TINY_PROBLEM, f", which is {fixed} whatever the kernel does")
        starts = f", as the card starts its {self.launch.blocks:,} blocks one by one"
        return _Found(Cause.TINY_BLOCKS, starts)

    def instructions(self) -> _Found:
        pipe = f" for the {self.neck.pipe} unit" if self.neck.pipe else ""
        said = f"{pipe}, most of them on {self.where}"
        if self.estimate.idle_lanes > _WORTH_A_FIX:
            split = counters.on_divergence(self.xray())
            if split and split.status == FIX:
                idle = counters.idle_lanes(self.xray())
                return _Found(split.cause, f"{said}, with {idle:.0%} of the lanes idle")
        table, costs = self.table, self.neck.costs
        runs, pipes = self.usages["runs"], table["pipe"]
        if self.neck.pipe == "tensor":
            return _Found(Cause.TENSOR_CORES, said)
        if self.neck.pipe == "constant":
            if table["kind"][costs.argmax()] == kinds.BARRIER:
                return _Found(Cause.MANY_BARRIERS, f", most of all the barrier on {self.where}")
            return _Found(Cause.CONSTANTS_BY_LANE, said)
        if costs[table["is_double"]].sum() > _WORTH_A_FIX * costs.sum():
            return _Found(Cause.DOUBLES, f" on doubles, most of them on {self.where}")
        if (self.on_line["pipe"] == kinds.SPECIAL).any():
            return _Found(Cause.FAST_MATHS if self.is_fast_maths() else Cause.MATHS, said)
        if (
            runs[pipes == kinds.FP32].sum() > 0.5 * runs.sum()
            or runs[pipes >= kinds.ADDRESS].sum() < _FEW_ACCESSES * runs.sum()
        ):
            return _Found(Cause.ARITHMETIC, f"{said}, and mostly arithmetic")
        if self.is_short_loop():
            loop = "in a loop that does very little in each iteration"
            return _Found(Cause.SHORT_LOOP, f"{said}, {loop}")
        return _Found(self.little_sharing(), said)

    def is_fast_maths(self) -> bool:
        """Whether the line calls a fast form, and has nothing left that one could replace."""
        calls = Source.of(self.kernel.source).calls_at(self.line)
        steps = (step for step in self.estimate.traits.program.steps if step.line == self.line)
        return (
            any(map(_FAST_FORM.fullmatch, calls))
            and not any(map(counters.MATHS_FUNCTION.fullmatch, calls))
            and not any(step.origin and step.origin.opcode in _SLOW_OPCODES for step in steps)
        )

    def is_short_loop(self) -> bool:
        """Whether the machine code spends its time on running loops, and not on their work."""
        runs, pipes = self.usages["runs"], self.table["pipe"]
        iterations = runs[self.estimate.traits.closes_a_loop].sum()
        work = max(runs[pipes == kinds.FP32].sum(), runs[pipes >= kinds.ADDRESS].sum())
        return bool(runs.sum() <= _SHORT_LOOP * iterations and work <= _LITTLE_WORK * iterations)

    def extra_l1_cycles(self) -> NDArray[np.float64]:
        return self.usages["l1"] - np.maximum(self.usages["runs"], self.usages["l1_bytes"] / 128)

    def l1(self) -> _Found:
        cycles, wasted = self.usages["l1"], self.extra_l1_cycles()
        wasted = np.where(wasted >= cycles * (1 - 1 / _WASTEFUL), wasted, 0)
        if wasted.sum() > _WORTH_A_FIX * cycles.sum():  # easier to win than what is needed
            self.look_at(wasted)
        each = self.total("l1") / (self.total("runs") or 1)
        ideal = max(self.total("runs"), self.total("l1_bytes") / 128)
        slow = f", where a request of {self.where} takes {each:.2g} cycles"
        if self.worst["is_shared"] or not self.here.any():
            if self.total("l1") >= _WASTEFUL * ideal > 0 and (cause := self.access_cause()):
                return _Found(cause, slow)
            return _Found(self.little_sharing(), f", most of all on {self.where}")
        if self.worst["is_local"]:
            return self.local_memory()
        if self.total("l1") >= 2 * _WASTEFUL * ideal:
            return self.uncoalesced(slow, Cause.SEVERAL_LINES)
        return _Found(Cause.REREADS, f", through the number of accesses on {self.where}")

    def local_memory(self) -> _Found:
        if self.worst["spill"]:
            return _Found(Cause.SPILLS, f", as {self.where} spills registers")
        kept = f", as {self.where} keeps a per-thread array in local memory"
        return _Found(Cause.LOCAL_ARRAY, kept)

    def waste(self) -> _Found | None:
        if self.worst["is_local"]:
            return self.local_memory()
        moved, asked = self.total("l2_bytes"), self.total("l1_bytes")
        if asked < _FEWEST_LANES * self.worst["width"] * self.total("runs"):
            return None
        if moved >= _WASTEFUL * asked > 0:
            # No share is given: this one is after L1's hits, and would differ from the X-ray's.
            part = f", as {self.where} uses only part of each sector that it moves"
            return self.uncoalesced(part, Cause.SEVERAL_LINES)
        if self.neck.limit == "latency" and self.has_few_blocks:
            return None  # no bytes are wasted, and L1 has time to spare
        if self.total("l1") >= 2 * _WASTEFUL * max(self.total("runs"), asked / 128) > 0:
            spread = f", as each request of {self.where} is spread over several cache lines"
            return self.uncoalesced(spread, Cause.SEVERAL_LINES)
        return None

    def l2(self) -> _Found:
        if self.worst["kind"] == kinds.ATOMIC:
            return self.atomics()
        if wasteful := self.waste():
            return wasteful
        if self.worst["kind"] == kinds.STORE:
            is_narrow = counters.stores_half_lines(self.xray(), self.line)
            cause = Cause.NARROW_BLOCK if is_narrow else Cause.REPEATED_STORES
            return _Found(cause, f", through the stores of {self.where}")
        return _Found(Cause.SMALL_TILES, f", most of all on {self.where}")

    def dram(self) -> _Found:
        if wasteful := self.waste() or self.dram_penalty():
            return wasteful
        if self.neck.costs.sum() < _NEARLY_FULL * self.estimate.cycles:
            cause = counters.why_few_loads_in_flight(self.xray())
            return _Found(cause, " and partly by latency, as DRAM is not always busy")
        heavy = sorted(line for line, share in self.neck.lines.items() if share >= _WORTH_A_FIX)
        lines = " and ".join(map(self.name, heavy or [self.line]))
        return _Found(Cause.BYTES, f", most of all on {lines}")

    def dram_penalty(self) -> _Found | None:
        """The time that DRAM takes beyond what its bytes explain."""
        usages = self.usages
        busy = usages["queues"][:, memory_system.DRAM]
        lost = np.maximum(busy - usages["dram_bytes"] * self.estimate.dram_byte_cycles, 0)
        if lost.sum() < _DRAM_PENALTY * busy.sum():
            return None
        self.look_at(lost)
        is_store = self.worst["kind"] == kinds.STORE
        slow = f", which is slower than usual as {self.where} {'writes' if is_store else 'reads'}"
        if is_store and usages["l2_bytes"][self.at] > _PART_SECTORS * usages["l1_bytes"][self.at]:
            return self.uncoalesced(f"{slow} some sectors only in part", Cause.PARTLY_WRITTEN)
        return self.uncoalesced(f"{slow} short pieces that lie far apart", Cause.FAR_PIECES)

    def atomics(self) -> _Found:
        usages, traits, at = self.usages, self.estimate.traits, self.at
        is_one_lane = usages["l1_bytes"][at] < 2 * self.worst["width"] * usages["runs"][at]
        is_spread = traits.differs_by_lane[at] and not traits.is_data_addressed[at]
        is_combined = traits.stores_from_shared[at] and (is_one_lane or is_spread)
        is_global = not self.worst["is_shared"]
        cause = Cause.COMBINED_ATOMICS if is_combined and is_global else Cause.ATOMICS
        who = "which" if self.neck.limit == "atomics" else "as atomics"
        return _Found(cause, f", {who} queue on {self.where}")

    def latency(self) -> _Found:
        stalls, table = self.estimate.stalls[: sm_replay.BUSY], self.table
        reason = int(stalls.argmax())
        if reason == sm_replay.BARRIER and stalls[sm_replay.GLOBAL] > 0.5 * stalls[reason]:
            reason = sm_replay.GLOBAL  # those at the barrier wait for the same loads
        if queue := self.conflicts():
            return queue
        is_global = reason == sm_replay.GLOBAL
        global_waits = self.neck.costs * (table["is_access"] & ~table["is_shared"])
        # The line that waits most may have no global access.
        self.look_at(global_waits if is_global and global_waits.any() else self.neck.costs)
        if is_global and (wasteful := self.waste()):
            return wasteful
        waits = f", as warps wait for {_WAITS[reason]}, most of all on {self.where}"
        longest = next(iter(self.neck.lines), 0)
        is_barrier = (table["kind"][table["line"] == longest] == kinds.BARRIER).any()
        if is_global and is_barrier and longest != self.line:
            waits += f" (the barrier on {self.name(longest)} waits for those loads too)"
        blocks = min(self.estimate.slots, math.ceil(self.launch.blocks / self.card.sms))
        warps = blocks * math.ceil(self.launch.threads_per_block / WARP)
        slots = f"{warps} of an SM's {self.card.warps_per_sm} warp slots"
        if warps < self.card.warps_per_sm / 2:
            threads, shared_mem = self.launch.threads_per_block, self.launch.shared_mem
            resident = launch_occupancy(self.kernel, threads, shared_mem, self.card).model
            cause = counters.why_few_warps(resident, self.launch.blocks)
            if is_global and cause is Cause.FEW_BLOCKS and self.needs_its_patch():
                return _Found(Cause.LOADS_IN_TURN, f"{waits}, with only {slots} in use")
            if cause is Cause.FEW_BLOCKS and (table["kind"] == kinds.ATOMIC).any():
                cause = counters.why_few_threads(self.xray())
            other_way = "Or keep more loads in flight in each thread." if is_global else ""
            return _Found(cause, f"{waits}, with only {slots} in use", other_way)
        if warps < self.card.warps_per_sm:
            waits += f", with {slots} in use"
        if reason == sm_replay.BARRIER:
            return _Found(Cause.BARRIERS, waits)
        if is_global:
            return _Found(counters.why_few_loads_in_flight(self.xray()), waits)
        return _Found(counters.why_little_sharing(self.xray(), Cause.CHAINED_WORK), waits)

    def needs_its_patch(self) -> bool:
        """Whether threads with fewer outputs, which share less, would overload the SM."""
        is_busy = max(self.neck.shares["instructions"], self.neck.shares["l1"]) > _BUSY
        return is_busy and counters.outputs_per_thread(self.xray()) > 1

    def conflicts(self) -> _Found | None:
        is_request = self.table["is_shared"] & (self.table["kind"] != kinds.RETRIED)
        extra = self.extra_l1_cycles() * is_request
        if extra.any():  # no layout removes those that come from the data
            extra *= ~self.estimate.traits.is_data_addressed
        if extra.sum() <= _WORTH_A_FIX * self.estimate.cycles:
            return None
        self.look_at(extra)
        cause = self.access_cause()
        return cause and _Found(cause, f", and warps also queue at {self.where}")
