"""The model's entry points."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from warplens import executor
from warplens.cards import H100, Card
from warplens.errors import UnsupportedError
from warplens.executor import program, provenance
from warplens.executor.logged_run import work_of_blocks
from warplens.launch import KernelLaunch, on_card
from warplens.timing import traces
from warplens.timing.block_work import BlockWork, count_block_work
from warplens.timing.card_timings import CardTimings, timings_of
from warplens.timing.estimate import Estimate, Sample, estimate

_CLEARLY_MORE = 1.25  # than two samples of like blocks differ by
_MOST_STEPS = 40_000_000  # of the executor, for a stage that runs only to feed the next


def estimate_all(launches: Sequence[KernelLaunch], card: Card) -> list[Estimate]:
    """A few blocks of each launch run, and write to its arrays.

    One runs in full if its results may decide what a later one does.
    """
    timings, estimates = timings_of(card), []
    launches = [on_card(bound, card) for bound in launches]
    linked = executor.link(launches) if len(launches) > 1 else launches
    for number, (kernel, launch) in enumerate(linked, 1):
        later = (one.kernel for one in linked[number:])
        steered = next((one.name for one in later if provenance.data_steers(one)), "")
        block_work = count_block_work(kernel, launch)
        found = estimate(
            kernel, launch.on_copies() if steered or block_work else launch, timings, block_work
        )
        if block_work and not found.unseen_blocks and found.misses_a_block(block_work):
            before = KernelLaunch(kernel, launch.on_copies())
            if not launch.heap:  # its __device__ variables must last from one run to the next
                (before,) = executor.link([before])
            found = _with_late_block(found, before, block_work, timings)
        if steered and found.mean_work * launch.blocks <= _MOST_STEPS:
            executor.run(kernel, launch, 0, lambda printed: None)
        elif steered:
            found = dataclasses.replace(found, unfed_kernel=steered)
        estimates.append(found)
    return estimates


def estimate_and_run(bound: KernelLaunch, most_ms: float, seed: int) -> Estimate:
    """For an H100. Unless it would take over `most_ms`, the whole launch then runs on its arrays.

    That run counts each block's work, and `seed` picks a second sample, so that no cost can hide
    from the model's usual one.
    """
    (kernel, launch), timings = bound, timings_of(H100)
    before = launch.on_copies()
    found = estimate(kernel, launch.on_copies(), timings)
    if found.ms > most_ms:
        return found
    numbers = np.arange(launch.blocks)
    block_work = BlockWork(numbers, np.array(list(work_of_blocks(kernel, launch, numbers))), seed)
    again = estimate(kernel, before.on_copies(), timings, block_work)
    if found.misses_work(block_work) or again.cycles > _CLEARLY_MORE * found.cycles:
        found = again
    if again.misses_a_block(block_work):
        found = _with_late_block(again, KernelLaunch(kernel, before), block_work, timings)
    return dataclasses.replace(found, blocks_traced=launch.blocks, unseen_blocks=0)


def _with_late_block(
    found: Estimate, before: KernelLaunch, block_work: BlockWork, timings: CardTimings
) -> Estimate:
    """A block that is long only after the others have run ends last. It writes to `before`."""
    late = int(block_work.works.argmax())
    list(work_of_blocks(*before, block_work.numbers[:late]))
    # With `block_work`, what it reads counts as its own, and not as every block's.
    tail = estimate(*before, timings, block_work, only=int(block_work.numbers[late])).cycles
    cycles = found.cycles + tail
    return dataclasses.replace(
        found, cycles=cycles, longest_block=tail / cycles, has_late_block=True
    )


def sample(bound: KernelLaunch, card: Card) -> Sample:
    """With the heaviest block traced too. It writes to the launch's arrays."""
    kernel, launch = on_card(bound, card)
    if launch.blocks > 1 and program.load(kernel).signals.blocks_wait:  # a sample would hang
        raise UnsupportedError(
            f"The blocks of {kernel.name} wait for each other, which the time model does not "
            "cover. Its time must be measured on a GPU."
        )
    found = Sample(kernel, launch, timings_of(card), count_block_work(kernel, launch))
    traces.heaviest(found.tracer)
    return found
