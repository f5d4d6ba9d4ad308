"""What each machine instruction costs an SM, as a table for the replay."""

import functools
import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warplens.executor.interpreter import request_log, state
from warplens.executor.program import Program
from warplens.isa.cubin import MachineInstruction, Product, access_width, shared_width
from warplens.isa.syntax import Instruction
from warplens.timing import phases
from warplens.timing.card_timings import Pipes
from warplens.timing.code_map import CodeMap, origins_by_line

PIPES = ("FP32", "integer", "multiply", "FP64", "special function", "tensor", "constant")
FP32, INTEGER, MULTIPLY, FP64, SPECIAL, TENSOR, CONSTANT = range(len(PIPES))
# Both of the last two lead to the load and store unit, the first with addresses of 64 bits.
FREE, ADDRESS, MEMORY = range(len(PIPES), len(PIPES) + 3)
PLAIN, LOAD, STORE, ATOMIC, RETRIED, SHUFFLE, BARRIER, COMMIT, AWAIT, FENCE, JUMP = range(11)
BLOCK_FENCE, WGMMA, BULK_COPY, NUMBERED_BARRIER = range(11, 15)


@functools.cache
def _costs(pipes: Pipes) -> dict[str, tuple[int, float, float]]:
    """The pipe, a warp's cycles of it, and the latency, where a scoreboard waits for it."""
    # Where FP32 has 16 lanes, they multiply the integers too. Few FP64 units also convert.
    multiplier = FP32 if pipes.fp32_cycles > 1.5 else MULTIPLY
    fp64 = FP64, pipes.fp64_cycles, pipes.fp64_latency
    costs = {
        "FFMA FADD FMUL": (FP32, pipes.fp32_cycles, 4),
        "IMAD IDP": (multiplier, pipes.multiply_cycles, 4),
        "VIADD HFMA2 HADD2 HMUL2": (MULTIPLY, pipes.multiply_cycles, 4),
        "IMAD.WIDE IMAD.HI": (multiplier, 2 * pipes.multiply_cycles, 4),
        "DFMA DADD DMUL DSETP": fp64,
        "MUFU F2I I2F FRND POPC FLO BREV FCHK": (SPECIAL, pipes.special_cycles, 17),
        "F2F.64 F2I.64 I2F.64 FRND.64": fp64 if pipes.fp64_cycles > 9 else (SPECIAL, 9, 19),
        "HMMA": (TENSOR, pipes.tensor_cycles, pipes.tensor_latency),
        "HGMMA": (TENSOR, 0, 0),  # by its width
        "UBLKCP WARPGROUP WARPGROUP.DEPBAR": (FREE, 0, 0),
        "SYNCS SYNCS.PHASECHK ARRIVES": (MEMORY, 0, 0),
        "BAR": (CONSTANT, 9, 0),
        "LDC": (CONSTANT, 8, 28),
        "REDUX MATCH": (CONSTANT, 8, 38),
        "S2R S2UR": (FREE, 0, 24),
        "uniform NOP DEPBAR LDGDEPBAR BSYNC BSSY WARPSYNC MEMBAR": (FREE, 0, 8),
        "CALL CALL.ABS BRA BRX EXIT RET": (FREE, 0, 0),
        "LDL LDS LDSM STL STS SHFL MOVM ATOMS ATOMS.CAS": (MEMORY, 0, 0),
        "LD LDG LDGSTS ST STG ATOM ATOMG REDG": (ADDRESS, pipes.address_cycles, 0),
    }
    return {name: cost for names, cost in costs.items() for name in names.split()}


