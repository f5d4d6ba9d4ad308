"""A verdict on an execution: its cause as data, and then its words. It claims what was checked."""

import itertools
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from warplens.problems.data import data_of
from warplens.problems.plan import Plan
from warplens.runtime import backend
from warplens.runtime.kernel import compiled
from warplens.source import Location, Source
from warplens.verify.effort import (
    CORNERS,
    EVERY_BLOCK,
    SECOND,
    Trait,
    blocks,
    launch_kinds,
    outgrown_grids,
    shrunk,
)
from warplens.verify.execution import (
    Execution,
    count,
    execute,
    stored_by_block,
    stored_bytes,
)
from warplens.verify.fractions import wrong_on_halves
from warplens.verify.outputs import Outputs, Stored, largest_finite
from warplens.wording import sentences

_FULL = 0.99  # of the output's bytes; scaled-up counts are rounded
_MOST_INSTRUCTIONS = 30_000_000  # of a full run at a small size
_MOSTLY = 0.9  # of an input's bytes; blocks differ more in what they load
_MOST_PROBED = 16  # blocks
_ROUNDING = 1e-5  # of the largest value: what a few hundred operations on floats can lose
_SETTLE = "Pass sample=0 to run every block."


class Cause(Enum):
    RIGHT = auto()
    SAMPLE_RIGHT = auto()  # and there is no small size to run in full
    # Wrong.
    STOPPED = auto()
    FAULT = auto()  # although the numbers are right
    NUMBERS = auto()  # elements differ, or were never written
    GARBAGE = auto()
    FRACTIONS = auto()
    GRID_TOO_SMALL = auto()
    # Not sure.
    MAY_WAIT = auto()
    MAY_LEAVE_GAPS = auto()
    MAY_SKIP = auto()
    MAY_OVERFLOW = auto()
    OTHER_LAUNCHES = auto()
    NOTHING_TO_COMPARE = auto()


_RIGHT = (Cause.RIGHT, Cause.SAMPLE_RIGHT)
_NOT_SURE = (
    Cause.MAY_WAIT,
    Cause.MAY_LEAVE_GAPS,
    Cause.MAY_SKIP,
    Cause.MAY_OVERFLOW,
    Cause.OTHER_LAUNCHES,
    Cause.NOTHING_TO_COMPARE,
)


class Use(NamedTuple):
    """The loads or the stores of an array: all of them, or those of one kernel's parameter."""

    accesses: str
    array: str
    kernel: str = ""
    launch: Location | None = None

    @property
    def least_share(self) -> float:
        """That an unlucky sample may show. Blocks that take tiles in turn store unequal amounts."""
        return _MOSTLY if self.accesses == "loads" and not self.kernel else 0.5


@dataclass(frozen=True)
class Garbage:
    """An access to an array that nothing has cleared, on which the result depends."""

    array: str  # the problem's name for it
    parameter: str  # the kernel's
    is_atomic: bool
    kernel: str
    cleared: Execution  # the same again from zeros


