"""What the assembler would make of PTX, where there is none: registers and instructions."""

import functools
import re
from collections import Counter

from warplens.isa import parser
from warplens.isa.control_flow import BasicBlock, basic_blocks, reads, writes
from warplens.isa.ptx import entry
from warplens.isa.syntax import Function, Register

_MOST, _PER_SM = 255, 65_536
_RESERVED = 6  # the stack pointer, two that are never used, and a few temporaries
_FULL_OCCUPANCY = 32  # the assembler hoists loads freely up to here
_SQUEEZED = 36  # and makes do with that many, if few more are alive

# The first pattern that matches decides. The first name stands for the PTX instruction itself.
_BECOMES = {
    r"mov|cvta|(ld|st)\.param|cvt\.[su]64\.u32|cvt\.[su]32\.[su]64|pragma|not\.pred": "",
    r"(neg|abs)\..*f(32|64)|(and|or|xor)\.pred|prefetch|nanosleep|trap": "",
    r"(ld|ldu)\.const": "LDC",
    r"ld\..*shared": "LDS",
    r"ld\..*local": "LDL",
    r"ldmatrix|wmma\.load": "LDSM",
    r"ld|ldu": "LDG",
    r"st\..*shared": "STS",
    r"st\..*local": "STL",
    r"st\.|wmma\.store": "STG",
    r"(atom|red)\..*shared.*add.*(f32|f64|64)": "ATOMS.CAS LDS FADD ISETP",
    r"(atom|red)\..*shared": "ATOMS",
    r"(atom|red)\.": "ATOMG",
    r"cp\.async\.c[ag]": "LDGSTS",
    r"cp\.async\.mbarrier": "ARRIVES",
    r"cp\.async\.bulk\.shared": "UBLKCP",
    r"mbarrier\.(try|test)_wait": "SYNCS.PHASECHK",
    r"mbarrier": "SYNCS",
    r"wgmma\.mma_async": "HGMMA",
    r"wgmma\.wait": "WARPGROUP.DEPBAR",
    r"wgmma": "WARPGROUP",
    r"cp\.async\.commit": "LDGDEPBAR",
    r"cp\.async\.wait": "DEPBAR",
    r"bar\.warp": "WARPSYNC",
    r"bar|barrier": "BAR",
    r"membar|fence": "MEMBAR",
    r"shfl": "SHFL",
    r"vote|activemask": "VOTE",
    r"redux|match": "REDUX",
    r"mma": "HMMA",
    r"wmma\.mma": "HMMA HMMA",
    r"(fma|mad|add|sub|mul)\..*f64": "DFMA",
    r"(fma|mad|add|sub|mul)\..*f32": "FFMA",
    r"(fma|add|sub|mul)\..*f16": "HFMA2",
    r"(setp|min|max)\..*f64": "DSETP",
    r"(div|rcp|sqrt|rsqrt)\..*f64": "MUFU" + " DFMA" * 8 + " FSETP",
    r"div\.r[nzmp].*f32": "MUFU FCHK" + " FFMA" * 5 + " BSSY BSYNC",
    r"(rcp|sqrt)\.r[nzmp].*f32": "MUFU IADD3 ISETP" + " FFMA" * 3 + " BSSY BSYNC",
    r"(div|rcp|sqrt|rsqrt|sin|cos|ex2|lg2|tanh)\..*f(16|32)": "MUFU FFMA",
    r"(div|rem)\..64": "I2F MUFU F2I" + " IMAD.WIDE IADD3 IADD3 IMAD ISETP" * 10,
    r"div|rem": "I2F MUFU F2I IMAD IMAD.HI IMAD.HI IMAD" + " IADD3 ISETP" * 4,
    r"(mul|mad)\.wide": "IMAD.WIDE",
    r"(mul|mad)\.hi": "IMAD.HI",
    r"(mul|mad)\..*64": "IMAD.WIDE IMAD IMAD",
    r"mul|mad": "IMAD",
    r"cvt\..*f64": "F2F.64",
    r"cvt\..*[su](8|16|32|64)\.f32|cvt\.r.i\.|popc|clz|brev|bfind": "F2I",
    r"setp\..*64": "ISETP IADD3",
    r"(add|sub|selp|and|or|xor|shl|shr|min|max)\..*64": "IADD3 IMAD",
    r"add|sub": "IADD3",
    r"and|or|xor|shl|shr": "LOP3",
    r"setp": "ISETP",
    r"": "SEL",
}


