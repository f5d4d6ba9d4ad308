"""What a kernel comes to at one setting: is it right, and is it faster than what it replaces?

An `Outcome` is plain data. Each function here returns one that knows more.
"""

import functools
import itertools
import math
import numbers
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from warplens.errors import LimitError, WarplensError
from warplens.measuring.before_after import BeforeAfter
from warplens.measuring.measure import Measurement, made_alike, shown_times
from warplens.measuring.setups import Results, Setup
from warplens.problems.matrices import Gemm, Transpose
from warplens.problems.plan import Plan
from warplens.problems.problem import LAUNCH_SETTINGS, Problem
from warplens.source import Source
from warplens.times import Time
from warplens.verify.effort import shrunk
from warplens.verify.run import Run, with_gist

_LARGE_SIDES: dict[type, int] = {Gemm: 2048, Transpose: 4096}
_SMALLEST_EXTENT = 16  # a smaller size, beside a larger one, is rather a stride or an offset


@dataclass(frozen=True)
class Rival:
    """An earlier version of the kernel, under a launch with which it is right."""

    setup: Setup
    run: Run  # at the size that is shown
    time: Measurement  # at the size that is timed
    has_other_launch: bool  # the one that was stated suits only the edit


@dataclass(frozen=True)
class Outcome:
    run: Run  # at the size that is shown
    is_edit: bool = False
    ragged: Run | None = None  # of an edit
    is_ragged_excused: bool = False  # the original fails there too
    large: Run | None = None  # of an edit, at the size that is timed, if that is another
    time: Measurement | None = None
    why_untimed: str = ""
    original: Rival | None = None  # None if it is not right, or if the edit is not
    last_try: Rival | None = None
    chart: tuple[Measurement, ...] = ()  # other times that are shown with it

    @property
    def decisive(self) -> Run:
        """The first run that is not right; or else the one that is shown."""
        runs = self.run, None if self.is_ragged_excused else self.ragged, self.large
        return next((run for run in runs if run and not run.ok), self.run)

    @property
    def ok(self) -> bool:
        return self.decisive.ok

    @functools.cached_property
    def times(self) -> dict[object, Time]:
        """Of the "kernel", the "original" and the "last try": all real, or all predicted."""
        rows: dict[object, Measurement] = dict(enumerate(self.chart))
        for name, rival in (("original", self.original), ("last try", self.last_try)):
            if rival:
                rows[name] = rival.time
        return shown_times(rows | {"kernel": self.time}) if self.time else {}

    def against(self, rival: Rival) -> BeforeAfter:
        assert self.time
        return BeforeAfter((rival.run, self.run), (rival.time, self.time))


def checked(results: Results, run: Run, edit: Setup, original: Setup) -> Outcome:
    """An edit must also be right at a size that no tile divides, if its original is."""
    outcome = Outcome(run, is_edit=True)
    for sizes in ragged_sizes(results.plan(edit)) if run.ok else ():
        # The problem's own functions may fail at sizes that nobody tried, or the kernel may take
        # square matrices only.
        with suppress(Exception):
            ragged = results.run(edit.at(sizes))
            if ragged.ok or own_launch(results, original, [sizes]):
                return Outcome(run, True, ragged)
            outcome = Outcome(run, True, ragged, is_ragged_excused=True)
    return outcome


def explained(outcome: Outcome) -> Outcome:
    """With the gist in the verdict of its wrong run."""
    wrong = outcome.decisive
    fields = [name for name in ("run", "ragged", "large") if getattr(outcome, name) is wrong]
    changes: dict[str, Any] = dict.fromkeys(fields, with_gist(wrong))
    return replace(outcome, **changes)


def timed(results: Results, outcome: Outcome, setup: Setup, at: Mapping[str, Any]) -> Outcome:
    """With a real time or else a predicted one. An edit gets one only if it is right there."""
    try:
        if outcome.is_edit and outcome.ok and at:
            with suppress(LimitError):  # too large for the executor, but maybe not for the card
                outcome = replace(outcome, large=results.run(setup.at(at)))
        if outcome.is_edit and not outcome.ok:
            return outcome
        time = results.time(setup.at(at))
        if outcome.is_edit or time.ms is None:
            time = results.predicted(setup.at(at), outcome.large if at else outcome.run)
    except WarplensError as error:
        return replace(outcome, why_untimed=str(error))
    return replace(outcome, time=time)


