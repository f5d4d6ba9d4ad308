"""A machine's twins, which run its batches side by side, in rounds, each in a thread of its own.

Only what does not depend on order is left to them. A round with a clash, a new fault, a printf, a
traced block or a very long block is undone, and the machine then runs those batches itself.
`interpreter/batches.py` has the method.
"""

import concurrent.futures
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warplens.executor import memory_map
from warplens.executor.diagnosis.watchdog import least_work_to_judge
from warplens.executor.interpreter import batches, core, jit, state
from warplens.executor.machine import Machine, zeroed

# Given the launch's work after each batch, and the blocks before each: is all within the limits?
WorkCheck = Callable[[NDArray[np.int64], NDArray[np.int64]], bool]

# A round closes when one twin has done so much: steps, or else batches; or has logged so much.
ROUND_WORK, ROUND_BATCHES, _USUAL_LOG_BYTES = 4_000_000, 16, 6 << 20
_ALL_LOGS_BYTES = 40 << 20  # so that many cores take little more memory than a few
LOG_BYTES = 64 << 20  # only what is used takes memory
_MOST_BATCHES = 1 << 13
_LINES_PER_STRETCH = 8  # at least, of the neighbouring cells that a twin usually claims
_WAIT_SECONDS = 0.02
_STEP_SUMS = ("executions", "active_lanes", "divergent")
_WORST_REQUEST = ("waste", "warp", "lanes", "offsets")


def make_resettable(machine: Machine) -> None:
    """Give it new state for a block, and list what `batches.begin` restores that from."""
    resets = []
    for buffer in machine.renew_block():
        if 0 <= machine.warps["taint"][0] - buffer.ctypes.data < buffer.size:
            continue  # it is large, and each block leaves it clean
        source = machine.zeros(buffer.size, np.uint8) if buffer.any() else None
        if source is not None:
            source[:] = buffer
        resets += [buffer.ctypes.data, 0 if source is None else source.ctypes.data, buffer.size]
    table = machine.zeros(len(resets), np.int64)
    table[:] = resets
    machine.batches["resets"], machine.batches["reset_count"] = table.ctypes.data, len(resets) // 3


class _Twin:
    def __init__(self, first: Machine, **fields: int) -> None:
        self.machine = machine = memory_map.twin_of(first)
        machine.batches = machine.table("launch", "batches", 1, state.BATCHES)[0]
        make_resettable(machine)
        # For each of its counts: the worst request's waste, and the batch that made it.
        counts = machine.counts if first.state["launch"]["is_xray"] else np.zeros(0, state.COUNTS)
        self.worst = machine.zeros(2 * counts.size, np.int64).reshape(*counts.shape, 2)
        fields |= {name: first.batches[name] for name in ("size", "seed", "duration")}
        for name, value in (fields | {"worst": self.worst.ctypes.data}).items():
            machine.batches[name] = value
        for name in _STEP_SUMS:
            machine.steps[name] = 0
        tallies = (
            table.reshape(-1).view(np.uint8) for table in (machine.steps, counts, self.worst)
        )
        self._tallies = [(tally, tally.copy()) for tally in tallies]
        self._work = jit.native(batches.work, core.SIGNATURE).ctypes
        self._has_worked = False  # in a round that is not yet committed

    def work(self) -> None:
        for tally, before in self._tallies:
            before[:] = tally
        self._has_worked = True
        self._work(self.machine.address)

    def keep(self) -> None:
        self._has_worked = False

    def undo(self) -> None:
        if self._has_worked:
            jit.native(batches.undo, core.SIGNATURE).ctypes(self.machine.address)
            for tally, before in self._tallies:
                tally[:] = before
        self._has_worked = False