def estimate_registers(ptx: str, symbol: str) -> int:
    """The most values that are alive at once, and room for the loads that will be in flight."""
    function = parser.parse(ptx, "").functions[symbol]
    blocks, free = basic_blocks(function), _uniform(function)
    alive = _alive_at_ends(blocks)
    most = loads = 0
    for block in blocks:
        now = alive[block] - free
        words = sum(map(_words, now))
        for instruction in reversed(block.instructions):
            ended, needed = now & set(writes(instruction)), set(reads(instruction)) - free
            now -= ended
            words += sum(map(_words, needed - now)) - sum(map(_words, ended))
            now |= needed
            most = max(most, words)
        loaded = (r for one in block.instructions if one.opcode == "ld" for r in writes(one))
        loads = max(loads, sum(_words(register) for register in loaded if register not in free))
    count = max(most + _RESERVED, min(most + _RESERVED + loads, _FULL_OCCUPANCY))
    count = _FULL_OCCUPANCY if _FULL_OCCUPANCY < count <= _SQUEEZED else count
    return min(count + count % 2, _allowed(ptx, symbol))


def _words(register: Register) -> int:
    return 0 if register.size == 1 else -(-register.size // 4)


def _uniform(function: Function) -> set[Register]:
    """Values that come from parameters and constants alone. A warp keeps those apart."""
    instructions = [one for block in basic_blocks(function) for one in block.instructions]
    times = Counter(register for one in instructions for register in writes(one))
    found: set[Register] = set()
    for one in instructions:
        is_fixed = "param" in one.name or "const" in one.name
        is_own = one.opcode in ("atom", "shfl") or one.opcode == "ld" and not is_fixed
        is_own |= bool(re.search(r"%(tid|laneid)", str(one.operands)))
        if not is_own and found.issuperset(reads(one)):
            found |= {register for register in writes(one) if times[register] == 1}
    return found


def _alive_at_ends(blocks: list[BasicBlock]) -> dict[BasicBlock, set[Register]]:
    needs: dict[BasicBlock, set[Register]] = {block: set() for block in blocks}
    sets: dict[BasicBlock, set[Register]] = {block: set() for block in blocks}
    for block in blocks:
        for one in block.instructions:
            needs[block] |= set(reads(one)) - sets[block]
            sets[block] |= set(writes(one))
    ends: dict[BasicBlock, set[Register]] = {block: set() for block in blocks}
    is_changing = True
    while is_changing:
        is_changing = False
        for block in reversed(blocks):
            wanted = set[Register]().union(
                *(needs[to] | ends[to] - sets[to] for to in block.successors)
            )
            is_changing |= wanted != ends[block]
            ends[block] = wanted
    return ends


def _allowed(ptx: str, symbol: str) -> int:
    """By `__launch_bounds__` or `__maxnreg__`."""
    said = entry(ptx, symbol).bounds
    threads = max(said.get("maxntid", 0), 32) * said.get("minnctapersm", 1)
    return min(_MOST, said.get("maxnreg", _MOST), _PER_SM // threads // 8 * 8)


@functools.cache
def likely_names(ptx_name: str) -> list[str]:
    """The machine instructions that a PTX instruction usually becomes."""
    return next(names.split() for pattern, names in _BECOMES.items() if re.match(pattern, ptx_name))
