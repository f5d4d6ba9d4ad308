"""A time, and where it came from: measured here, recorded on a named card, or predicted for one."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any

from warplens.wording import NO_FIGURE, sentences, two_digits


class Basis(StrEnum):
    MEASURED = auto()
    RECORDED = auto()
    PREDICTED = auto()
    PENDING = auto()  # in a panel, until it has been worked out
    NONE = auto()


@dataclass(frozen=True)
class Origin:
    """Of a time, or of anything else that takes a GPU."""

    basis: Basis
    card: str = ""
    usual_error: float = 1.0  # of a prediction, as a factor
    refused_by: str = ""  # this machine's card, if it cannot run the kernel
    obstacle: str = ""  # sentences on why nothing was measured here
    is_data_unchecked: bool = False  # a recording that does not say which data it was made on
    is_card_unchecked: bool = False  # a prediction for a card that no measurement has checked
    is_from_profile: bool = False  # a prediction from a user's file of the card, and not from ours

    def __str__(self) -> str:
        if self.basis is Basis.NONE:
            return sentences("none.", self.obstacle).rstrip(".")
        if self.basis is Basis.PENDING:
            return "being worked out"
        if self.basis is Basis.PREDICTED and self.is_card_unchecked:
            why = "no measurement has checked this card"
            if self.is_from_profile:
                why = "from its profile, whose error was not measured"
            within = f"perhaps within {self.usual_error - 1:.0%}"
            return f"predicted for the {self.card}, {within} ({why})"
        if self.basis is Basis.PREDICTED:
            return f"predicted for the {self.card}, usually within {self.usual_error - 1:.0%}"
        if self.basis is Basis.MEASURED:
            return f"measured here, on {self.card}"
        said = f"recorded on {self.card}"
        if self.refused_by:
            said += f", as the {self.refused_by} cannot run this kernel"
        if self.is_data_unchecked:
            said += " (its data was not checked, and this kernel's time depends on the data)"
        return said


@dataclass(frozen=True)
class Time:
    """A median between its quartiles, or a prediction within its usual error; or none, and why."""

    origin: Origin
    ms: float | None = None
    low_ms: float | None = None
    high_ms: float | None = None
    repeats: int = 0

    @classmethod
    def predicted(
        cls, ms: float, card: str, usual_error: float, is_checked: bool, is_from_profile: bool
    ) -> "Time":
        origin = Origin(
            Basis.PREDICTED,
            card,
            usual_error,
            is_card_unchecked=not is_checked,
            is_from_profile=is_from_profile,
        )
        return cls(origin, ms, ms / usual_error, ms * usual_error)

    @classmethod
    def missing(cls, obstacle: str) -> "Time":
        return cls(Origin(Basis.NONE, obstacle=obstacle))

    @classmethod
    def from_record(cls, record: Mapping[str, Any], origin: Origin) -> "Time":
        return cls(origin, *(record[key] for key in ("median_ms", "low_ms", "high_ms", "repeats")))

    def to_record(self) -> dict[str, Any]:
        """As recordings and `warplens bench --json` hold it."""
        quartiles = {"median_ms": self.ms, "low_ms": self.low_ms, "high_ms": self.high_ms}
        return quartiles | {"repeats": self.repeats, "card": self.origin.card}

    @property
    def is_predicted(self) -> bool:
        return self.origin.basis is Basis.PREDICTED

    @property
    def is_pending(self) -> bool:
        return self.origin.basis is Basis.PENDING

    @property
    def spread(self) -> float | None:
        """The range of the middle half of the timings, as a share of the median."""
        if self.is_predicted or not (self.ms and self.low_ms and self.high_ms):
            return None
        return (self.high_ms - self.low_ms) / self.ms

    def rate(self, amount: float) -> float | None:
        """Billions per second: GFLOP/s of FLOPs, and GB/s of bytes."""
        return amount / self.ms / 1e6 if self.ms else None

    def speedup_over(self, other: "Time") -> float | None:
        """None unless both are for one card, and both real or both predicted."""
        is_alike = (self.origin.card, self.is_predicted) == (other.origin.card, other.is_predicted)
        return other.ms / self.ms if self.ms and other.ms and is_alike else None

    def is_too_close(self, other: "Time") -> bool:
        """For two that can be ranked."""
        faster, slower = sorted((self, other), key=lambda time: time.ms or 0)
        if self.is_predicted:
            return (slower.ms or 0) < (faster.high_ms or 0)
        return (slower.low_ms or slower.ms or 0) <= (faster.high_ms or faster.ms or 0)

    def spelled(self, value: float | None, form: str) -> str:
        """A figure that comes from it: in `form` if it is real, and else to two digits."""
        if value is None:
            return NO_FIGURE
        return f"≈{two_digits(value)}" if self.is_predicted else form.format(value)
