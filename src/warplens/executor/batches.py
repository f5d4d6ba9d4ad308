"""Cutting a large launch into batches of blocks, which any core can run.

A block inherits a little from the one before it: the random order of its warps, and whatever is
left in registers and shared memory. Each batch starts afresh instead. Where the batches lie depends
on the launch alone, so one core and many give the same results.
"""

import functools
import math
import time
from collections.abc import Callable

import numpy as np

from warplens.executor import cores
from warplens.executor.interpreter import batches, core, jit, state
from warplens.executor.machine import Machine
from warplens.executor.program import Program
from warplens.executor.twins import Twins, WorkCheck, make_resettable

# In steps. The first blocks show what a block costs; a launch with little left is not cut.
FIRST_WORK, LEAST_WORK, BATCH_WORK = 200_000, 2_000_000, 50_000
TWIN_WORK = 100_000  # what making a twin costs
_RESET_BYTES_PER_STEP, _MOST_RESET_BYTES = 2, 32 << 20
_TIME = 1 << 31  # that the batches share out; a vector clock holds 32 bits
_FIRST_PAUSE, _PAUSE_GROWTH = 8, 4  # after a failed round, in batches for each twin
_TRIAL_ROUNDS = 4  # after which twins that are slower than one core are given up


class Batches:
    """Runs a machine up to its `block_count`. Its counts are complete after `close`."""

    def __init__(self, machine: Machine, check: WorkCheck) -> None:
        self._machine, self._launch, self._check = machine, machine.state["launch"], check
        self._goal = int(self._launch["block_count"])
        self._twins: Twins | None = None
        self._pause, self._alone_until = _FIRST_PAUSE, 0
        self._seconds_alone, self._work_alone = 0.0, 0

    def close(self) -> None:
        if self._twins:
            self._twins.retire()

    def advance(self, steps: int) -> int:
        """As `Machine.advance`."""
        machine, launch = self._machine, self._launch
        if machine.batches is None:
            if (left := FIRST_WORK - int(launch["work"])) > 0:
                return self._run_alone(min(steps, left))
            machine.batches = machine.table("launch", "batches", 1, state.BATCHES)[0]
            machine.batches["end"] = launch["started"]
        is_between = not machine.state["block"]["is_open"]
        if is_between and machine.batches["end"] == launch["started"] < self._goal:
            if not machine.batches["size"]:
                self._cut()
            if self._run_on_twins():
                return state.RUNNING
            if machine.batches["size"]:
                self._begin(machine.address)
        launch["block_count"] = min(machine.batches["end"], self._goal)
        status = self._run_alone(2 * steps)  # so that most batches take one call
        launch["block_count"] = self._goal
        if status == state.FINISHED and launch["started"] < self._goal:
            status = launch["status"] = state.RUNNING
        return status

    @functools.cached_property
    def _begin(self) -> Callable[[int], None]:
        return jit.native(batches.begin, core.SIGNATURE).ctypes  # type: ignore[no-any-return]

    def _run_alone(self, steps: int) -> int:
        before, began = int(self._launch["work"]), time.perf_counter()
        status = self._machine.advance(steps)
        self._seconds_alone += time.perf_counter() - began
        self._work_alone += int(self._launch["work"]) - before
        return status

    def _cut(self) -> None:
        machine, record = self._machine, self._machine.batches
        started = int(self._launch["started"])
        per_block, left = int(self._launch["work"]) / started, machine.blocks - started
        private = (machine.memory[n] for n, region in machine.regions.items() if region.is_private)
        reset_bytes = machine.registers.nbytes + sum(memory.nbytes for memory in private)
        size = math.ceil(max(BATCH_WORK, reset_bytes / _RESET_BYTES_PER_STEP) / per_block)
        is_large = left >= 2 * size and left * per_block >= LEAST_WORK
        if not is_large or reset_bytes > _MOST_RESET_BYTES or _is_ordered(machine.program):
            record["end"] = np.iinfo(np.int64).max
            return
        record["size"], record["seed"] = size, self._launch["random"]
        record["duration"] = _TIME // math.ceil(left / size)
        make_resettable(machine)

    def _run_on_twins(self) -> bool:
        """Start a round, or wait a moment for it. False if the next batch is to run here."""
        twins = self._twins = self._twins or self._new_twins()
        if twins is None:
            return False
        if (twins.is_idle and not twins.start(self._goal)) or (
            twins.wait() and (not twins.commit(self._check) or self._is_slower(twins))
        ):
            self._stop_twins(twins)
        return True

    def _new_twins(self) -> Twins | None:
        machine, started = self._machine, int(self._launch["started"])
        size, observer = int(machine.batches["size"]), machine.state["observer"]
        if not size or started < self._alone_until:
            return None
        left = self._goal - started
        # Twins are made one after another, so this many take the least time in all.
        most = math.sqrt(left * int(self._launch["work"]) / started / TWIN_WORK)
        count = min(cores.usable(), left // size, int(most))
        is_logged = not np.array_equal(machine.steps["handler"], machine.program.table["handler"])
        if count > 1 and not (is_logged or observer["tainted"] or observer["is_saturated"]):
            try:
                return Twins(machine, count)
            except (MemoryError, OSError):
                pass
        self._alone_until = self._goal
        return None

    def _is_slower(self, twins: Twins) -> bool:
        """As when every store saves a line of its own, or the cores are busy."""
        alone = twins.work * self._seconds_alone / max(self._work_alone, 1)
        return twins.rounds >= _TRIAL_ROUNDS and twins.seconds > alone

    def _stop_twins(self, twins: Twins) -> None:
        """For longer each time, so that a kernel which keeps failing loses little."""
        self._twins = None
        twins.retire()
        pause = twins.undone + self._pause * twins.count
        self._alone_until = int(self._launch["started"] + pause * self._machine.batches["size"])
        self._pause *= _PAUSE_GROWTH


@functools.lru_cache(maxsize=32)
def _is_ordered(program: Program) -> bool:
    """Whether it has atomics or flags in global memory, whose outcome depends on the order."""
    has_flags = program.signals.has_flags
    return any(
        step.fields.get("is_strong") or (has_flags and step.is_volatile)
        for step in program.sites
        if step.may_reach(state.GLOBAL)
    )
