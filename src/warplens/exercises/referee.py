"""Judging an answer to a speed challenge: first whether it is right, and then its time."""

import dataclasses
import hashlib
from collections.abc import Callable

from warplens.analysis.prediction import Prediction, in_sequence
from warplens.errors import KernelFault, LaunchError
from warplens.exercises import shapes
from warplens.exercises.challenge import Challenge
from warplens.exercises.claims import symptoms
from warplens.exercises.expect import WrongAnswer
from warplens.exercises.shapes import Sizes
from warplens.launch import KernelLaunch
from warplens.problems.arrays import PlanArrays, launches_to_time
from warplens.problems.data import data_of
from warplens.problems.plan import Plan
from warplens.report import Finding, Kind, Report
from warplens.runtime import backend
from warplens.runtime.kernel import compiled
from warplens.source import Source
from warplens.source.fingerprint import kernel_identity
from warplens.verify.effort import CORNERS, EVERY_BLOCK, QUICK, Effort
from warplens.verify.outputs import compare
from warplens.verify.run import verify
from warplens.wording import counted


def predicted_time(challenge: Challenge, kernel: object, launch: object = None) -> Prediction:
    """Raises for a wrong answer. One that reaches a level has done the whole timed job."""
    plan = challenge.plan(kernel, launch)
    # The same on every machine, and yet no kernel can hold its own results.
    seed = int(answer_key(plan), 16)
    check_shapes(challenge, kernel, launch, seed)
    check_thin_shapes(challenge, kernel, launch, seed)
    try:
        guess = _timed(plan, seed, challenge.levels_us[0] / 1000)
    except KernelFault as fault:
        raise WrongAnswer(f"{plan}. Wrong at the timed size.\n{fault}") from None
    beyond = shapes.beyond(challenge.timed, challenge.shapes, challenge.largest)
    is_tried = beyond in (challenge.timed, *challenge.thin_shapes)
    if challenge.level(guess.ms) and not is_tried:  # a slower answer would take the executor long
        _run_whole(_plan_for(challenge, kernel, launch, beyond), seed, CORNERS)
    return dataclasses.replace(guess, plan=plan)


def uncoalesced_access(challenge: Challenge, guess: Prediction) -> Finding | None:
    """The access, if any, for which a time that reaches the last level does not earn it."""
    if not challenge.last_level_coalesced or challenge.level(guess.ms) < len(challenge.levels_us):
        return None
    run = verify(guess.plan, CORNERS, int(answer_key(guess.plan), 16))
    remarks = (remark for report in run.reports for remark in report.advice)
    return next((remark for remark in remarks if remark.kind is Kind.UNCOALESCED), None)


def check_shapes(challenge: Challenge, kernel: object, launch: object, seed: int) -> None:
    for number, shape in enumerate(challenge.shapes):
        run = verify(_plan_for(challenge, kernel, launch, shape), EVERY_BLOCK, seed + number)
        if not run.ok:
            raise WrongAnswer(f"{symptoms(run, '')}\n{_launches_of(run.plan)}")


def check_thin_shapes(challenge: Challenge, kernel: object, launch: object, seed: int) -> None:
    for shape in challenge.thin_shapes:
        _run_whole(_plan_for(challenge, kernel, launch, shape), seed, QUICK)


def _run_whole(plan: Plan, seed: int, xrayed: Effort) -> None:
    executor, arrays = backend.executor(), PlanArrays(plan, data_of(plan, seed))
    try:
        for bound in executor.link(arrays.launches):
            _xray(bound, seed, xrayed.sample(plan))
            executor.run_silently(bound, seed)
        expect_right_outputs(arrays)
    except KernelFault as fault:
        raise WrongAnswer(
            f"{plan}. An answer must also work at sizes that are not timed, and is wrong here.\n"
            f"{fault}\n{_launches_of(plan)}"
        ) from None


def _xray(bound: KernelLaunch, seed: int, sample: int | None) -> Report:
    """Raises at a fault, and leaves the arrays as they are."""
    report = backend.executor().xray(bound._replace(launch=bound.launch.on_copies()), seed, sample)
    if report.findings:
        raise KernelFault(report.findings[0].in_words)
    return report


def _launches_of(plan: Plan) -> str:
    launches = "; ".join(f"grid {one.grid}, block {one.block}" for one in plan.stages)
    return f"Your launch function gave: {launches}."


def _plan_for(challenge: Challenge, kernel: object, launch: object, shape: Sizes) -> Plan:
    try:
        return challenge.plan(kernel, launch, shape)
    except LaunchError as error:  # the student has only the timed sizes in mind
        at = ", ".join(f"{name} = {size}" for name, size in shape.items())
        raise WrongAnswer(f"At {at}, your launch function does not work. {error}") from None


def answer_key(plan: Plan) -> str:
    """The key of a try. It changes with the code and the launch, but not with comments."""
    return _key(plan, lambda source: source)


def code_key(plan: Plan) -> str:
    """The key of a measured time, which does not depend on how the launch is written."""
    return _key(plan, lambda source: Source.of(source).keyed_text)


def _key(plan: Plan, keyed: Callable[[str], str]) -> str:
    facts = []
    for stage in plan.stages:
        code, launch = compiled(stage.kernel), [stage.grid, stage.block, stage.shared_mem]
        own = kernel_identity(keyed(code.source), code.name, code.defines, code.keyed_constants)
        facts.append((own["code"], sorted(own["defines"].items()), own["kernel"], launch))
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:12]


def _timed(plan: Plan, seed: int, most_ms: float) -> Prediction:
    """Each launch is timed on what the earlier ones really left in memory."""
    executor, parts = backend.executor(), list[Prediction]()
    arrays = PlanArrays(plan, data_of(plan, seed))
    for bound in executor.link(arrays.launches):
        report = _xray(bound, seed, CORNERS.sample(plan))
        parts.append(executor.predict_and_run(bound, most_ms, seed, report))
        most_ms -= parts[-1].ms
        if most_ms < 0:  # it has not run, and would take the executor long
            is_last = len(parts) == len(plan.stages)
            later = [] if is_last else launches_to_time(plan, executor.stand_in)[len(parts) :]
            return in_sequence([*parts, *(executor.predict([one]) for one in later)])
    expect_right_outputs(arrays)
    return in_sequence(parts)


def expect_right_outputs(arrays: PlanArrays) -> None:
    outputs = compare(arrays)
    if first := outputs.first_wrong or outputs.first_missing:
        count = f"{outputs.wrong + outputs.missing:,} of {counted(outputs.total, 'element')}"
        raise KernelFault(
            f"The result differs from the reference in {count}. {first}. The small shapes were "
            "right, so check that the grid and the loops cover the whole of a large one."
        )
