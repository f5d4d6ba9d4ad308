"""Graphics cards, one data file each, and how a card hands out what an SM has.

A card's file gives each figure with its source. What it leaves out comes from the table of its
architecture. `warplens calibrate` writes the same format, and such a file is called a profile.
"""

import dataclasses
import difflib
import functools
import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from warplens import course_folder, json_files
from warplens.errors import MachineError, WarplensError

WARP = 32
_REGISTER_UNIT = 256  # a warp gets its registers in multiples of this
_KB = 1 << 10
VERSION = 1  # of a card's file
SUFFIX = ".card.json"
_SHIPPED = Path(__file__).with_name("card_data")
# By the end of a figure's name. A value beyond these is in another unit, or breaks the model.
_RANGES = {
    "_ghz": (0.1, 10),
    "_gbs": (0.01, 1_000_000),
    "sms": (1, 10_000),
    "threads_per_sm": (1024, 2048),
    "blocks_per_sm": (1, 64),
    "registers_per_sm": (1 << 16, 1 << 20),
    "shared_per_sm": (16 * _KB, 1 << 20),
    "shared_per_block": (16 * _KB, 1 << 20),
    "l1_bytes": (16 * _KB, 1 << 22),
    "l2_bytes": (64 * _KB, 1 << 34),
    "l2_share": (0.01, 1),
    "slices": (1, 10_000),
    "slice_bytes": (128, 1 << 20),
    "bus_bits": (8, 1 << 16),
    "wgmma_clock": (0.1, 1),
    "retry_cycles": (0.1, 1e6),
    "contended_retry": (0.1, 1e6),
    "tensor_cycles": (0.1, 1e6),
    "usual_error": (1.01, 5),  # a factor
}


class Figure(NamedTuple):
    value: float
    source: str


@dataclass(frozen=True)
class Card:
    name: str
    capability: tuple[int, int]
    sms: int
    clock_ghz: float  # boost
    bandwidth_gbs: float  # the data sheet's; a copy reaches about nine tenths of it
    l2_bytes: int
    threads_per_sm: int
    blocks_per_sm: int
    shared_per_sm: int
    shared_per_block: int
    shared_reserved: int  # what the system takes for each block
    registers_per_sm: int = 65536
    figures: Mapping[str, Figure] = field(default_factory=dict, hash=False, repr=False)
    aliases: tuple[str, ...] = ()  # the first is its driver's name for it
    profile: Path | None = field(default=None, compare=False)  # its file, unless that is ours

    @property
    def arch_number(self) -> int:
        """90 for compute capability 9.0."""
        return 10 * self.capability[0] + self.capability[1]

    @property
    def arch(self) -> str:
        return f"sm_{self.arch_number}"

    @property
    def has_time_model(self) -> bool:
        """Older cards have machine code of another kind."""
        return self.capability >= (7, 5)

    @property
    def with_article(self) -> str:
        return with_article(self.name)

    @property
    def drivers_name(self) -> str:
        return next(iter(self.aliases), self.name)

    def is_called(self, name: str) -> bool:
        return plain_name(name) in map(plain_name, (self.name, *self.aliases))

    @property
    def warps_per_sm(self) -> int:
        return self.threads_per_sm // WARP

    @property
    def peak_gflops(self) -> float:
        """FP32 on the CUDA cores, a fused multiply-add counting as two."""
        cores_per_sm = 64 if self.capability in ((6, 0), (7, 0), (7, 2), (7, 5), (8, 0)) else 128
        return 2 * cores_per_sm * self.sms * self.clock_ghz

    def blocks_allowed(self, registers: int, threads: int, shared_bytes: int = 0) -> dict[str, int]:
        """The blocks that each of an SM's resources has room for, if the kernel takes any of it."""
        warps = math.ceil(threads / WARP)
        # Each scheduler has a pool, and all the registers of a warp come from one.
        pools = 2 if self.capability == (6, 0) else 4
        per_warp = _round_up(max(registers, 1) * WARP, _REGISTER_UNIT)
        # A block must also fit four pools, so that what runs on a P100 runs on its siblings.
        can_launch = per_warp * _round_up(warps, 4) <= self.registers_per_sm
        in_pools = self.registers_per_sm // pools // per_warp * pools
        allowed = {
            "threads": self.warps_per_sm // warps,
            "blocks": self.blocks_per_sm,
            "registers": in_pools // warps if can_launch else 0,
        }
        shared_unit = 128 if self.capability >= (8, 0) else 256
        if taken := _round_up(shared_bytes + self.shared_reserved, shared_unit):
            fits = shared_bytes <= self.shared_per_block
            allowed["shared memory"] = self.shared_per_sm // taken if fits else 0
        return allowed

    def __str__(self) -> str:
        return (
            f"{self.name}: {self.sms} SMs at {self.clock_ghz:.2f} GHz, "
            f"{self.bandwidth_gbs:,.0f} GB/s, {self.peak_gflops / 1000:.1f} TFLOP/s; each SM holds "
            f"{self.warps_per_sm} warps and {self.shared_per_sm // _KB} KB of shared memory"
        )


# The figures that a driver reports too.
SPECIFICATIONS = {
    one.name: one.type for one in dataclasses.fields(Card) if one.type in (int, float)
}


class Architecture(NamedTuple):
    figures: dict[str, Figure]
    like: str  # the card whose figures are scaled for its siblings


