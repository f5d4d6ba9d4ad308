"""Tying a kernel's PTX, which the executor runs, to its machine code, which takes the time.

The assembler unrolls loops, hoists loads and turns branches into predicates. But some PTX
instructions become exactly one machine instruction in each copy. One such anchor for each basic
block of the PTX is enough to follow a warp through the machine code.
"""

import functools
import heapq
import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from warplens.compiler import Compiled
from warplens.executor.program import Program
from warplens.isa import control_flow, cubin
from warplens.isa.cubin import MachineInstruction
from warplens.isa.ptx import block_starts
from warplens.isa.syntax import Instruction
from warplens.timing.assumed_code import assumed_code

# PTX and what it becomes, the surest first. The assembler folds and merges those of the last kind.
_ANCHORS = [
    {
        r"bar|barrier": "BAR",
        r"(ld|ldu)\.(?!.*(shared|param|const|local))": "LDG LD",
        r"st\.(?!.*(shared|param|local))": "STG ST",
        r"(atom|red)\.": "ATOM ATOMG ATOMS ATOMS.CAS REDG",
        r"cp\.async\.c[ag]": "LDGSTS",
        r"shfl": "SHFL",
        r"mbarrier\.(try|test)_wait": "SYNCS.PHASECHK",
        r"mbarrier\.arrive": "SYNCS",
        r"cp\.async\.mbarrier": "ARRIVES",
        r"cp\.async\.bulk": "UBLKCP",
        r"wgmma\.wait": "WARPGROUP.DEPBAR",
    },
    {
        r"(fma|add|sub|mul)\..*f32": "FFMA FADD FMUL",
        r"(fma|add|sub|mul)\..*f64": "DFMA DADD DMUL",
        r"(div|rcp|sqrt|rsqrt|sin|cos|ex2|lg2|tanh)\..*f(32|64)": "MUFU",
        r"mma|wmma\.mma": "HMMA",
        r"wgmma\.mma_async": "HGMMA",
    },
    {
        r"(ld|st)\.": "LDS STS LDL STL LDC",
        r"(fma|add|sub|mul)\..*f16": "HFMA2 HADD2 HMUL2",
        r"(mul|mad)\.(lo|hi|wide)\..32": "IMAD IMAD.HI IMAD.WIDE",
        r"(add|sub)\..(32|64)": "IADD3 VIADD",
        r"(and|or|xor)\.b(16|32)|(shl|shr|shf)\..*32": "LOP3 SHF",
        r"(min|max|selp)\..*32|setp\..*(64|32|16)": "FMNMX IMNMX VIMNMX SEL FSEL ISETP FSETP",
        r"cvt|popc": "F2I I2F I2FP POPC",
    },
]
_JUMPS = ("BRA", "BRX", "CALL", "RET", "EXIT")
_NO_REGISTER = 255  # as the result of an HGMMA that only ends an empty group
_HIGH_HALF = 72  # the bit that makes an ISETP go on from the one before, as .EX
_CALL_COST = 50  # a call that can be avoided is nearly always a slow path
_DEEPEST_CALL, _RETURN = 3, -1
_WARP_WIDE = ("VOTE", "REDUX", "POPC", "FLO", "SHFL")

Graph = dict[int, list[int]]
Spans = NDArray[np.int32]  # row i of a ragged table is items spans[i] to spans[i + 1]


@dataclass(frozen=True, eq=False)
class CodeMap:
    """Blocks are those of the machine code. One more stands for the start, and for the end."""

    code: list[MachineInstruction]
    anchors: dict[int, int]  # their numbers, by PTX line
    blocks: Spans  # of instructions
    holders: tuple[Spans, NDArray[np.int32]]  # for each anchor: the blocks that have it
    holdings: tuple[Spans, NDArray[np.int32]]  # for each block: (anchor, copies)
    routes: tuple[Spans, NDArray[np.int32]]  # for each block: (next block, start and end in `via`)
    via: NDArray[np.int32]  # blocks without anchors, on the way from one block to the next
    combined: frozenset[int]  # PTX lines of atomics that a warp combines, and then does once


