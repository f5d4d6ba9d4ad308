"""Which card a name means, and which card times are shown for."""

import contextlib
import math
import os
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

from warplens import cards
from warplens.cards import CARDS, H100, Card, plain_name
from warplens.errors import MachineError, WarplensError
from warplens.gpu import driver

CardName = str | os.PathLike[str] | Card
CARD_VARIABLE = "WARPLENS_CARD"
is_marking = ContextVar("is_marking", default=False)


def card_names() -> list[str]:
    """What `gpu=` accepts on this machine."""
    names = list(dict.fromkeys([*CARDS, *(card.name for card in cards.profiles().values())]))
    return [*names, "current"] if driver.in_use()[0] else names


def find_card(gpu: CardName) -> Card:
    """The card that `gpu=` means: one by its name, a profile's path, or "current"."""
    if isinstance(gpu, Card):
        return gpu
    if _is_path(gpu):
        path = Path(str(gpu)).expanduser()
        return (not path.exists() and _handed_out(str(gpu))) or cards.read_card(path)
    wanted = str(gpu)
    if plain_name(wanted) == plain_name(H100.name):  # no profile may replace the card of the marks
        return H100
    if _is_path(_setting()) and (chosen := find_card(_setting())).is_called(wanted):
        return chosen
    if profile := _handed_out(wanted):
        return profile
    for card in CARDS.values():
        if card.is_called(wanted):
            return card
    device, _ = driver.in_use()
    is_current = plain_name(wanted) == "current"
    if device and (is_current or device.card.is_called(wanted)):
        return _profile_of(device.card) or device.card
    choose = f"Choose one of: {', '.join(card_names())}."
    if is_current:
        raise WarplensError(f"No GPU is in use. {choose}")
    raise WarplensError(
        f"There is no data for the card {gpu!r}. {choose} "
        "For another card, `warplens calibrate` writes a profile on a machine that has it."
    )


def _handed_out(name: str) -> Card | None:
    return None if is_marking.get() else cards.profile_called(name)


def card_for_figures(gpu: CardName | None) -> Card:
    """For occupancy and the like: `gpu`, else the setting's, else the H100.

    These do not follow the GPU in use, so that the chapters' figures hold on every machine.
    """
    return (named_card() or H100) if gpu is None else find_card(gpu)


def named_card() -> Card | None:
    """The card that WARPLENS_CARD names, if any."""
    named = _setting()
    try:
        return _modelled(find_card(named)) if named else None
    except WarplensError as error:
        raise MachineError(f"{CARD_VARIABLE} is {named!r}. {error}") from None


def chosen_card(gpu: CardName | None = None) -> Card:
    """The card to predict for: `gpu`, else the setting's, else the GPU in use, else the H100."""
    if gpu is not None:
        return _modelled(find_card(gpu))
    return named_card() or (None if is_marking.get() else model_of_gpu()) or H100


def model_of_gpu() -> Card | None:
    """For the GPU in use: its profile, or our file of it, or else what its driver reports."""
    device, _ = driver.in_use()
    return _modelled(device.card) if device and device.card.has_time_model else None


def _profile_of(reported: Card) -> Card | None:
    named = (card for card in cards.profiles().values() if card.name == reported.name)
    return next((card for card in named if _if_alike(card, reported)), None)


def _if_alike(described: Card | None, reported: Card) -> Card | None:
    """Some boards share a name and differ in the rest."""
    if described is None or described.sms != reported.sms:
        return None
    is_alike = math.isclose(described.bandwidth_gbs, reported.bandwidth_gbs, rel_tol=0.1)
    return described if is_alike else None


def _modelled(card: Card) -> Card:
    """With all the figures that there are for it. A driver's card has none."""
    if not card.has_time_model:
        known = ", ".join(name for name, one in CARDS.items() if one.has_time_model)
        raise WarplensError(
            f"There is no time model for the {card.name}, which is {card.arch}. "
            f"Times can be predicted for: {known}."
        )
    if card.figures:
        return card
    ours = CARDS.get(cards.table_name(card.name) or "")
    return _profile_of(card) or _if_alike(ours, card) or card


def use_card(gpu: CardName | None = None) -> None:
    """Show times for this card from now on: a name, or a profile's path. None undoes that.

    It sets WARPLENS_CARD, so programs that are run from here follow. Marks stay on the H100.
    """
    if gpu is None:
        os.environ.pop(CARD_VARIABLE, None)
        return
    card = chosen_card(gpu)
    if card.profile:  # which a name would find from this folder only
        os.environ[CARD_VARIABLE] = str(card.profile)
    elif _is_path(gpu):
        os.environ[CARD_VARIABLE] = str(Path(str(gpu)).expanduser().resolve())
    elif find_card(card.name) == card:
        os.environ[CARD_VARIABLE] = card.name
    else:  # its name is another board's too
        os.environ[CARD_VARIABLE] = gpu if isinstance(gpu, str) else "current"


@contextlib.contextmanager
def marking() -> Iterator[None]:
    """In here, predictions are for the H100, whatever the setting and the machine."""
    token = is_marking.set(True)
    try:
        yield
    finally:
        is_marking.reset(token)


def _setting() -> str:
    return "" if is_marking.get() else os.environ.get(CARD_VARIABLE, "").strip()


def _is_path(gpu: object) -> bool:
    return isinstance(gpu, os.PathLike) or isinstance(gpu, str) and gpu.endswith(".json")