@dataclass(frozen=True)
class Verdict:
    cause: Cause
    execution: Execution
    small: Execution | None = None  # every block at a small size, beside a sample
    is_of_small: bool = False  # the cause showed there, and not in the sample
    location: Location | None = None  # of the cause, unless that is a finding, which has its own
    garbage: Garbage | None = None
    skipped: tuple[Use, float] | None = None  # with the share that the sample covers
    gist: str | None = None  # why one element is wrong; None until that is worked out

    @property
    def ok(self) -> bool:
        return self.cause in _RIGHT

    @property
    def matches(self) -> bool:
        return self.ok or self.cause is Cause.FAULT

    @property
    def is_decided(self) -> bool:
        return self.cause not in _NOT_SURE

    @property
    def lacks_gist(self) -> bool:
        """A fault explains itself, and the verdict on fractions names its own element and line."""
        is_unexplained = self.cause in (Cause.NUMBERS, Cause.GARBAGE, Cause.GRID_TOO_SMALL)
        return is_unexplained and self.gist is None and not self.evidence.findings

    @property
    def rounding(self) -> float:
        """The tolerance that would excuse its errors, if they may be only rounding; else 0."""
        seen = self.evidence
        is_complete = seen.is_sampled or not seen.outputs.missing
        if self.cause is not Cause.NUMBERS or seen.findings or not is_complete:
            return 0
        each = [_rounding(one) for one in seen.outputs.stored.values() if one.first_wrong]
        return max(each, default=0) if all(each) else 0

    @property
    def evidence(self) -> Execution:
        """The execution in which the cause shows."""
        return self.small if self.small and self.is_of_small else self.execution

    @property
    def full(self) -> Execution | None:
        """The run of every block that it rests on, maybe at a small size."""
        if not self.execution.is_sampled:
            return self.execution
        return self.small if self.ok or self.is_of_small else None


def _rounding(stored: Stored) -> float:
    if stored.values.dtype.kind != "f":
        return 0
    largest, ulp = largest_finite(stored.values), float(np.finfo(stored.values.dtype).eps)
    tolerance = max(_ROUNDING, round(4 * ulp, 3))
    # While the type holds every whole number, an error of one is no rounding.
    most = tolerance * largest if largest * ulp >= 2 else min(1, tolerance * largest)
    return tolerance if stored.largest_error < most else 0


def judge(execution: Execution) -> Verdict:
    """It runs whatever else it needs: a small size, zeros for garbage, fractions."""
    verdict = _on_its_own_data(execution)
    return verdict.ok and _on_fractions(verdict) or verdict


def _on_its_own_data(execution: Execution) -> Verdict:
    outputs = execution.outputs
    if execution.may_wait_for_others and (small := in_full(execution)) and small.ok:
        return Verdict(Cause.MAY_WAIT, execution, small)
    if not execution.finished:
        return Verdict(Cause.STOPPED, execution)
    if execution.is_sampled and not outputs.wrong and not execution.findings:
        return _on_a_clean_sample(execution)
    if execution.ok:
        return Verdict(Cause.RIGHT, execution)
    are_right = _has_values(execution) if execution.is_sampled else execution.matches
    if are_right and not outputs.wrong:
        return Verdict(Cause.FAULT, execution)
    return _on_garbage(execution) or Verdict(Cause.NUMBERS, execution)


def _on_a_clean_sample(sample: Execution) -> Verdict:
    """The sampled blocks did nothing wrong. That says little about the elements that they left."""
    small = in_full(sample)
    if small and small.ok and _misses_launches(small, sample):
        kinds = launch_kinds(sample.plan)
        small = in_full(sample, lambda plan: kinds <= launch_kinds(plan)) or small
    if small and small.ok and not sample.is_comparable:
        small = _where_threads_loop(small, sample) or small
    if small and small.ok and (skipped := _skipped(small, sample)):
        larger = _where_skipping_starts(small, sample)
        worst = min(skipped.items(), key=lambda one: one[1] - one[0].least_share)
        if larger and (not larger.ok or larger.plan.work >= small.plan.work):
            small = larger
        elif not larger and worst[1] < worst[0].least_share:
            return Verdict(Cause.MAY_SKIP, sample, small, skipped=worst)
    if small and not small.ok:
        return replace(_on_its_own_data(small), execution=sample, small=small, is_of_small=True)
    if small and _misses_launches(small, sample):
        return Verdict(Cause.OTHER_LAUNCHES, sample, small)
    is_short = sample.is_comparable and _share_stored(sample) < _FULL
    if is_short and (verdict := _on_few_stores(sample, small)):
        return verdict
    if small is None:
        cause = Cause.SAMPLE_RIGHT if _has_values(sample) else Cause.NOTHING_TO_COMPARE
        return Verdict(cause, sample)
    if (
        _has_values(sample)
        and _stops_short(sample.outputs)
        and not _ends_idle(small)
        and _samples_well(small, sample)
        and not _stops_short(execute(small.plan, CORNERS, small.data).outputs)
    ):
        return Verdict(Cause.MAY_OVERFLOW, sample, small)
    return Verdict(Cause.RIGHT, sample, small)


