"""A kernel's machine instructions from sm_75 on: what each is, what it waits for, and its PTX line.

The assembler does the scheduling. Each instruction says how many cycles must pass before the next,
which scoreboards it sets, and which it waits for, so dependences need no decoding. nvdisasm would
name the instructions, but takes 0.6 s to start; a test holds `OPCODES` to it.
"""

import functools
import io
import struct
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from elftools.dwarf.lineprogram import LineProgram
from elftools.dwarf.structs import DWARFStructs
from elftools.elf.elffile import ELFFile

INSTRUCTION_BYTES = 16
_LINE_TABLE = ".nv_debug_line_sass"  # a DWARF line program whose "source" is the PTX
_SET_ADDRESS = 2  # DW_LNE_set_address, which pyelftools spells differently by version
# LDS and STS in the low 9 bits, and their width in bits 73 to 75.
_SHARED_OPCODES = (0x184, 0x188)
_WIDTHS = (1, 1, 2, 2, 4, 8, 16, 16)
NO_SCOREBOARD = _ALWAYS = 7
# By the low 9 bits. What is not here is plain integer or logic work.
OPCODES = {
    int(code, 16): name
    for name, _, codes in (
        entry.partition(":")
        for entry in """
        MOV:2 SEL:7 FSEL:8 FMNMX:9 FSETP:b ISETP:c IADD3:10 LOP3:12 SHF:19 VIADD:36 VIMNMX:48
        IMNMX:17
        FMUL:20 FADD:21 FFMA:23 IMAD:24 IMAD.WIDE:25 IMAD.HI:27 IDP:26 HADD2:30 HFMA2:31,35 HMUL2:32
        DMUL:28 DADD:29 DSETP:2a DFMA:2b HMMA:3c I2FP:45 VOTE:6
        FLO:100 BREV:101 FCHK:102 F2I:105 I2F:106 FRND:107 MUFU:108 POPC:109
        F2F.64:110 F2I.64:111 I2F.64:112 FRND.64:113
        NOP:118 S2R:119 S2UR:1c3 DEPBAR:11a BAR:11d BSYNC:141 BSSY:145 WARPSYNC:148
        CALL.ABS:143 CALL:144 BRA:147 BRX:149 EXIT:14d RET:150
        LD:180 LDG:181 LDC:182 LDL:183 LDS:184 LDSM:3b MOVM:3a LDGSTS:1ae LDGDEPBAR:1af
        ST:185 STG:186 STL:187 STS:188 SHFL:189 MATCH:1a1 REDUX:1c4 MEMBAR:192
        ATOM:18b,18a,1a2 ATOMS:18c ATOMS.CAS:18d REDG:18e,1a6 ATOMG:1a3,1a8,1a9
        HGMMA:1f0 WARPGROUP:1c5 SYNCS:1a7 ARRIVES:1b0 UBLKCP:1ba
        """.split()  # noqa: SIM905
    )
    for code in codes.split(",")
}
_OPERANDS = {
    name: count
    for names, count in {
        "FFMA DFMA HFMA2 IMAD IMAD.WIDE IMAD.HI IDP IADD3 LOP3 SHF": 3,
        "FADD FMUL FMNMX FSETP FSEL DADD DMUL DSETP HADD2 HMUL2": 2,
        "ISETP SEL VIADD VIMNMX IMNMX other": 2,
        "MOV MUFU I2FP I2F F2I FRND": 1,
    }.items()
    for name in names.split()
}
_ZERO_REGISTER = 255
_TESTS_PHASE, _A_IN_REGISTERS = 2, 6  # forms, in bits 9 to 11, of SYNCS and of HGMMA
_UNIFORM = range(0x80, 0x100)  # done once for a whole warp


class MachineCode(NamedTuple):
    code: bytes
    ptx_lines: list[int]  # one for each instruction


class MachineInstruction(NamedTuple):
    name: str
    ptx_line: int
    is_conditional: bool
    target: int  # of a branch or a call: an instruction's number
    stall: int  # cycles before the warp's next instruction
    sets: int  # the scoreboard that waits for its result
    holds: int  # the scoreboard that waits until its operands have been read
    waits_for: int  # a set of scoreboards
    bits: int

    def field(self, start: int, length: int) -> int:
        return self.bits >> start & (1 << length) - 1

    @property
    def sources(self) -> dict[int, int]:
        """The registers that it computes with, by their place among its operands."""
        count, is_register = _OPERANDS.get(self.name, 0) * (self.bits > 0), self.field(9, 3) == 1
        used = count > 1, count > 0 and is_register, count > 2
        found = {at: self.field(start, 8) for at, start in enumerate((24, 32, 64)) if used[at]}
        return {at: number for at, number in found.items() if number != _ZERO_REGISTER}

    @property
    def kept_sources(self) -> set[int]:
        """Those that it leaves in the operand cache for the next instruction."""
        return {number for at, number in self.sources.items() if self.field(122 + at, 1)}


class Product(NamedTuple):
    """What an HGMMA does. In every type, it goes 32 bytes along K."""

    columns: int
    is_a_shared: bool
    ends_group: bool

    @classmethod
    def of(cls, one: MachineInstruction) -> "Product":
        is_a_shared = one.field(9, 3) != _A_IN_REGISTERS
        return cls(8 * one.field(53, 5) + 8, is_a_shared, one.field(84, 3) != NO_SCOREBOARD)

    @property
    def bits(self) -> int:
        form, board = _A_IN_REGISTERS * (not self.is_a_shared), _ALWAYS * (not self.ends_group)
        return form << 9 | self.columns // 8 - 1 << 53 | board << 84


