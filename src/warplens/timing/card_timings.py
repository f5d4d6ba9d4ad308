"""How long things take on a card: what each figure of the time model means, and where it is found.

The values are in card_data/. A figure comes from the card's own file, else from the table of its
architecture, else from the card that this table names, else from the H100. Those last two are
scaled to the card. Latencies are net of the arithmetic and the loop around the instruction.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

from warplens.cards import CARDS, H100, Card, Figure, architecture

_UNCHECKED_ERROR = 1.3  # nine launches in ten, on four cards known only by their drivers
_GRADUAL = 1.1  # L2 starts to lose data before it loses all of it


class Sm(NamedTuple):
    """In cycles."""

    taken_branch: float  # beyond the branch's own stall
    barrier: float  # likewise
    shared_latency: float
    l1_latency: float
    l1_fill: float  # per line that misses
    branch_slots: float  # that a taken branch costs its scheduler
    fence_latency: float
    constant_replay: float  # for each further address
    retry_latency: float  # of a compare-and-swap loop
    retry_cycles: float
    contended_retry: float  # per lane
    read_port: float  # for each pair of sectors from L2
    l2_far: float  # on average, for what another SM brought into the other half of L2
    write_port: float  # per sector to L2, and one more for part of a line
    store_merging: float  # the share of the stores to a waiting line that join it
    block_turnaround: float
    warp_start: float
    wgmma_latency: float  # from the tensor core's last cycle to the end of the wait
    wgmma_queue: float  # work that may wait for a tensor core
    copy_latency: float  # of a bulk copy, beyond a load's
    copy_issue: float  # for each further lane that starts one
    access_cycles: float  # the least for which a load or store takes the load and store unit
    data_cycles: float  # for each wavefront there
    counts_lanes: float  # 1 if lanes that add 1 to the same shared word do so in one pass


class Pipes(NamedTuple):
    """The cycles for which one warp takes a scheduler's part of a pipe, and latencies."""

    fp32_cycles: float
    integer_cycles: float
    multiply_cycles: float
    fp64_cycles: float
    fp64_latency: float
    special_cycles: float
    tensor_cycles: float  # for a product of 16 × 8 × 16 halves, summed in FP32
    half_tensor_cycles: float  # summed in FP16
    tensor_latency: float
    address_cycles: float


@dataclasses.dataclass(frozen=True)
class CardTimings:
    card: Card
    running_ghz: float  # GeForce cards outrun their rated clock
    sm: Sm
    pipes: Pipes
    usual_error: float  # as a factor
    is_checked: bool  # against measurements on this very card
    least_shared_bytes: int  # that L1 gives up
    l1_bytes: int  # with shared memory
    wgmma_clock: float  # the share of the clock that is left while wgmma runs
    launch_us: float
    queued_launch_us: float  # launches in a queue overlap most of their cost
    fetch_ns: float  # for each instruction's first run
    dispatch_ns: float  # for each block, on the whole card

    l2_latency_ns: float
    l2_spread_ns: float  # either way
    l2_request_ns: float
    l2_read_ns: float  # per sector
    l2_write_ns: float  # per cycle of the write port
    l2_share: float  # what holds data that all SMs read
    l2_most_share: float  # a launch that touches more leaves nothing for its repeat

    dram_latency_ns: float  # the least
    dram_tail_ns: float  # the mean of what comes on top
    dram_queue_ns: float  # times load / (1 - load)
    dram_read_gbs: float
    dram_write_gbs: float
    dram_copy_gbs: float
    dram_half_line_ns: float
    dram_random_ns: float
    dram_random_write_ns: float
    dram_fill_ns: float  # a new line, written in part
    # The flush before a timed launch leaves L2 dirty, so early reads cause writes too.
    evicted_share: float
    evicted_bytes: float  # at most

    atomic_sector_ns: float  # on the whole card
    atomic_repeat_ns: float  # likewise, per further pass
    atomic_pass_ns: float  # in one slice of L2
    atomic_float_ns: float  # on one address
    atomic_slices: float
    atomic_slice_bytes: int  # on average, as placement matters

    pinned_gbs: float  # of a copy to or from the host
    pageable_gbs: float


def _scale(name: str, card: Card, donor: Card) -> float:
    """From one card's figure to another's. One that is not named here stays as it is."""
    if name == "running_ghz":
        return card.clock_ghz / donor.clock_ghz
    clock = figure(card, "running_ghz").value / figure(donor, "running_ghz").value
    bandwidth = card.bandwidth_gbs / donor.bandwidth_gbs
    l2_size = card.l2_bytes / donor.l2_bytes
    # Within an architecture, the slices of L2 are of one size.
    slices = l2_size if card.capability == donor.capability else card.sms / donor.sms
    l2_rate = clock * slices
    factors = {
        "fetch_ns dispatch_ns l2_latency_ns l2_spread_ns atomic_pass_ns atomic_float_ns": 1 / clock,
        "l2_request_ns l2_read_ns l2_write_ns atomic_sector_ns atomic_repeat_ns": 1 / l2_rate,
        "dram_read_gbs dram_write_gbs dram_copy_gbs": bandwidth,
        "dram_half_line_ns dram_random_ns dram_random_write_ns dram_fill_ns": 1 / bandwidth,
        "atomic_slices": slices,
        "evicted_bytes": l2_size,
    }
    return next((factor for names, factor in factors.items() if name in names.split()), 1)


def figure(card: Card, name: str) -> Figure:
    table = architecture(card.capability)
    if stated := card.figures.get(name) or table.figures.get(name):
        return stated
    donor = H100 if CARDS[table.like].figures is card.figures else CARDS[table.like]
    value = figure(donor, name).value * _scale(name, card, donor)
    return Figure(value, f"not measured: scaled from the {donor.name}")


@functools.lru_cache(maxsize=64)
def timings_of(card: Card) -> CardTimings:
    def value(name: str) -> float:
        return figure(card, name).value

    error = card.figures.get("usual_error")
    stated: dict[str, Any] = {
        "card": card,
        "sm": Sm(*map(value, Sm._fields)),
        "pipes": Pipes(*map(value, Pipes._fields)),
        "usual_error": error.value if error else _UNCHECKED_ERROR,
        "is_checked": error is not None,
        # A profile measures l2_share, and takes the other from its architecture.
        "l2_most_share": max(value("l2_most_share"), _GRADUAL * value("l2_share")),
    }
    for one in dataclasses.fields(CardTimings):
        if one.name not in stated:
            stated[one.name] = (int if one.type is int else float)(value(one.name))
    return CardTimings(**stated)
