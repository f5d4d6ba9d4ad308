"""What a check claims of an answer, as data, and the recorder that hears each claim.

The functions of `expect` only put claims together. The current recorder decides what follows. The
default one raises at the first claim that fails. Grading has others, in `grading/judge/`: they
add cases that the student has not seen, or note a failure and go on.
"""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from warplens.causes import Cause
from warplens.errors import WarplensError
from warplens.problems.plan import make_plan
from warplens.problems.problem import Problem
from warplens.report import Finding
from warplens.runtime.kernel import Kernel
from warplens.verify.effort import EVERY_BLOCK
from warplens.verify.outputs import Mismatch
from warplens.verify.run import Run, verify
from warplens.verify.verdict import Cause as VerdictCause
from warplens.verify.verdict import words

Settings = Mapping[str, Any]


class WrongAnswer(WarplensError):
    """An exercise's check failed."""

    reason = ""  # from `check`: what the failed claim said, without the words around it
    is_attempted = True
    hints: tuple[str, ...] = ()  # for a notebook to offer; none where the check gives a mark
    hints_passed = 0  # how many of them lead only to levels that were reached


@dataclass(frozen=True)
class ConditionClaim:
    """Of `that`, `at_most`, `coalesced` and `no_conflicts`."""

    holds: bool
    complaint: str


@dataclass(frozen=True, eq=False)
class ValueClaim:
    """Of `number` and `choice`: a value that the student gave is right."""

    given: object
    what: str  # the check's name for it
    complaint: str  # empty, if it is right

    @property
    def holds(self) -> bool:
        return not self.complaint


@dataclass(frozen=True, eq=False)
class RunClaim:
    """Of `xray`: the kernel can be launched so."""

    kernel: Kernel
    problem: Problem
    settings: Settings
    seed: int


@dataclass(frozen=True, eq=False)
class KernelClaim:
    """Of `right`: the kernel has the right result and no fault in every case."""

    kernel: Kernel
    problem: Problem
    settings: Settings  # of all the cases
    cases: Sequence[Settings]
    hint: str
    first_seed: int = 1

    def runs(self) -> list[RunClaim]:
        """Each case has its own random data."""
        return [
            RunClaim(self.kernel, self.problem, {**self.settings, **case}, seed)
            for seed, case in enumerate(self.cases, self.first_seed)
        ]


def as_kernel(answer: object) -> Kernel:
    """No check can go on without a kernel, so this raises under every recorder."""
    if not isinstance(answer, Kernel):
        raise WrongAnswer(
            f"The answer must be a kernel, as a %%cuda cell makes, not {type(answer).__name__}."
        )
    return answer


class WrongRun(WrongAnswer):
    """A kernel's result is wrong, or it has a fault. A check may add to what is said."""

    def __init__(self, run: Run, hint: str) -> None:
        super().__init__(symptoms(run, hint))
        self.findings = run.report.findings

    def __reduce__(self) -> tuple[type[WrongAnswer], tuple[str]]:
        return WrongAnswer, (str(self),)


class Recorder:
    """Raises at the first claim that fails. It has a method for each kind of claim."""

    def condition(self, claim: ConditionClaim) -> None:
        if not claim.holds:
            raise WrongAnswer(claim.complaint)

    def value(self, claim: ValueClaim) -> None:
        if not claim.holds:
            raise WrongAnswer(claim.complaint)

    def run(self, claim: RunClaim) -> Run:
        # An instructor's problem may leave the launch to the answer.
        problem = claim.problem.with_fixed_launch() if claim.problem.has_launch else claim.problem
        plan = make_plan(claim.kernel, problem, claim.settings)
        _notices.get(set()).update(plan.notices)
        return verify(plan, EVERY_BLOCK, claim.seed, is_launch_fixed=True)

    def kernel(self, claim: KernelClaim) -> Run:
        """Returns the run of the last case."""
        for case in claim.runs():
            if not (run := self.run(case)).ok:
                raise WrongRun(run, claim.hint)
        return run


_DEFAULT = Recorder()
_current = ContextVar("recorder", default=_DEFAULT)
_notices: ContextVar[set[str]] = ContextVar("notices")


def recorder() -> Recorder:
    return _current.get()


@contextlib.contextmanager
def reported_to(other: Recorder) -> Iterator[None]:
    token = _current.set(other)
    try:
        yield
    finally:
        _current.reset(token)


@contextlib.contextmanager
def notices_of_runs() -> Iterator[set[str]]:
    """Gathers what the runs within have to say, such as that a launch function was not used."""
    token = _notices.set(set())
    try:
        yield _notices.get()
    finally:
        _notices.reset(token)


def symptoms(run: Run, hint: str) -> str:
    """What a check tells of a wrong run: the first fault, or else the first wrong element."""
    verdict = words(run.judged, may_change_problem=False)
    return "\n".join([f"{run.plan}. {verdict}", *_causes(run, hint)]).rstrip()


def _causes(run: Run, hint: str) -> list[str]:
    if run.judged.cause is VerdictCause.FRACTIONS:  # the verdict says it all
        return []
    if not run.report.findings:
        return _in_the_output(run, hint)
    finding = run.report.findings[0]
    advice = _on_the_index(finding)
    if not advice:
        return [finding.in_words]
    # A hint is about wrong numbers, and would mislead where there are none.
    return [dataclasses.replace(finding, suggestion=advice).in_words, "" if run.matches else hint]


def _on_the_index(finding: Finding) -> str:
    """Answers usually have a bounds check already, and none needs an atomic."""
    if finding.cause == Cause.INDEX_OUT_OF_BOUNDS:
        return "Either the index is wrong, or no bounds check tests the part that is out of range."
    shares_an_element = finding.cause in (Cause.THREADS_SHARE_ELEMENT, Cause.BLOCKS_SHARE_ELEMENT)
    only_stores = {access.action for access in finding.accesses} == {"store"}
    is_one_pass = len({access.interval for access in finding.accesses}) == 1
    if shares_an_element and only_stores and is_one_pass and len(finding.lines) == 1:
        return "Both threads arrive at the same index. Each element needs one writer."
    return ""


def _in_the_output(run: Run, hint: str) -> list[str]:
    """The first element that is wrong and the first that is missing, then what to look at."""
    told = []
    for name, output in run.outputs.items():
        wrong, wanted = run.wrong[name], run.expected[name]
        if wrong.any():
            at = tuple(np.argwhere(wrong)[0])
            told.append(f"{Mismatch(name, at, output[at], wanted[at])}.")
            if wanted.dtype.kind in "if" and np.array_equal(output, -wanted):
                hint = "Every element has the right size and the wrong sign."
        if run.unwritten[name].any() and not run.unwritten[name].all():
            at = tuple(np.argwhere(run.unwritten[name])[0])
            others = "" if wrong.any() else " Those that were written are right."
            told.append(
                f"The first element that was not written is {Mismatch(name, at).element}.{others}"
            )
    return [*told, hint]
