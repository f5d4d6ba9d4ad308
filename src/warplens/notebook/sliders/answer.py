"""An outcome in words: right or not, the time, the limit. The evidence goes under "Details"."""

from collections.abc import Iterator, Mapping
from typing import Any

from warplens.measuring.outcome import Outcome, sizes_that_fill_a_card
from warplens.notebook import markup
from warplens.notebook.markup import BAD, GOOD, WARNING, Html, bold, line, prose, quiet
from warplens.notebook.sliders.view import View
from warplens.report import Finding
from warplens.source import Source
from warplens.verify.run import Run
from warplens.verify.verdict import Cause, without_gist
from warplens.wording import align, sentences, shape_text

_WAITING = "Time: being worked out… (The very first prediction can take 15 seconds.)"
_ARROWS = {"faster": "▲ ", "slower": "▼ "}
_MOST_COSTLY_LINES, _LEAST_SHARE = 3, 0.1


def say(view: View, outcome: Outcome, *, is_waiting: bool) -> None:
    """Add the answer to the view, as one box."""
    run, limit = outcome.decisive, _limit(outcome)
    mark, colour = ("✓", GOOD) if run.ok else ("✗", BAD) if run.is_decided else ("?", WARNING)
    parts = [line(bold(f"{mark} ", prose(_verdict(outcome))), " ", _on_ragged(outcome))]
    parts += [*_on_overrides(outcome), *_causes(run)]
    view.text += filter(None, [str(run), _on_ragged(outcome), _overrides(run)])
    if is_waiting:
        parts.append(line(quiet(_WAITING)))
        view.text.append(_WAITING)
    elif said := _time(outcome):
        time, origin = said
        parts.append(line(bold(_arrow(outcome), prose(time)), " ", quiet(prose(origin))))
        parts += [line(prose(limit))] if limit else []
        # All that depends on the card is on one line, which nbval does not compare.
        view.text.append(sentences(time, origin, limit))
    figures = "; ".join(run.figures) if run.report.finished else ""
    counts = line(quiet(sentences(f"{figures}." if figures else "", run.staging, run.sampling)))
    if outcome.is_edit:
        view.details += [
            line(bold(run.plan)),
            line(prose(run.verdict)) if run.ok else Html(),
            counts,
        ]
    else:  # they are what the sliders are there to show
        parts.append(counts)
    view.html.append(markup.note(colour, *parts))
    view.marks = list(_marks(outcome))
    _add_evidence(view, outcome)


def _verdict(outcome: Outcome) -> str:
    run = outcome.decisive
    if outcome.is_edit and run.judged.cause is Cause.RIGHT:  # how that is known goes under Details
        size = run.plan.problem.size_text
        sampled = ", in a sample of the blocks" if run.execution.is_sampled else ""
        return f"Right at {size}{sampled}." if size else f"Right{sampled}."
    said = without_gist(run.judged) if run.better_launch else run.verdict  # one cause is enough
    if run is outcome.run or run.judged.is_of_small:  # which names its own size
        return said
    return f"At {run.plan.problem.size_text}: {said}"


def _overrides(run: Run) -> str:
    if not (names := run.plan.overrides_source):
        return ""
    stated = " and ".join(f"`{name}`" for name in names)
    return f"This panel sets {stated}, so the cell's launch function is not used."


def _on_overrides(outcome: Outcome) -> list[Html]:
    if not (said := _overrides(outcome.run)):
        return []
    if not outcome.is_edit:
        return [line(quiet(prose(said)))]
    return [line(prose(f"{said} To use it, remove that from the cell that made the panel."))]


def _on_ragged(outcome: Outcome) -> str:
    if not (outcome.ok and outcome.ragged):
        return ""
    size = outcome.ragged.plan.problem.size_text
    if outcome.is_ragged_excused:
        return f"It fails at the ragged size {size}, but so does the original."
    return f"Also right at the ragged size {size}."


def _faults(run: Run) -> list[Finding]:
    return [] if run.ok else run.judged.evidence.findings


def _causes(run: Run) -> list[Html]:
    """One mistake often shows on several lines, so only the first finding is in the answer."""
    faults = _faults(run)
    if not faults:
        return [line(prose(remark)) for remark in run.notes if remark != run.staging]
    if run.better_launch:  # the findings only follow from it
        return [line(prose(str(run.better_launch)))]
    more = f"{len(faults) - 1} more under Details in the panel." if faults[1:] else ""
    remarks = [*run.plan.notices, *run.launch_remarks]  # they may well be the cause
    return [*(line(prose(one)) for one in remarks), line(_finding(faults[0]), " ", quiet(more))]


def _finding(finding: Finding, *, with_advice: bool = True) -> Html:
    advice = finding.suggestion if with_advice else ""
    return markup.join(bold(f"{finding.title}: "), prose(sentences(finding.message, advice)))


