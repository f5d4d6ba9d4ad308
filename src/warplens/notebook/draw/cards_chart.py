"""One kernel on several cards, at each value of one setting."""

from collections.abc import Sequence
from typing import Any

from warplens import progress_bar
from warplens.analysis.prediction import LIMITS, Prediction
from warplens.cards import Card
from warplens.errors import LaunchError, MachineError, OlderCard, WarplensError
from warplens.gpu.card_choice import CardName, chosen_card
from warplens.measuring.measure import predict_plan
from warplens.measuring.tuning import values_to_try
from warplens.notebook.draw.canvas import LEFT, RIGHT, Canvas, drawing, shorten, text_width
from warplens.notebook.draw.palette import BLUE, GREEN, INK, MUTED, RED, RULE
from warplens.notebook.draw.picture import Picture
from warplens.problems.plan import make_plan
from warplens.problems.problem import Problem
from warplens.runtime.kernel import Kernel
from warplens.verify.effort import QUICK
from warplens.verify.run import verify
from warplens.wording import sentences, two_digits

Row = dict[str, Prediction | WarplensError]  # by the column's heading

_USUAL = ("T4", "RTX 3060", "RTX 4090", "A100", "H100")
_MOST_VALUES = 6
_ROW_HEIGHT = 58
_LIMITS = LIMITS | {"l1": "L1, shared", "l2": "L2", "launch": "launch"}  # short enough for a column


class _NotRight(WarplensError):
    """Its time would win nothing."""


@drawing
def cards(
    kernel: Kernel, problem: Problem, *, gpus: Sequence[CardName] | None = None, **settings: Any
) -> Picture:
    """The kernel's predicted time on each of `gpus`. One setting may be a list of values to try."""
    names: Sequence[CardName] = [*_USUAL, chosen_card()] if gpus is None else gpus
    if not isinstance(names, list | tuple) or not names:
        raise WarplensError('gpus must be a list of cards, such as ["T4", "H100"].')
    rows: dict[Card, Row] = {chosen_card(name): {} for name in names}
    columns = _columns(problem, settings)
    with progress_bar.bar("Predicting times") as advance:
        for done, (heading, chosen) in enumerate(columns.items(), 1):
            for card, cell in _predictions(kernel, problem, chosen, list(rows)).items():
                rows[card][heading] = cell
            advance(done / len(columns))
    cells = [cell for row in rows.values() for cell in row.values()]
    guesses = [cell for cell in cells if isinstance(cell, Prediction)]
    if not guesses:
        assert isinstance(cells[0], WarplensError)
        raise cells[0]

    canvas = Canvas(f"{kernel.name} on {guesses[0].plan.problem}: predicted time on each card")
    start = LEFT + 16 + max(120, *(text_width(_name(card), 12, True) for card in rows))
    width = (RIGHT - start) / len(columns)
    if len(columns) > 1:
        name = next(iter(columns)).partition(" = ")[0]
        canvas.text(LEFT, canvas.y + 6, shorten(name, start - LEFT - 8, 12), colour=MUTED)
        for place, heading in enumerate(columns):
            value = shorten(heading.partition(" = ")[2], width - 8, 12, True)
            canvas.text(start + place * width, canvas.y + 6, value, bold=True)
        canvas.y += 20
    longest = max(guess.ms for guess in guesses) if len(columns) == 1 else 0
    told = [_row(canvas, card, row, start, width, longest) for card, row in rows.items()]
    canvas.y += 4
    if len(columns) > 1:
        canvas.legend(
            [(GREEN, "the card's fastest"), (BLUE, "too close to call"), (MUTED, "slower")]
        )
    scale = "Each card has its own scale." if len(columns) > 1 else ""
    notes = [sentences("Hatched bars are predictions, with what limits each.", scale)]
    notes += [str(cell) for cell in cells if isinstance(cell, WarplensError)]
    notes += [doubt for guess in guesses for doubt in guess.doubts]
    return canvas.finish("\n".join(dict.fromkeys(notes)), f"{kernel.name}. {' '.join(told)}")


def _columns(problem: Problem, settings: dict[str, Any]) -> dict[str, dict[str, Any]]:
    lists = values_to_try(settings)
    if not lists:
        return {"": settings}
    (name, values), *others = lists.items()
    if others or not 0 < len(values) <= _MOST_VALUES:
        raise WarplensError(f"draw.cards takes one list, of 1 to {_MOST_VALUES} values.")
    if name in getattr(problem, "sizes", ()):
        raise WarplensError(f"{name} is a size, and times at different sizes cannot be ranked.")
    return {f"{name} = {value}": settings | {name: value} for value in values}


def _predictions(
    kernel: Kernel, problem: Problem, settings: dict[str, Any], gpus: list[Card]
) -> dict[Card, Prediction | WarplensError]:
    found: dict[Card, Prediction | WarplensError] = {}
    run = None
    for card in gpus:
        try:
            run = run or verify(make_plan(kernel, problem, settings), QUICK)
            if run.is_decided and not run.ok:
                raise _NotRight(f"{run.plan.label}: {run.verdict}")
            found[card] = predict_plan(run.plan, card, run)
        except MachineError:
            raise
        except WarplensError as error:
            found[card] = error.with_traceback(None)
    return found


def _name(card: Card) -> str:
    return shorten(card.name, 190, 12, True)


def _row(canvas: Canvas, card: Card, row: Row, start: float, width: float, longest: float) -> str:
    guesses = {heading: cell for heading, cell in row.items() if isinstance(cell, Prediction)}
    best = min(guesses.values(), key=lambda guess: guess.ms, default=None)
    longest = longest or max((guess.ms for guess in guesses.values()), default=0)
    top, told = canvas.y, []
    canvas.y += _ROW_HEIGHT
    canvas.lines([[(LEFT, top), (RIGHT, top)]], RULE)
    canvas.text(LEFT, top + 15, _name(card), bold=True)
    if best:
        origin = max((guess.time.origin for guess in guesses.values()), key=lambda o: o.usual_error)
        how = "perhaps" if origin.is_card_unchecked else "usually"
        canvas.text(LEFT, top + 32, f"{how} within {origin.usual_error - 1:.0%}", 10, MUTED)
        if origin.is_card_unchecked:
            why = "unchecked profile" if origin.is_from_profile else "never checked"
            canvas.text(LEFT, top + 46, why, 10, MUTED)
    for place, (heading, cell) in enumerate(row.items()):
        x = start + place * width
        if isinstance(cell, Prediction):
            is_best, colour = len(row) > 1 and cell is best, BLUE
            if len(row) > 1 and best and not cell.time.is_too_close(best.time):
                colour = MUTED
            length = max((width - 14) * cell.ms / longest, 1)
            canvas.hatched((x, top + 8, length, 14), GREEN if is_best else colour)
            words = f"≈{two_digits(cell.ms)} ms"
            canvas.text(x, top + 33, words, 12, INK, bold=is_best)
            canvas.text(x, top + 47, _LIMITS[cell.limited_by], 10, MUTED)
        else:
            words = "cannot run" if isinstance(cell, OlderCard | LaunchError) else "no time"
            words = "not right" if isinstance(cell, _NotRight) else words
            canvas.text(x, top + 15, words, 11, RED)
        told.append(f"{words} at {heading}" if heading else words)
    return f"{card.name}: {', '.join(told)}."