class Twins:
    """The machine stands between two batches, and does nothing until they have retired."""

    def __init__(self, machine: Machine, count: int) -> None:
        self._machine, self.count = machine, count
        self.rounds, self.work, self.seconds = 0, 0, 0.0  # of the rounds that were committed
        self.undone = 0  # batches
        self._tables: list[NDArray[Any]] = []
        self._round = self._table(1, state.ROUND)[0]
        self._taken, self._works = self._table(1, np.int64), self._table(_MOST_BATCHES, np.int64)
        arena = self._table(64 + count * LOG_BYTES, np.uint8).ctypes.data
        marks = self._table(count * LOG_BYTES, np.uint8, is_dense=False).ctypes.data
        self._twins = [
            _Twin(
                machine,
                twin=number,
                round=self._tables[0].ctypes.data,
                claims=arena + 64 + number * LOG_BYTES,  # offset 0 stands for no claim
                marks=marks + number * LOG_BYTES,
                log_bytes=LOG_BYTES,
            )
            for number in range(count)
        ]
        self._share_regions()
        launch = machine.state["launch"]
        batch_work = int(launch["work"] * machine.batches["size"] // launch["started"])
        self._budget = max(ROUND_WORK, ROUND_BATCHES * batch_work)
        self._set(
            arena=arena,
            taken=self._taken.ctypes.data,
            works=self._works.ctypes.data,
            advance=jit.address(core.advance, core.SIGNATURE),
            line_shift=batches.SET_SHIFT,
            usual_log_bytes=min(_USUAL_LOG_BYTES, _ALL_LOGS_BYTES // count),
            most_block_work=least_work_to_judge(machine.program),
        )
        for function in (batches.claim, batches.claim_pattern):
            jit.address(function)  # now, so that compiling is not taken for a slow round
        self._pool = concurrent.futures.ThreadPoolExecutor(count, "warplens-executor")
        self._running: list[concurrent.futures.Future[None]] = []
        self._began = 0.0

    @property
    def is_idle(self) -> bool:
        return not self._running

    def start(self, goal: int) -> bool:
        """A round of whole batches before that block. False if there are too few, or no threads."""
        machine, first = self._machine, int(self._machine.state["launch"]["started"])
        count = min((goal - first) // int(machine.batches["size"]), _MOST_BATCHES)
        if count < 2:
            return False
        now = max(machine.state["observer"]["now"], machine.batches["ends_at"])
        self._set(first=first, count=count, now=now, tag=self.rounds + 1, is_closing=0)
        self._taken[0], self._began = self.count, time.perf_counter()
        try:
            self._running = [self._pool.submit(self._run, twin) for twin in self._twins]
        except RuntimeError:  # the system allows no more threads, or Python is ending
            return False
        return True

    def wait(self) -> bool:
        """For a moment. Has the round ended?"""
        return not concurrent.futures.wait(self._running, _WAIT_SECONDS).not_done

    def commit(self, check: WorkCheck) -> bool:
        """Move the machine past the round, unless it failed."""
        machine, launch, size = self._machine, self._machine.state["launch"], self._size
        for future in self._running:
            future.result()
        count = int(min(self._taken[0], self._round["count"]))
        works = launch["work"] + self._works[:count].cumsum()
        starts = launch["started"] + size * np.arange(count)
        if self._round["has_failed"] or not check(works, starts):
            self.undone = count
            return False
        for twin in self._twins:
            twin.keep()
        self._running = []
        # The first round had no budget: one batch for each twin shows how long lines should be.
        self._set(budget=self._budget, line_shift=self._next_line_shift())
        self.rounds += 1
        self.work += int(works[-1] - launch["work"])
        self.seconds += time.perf_counter() - self._began
        end = machine.batches["end"] = starts[-1] + size
        machine.batches["ends_at"] = self._round["now"] + count * machine.batches["duration"]
        machine.set("launch", work=works[-1], started=end)
        machine.set("block", serial=end, work_before=works[-1] - self._works[count - 1])
        return True

    def retire(self) -> None:
        """End their threads, undo a round that was not committed, and hand over the counts."""
        self._round["has_failed"] = 1
        self._pool.shutdown(cancel_futures=True)
        machine = self._machine
        for twin in self._twins:
            twin.undo()
            for name in _STEP_SUMS:
                machine.steps[name] += twin.machine.steps[name]
            for number in machine.touched:
                row, theirs = machine.region_table[number], twin.machine.region_table[number]
                row["lowest"] = min(row["lowest"], theirs["lowest"])
                row["highest"] = max(row["highest"], theirs["highest"])
        if machine.state["launch"]["is_xray"]:
            self._add_counts()

    def _run(self, twin: _Twin) -> None:
        """Through `self`, so that the tables outlive the thread if `retire` is interrupted."""
        twin.work()

    @property
    def _size(self) -> int:
        return int(self._machine.batches["size"])

    def _next_line_shift(self) -> int:
        """Long lines cost less for each cell, but may save many that nothing changes."""
        lines, stretches = (
            sum(int(twin.machine.batches[name]) for twin in self._twins)
            for name in ("lines", "stretches")
        )
        cells = (lines << int(self._round["line_shift"])) // max(stretches, 1)
        shift = (cells // _LINES_PER_STRETCH).bit_length() - 1
        return min(max(shift, batches.SET_SHIFT), batches.LONGEST_LINE_SHIFT)

    def _add_counts(self) -> None:
        """Of equally wasteful requests, the earliest is kept."""
        ours = self._machine.counts
        earliest = np.full(ours.shape, -1)
        for twin in self._twins:
            theirs, batch = twin.machine.counts, twin.worst[..., 1]
            is_earlier = (theirs["waste"] == ours["waste"]) & (batch < earliest)
            is_kept = (theirs["waste"] > ours["waste"]) | is_earlier
            earliest[is_kept] = batch[is_kept]
            for name in state.COUNTS.names or ():
                if name in _WORST_REQUEST:
                    ours[name][is_kept] = theirs[name][is_kept]
                else:
                    ours[name] += theirs[name]

    def _share_regions(self) -> None:
        """What no store can reach needs no claims. A wild store there is a fault in a twin."""
        machine = self._machine
        changing = memory_map.changing_regions(machine)
        shift = memory_map.cell_shift(machine.program, state.GLOBAL)
        for number, region in machine.regions.items():
            if region.is_private:
                continue
            heads, touched = 0, machine.region_table[number]["touched"]
            if number in changing:
                lines = (region.size >> shift + batches.SET_SHIFT) + 1
                heads = self._table(lines + 2, np.int64)[1:].ctypes.data  # each has two neighbours
            for twin in self._twins:
                row = twin.machine.region_table[number]
                if heads or touched:
                    claims = self._table(1, state.CLAIMS)
                    claims["heads"], claims["touched"] = heads, touched
                    row["claims"], row["touched"] = claims.ctypes.data, 0
                row["writable"] = heads != 0
                if heads:
                    row["shift"] = shift

    def _table(self, count: int, dtype: Any, is_dense: bool = True) -> NDArray[Any]:
        """It lasts only as long as the twins do."""
        self._tables.append(zeroed(count, dtype, is_dense))
        return self._tables[-1]

    def _set(self, **fields: int) -> None:
        for name, value in fields.items():
            self._round[name] = value