_KINDS = {
    name: kind
    for names, kind in {
        "LD LDG LDL LDS LDSM LDGSTS LDC": LOAD,
        "ST STG STL STS": STORE,
        "ATOM ATOMS ATOMG REDG": ATOMIC,
        "ATOMS.CAS": RETRIED,
        "SHFL MOVM": SHUFFLE,
        "BAR": BARRIER,
        "LDGDEPBAR": COMMIT,
        "DEPBAR WARPGROUP.DEPBAR": AWAIT,
        "HGMMA": WGMMA,
        "UBLKCP": BULK_COPY,
        "MEMBAR": FENCE,
        "BRA BRX CALL RET": JUMP,
    }.items()
    for name in names.split()
}
# Further issue slots, from "eight fp32 and a shared load" and "eight mixed and a special".
_SLOTS = {ADDRESS: 0.5, MEMORY: 0.5, SPECIAL: 1}
_QUEUES = {ADDRESS: 24, CONSTANT: 24}  # cycles of work that may wait for the pipe
_NEVER = 15  # the predicate of the loads with which the assembler pads a `cp.async`
_MMA_SLOTS = 4  # it reads ten registers; "tensor and eight fp32", "tensor and four integer"
_WGMMA_BOARD = 6  # the scoreboards that instructions name end at 5
_SIGNALLING = ("SYNCS", "SYNCS.PHASECHK", "ARRIVES", "UBLKCP", "BAR")
_PAST_L1 = {"cg", "cv", "volatile", "relaxed", "acquire"}

INSTRUCTION = np.dtype(
    [(name, "f8") for name in ("cycles", "latency", "stall", "slots", "queue", "operand_cycles")]
    + [(name, "u1", 2) for name in ("reads", "fresh_reads")]  # from each bank of registers
    + [(name, "i4") for name in ("ptx_line", "line", "width", "spill", "parts")]
    + [(name, "u1") for name in ("pipe", "kind", "sets", "holds", "waits_for", "pending", "role")]
    + [
        (name, "?")
        for name in (
            "is_access",
            "is_conditional",
            "is_async",
            "skips_l1",
            "is_last_use",
            "combines",
            "is_shared",
            "is_local",
            "is_double",
        )
    ],
    align=True,
)


@functools.lru_cache(maxsize=32)
def instruction_table(code: CodeMap, program: Program, pipes: Pipes) -> NDArray[Any]:
    origins = origins_by_line(program)
    roles = {
        s.origin.ptx_line: role for s in program.steps if s.origin and (role := phases.role(s))
    }
    widths = {s.origin.ptx_line: s.fields["width"] for s in reversed(program.sites) if s.origin}
    rows, line, spills = [], 0, 0
    for before, one in itertools.pairwise([code.code[-1], *code.code]):
        origin = origins.get(one.ptx_line)
        line = origin.line if origin else line
        row = _row(one, origin, pipes, is_turing=program.kernel.arch == "sm_75")
        row |= {"line": line, "width": widths.get(one.ptx_line, 4)}
        row["width"] = shared_width(one.bits) or row["width"]
        row["width"] = access_width(one.bits) if row["is_local"] else row["width"]
        row["spill"] = 0
        if _is_spill(one, origin):
            spills += 1
            row |= {"spill": spills, "is_access": False}
        row |= {"slots": 1 + _SLOTS.get(row["pipe"], 0), "queue": _QUEUES.get(row["pipe"], 0)}
        read = {*one.sources.values()}
        row |= {"reads": _by_bank(read), "fresh_reads": _by_bank(read - before.kept_sources)}
        if one.name == "HMMA":
            row["slots"] = _MMA_SLOTS * min(row["cycles"] / pipes.tensor_cycles, 1)
        row |= _asynchronous(one, roles.get(one.ptx_line, 0))
        row["combines"] = one.ptx_line in code.combined
        rows.append(tuple(row[name] for name in INSTRUCTION.names or ()))
    return np.array(rows, INSTRUCTION)


