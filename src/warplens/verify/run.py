"""`run`: plan, execute, verify. The result is plain data, and reading it runs no kernel."""

import contextlib
import functools
import os
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warplens import progress_bar
from warplens.errors import WarplensError, whole
from warplens.launch import Shape
from warplens.problems.arrays import PlanArrays
from warplens.problems.data import data_of, within_memory
from warplens.problems.plan import Plan, make_plan
from warplens.problems.problem import Arrays, Problem
from warplens.report import ACTIONS, COUNTERS, Counts, Report
from warplens.runtime.kernel import Kernel
from warplens.verify.effort import QUICK, THOROUGH, Effort, blocks
from warplens.verify.execution import Execution, count, execute
from warplens.verify.launch_fit import (
    BetterLaunch,
    better_launch,
    blocks_overlap,
    exchanged_sizes,
    missing_sizeof,
)
from warplens.verify.verdict import Verdict, judge, words
from warplens.wording import counted, figure, shape_text

_SPARE_FLOPS = 1.25  # times those needed, as when tiles are filled up with zeros
_OVERLAP = (
    "The threads store as much as the output holds, so the launch is large enough. They write some "
    "elements twice and others never: check how each index follows from blockIdx and threadIdx."
)

Masks = dict[str, NDArray[np.bool_]]

_wants_gists = ContextVar("wants_gists", default=True)


def run(
    kernel: Kernel, problem: Problem, *, seed: int = 0, sample: int | None = None, **settings: Any
) -> "Run":
    """X-ray the kernel on the problem, and compare its result with the reference.

    `settings` go to the problem (N, block) or to the kernel's defines (TILE). `seed` picks the
    data and the order of the warps. Of a large launch only a sample of the blocks runs, beside a
    full run at a small size; `sample` sets how many, and 0 runs them all.
    """
    plan = make_plan(kernel, problem, settings)
    effort = THOROUGH if sample is None else blocks(whole("sample", sample, 0))
    return verify(plan, effort, whole("seed", seed, 0))


def verify(plan: Plan, effort: Effort, seed: int = 0, *, is_launch_fixed: bool = False) -> "Run":
    """If the launch is fixed, as in an exercise, no better one is looked for."""
    with progress_bar.bar(f"X-raying {plan.subject.name}") as advance, within_memory(plan.problem):
        verdict = judge(execute(plan, effort, data_of(plan, seed), progress=advance))
        full = None if is_launch_fixed else verdict.full
        better = None if is_launch_fixed else better_launch(verdict)
        result = Run(verdict, better, exchanged_sizes(full) if full and not better else None)
        is_autograded = os.environ.get("NBGRADER_EXECUTION") == "autograde"
        return with_gist(result) if _wants_gists.get() and not is_autograded else result


def with_gist(result: "Run") -> "Run":
    """If its numbers are wrong for no fault, its verdict then explains one element."""
    if not result.judged.lacks_gist:
        return result
    from warplens.verify.explanation.explain import gist  # it imports Numba, and this module

    return replace(result, judged=replace(result.judged, gist=gist(result.judged)))


@contextlib.contextmanager
def without_gists() -> Iterator[None]:
    """For verdicts that nobody reads, or that must come at once."""
    token = _wants_gists.set(False)
    try:
        yield
    finally:
        _wants_gists.reset(token)