@functools.lru_cache(maxsize=32)
def code_map(kernel: Compiled, program: Program) -> CodeMap:
    code = (
        cubin.decode(kernel.cubin, kernel.symbol, kernel.arch)
        if kernel.cubin
        else assumed_code(program)
    )
    if kernel.cubin:
        code = _relabelled(code, kernel.ptx, program)
    starts, graph = _blocks(code)
    places: dict[int, list[tuple[int, MachineInstruction]]] = defaultdict(list)
    for number in sorted(control_flow.reachable(graph, [0]) - {len(graph) - 1}):
        for instruction in code[starts[number] : starts[number + 1]]:
            places[instruction.ptx_line].append((number, instruction))
    anchors = _choose_anchors(kernel.ptx, program, places)
    holdings: list[list[tuple[int, int]]] = [[] for _ in graph]
    unavoidable = {len(graph) - 1}
    for anchor, copies in enumerate(anchors.values()):
        for block, count in Counter(block for block, _ in copies).items():
            holdings[block].append((anchor, count))
        unavoidable |= {block for block, instruction in copies if not instruction.is_conditional}
    holdings = _recounted(holdings, list(anchors), program)
    costs = [
        end - start + _CALL_COST * (code[end - 1].name == "CALL")
        for start, end in itertools.pairwise(starts)
    ]
    lasts = [code[end - 1] for end in starts[1:]]
    calls = {block: graph[block][0] for block, last in enumerate(lasts) if last.name == "CALL"}
    calls |= {block: _RETURN for block, last in enumerate(lasts) if last.name == "RET"}
    via: list[int] = []
    routes: list[list[tuple[int, int, int]]] = [[] for _ in graph]
    for block in graph:
        if holdings[block] or block == len(graph) - 1:
            for target, way in _routes(graph, calls, block, costs, unavoidable).items():
                if holdings[target] or target == len(graph) - 1:
                    routes[block].append((target, len(via), len(via) + len(way)))
                    via += way
    return CodeMap(
        code,
        {line: number for number, line in enumerate(anchors)},
        np.array([*starts, starts[-1]], np.int32),
        _ragged([sorted({(block,) for block, _ in copies}) for copies in anchors.values()], 1),
        _ragged(holdings, 2),
        _ragged(routes, 3),
        np.array(via, np.int32),
        frozenset(line for line, at in places.items() if any(i.name in _WARP_WIDE for _, i in at)),
    )


def origins_by_line(program: Program) -> dict[int, Instruction]:
    """Inline PTX may put several instructions on a line. An access stands for them, or the last."""
    steps = (*program.steps, *program.sites)
    return {step.origin.ptx_line: step.origin for step in steps if step.origin}


def _relabelled(
    code: list[MachineInstruction], ptx: str, program: Program
) -> list[MachineInstruction]:
    """The line table gives a wgmma, and an mbarrier's first test, the line of some neighbour."""
    if not any(one.name in ("HGMMA", "SYNCS.PHASECHK") for one in code):
        return code
    block_of = [0, *itertools.accumulate(block_starts(ptx))]
    products, tests = defaultdict(list), []
    for line, origin in sorted(origins_by_line(program).items()):
        names = _anchor_kind(origin.name)[1]
        if "HGMMA" in names:
            products[block_of[line]].append(line)
        elif "SYNCS.PHASECHK" in names:
            tests.append(line)
    turns = {block: itertools.cycle(lines) for block, lines in products.items()}

    def line_of(one: MachineInstruction) -> int:
        if one.name == "SYNCS.PHASECHK" and tests:
            return next((line for line in tests if line >= one.ptx_line), tests[-1])
        if one.name == "HGMMA" and turns and one.field(16, 8) != _NO_REGISTER:
            return next(turns[min(turns, key=lambda block: abs(block - block_of[one.ptx_line]))])
        return one.ptx_line

    return [one._replace(ptx_line=line_of(one)) for one in code]


def _ragged(rows: Sequence[Sequence[Sequence[int]]], width: int) -> tuple[Spans, NDArray[np.int32]]:
    spans = np.cumsum([0, *map(len, rows)], dtype=np.int32)
    return spans, np.array([item for row in rows for item in row], np.int32).reshape(-1, width)


def _blocks(code: list[MachineInstruction]) -> tuple[list[int], Graph]:
    """Where the basic blocks start, and each one's successors."""
    jumps = [(at, one) for at, one in enumerate(code) if one.name in _JUMPS]
    targets = {one.target for _, one in jumps if 0 <= one.target < len(code)}
    starts = sorted({0, len(code), *targets, *(at + 1 for at, _ in jumps)})
    number = {start: block for block, start in enumerate(starts)}
    outside = number[len(code)]
    graph = {outside: [0]}
    for block, end in enumerate(starts[1:]):
        last = code[end - 1]
        goes_on = last.is_conditional or last.name not in _JUMPS
        graph[block] = [block + 1] * (goes_on or last.name == "CALL")
        if last.name == "BRA" and _retries(code, end - 1):
            continue  # the replay counts those turns itself
        if last.name == "BRA":
            graph[block].append(number.get(last.target, outside))
        elif last.name == "EXIT":
            graph[block].append(outside)
        elif last.name == "BRX":  # its table is elsewhere; its cases are what nothing falls into
            graph[block] += [
                number[at + 1] for at, one in jumps if at + 1 >= end and one.name != "RET"
            ]
    # Only now that each function's blocks are known can a call go through them.
    within = {block: [to for to in targets if to != outside] for block, targets in graph.items()}
    for at, call in jumps:
        if call.name == "CALL" and call.target in number:
            after, callee = number[at + 1], number[call.target]
            graph[after - 1] = [callee, *[after] * call.is_conditional]
            for block in control_flow.reachable(within, [callee]):
                if code[starts[block + 1] - 1].name == "RET":
                    graph[block] = [*graph[block], after]
    return starts, graph