def _row(
    one: MachineInstruction, origin: Instruction | None, pipes: Pipes, is_turing: bool
) -> dict[str, Any]:
    pipe, cycles, latency = _costs(pipes).get(one.name, (INTEGER, pipes.integer_cycles, 4))
    kind, modifiers = _KINDS.get(one.name, PLAIN), set(origin.modifiers if origin else ())
    is_access = kind in (LOAD, STORE, ATOMIC, RETRIED) and one.field(12, 4) != _NEVER
    if origin and origin.opcode in ("atom", "red"):
        is_access &= kind != LOAD  # the first guess of a compare-and-swap loop
        kind = ATOMIC if kind == RETRIED and "cas" in modifiers else kind
    if kind == FENCE and not {"cta", "proxy"}.isdisjoint(modifiers):
        kind = BLOCK_FENCE
    if one.name == "HMMA":
        cycles = (
            pipes.half_tensor_cycles if "f16" in modifiers and "f32" not in modifiers else cycles
        )
        if is_turing or modifiers & {"m16n8k4", "m16n16k8"} or {"m16n8k8", "f16"} <= modifiers:
            cycles /= 2
    return {
        "cycles": cycles,
        "latency": latency,
        "stall": max(one.stall, 1),
        "ptx_line": one.ptx_line,
        "pipe": pipe,
        "kind": kind,
        "sets": one.field(44, 3) if kind == AWAIT else one.sets,
        "holds": one.holds,
        "waits_for": one.waits_for,
        "pending": one.field(38, 6) if kind == AWAIT else 0,
        "is_access": is_access,
        "is_conditional": one.is_conditional or one.name == "LDGSTS",
        "is_async": one.name in ("LDGSTS", "ARRIVES"),
        "is_shared": one.name in ("LDS", "LDSM", "STS", "ATOMS", "ATOMS.CAS", "SHFL"),
        "is_local": one.name in ("LDL", "STL"),
        "is_double": pipe == FP64 or one.name.endswith(".64"),
        "skips_l1": bool(modifiers & _PAST_L1),
        "is_last_use": one.name == "LDL" and one.field(84, 3) == 3,
        # The executor loads a `wmma` fragment one matrix at a time.
        "parts": 1 << one.field(72, 2) if one.name == "LDSM" and "load" in modifiers else 1,
    }


def _asynchronous(one: MachineInstruction, role: int) -> dict[str, Any]:
    """The fields of what goes on beside its warp, or waits for that. `role` is its PTX line's."""
    row: dict[str, Any] = {"operand_cycles": 0, "role": role * (one.name in _SIGNALLING)}
    if one.name == "HGMMA":
        # Each of the four warps has 16 rows of A, and its scheduler's tensor core does 32 bytes of
        # K for two columns in a cycle. Shared memory gives 128 bytes, and B only once for all four.
        columns, is_a_shared, ends_group = Product.of(one)
        row |= {"cycles": columns / 2, "operand_cycles": (columns / 4 + 16 * is_a_shared) / 4}
        row |= {"sets": _WGMMA_BOARD} if ends_group else {}
    elif one.name == "WARPGROUP.DEPBAR":
        row |= {"sets": _WGMMA_BOARD, "pending": one.field(72, 3)}
    elif one.name == "UBLKCP":
        row |= {"is_access": True, "width": state.CHUNK_BYTES}
    elif one.name == "BAR" and role:
        row |= {"kind": NUMBERED_BARRIER}
    elif one.name == "SYNCS.PHASECHK":  # a test that fails is not logged
        row |= {"is_conditional": True}
    return row


def _is_spill(one: MachineInstruction, origin: Instruction | None) -> bool:
    """The assembler adds these for lack of registers, so the executor never sees them."""
    if one.name not in ("LDL", "STL"):
        return False
    is_access = origin is not None and origin.opcode == one.name[:2].lower()
    return not (
        origin and is_access and {"global", "shared", "const", "param"}.isdisjoint(origin.modifiers)
    )


def spill_requests(code: CodeMap, table: NDArray[Any], lines: NDArray[np.int64]) -> NDArray[Any]:
    """A request for each spill, the last one first. Their lines go at the end of `lines`."""
    entries, first = np.zeros(table["spill"].max(), request_log.ENTRY), len(lines)
    for number in np.flatnonzero(table["spill"]):
        first, entry = first - 1, entries[-table["spill"][number]]
        word = code.code[number].field(40, 24) // 4  # in the thread's frame
        lines[first] = word << request_log.LINE_SHIFT | request_log.SECTORS
        entry["first"], entry["space"], entry["lanes"] = first, state.LOCAL, state.LANES
        entry["lines"] = entry["cycles"] = 1
    return entries


def _by_bank(registers: set[int]) -> list[int]:
    """Registers lie in two banks, and each gives one in a cycle."""
    return [sum(number % 2 == bank for number in registers) for bank in (0, 1)]