@without_gists()
def run_of(result: object) -> "Run":
    """The executor's run behind a result. What ran only on a GPU runs here now."""
    if isinstance(found := getattr(result, "run", result), Run):
        return found
    if isinstance(plan := getattr(result, "plan", None), Plan):
        return verify(plan, QUICK)
    raise WarplensError(
        "This needs what warplens.run, measure or repeat returns for a kernel and a problem, "
        f"not {type(result).__name__}."
    )


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """A problem's launches on the executor: what went in, what came out, what the X-ray saw.

    Whole arrays are put together when they are asked for, so a large run is cheap to keep.
    """

    judged: Verdict
    better_launch: BetterLaunch | None = None
    exchanged_sizes: tuple[str, str] | None = None  # with each for the other, it would be right

    @property
    def execution(self) -> Execution:
        return self.judged.execution

    @property
    def seed(self) -> int:
        return self.execution.seed

    @property
    def reports(self) -> list[Report]:
        return self.execution.reports

    @functools.cached_property
    def plan(self) -> Plan:
        """It shows the first launch that has a fault, or else the kernel's own."""
        faulty = [n for n, one in enumerate(self.reports) if one.findings or not one.finished]
        return self.execution.plan.showing(faulty[0]) if faulty else self.execution.plan

    @property
    def report(self) -> Report:
        return self.reports[self.plan.shown]

    @property
    def matches(self) -> bool:
        """Whether the numbers are right. That alone does not make the kernel right."""
        return self.judged.matches

    @property
    def ok(self) -> bool:
        return self.judged.ok

    @property
    def is_decided(self) -> bool:
        """False if a sample could show neither that the kernel is right, nor that it is wrong."""
        return self.judged.is_decided

    @property
    def verdict(self) -> str:
        return words(self.judged)

    @property
    def largest_error(self) -> float:
        return self.execution.outputs.largest_error

    def _arrays(self) -> PlanArrays:
        with within_memory(self.plan.problem):
            return PlanArrays(self.plan, self.execution.data)

    @functools.cached_property
    def inputs(self) -> Arrays:
        return {name: array.copy() for name, array in self._arrays().inputs.items()}

    @functools.cached_property
    def expected(self) -> Arrays:
        with within_memory(self.plan.problem):
            return {name: array.copy() for name, array in self._arrays().expected.items()}

    @functools.cached_property
    def outputs(self) -> Arrays:
        outputs = {
            name: array if array.flags.writeable else array.copy()
            for name, array in self._arrays().outputs.items()
        }
        for name, stored in self.execution.outputs.stored.items():
            outputs[name].reshape(-1)[stored.positions] = stored.values
        return outputs

    @functools.cached_property
    def unwritten(self) -> Masks:
        """For each output, the elements that no thread stored (in a sample: none finished)."""
        masks, garbage = {}, None if self.execution.is_sampled else self.judged.garbage
        for name, stored in self.execution.outputs.stored.items():
            masks[name] = np.ones(stored.shape, bool)
            flat = masks[name].reshape(-1)
            flat[stored.positions] = not self.execution.is_comparable
            if garbage:  # a sum with garbage can look like the garbage itself
                again = garbage.cleared.outputs.stored[name]
                flat[again.positions] &= again.wrong & (again.values == 0)
        return masks

    @functools.cached_property
    def wrong(self) -> Masks:
        """For each output, the elements that were stored with a wrong value."""
        masks = {name: ~unwritten for name, unwritten in self.unwritten.items()}
        for name, stored in self.execution.outputs.stored.items():
            masks[name].reshape(-1)[stored.positions] = stored.wrong
        return masks

    @property
    def notes(self) -> list[str]:
        """What else to know: on the launch, on variables, and on the runs that `report` is not."""
        full, stages, notes = self.judged.full, self.plan.stages, [*self.plan.notices]
        notes += filter(None, [self.staging])
        for number, (stage, report) in enumerate(zip(stages, self.reports, strict=False), 1):
            notes += [notice for notice in report.notices if notice not in stage.kernel.notices]
            if report is not self.report:
                notes += [f"In launch {number}, {report.kernel}: {f}" for f in report.findings]
        if full and full is not self.execution:
            notes += [f"At {full.plan.problem.size_text}: {finding}" for finding in full.findings]
        if self.better_launch:
            notes.append(str(self.better_launch))
        return list(dict.fromkeys([*notes, *self.launch_remarks]))

    @property
    def launch_remarks(self) -> list[str]:
        """Likely causes of a wrong result, where no better launch was found."""
        wrong = self.judged.evidence
        if self.ok or self.better_launch:
            return []
        if self.exchanged_sizes:
            shapes = (f"{n} is {shape_text(a.shape)}" for n, a in wrong.data.inputs.items())
            return [
                f"With {' and '.join(self.exchanged_sizes)} exchanged, the result would be right. "
                f"Check what each size stands for: at {wrong.plan.problem.size_text}, "
                f"{', '.join(shapes)}."
            ]
        # A sum with garbage looks like an element that was never written.
        is_overlap = not self.judged.garbage and blocks_overlap(wrong)
        return [*missing_sizeof(wrong), *([_OVERLAP] if is_overlap else [])]

    @property
    def totals(self) -> Counts:
        """Over all the launches."""
        return {name: sum(report.totals[name] for report in self.reports) for name in COUNTERS}

    def global_total(self, what: str) -> int:
        """The "sectors" or "bytes" of its loads, stores and atomics together."""
        return sum(r.totals[f"global_{action}_{what}"] for r in self.reports for action in ACTIONS)

    @property
    def useful_intensity(self) -> float:
        """By the problem's FLOPs if it has any, so that wasted arithmetic does not count."""
        asked = self.global_total("bytes")
        return (self.plan.flops or self.totals["flops"]) / asked if asked else 0.0

    @property
    def figures(self) -> list[str]:
        """The counters that say most about speed."""
        totals, phrases = self.totals, []
        for verb, noun in (("load", "reads"), ("store", "writes")):
            if requests := totals[f"global_{verb}_requests"]:
                each = counted(figure(totals[f"global_{verb}_sectors"] / requests), "sector")
                elements = totals[f"global_{verb}_elements"]
                phrases.append(f"{elements:,} global {noun} ({each} per request)")
        if totals["shared_wavefronts"]:
            phrases.append(f"{totals['shared_conflicts']:,} bank conflicts")
        if totals["flops"]:
            asked = self.global_total("bytes")
            intensity = f"{totals['flops'] / asked if asked else 0:.3g} FLOP/byte"
            if asked and totals["flops"] > _SPARE_FLOPS * self.plan.flops > 0:
                intensity += f" executed, of which the problem needs {self.useful_intensity:.3g}"
            phrases.append(intensity)
        return phrases

    @property
    def staging(self) -> str:
        """A sentence if there are several launches."""
        if len(self.plan.stages) == 1:
            return ""
        return (
            f"The totals are those of all {len(self.plan.stages)} launches. Source lines and "
            f"pictures show launch {self.plan.shown + 1}, {self.plan.kernel.name}."
        )

    @property
    def sampling(self) -> str:
        """A sentence if the counts are estimates."""
        if not self.execution.is_sampled:
            return ""
        ran = sum(report.blocks_run for report in self.reports)
        total = sum(stage.blocks for stage in self.plan.stages)
        return f"The counts are estimated from {ran:,} of {total:,} blocks."

    def trace(self, block: Shape = 0) -> Report:
        """Launch it again, with every request of one block recorded in `.trace`."""
        return count(self.plan, self.execution.effort, self.execution.data, trace=block)[-1]

    def __str__(self) -> str:
        lines = [str(self.plan), self.verdict, *map(str, self.report.findings), *self.notes]
        if self.report.finished:
            lines.append("; ".join(self.figures))
        return "\n".join([*lines, self.sampling] if self.sampling else lines)

    __repr__ = __str__