def _retries(code: list[MachineInstruction], at: int) -> bool:
    """Whether the branch closes a loop that the assembler made of one atomic."""
    branch = code[at]
    own = (one for one in code[branch.target : at] if one.ptx_line == branch.ptx_line)
    return branch.is_conditional and any(one.name.startswith("ATOM") for one in own)


def _choose_anchors(
    ptx: str, program: Program, places: dict[int, list[tuple[int, MachineInstruction]]]
) -> dict[int, list[tuple[int, MachineInstruction]]]:
    """For each basic block of the PTX that has one: an anchor's line, and its copies."""
    block_of = [0, *itertools.accumulate(block_starts(ptx))]
    found = defaultdict(list)
    for line, origin in origins_by_line(program).items():
        rank, names = _anchor_kind(origin.name)
        copies = [(block, one) for block, one in places.get(line, ()) if one.name in names]
        if origin.opcode == "wmma":  # it becomes two products, or four of half the depth
            counts = Counter(block for block, _ in copies).values()
            most = 2 if all(one.field(75, 1) for _, one in copies) else 4
            copies = copies[:: math.gcd(most, *counts)]
        elif origin.opcode == "setp" and origin.name.endswith("64"):  # often one for each half
            copies = [(block, one) for block, one in copies if one.field(_HIGH_HALF, 1)] or copies
        if copies and _always_runs(origin):
            found[block_of[line]].append((rank, tuple(block for block, _ in copies), line, copies))
    anchors = {}
    for candidates in found.values():
        # The line table can be off by an instruction, so go with what most candidates say.
        votes = Counter(blocks for rank, blocks, *_ in candidates if rank < 2)
        # One comparison may become several, so a count that no other shares is the last resort.
        seen = Counter(blocks for _, blocks, *_ in candidates)
        *_, line, copies = min(
            candidates,
            key=lambda c: (-votes[c[1]], c[0], seen[c[1]] == 1 and c[0] == 2, -len(c[1]), c[2]),
        )
        anchors[line] = copies
    return anchors


def _recounted(
    holdings: list[list[tuple[int, int]]], lines: list[int], program: Program
) -> list[list[tuple[int, int]]]:
    """Anchors of the last kind lose and gain copies. Surer ones of their loop tell how many."""
    origins, loop_of = origins_by_line(program), dict[int, int]()
    for latch, loop in sorted(program.loops.items(), key=lambda item: -len(item[1].steps)):
        loop_of |= {step.origin.ptx_line: latch for step in loop.steps if step.origin}
    loops = [loop_of.get(line) for line in lines]
    is_sure = [_anchor_kind(origins[line].name)[0] < len(_ANCHORS) - 1 for line in lines]

    def recount(held: list[tuple[int, int]]) -> list[tuple[int, int]]:
        by_count = sorted(held, key=lambda holding: holding[1])
        most = {loops[anchor]: count for anchor, count in by_count if is_sure[anchor]}
        return [(a, count if is_sure[a] else most.get(loops[a], count)) for a, count in held]

    return [recount(held) for held in holdings]


def _always_runs(instruction: Instruction) -> bool:
    may_skip = instruction.name.startswith("cp.async.c") and len(instruction.operands) >= 4
    return instruction.guard is None and not may_skip


@functools.cache
def _anchor_kind(name: str) -> tuple[int, list[str]]:
    for rank, table in enumerate(_ANCHORS):
        for pattern, names in table.items():
            if re.match(pattern, name):
                return rank, names.split()
    return len(_ANCHORS), []


def _routes(
    graph: Graph, calls: dict[int, int], start: int, costs: list[int], unavoidable: set[int]
) -> dict[int, tuple[int, ...]]:
    """The shortest way to each block that can come next, through blocks that leave no trace."""
    ways: dict[int, tuple[int, ...]] = {}
    seen = set()
    pending: list[tuple[int, int, tuple[int, ...], tuple[int, ...]]] = [(0, start, (), ())]
    while pending:
        cost, block, way, stack = heapq.heappop(pending)
        if cost:
            ways.setdefault(block, way)
            if block in unavoidable or (block, stack) in seen or len(stack) > _DEEPEST_CALL:
                continue
            seen.add((block, stack))
            way = (*way, block)
        for to in graph[block]:
            after = stack
            if calls.get(block) == to:
                after = (*stack, block + 1)
            elif stack and calls.get(block) == _RETURN:  # only to where it was called from
                if to != stack[-1]:
                    continue
                after = stack[:-1]
            heapq.heappush(pending, (cost + (costs[block] if cost else 1), to, way, after))
    return ways