@functools.lru_cache(maxsize=32)
def machine_code(cubin: bytes, symbol: str) -> MachineCode:
    elf: Any = ELFFile(io.BytesIO(cubin))
    home = elf.get_section_index(f".text.{symbol}")
    starts = _line_starts(cubin).get(home, {})
    code, lines, line = elf.get_section(home).data(), [], 0
    for address in range(0, len(code), INSTRUCTION_BYTES):
        lines.append(line := starts.get(address, line))
    return MachineCode(code, lines)


def shared_widths(cubin: bytes, symbol: str) -> dict[int, list[int]]:
    """For each PTX line, the bytes of each shared load or store that it became in this kernel.

    Where it can prove the alignment, the assembler turns neighbouring PTX accesses into one of 8
    or 16 bytes. The first access of such a group gets the wide instruction, and the others none.
    """
    code, lines = machine_code(cubin, symbol)
    copies: dict[int, list[int]] = defaultdict(list)
    for line, (low, high) in zip(lines, struct.iter_unpack("<QQ", code), strict=True):
        if width := shared_width(high << 64 | low):
            copies[line].append(width)
    return dict(copies)


def shared_width(instruction: int) -> int:
    """The bytes for each lane, if it is a shared load or store; else 0."""
    return access_width(instruction) if instruction & 0x1FF in _SHARED_OPCODES else 0


def access_width(instruction: int) -> int:
    return _WIDTHS[instruction >> 73 & 7]


@functools.lru_cache(maxsize=4)
def _line_starts(cubin: bytes) -> dict[int, dict[int, int]]:
    """By section, and then by address. All of a program's kernels share one long table."""
    starts: dict[int, dict[int, int]] = defaultdict(dict)
    for section, address, line in _line_rows(ELFFile(io.BytesIO(cubin))):
        starts[section][address] = line
    return starts


def _line_rows(elf: Any) -> Iterator[tuple[int, int, int]]:
    """Yields (section, address, line). pyelftools cannot relocate for a GPU, so we do."""
    symbols, structs = elf.get_section_by_name(".symtab"), DWARFStructs(True, 32, 8)
    sections = (elf.get_section_by_name(f".{kind}{_LINE_TABLE}") for kind in ("rel", "rela"))
    relocations = [one for found in sections if found for one in found.iter_relocations()]
    pending = iter(sorted(relocations, key=lambda relocation: relocation["r_offset"]))
    table = elf.get_section_by_name(_LINE_TABLE).data()
    stream, start, section, base = io.BytesIO(table), 0, 0, 0
    while start < len(table):
        stream.seek(start)
        header = structs.Dwarf_lineprog_header.parse_stream(stream)
        start += structs.initial_length_field_size() + header["unit_length"]
        for entry in LineProgram(header, stream, structs, stream.tell(), start).get_entries():
            if entry.is_extended and entry.command == _SET_ADDRESS:
                relocation = next(pending)
                symbol = symbols.get_symbol(relocation["r_info_sym"])
                section = symbol["st_shndx"]
                base = symbol["st_value"]  # before sm_90, the addend is the address itself
                base += relocation["r_addend"] - entry.args[0] if relocation.is_RELA() else 0
            elif entry.state and not entry.state.end_sequence:
                yield section, base + entry.state.address, entry.state.line


def decode(cubin: bytes, symbol: str, arch: str = "sm_90") -> list[MachineInstruction]:
    code, lines = machine_code(cubin, symbol)
    words, is_older = struct.iter_unpack("<QQ", code), int(arch[3:].rstrip("af")) < 90
    return [
        _instruction(number, high << 64 | low, line, is_older)
        for number, (line, (low, high)) in enumerate(zip(lines, words, strict=True))
    ]


def _instruction(number: int, bits: int, ptx_line: int, is_older: bool) -> MachineInstruction:
    name = OPCODES.get(bits & 0x1FF, "uniform" if bits & 0x1FF in _UNIFORM else "other")
    if name == "WARPGROUP" and bits >> 47 & 1:
        name = "WARPGROUP.DEPBAR"
    elif name == "SYNCS" and bits >> 9 & 7 == _TESTS_PHASE:
        name = "SYNCS.PHASECHK"
    is_conditional, target = bits >> 12 & 15 != _ALWAYS, 0
    if name in ("BRA", "EXIT"):  # these can test a second predicate, or for divergence
        is_conditional |= bits >> 87 & 15 != _ALWAYS or name == "BRA" and bits >> 32 & 3 != 0
    if name in ("BRA", "CALL"):
        words = bits >> 34 & (1 << 48) - 1
        words -= words >> 47 << 48
        words = words if is_older else words << 8 | bits >> 16 & 255
        target = number + 1 + 4 * words // INSTRUCTION_BYTES
    control = bits >> 105
    scoreboards = control >> 5 & 7, control >> 8 & 7, control >> 11 & 63
    return MachineInstruction(
        name, ptx_line, is_conditional, target, control & 15, *scoreboards, bits
    )