def rival(results: Results, earlier: Setup, edit: Plan, at: Mapping[str, Any]) -> Rival | None:
    """`edit` is the plan that is timed. None if no launch is known with which it is right."""
    with suppress(WarplensError):
        own = earlier
        if _has_dynamic_shared(edit.kernel.source) > _has_dynamic_shared(earlier.kernel.source):
            own = earlier.without("shared_mem")
        found = own_launch(results, own, [{}, at])
        if found and results.plan(found.at(at)).problem.sizes == edit.problem.sizes:
            time = results.predicted(found.at(at), None if at else results.run(found))
            return Rival(found, results.run(found), time, found is not own)
    return None


def alike(outcome: Outcome) -> Outcome:
    """With all that is needed to show its times in one kind: measured, recorded or predicted."""
    if outcome.time is None:
        return outcome
    rivals = [one for one in (outcome.original, outcome.last_try) if one]
    rows = [outcome.time, *(one.time for one in rivals), *outcome.chart]
    made = iter(made_alike(dict(enumerate(rows))).values())
    return replace(
        outcome,
        time=next(made),
        original=outcome.original and replace(outcome.original, time=next(made)),
        last_try=outcome.last_try and replace(outcome.last_try, time=next(made)),
        chart=tuple(made),
    )


def sizes_that_fill_a_card(problem: Problem) -> dict[str, int]:
    """Settings for a problem that is too small for its time to say much; else none."""
    side = _LARGE_SIDES.get(type(problem), 0)
    is_small = side and _is_square(problem) and max(problem.sizes.values()) < side // 2
    if is_small and not _has_fixed_grid(problem):
        return dict.fromkeys(["N", *problem.sizes], side)
    return {}


def own_launch(results: Results, setup: Setup, sizes: list[Mapping[str, Any]]) -> Setup | None:
    """The launch that is stated, unless it was meant for the edit: then the kernel's own."""
    wasteful = None
    for candidate in _launches(setup):
        runs: list[Run] = []
        try:
            for at in sizes:
                with suppress(LimitError):
                    runs.append(results.run(candidate.at(at)))
                if not (runs and runs[-1].ok):
                    break
            else:
                if not any(run.better_launch for run in runs):
                    return candidate
                wasteful = wasteful or candidate  # some of its blocks are idle
        except WarplensError:
            continue
    return wasteful


def _launches(setup: Setup) -> Iterator[Setup]:
    """As stated; less what the settings state; less what the problem was given."""
    yield setup
    bare = setup.without(*LAUNCH_SETTINGS)
    yield bare
    if type(setup.problem) in _LARGE_SIDES:
        yield replace(bare, problem=_with_usual_launch(setup.problem))
    yield setup.without("covers", "grid")


@functools.lru_cache(maxsize=16)  # the same object each time, as results are kept by problem
def _with_usual_launch(problem: Problem) -> Problem:
    kind: Any = type(problem)
    sides = {"N": max(problem.sizes.values())} if _is_square(problem) else problem.sizes
    return kind(**sides)  # type: ignore[no-any-return]


def ragged_sizes(plan: Plan) -> list[dict[str, int]]:
    """Sizes that are small enough to run in full: first all different, then as alike as now."""
    if _has_fixed_grid(plan.problem) and not plan.launch_location:
        return []
    sizes = {
        name: int(size)
        for name, size in (shrunk(plan) or plan).problem.sizes.items()
        if isinstance(size, numbers.Integral) and not isinstance(size, bool)
    }
    least = min(_SMALLEST_EXTENT, max(sizes.values(), default=0))
    sizes = {name: size for name, size in sizes.items() if size >= least}
    same = {name: _ragged(size) for name, size in sizes.items()}
    # Sizes that are nearly alike need as many tiles, which hides a grid that lies the wrong way.
    different, order = dict(same), sorted(sizes, key=sizes.__getitem__)
    for rank, name in enumerate(order[1:], 1):
        apart = sizes[order[0]] * (1 + rank / (len(order) - 1))
        different[name] = _ragged(max(sizes[name], int(apart), different[order[rank - 1]]))
    if different == same:
        return [same] if same else []
    return [different, same]


def _ragged(size: int) -> int:
    """A little more, and no multiple of 2, 3 or 5."""
    return next(number for number in itertools.count(size + 2) if math.gcd(number, 30) == 1)


def _is_square(problem: Problem) -> bool:
    return len(set(problem.sizes.values())) == 1


def _has_fixed_grid(problem: Problem) -> bool:
    return problem.grid is not None and not callable(problem.grid)


def _has_dynamic_shared(source: str) -> bool:
    return any("extern" in one.specifiers for one in Source.of(source).shared_variables)