def _on_few_stores(sample: Execution, small: Execution | None) -> Verdict | None:
    """None if the blocks store such different amounts that the sample may just be unlucky."""
    if small is None:
        return Verdict(Cause.MAY_LEAVE_GAPS, sample)
    ends_idle, first = _ends_idle(small), stored_by_block(sample, 0)
    is_even = not ends_idle and _samples_well(small, sample)
    if first >= sample.needed_bytes or not (first or is_even):
        return Verdict(Cause.MAY_LEAVE_GAPS, sample, small) if is_even else None
    # A fixed grid has idle blocks at the small size, and none to spare at the large one.
    if is_even or ends_idle and not _ends_idle(sample):
        return Verdict(Cause.GRID_TOO_SMALL, sample, small, location=sample.plan.launch_location)
    return Verdict(Cause.MAY_LEAVE_GAPS, sample, small) if ends_idle else None


def _misses_launches(small: Execution, sample: Execution) -> bool:
    """Whether the small run, as the only evidence, leaves out a launch that the large one makes."""
    return not sample.is_comparable and not launch_kinds(sample.plan) <= launch_kinds(small.plan)


def _skipped(small: Execution, sample: Execution) -> dict[Use, float]:
    """Where no value can be compared, a grid that stops growing shows in what it leaves out.

    These are the shares that the sample covers, of what the small run covers in full, or nearly.
    """
    if sample.is_comparable:
        return {}
    grown = [n for n, size in small.array_bytes.items() if sample.array_bytes.get(n, 0) > size]
    whole, shares = (_shares_covered(one, grown) for one in (small, sample))
    return {
        use: share
        for use, share in shares.items()
        if whole.get(use, 0) >= _MOSTLY and share < _MOSTLY * min(whole[use], 1)
    }


def _shares_covered(execution: Execution, grown: list[str]) -> dict[Use, float]:
    """Of the inputs and outputs among `grown`; and of what each launch finds stored before it."""
    sizes, moved, due = execution.array_bytes, Counter[Use](), Counter[Use]()
    for name in grown:
        if name not in execution.garbage:
            due[Use("loads", name)] = sizes[name]
        elif name in execution.outputs.stored:
            due[Use("stores", name)] = sizes[name]
    held: dict[str, int] = {}
    for _, sites in itertools.groupby(execution.global_sites(), lambda found: id(found[2])):
        stored, found = Counter[str](), {}
        for name, site, stage, _ in sites:
            is_load = site.action == "load"
            moved[Use("loads" if is_load else "stores", name)] += site.count("bytes")
            if is_load:
                use = Use("loads", site.array, stage.kernel.name, stage.location)
                moved[use] += site.count("bytes") if name in held else 0
                found[use] = held.get(name, 0)
            else:
                stored[name] += site.count("bytes")
        due.update(found)
        held |= {name: min(size, sizes[name]) for name, size in stored.items()}
    return {use: moved[use] / size for use, size in due.items() if size}


def _where_threads_loop(small: Execution, sample: Execution) -> Execution | None:
    """A grid with a cap must stride over its data, and at the small size it need not."""
    missed = outgrown_grids(sample.plan) - outgrown_grids(small.plan)

    def loops(plan: Plan) -> bool:
        return not missed.isdisjoint(outgrown_grids(plan))

    least = shrunk(sample.plan, keeps=loops) if missed else None
    is_capped = least and least.problem.sizes != sample.plan.problem.sizes
    return in_full(sample, loops) if is_capped else None


