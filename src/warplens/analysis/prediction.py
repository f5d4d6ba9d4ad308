"""A predicted time, with where it goes and what to try. Plain data."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from warplens.analysis.causes import Advice, Cause
from warplens.cards import Card
from warplens.times import Time
from warplens.wording import sentences, two_digits

UNITS = {
    "launch": "launch overhead",
    "instructions": "instructions",
    "l1": "L1 and shared memory",
    "l2": "the L2 cache",
    "dram": "DRAM",
    "atomics": "atomics",
}
LIMITS = UNITS | {"latency": "latency"}
_MANY_LAUNCHES = 5  # of one kernel; fewer are rather the levels of a tree


@dataclass(frozen=True, repr=False)
class Prediction:
    """What a model of the card expects of a launch. It is no measurement."""

    kernel: str
    source: str
    time: Time
    limited_by: str  # a key of LIMITS
    limit: Advice  # its cause, and its lines
    evidence: str  # words that follow the limit's name, such as ", most of all on line 9"
    aside: str  # sentences: another way, or why the shares seem to contradict the limit
    shares: dict[str, float]  # the part of the time for which each of UNITS is busy
    traffic: dict[str, float]  # bytes through "l1", "l2" and "dram"
    lines: dict[int, float]  # each source line's part of the cost, the largest first
    blocks: int
    blocks_per_sm: int
    gpu: Card
    doubts: tuple[str, ...] = ()  # sentences: why it may be off by more than usual
    # Of several, all but `time` and `traffic` describe the longest of the costliest kernel's.
    launches: int = 1
    own_launches: int = 1  # that kernel's
    own_share: float = 1.0  # of the time
    plan: Any = field(default=None, compare=False)  # if it was made for a problem

    @property
    def ms(self) -> float:
        return self.time.ms or 0.0

    @property
    def card(self) -> str:
        return self.time.origin.card

    @property
    def sms(self) -> int:
        return self.gpu.sms

    @property
    def origin(self) -> str:
        return str(self.time.origin)

    @property
    def waves(self) -> float:
        return self.blocks / (self.blocks_per_sm * self.sms)

    @property
    def limit_text(self) -> str:
        """As it follows "limited by"."""
        return f"{LIMITS[self.limited_by]}{self.evidence}"

    @property
    def diagnosis(self) -> str:
        """The limit and its evidence, with no cure and no full stop."""
        longest = ""
        if self.launches > self.own_launches:
            own = f"{self.kernel} takes"
            if self.own_launches > 1:
                own = f"the {self.own_launches} of {self.kernel} take"
            longest = f"Of {self.launches} launches, {own} the longest ({self.own_share:.0%})."
        elif self.launches > 1:
            longest = f"It makes {self.launches} launches."
        return sentences(longest, f"Limited by {self.limit_text}")

    @property
    def advice(self) -> str:
        return sentences(f"{self.diagnosis}: {self.limit.cause.cure}.", self.aside)

    @property
    def headline(self) -> str:
        return f"Time: about {two_digits(self.ms)} ms; {self.origin}."

    @property
    def explanation(self) -> str:
        return sentences(self.advice, *self.doubts)

    @property
    def timing(self) -> str:
        return f"{self.headline} {self.explanation}"

    def __str__(self) -> str:
        return f"{self.plan or self.kernel}\n{self.timing}"

    __repr__ = __str__


def in_sequence(parts: Sequence[Prediction]) -> Prediction:
    """Launches that run one after another."""
    if len(parts) == 1:
        return parts[0]
    by_kernel = defaultdict(list)
    for part in parts:
        by_kernel[part.kernel].append(part)
    own = max(by_kernel.values(), key=_total_ms)
    longest, total = max(own, key=lambda part: part.ms), _total_ms(parts)
    limit = longest.limit
    if limit.cause is Cause.TINY_PROBLEM and len(own) >= _MANY_LAUNCHES:
        limit = dataclasses.replace(limit, cause=Cause.MANY_LAUNCHES)
    origin = longest.time.origin
    # A doubt about a short launch counts too, as it may not be short at all.
    usual_error = max(part.time.origin.usual_error for part in parts)
    return dataclasses.replace(
        longest,
        time=Time.predicted(
            total, origin.card, usual_error, not origin.is_card_unchecked, origin.is_from_profile
        ),
        traffic={level: sum(part.traffic[level] for part in parts) for level in longest.traffic},
        doubts=tuple(dict.fromkeys(doubt for part in parts for doubt in part.doubts)),
        launches=len(parts),
        own_launches=len(own),
        own_share=_total_ms(own) / total,
        limit=limit,
    )


def _total_ms(parts: Sequence[Prediction]) -> float:
    return sum(part.ms for part in parts)