def _time(outcome: Outcome) -> tuple[str, str] | None:
    """The time against its rivals, and the small print."""
    if outcome.is_edit and not outcome.ok:
        return "Time: not ranked.", "Make your edit right before you compare its speed."
    if outcome.why_untimed:
        return "Time: none.", outcome.why_untimed
    if outcome.time is None:
        return None
    time, problem = outcome.times["kernel"], outcome.time.problem
    if time.ms is None:
        return "Time: none.", time.origin.obstacle
    ranks = [
        outcome.against(rival).rank(name, outcome.times[key], time)
        for rival, key, name in (
            (outcome.original, "original", "the original"),
            (outcome.last_try, "last try", "your last try"),
        )
        if rival
    ]
    size = f" at {problem.size_text}" if problem.sizes else ""
    said = f"Time: {time.spelled(time.ms, '{:.4g}')} ms{size}"
    origin = str(time.origin)
    if not outcome.is_edit:
        row = outcome.time
        work, unit = (row.bytes, "GB/s") if row.limited_by_bytes else (row.flops, "GFLOP/s")
        rate = f"{time.spelled(time.rate(work), '{:,.0f}')} {unit}; " if work else ""
        return f"{said}.", f"({rate}{origin})"
    notes = [f"({origin})", *_on_constants(outcome)]
    if outcome.original is None:
        notes.append("The original is not right at this setting, so it is not ranked.")
    elif outcome.original.has_other_launch:
        block = shape_text(outcome.original.run.plan.block)
        notes.append(f"The original ran under its own launch, with blocks of {block} threads.")
    if sizes_that_fill_a_card(problem):
        notes.append("This size is too small to fill the card: try a larger one too.")
    return f"{said}: {'; '.join(ranks)}." if ranks else f"{said}.", sentences(*notes)


def _on_constants(outcome: Outcome) -> Iterator[str]:
    """The values behind a time that the cell's text does not show."""
    assert outcome.time
    edit = outcome.run.plan.subject
    if edit.defines and outcome.time.problem.sizes != outcome.run.plan.problem.sizes:
        yield f"With {_listed(edit.defines)}."
    before = outcome.original.run.plan.subject.constants if outcome.original else {}
    if other := {name: n for name, n in before.items() if edit.constants.get(name) != n}:
        yield f"The original has {_listed(other)}."


def _listed(values: Mapping[str, object]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in values.items())


def _arrow(outcome: Outcome) -> str:
    if not outcome.original:
        return ""
    times = outcome.times["original"], outcome.times["kernel"]
    return _ARROWS.get(outcome.against(outcome.original).direction(*times), "")


def _limit(outcome: Outcome) -> str:
    guess = outcome.time and outcome.time.known_prediction
    if not guess:
        return ""
    if outcome.original:
        return sentences(outcome.against(outcome.original).limit, *guess.doubts)
    return guess.explanation


def _add_evidence(view: View, outcome: Outcome) -> None:
    run = outcome.decisive
    faults = _faults(run)
    advised = {fault.suggestion for fault in faults[:1]}
    for fault in faults if run.better_launch else faults[1:]:
        is_new = not run.better_launch and fault.suggestion not in advised
        view.details.append(line(_finding(fault, with_advice=is_new)))
        advised.add(fault.suggestion)
    if faults:
        notices = [one for one in run.report.notices if one not in run.plan.kernel.notices]
        view.details += [line(prose(notice)) for notice in notices]
    if outcome.original:
        change = outcome.against(outcome.original)
        columns = change.columns()
        view.details += [line(prose(change.reasons)), markup.columns(columns)]
        view.details_text += [change.reasons, *align(columns)]


def _marks(outcome: Outcome) -> Iterator[dict[str, Any]]:
    """For the margin of the kernel's cell. A cell's source is numbered as its margin is."""
    run = outcome.decisive
    source = run.plan.subject.source
    found: list[tuple[int, str, str]] = []
    if run.better_launch and run.better_launch.location:
        kind = "cost" if run.ok else "fault"
        found.append((run.better_launch.location.number, kind, str(run.better_launch)))
    elif not run.ok and run.report.source == source:
        for fault in _faults(run):
            message = sentences(fault.message, fault.suggestion)
            found += [(number, "fault", message) for number in fault.lines]
        if run.judged.location:
            found.append((run.judged.location.number, "fault", run.verdict))
    guess = outcome.time and outcome.time.known_prediction
    if guess and guess.source == source:
        costly = [n for n, share in guess.lines.items() if share >= _LEAST_SHARE]
        for number in dict.fromkeys([*guess.limit.lines, *costly[:_MOST_COSTLY_LINES]]):
            share = guess.lines.get(number)
            cost = f"About {share:.0%} of the predicted cost." if share else ""
            limit = _limit(outcome) if number in guess.limit.lines else ""
            found.append((number, "cost", sentences(cost, limit)))
    for number, kind, message in dict.fromkeys(found):
        if number > 0 and not Source.of(source).location(number).is_in_header:
            yield {"line": number, "kind": kind, "message": message.replace("`", "")}