def _where_skipping_starts(small: Execution, sample: Execution) -> Execution | None:
    """A full run at the least size whose sample skips the same. It also clears an unlucky one."""
    skipped = _skipped(small, sample).keys()
    few = blocks(min(sample.effort.sample(sample.plan) or 1, _MOST_PROBED))

    def skips(plan: Plan) -> bool:
        return skipped <= _skipped(small, execute(plan, few, data_of(plan, sample.seed))).keys()

    return in_full(sample, skips)


def _ends_idle(execution: Execution) -> bool:
    return not stored_by_block(execution, execution.plan.blocks - 1)


def _has_values(sample: Execution) -> bool:
    return sample.is_comparable and sample.outputs.written > 0


def _share_stored(sample: Execution) -> float:
    return stored_bytes(sample.reports[0]) / sample.needed_bytes if sample.needed_bytes else 1


def _samples_well(small: Execution, sample: Execution) -> bool:
    """Whether all blocks seem to store alike, so that a sample's stores can be scaled up."""
    few = blocks(min(sample.effort.sample(sample.plan) or 1, 4))
    whole, scaled = stored_bytes(small.reports[0]), count(small.plan, few, small.data)[0]
    return abs(stored_bytes(scaled) - whole) <= (1 - _FULL) * whole


def _stops_short(outputs: Outputs) -> bool:
    """Whether nothing was stored in the second half of some output."""
    return any(one.indices.max(initial=-1) < one.size // 2 for one in outputs.stored.values())


def in_full(sample: Execution, keeps: Trait | None = None) -> Execution | None:
    """None if the problem cannot be made small, or not without breaking what the kernel assumes."""
    plan = sample.plan
    first = _attempt(shrunk(plan, keeps=keeps), sample)
    if first is None or first.finished and not first.outputs.wrong and not first.findings:
        return first
    # The kernel may rely on a size being a multiple of a number in its source, or equal to it.
    written = [n for stage in plan.stages for n in stage.kernel.constants.values()]
    written += [n for stage in plan.stages for n in Source.of(stage.kernel.source).integer_literals]
    careful = shrunk(plan, [number for number in written if number > 1], keeps=keeps)
    if careful and careful.problem.sizes == first.plan.problem.sizes:
        return first
    return _attempt(careful, sample)


def _attempt(small: Plan | None, sample: Execution) -> Execution | None:
    if small is None or small.work > SECOND:
        return None
    with suppress(Exception):  # the problem's functions may fail at sizes that nobody tried
        data = data_of(small, sample.seed)
        reports = count(small, blocks(1), data)  # its stated work may be far too low
        if sum(report.totals["instructions"] for report in reports) <= _MOST_INSTRUCTIONS:
            return execute(small, EVERY_BLOCK, data)
    return None


def _on_garbage(execution: Execution) -> Verdict | None:
    """Whether the result changes with what an array held at the start."""
    tried = set()
    for name, site, stage, report in execution.global_sites():
        if site.action == "store" or name not in execution.garbage or name in tried:
            continue
        tried.add(name)
        cleared = execute(execution.plan, execution.effort, execution.data, zeroed=[name])
        # Garbage that is passed on from scratch looks as if it had never been written.
        is_scratch = name not in execution.outputs.stored
        is_passed_on = is_scratch and cleared.outputs.written > execution.outputs.written
        if is_passed_on or not _same_but_for_zeros(execution.outputs, cleared.outputs):
            use = Garbage(name, site.array, site.action == "atomic", report.kernel, cleared)
            location = Source.of(report.source).location(site.line)
            if stage.location and report.source != execution.plan.subject.source:  # a copy
                use, location = replace(use, parameter=name, kernel=""), stage.location
            return Verdict(Cause.GARBAGE, execution, location=location, garbage=use)
    return None


def _same_but_for_zeros(outputs: Outputs, cleared: Outputs) -> bool:
    for name, one in outputs.stored.items():
        other = cleared.stored[name]
        here, there = one.values != 0, other.values != 0
        if (
            not np.array_equal(one.indices[here], other.indices[there])
            or one.values[here].tobytes() != other.values[there].tobytes()
        ):
            return False
    return True


def _on_fractions(verdict: Verdict) -> Verdict | None:
    asked, base = verdict.execution, verdict.full or verdict.execution
    if not (probe := wrong_on_halves(base)):
        return None
    kernel = compiled(base.plan.kernel)
    lines = backend.executor().truncating_lines(kernel)
    location = Source.of(kernel.source).location(lines[0]) if lines else None
    # The run shows the data on which it goes wrong.
    shown = execute(asked.plan, asked.effort, asked.data.halved(probe.halves))
    if shown.outputs.wrong:
        return Verdict(Cause.FRACTIONS, shown, location=location)
    return Verdict(Cause.FRACTIONS, shown, probe, is_of_small=True, location=location)


def words(verdict: Verdict, may_change_problem: bool = True) -> str:
    """Unless `may_change_problem`, the reader owns the kernel alone, as in an exercise."""
    gist = verdict.gist or ""
    if may_change_problem and (tolerance := verdict.rounding):
        gist = f"That may be only rounding. If so, give the problem `tolerance={tolerance:g}`."
    return sentences(without_gist(verdict, may_change_problem), gist)


def without_gist(verdict: Verdict, may_change_problem: bool = True) -> str:
    if verdict.ok:
        return _right(verdict)
    if not verdict.is_decided:
        return f"Not sure: {_doubt(verdict)} {_SETTLE}"
    seen, opening = verdict.evidence, "Wrong"
    if verdict.is_of_small:
        opening = f"Wrong in a full run at {seen.plan.problem.size_text}"
    faults = len(seen.findings)
    found = f"the X-ray found {'a fault' if faults == 1 else f'{faults} faults'}"
    if verdict.cause is Cause.STOPPED:
        return f"{opening}: {found}, which stopped the kernel."
    if verdict.cause is Cause.FAULT:
        return f"{opening}, although {_largest_error(seen)}: {found}."
    if verdict.cause is Cause.GRID_TOO_SMALL:
        grid = f"the grid on line {verdict.location}" if verdict.location else "the grid"
        return (
            f"{opening}: {_gaps(seen)}, although a full run at {_small_size(verdict)} is right. "
            f"Check that {grid} grows with the size."
        )
    if verdict.cause is Cause.FRACTIONS:
        fix = "Does a value pass through an int, or a test that suits only whole numbers?"
        if verdict.location:
            rounds = f"Line {verdict.location} rounds a value to a whole number."
            fix = f"{rounds} Does it pass through an int?"
        return (
            f"{opening}: whole numbers give the right result, but with fractions "
            f"{seen.outputs.first_wrong}. {fix}"
        )
    parts, fix = _differences(seen), ""
    if verdict.garbage:
        parts, fix = [_garbage(verdict)], _clear_it(verdict.garbage, may_change_problem)
    return sentences(f"{opening}: {'; '.join([*parts, found] if faults else parts)}.", fix)


def _right(verdict: Verdict) -> str:
    clean = f"{_largest_error(verdict.execution)}, and the X-ray found no fault"
    if verdict.cause is Cause.SAMPLE_RIGHT:
        return (
            f"Right, as far as a sample shows: {clean}. "
            "Whether the other blocks fill the output was not checked."
        )
    if verdict.small is None:
        return f"Right: {clean}."
    if _has_values(verdict.execution):
        return f"Right: {clean}. A full run at {_small_size(verdict)} is right too."
    return (
        f"Right in a full run at {_small_size(verdict)}. At this size the X-ray found no fault in "
        "the sampled blocks, but they alone finish no element to compare."
    )


def _doubt(verdict: Verdict) -> str:
    if verdict.cause is Cause.MAY_WAIT:
        return (
            f"a full run at {_small_size(verdict)} is right, but at this size a loop did not end. "
            "It may wait for a block that the sample left out."
        )
    if verdict.cause is Cause.MAY_LEAVE_GAPS:
        return f"{_gaps(verdict.execution)}."
    if verdict.cause is Cause.OTHER_LAUNCHES:
        return (
            f"a full run at {_small_size(verdict)} is right, but at this size the launch function "
            "makes other launches, and the sampled blocks alone finish no element."
        )
    if verdict.skipped:
        use, share = verdict.skipped
        whole = f"what was stored in `{use.array}` for {use.kernel}" if use.kernel else ""
        grid = f"the grid on line {use.launch}" if use.launch else "the grid"
        return (
            f"a full run at {_small_size(verdict)} is right, but at this size the sampled blocks' "
            f"{use.accesses}, scaled up, cover only {share:.0%} of {whole or f'`{use.array}`'}. "
            f"Check that {grid} grows with the size."
        )
    if verdict.cause is Cause.MAY_OVERFLOW:
        return (
            "the sampled blocks, from all over the grid, write only near the start of the output. "
            "Check that no index overflows."
        )
    return (
        "the X-ray found no fault in the sampled blocks, but they alone finish no element, and "
        "the problem has no small size to run in full."
    )


def _small_size(verdict: Verdict) -> str:
    assert verdict.small
    return verdict.small.plan.problem.size_text


def _scope(seen: Execution) -> str:
    return " in the sampled blocks" if seen.is_sampled else ""


def _largest_error(seen: Execution) -> str:
    return f"the largest error{_scope(seen)} is {seen.outputs.largest_error:g}"


def _gaps(sample: Execution) -> str:
    percent = int(100 * _share_stored(sample))
    return f"the sampled blocks' stores, scaled up, fill only {percent}% of the output"


def _differences(seen: Execution) -> list[str]:
    outputs, parts = seen.outputs, []
    if outputs.wrong:
        checked = outputs.written if seen.is_sampled else outputs.total
        error = outputs.largest_error
        largest = f"largest error {error:g}"
        if np.isnan(error):
            is_own = any(np.isnan(one.values[one.wrong]).any() for one in outputs.stored.values())
            largest = "some are NaN" if is_own else "some should be NaN"
        parts.append(
            f"{outputs.wrong:,} of {checked:,} elements{_scope(seen)} differ from the reference "
            f"({largest})"
        )
    if outputs.missing and not seen.is_sampled:
        some = f"{outputs.missing:,} of {outputs.total:,} elements were never written"
        parts.append(some if outputs.written else "no element was written")
    return parts


def _garbage(verdict: Verdict) -> str:
    use = verdict.garbage
    assert use
    kernel = f" of {use.kernel}" if use.kernel and len(verdict.execution.plan.stages) > 1 else ""
    does = f"updates `{use.parameter}` atomically" if use.is_atomic else f"reads `{use.parameter}`"
    return (
        f"line {verdict.location}{kernel} {does}, which nothing has cleared or written, so the "
        "result builds on garbage"
    )


def _clear_it(use: Garbage, may_change_problem: bool) -> str:
    hope = "From zeros, the result would be right." if use.cleared.matches else ""
    fix = "Add up in a variable that starts at 0 and store it with `=`"
    plan = use.cleared.plan
    for step in plan.call.steps if plan.call else ():
        if step.code.name == "cudaMemset" and plan.array_names[step.args[0].name] == use.array:
            held = use.cleared.array_bytes[use.array]
            if step.moved_bytes < held:
                fix = f"The cudaMemset on line {step.location} clears only {step.moved_bytes:,}"
                return sentences(f"{fix} of the array's {held:,} bytes.", hope)
    if plan.call:
        fix += ", or clear it with cudaMemset before the launch"
    elif may_change_problem:
        fix += f", or give `{use.array}` zeros in the problem's inputs"
    return sentences("New device memory does not start as zeros.", hope, f"{fix}.")