@functools.cache
def architecture(capability: tuple[int, int]) -> Architecture:
    """Its table, or that of the one most like it."""
    major, minor = capability
    kin = {7: "75", 8: "86", 9: "90", 10: "90"}.get(major, "61" if major < 7 else "89")
    path = _SHIPPED / f"sm_{major}{minor}.json"
    content = json_files.read_json(path if path.exists() else path.with_stem(f"sm_{kin}"), VERSION)
    return Architecture(_figures(content), content.get("like", ""))


def read_card(path: Path) -> Card:
    content = json_files.read_json(path, VERSION)
    try:
        match content["name"], content["capability"]:
            case str() as name, [int() as major, int() as minor] if name.strip():
                pass
            case _:
                raise ValueError("its name must be text, and its capability two whole numbers")
        figures, aliases = _figures(content), tuple(map(str, content.get("aliases", ())))
        _refuse_misspelt(figures)
        known = architecture((major, minor)).figures | figures
        stated = {key: kind(known[key].value) for key, kind in SPECIFICATIONS.items()}
    except KeyError as error:
        raise WarplensError(f"{path} is no card's profile: it lacks {error}.") from None
    except (ValueError, TypeError, AttributeError) as error:
        raise WarplensError(f"{path} is no card's profile: {error}.") from None
    profile = None if path.parent == _SHIPPED else path.resolve()
    return Card(name, (major, minor), **stated, figures=figures, aliases=aliases, profile=profile)


def _figures(content: dict[str, Any]) -> dict[str, Figure]:
    figures = {}
    for name, given in content["figures"].items():
        match given:
            case [int() | float() as value, str() as source] if 0 <= value < math.inf and source:
                figures[name] = Figure(value, source)
            case _:
                raise ValueError(f"its {name} must be a number, not negative, and its source")
        for ending, (least, most) in _RANGES.items():
            if name.endswith(ending) and not least <= value <= most:
                raise ValueError(f"its {name} is {value:g}, and must be from {least:,} to {most:,}")
    return figures


def _refuse_misspelt(figures: Mapping[str, Figure]) -> None:
    """Any other unknown figure may be a later release's."""
    known = _figure_names()
    for name in sorted(figures.keys() - known):
        for meant in difflib.get_close_matches(name, known, 1, cutoff=0.85):
            raise ValueError(f"no figure is called {name}; the nearest is {meant}")


@functools.cache
def _figure_names() -> set[str]:
    """The H100 has them all."""
    own = json_files.read_json(_SHIPPED / f"h100{SUFFIX}", VERSION)["figures"]
    return {*own, *architecture((9, 0)).figures}


def write_card(path: Path, card: Card, measured: Mapping[str, Figure]) -> None:
    """The profile of a card as its driver reports it. Each figure has a line, for diffs."""
    reported = {key: Figure(getattr(card, key), "the driver") for key in SPECIFICATIONS}
    head = json.dumps({"version": VERSION, "name": card.name, "capability": card.capability})[:-1]
    rows = ",\n".join(
        f"  {json.dumps(name)}: {json.dumps(figure, ensure_ascii=False)}"
        for name, figure in {**reported, **measured}.items()
    )
    json_files.write_text(path, f'{head}, "figures": {{\n{rows}\n}}}}\n')


def profiles() -> dict[Path, Card]:
    """Those that lie beside the recordings."""
    folders = course_folder.own_recordings(), course_folder.profile_folder()
    paths = sorted({path.absolute() for one in folders for path in one.glob(f"[!.]*{SUFFIX}")})
    return {path: _profile(path, path.stat().st_mtime_ns) for path in paths if path.is_file()}


def profile_called(name: str) -> Card | None:
    """By its file's name, or else by its card's."""
    own = profiles()
    named = {path: card for path, card in own.items() if path.name in (name, name + SUFFIX)}
    named = named or {path: card for path, card in own.items() if card.is_called(name)}
    if len(set(named.values())) > 1:
        files = " and ".join(map(str, named))
        raise MachineError(f"{files} differ, and are each called {name!r}. Name one of the files.")
    return next(iter(named.values()), None)


@functools.lru_cache(maxsize=64)
def _profile(path: Path, _modified: int) -> Card:
    try:
        return read_card(path)
    except WarplensError as error:
        raise MachineError(f"{error} Calibrate again, or move it out of that folder.") from None


_READ = map(read_card, _SHIPPED.glob(f"*{SUFFIX}"))
CARDS = {card.name: card for card in sorted(_READ, key=lambda card: (card.capability, card.name))}
H100 = CARDS["H100"]  # whose limits hold on the executor, and on which marks are given


def plain_name(name: str) -> str:
    return re.sub(r"[\s_-]|nvidia|geforce|tesla|[rg]tx|gpu", "", name.lower())


def with_article(name: str) -> str:
    """A name in capitals is spelled out, letter by letter."""
    starts = "AEIOU" if name[1:2].islower() else "AEFHILMNORSX"
    return f"{'an' if name[0].upper() in starts else 'a'} {name}"


def table_name(driver_name: str) -> str | None:
    """Our name for a card as its driver names it, such as "NVIDIA H100 80GB HBM3"."""
    return next((card.name for card in CARDS.values() if card.is_called(driver_name)), None)


def _round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit
