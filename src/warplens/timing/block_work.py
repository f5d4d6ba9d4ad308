"""How much work each block has. A sample of the blocks would miss a few long ones."""

import functools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from warplens.compiler import Compiled
from warplens.executor.interpreter import state
from warplens.executor.logged_run import BlockTrace, work_of_blocks
from warplens.executor.lowering.code_order import Loop
from warplens.executor.lowering.steps import BLOCK_INDEX, Constant, Step
from warplens.executor.program import Program, load
from warplens.launch import Launch

# In the executor's steps: the most for a whole launch, and for a part of a larger one.
_WHOLE, _PART = 40_000_000, 8_000_000
_PER_BLOCK = 1000  # what it costs to start one
_MOST_BLOCKS = _WHOLE // _PER_BLOCK
_GOLDEN = 0.6180339887
_SHORT_PERIOD = 8  # a sample sees what comes back so often
_LARGE_FACTOR = 1 << 24  # of a hash, or of a division by a constant
_SCRAMBLING = {"rem", "abs", "xor", "selp", "brev", "popc", "clz", "bfind", "bfe"}


@dataclass(frozen=True)
class BlockWork:
    numbers: NDArray[np.int64]  # of the blocks that were counted, in the order in which they ran
    works: NDArray[np.int64]  # the executor's steps in each
    seed: int | None = None  # picks the blocks of a second sample, after a run of them all

    def of_all(self, blocks: int, heaviest: BlockTrace) -> NDArray[np.int64]:
        """In the grid's order. A block that was counted stands for those around it."""
        order = np.argsort(self.numbers)
        works: NDArray[np.int64] = self.works[order][np.arange(blocks) * len(order) // blocks]
        works[heaviest.number] = heaviest.work
        return works


def count_block_work(kernel: Compiled, launch: Launch) -> BlockWork | None:
    """If work may hide: of all blocks if that is quick, and else of some from all over the grid."""
    program = load(kernel)
    if launch.blocks == 1 or not may_hide_work(program) or program.signals.blocks_wait:
        return None
    stride = round(_GOLDEN * launch.blocks)
    while math.gcd(stride, launch.blocks) != 1:
        stride += 1
    numbers = np.array(
        [turn * stride % launch.blocks for turn in range(min(launch.blocks, _MOST_BLOCKS))]
    )
    works, effort = [], 0
    for work in work_of_blocks(kernel, launch.on_copies(), numbers, needs_results=False):
        works.append(work)
        effort += work + _PER_BLOCK
        if effort > _PART and effort / len(works) * launch.blocks > _WHOLE:
            break
    return BlockWork(numbers[: len(works)], np.array(works))


@functools.lru_cache(maxsize=64)
def may_hide_work(program: Program) -> bool:
    """Whether data, or an irregular function of blockIdx, decides how long a loop runs.

    Work that only rises or falls along the grid is greatest in a corner, where the sample looks.
    """
    latches = [latch for latch, loop in program.loops.items() if not _is_library(program, loop)]
    deciding = [step for latch in latches for step in program.loops[latch].exits]
    for at, step in enumerate(program.steps):
        if step.guard and (step.targets or step.ends_flow):
            end = program.labels[step.targets[0]] if step.targets else len(program.steps)
            deciding += [step] * any(at == latch or at < latch < end for latch in latches)
    counting = {test for latch in latches for test in program.exit_tests(program.loops[latch])}

    places = {step: at for at, step in enumerate(program.steps)}
    spans = [range(places[loop.steps[0]], latch + 1) for latch, loop in program.loops.items()]

    def reaches(writer: Step, reader: Step) -> bool:
        """A counter may start as a copy of a zero whose register later holds a sum."""
        wrote, read = places[writer], places[reader]
        return wrote < read or any(wrote in span and read in span for span in spans)

    def upstream(*steps: Step) -> set[Step]:
        found, pending = set[Step](), list(steps)
        while pending:
            reader = pending.pop()
            is_vote = reader.name == "votes"  # `__syncthreads_or` reads in the step before
            reads = program.steps[places[reader] - 1].reads if is_vote else reader.reads
            for writer in program.dataflow.feeding(reads, through=lambda _: False) - found:
                if reaches(writer, reader) and not _has_short_period(writer):
                    found.add(writer)
                    pending.append(writer)
        return found

    def differs_by_block(step: Step) -> bool:
        return any(value in BLOCK_INDEX for one in {step} | upstream(step) for value in one.reads)

    return any(
        _reads_data(step) or (step not in counting and _scrambles(step) and differs_by_block(step))
        for step in upstream(*deciding)
    )


def _is_library(program: Program, loop: Loop) -> bool:
    """That of `sinf` and its kin, for huge arguments, fills a scratch array."""
    if any(other.steps[-1] in loop.steps[:-1] for other in program.loops.values()):
        return False  # it only holds such a loop
    stores = (step for step in loop.steps if step.fields.get("action") == state.STORE)
    return any(step.may_reach(state.LOCAL) and not step.fields["has_effect"] for step in stores)


def _reads_data(step: Step) -> bool:
    is_fixed = "param" in step.modifiers or "const" in step.modifiers
    return step.is_access and not is_fixed and not step.fields.get("is_phased")


def _constant(step: Step) -> int | None:
    """Its constant operand, with its sign."""
    for value in step.inputs:
        if isinstance(value, Constant):
            half = 1 << 8 * value.size - 1
            return (value.bits + half) % (2 * half) - half
    return None


def _has_short_period(step: Step) -> bool:
    return step.name == "and" and 0 < (_constant(step) or 0) < _SHORT_PERIOD


def _scrambles(step: Step) -> bool:
    """Whether its result may go up and down as an operand grows."""
    opcode, constant = step.origin.opcode if step.origin else "", _constant(step)
    if step.is_access or opcode in _SCRAMBLING or step.type_name.startswith("f"):
        return step.type_name != "pred"
    if opcode == "and":  # a mask of the high bits only rounds down
        return constant is not None and constant >= state.LANES
    if opcode in ("mul", "mad"):
        return abs(constant or 0) >= _LARGE_FACTOR
    return opcode == "setp" and step.modifiers[0] in ("eq", "ne")
