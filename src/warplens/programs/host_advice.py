"""Calls that succeed, but hardly do what was meant.

The runtime gets only numbers, so how an argument was written is read from the call's line.
"""

import re
import struct
from collections.abc import Iterator

from warplens.causes import Cause
from warplens.programs.allocations import Block
from warplens.programs.device import Device
from warplens.report import Finding
from warplens.source.declarations import Variable
from warplens.source.statements import Call

_POINTER_BYTES, _VECTOR_BYTES = 8, 24
_USEFUL_BYTES = (0, 0x3F, 0x7F, 0x80, 0xFF)  # repeated, they give 0, -1 or a huge number
_FLOAT = re.compile(r"-? ?(\d+\.\d*(?:e[-+]?\d+)?|\.\d+(?:e[-+]?\d+)?|\d+e[-+]?\d+)f?", re.I)
_SIZEOF = re.compile(r"sizeof ?\(? ?((?:\w+(?:\.|->))*(\w+))")
_SIZEOF_POINTER_TYPE = re.compile(r"sizeof ?\( ?([\w ]+?) ?\*")


def _operands(call: Call) -> list[str]:
    """The destination and the source, less their casts."""
    return [re.sub(r"^\(.*?\) ?", "", one) for one in call.arguments[:2]]


class HostAdvice:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._said: dict[tuple[Cause, int], Finding] = {}
        self._if_wide: dict[int, tuple[Block, Finding]] = {}  # unless kernels take it as bytes

    def on_fill(self, block: Block, value: int) -> None:
        """`value` is the int that cudaMemset got."""
        device, byte = self._device, value & 0xFF
        call, place = self._call(), 2 if "2D" in device.current.name else 1
        given = call.arguments[place] if call and place < len(call.arguments) else ""
        variable, spelled = self._variable(given), self._spelled(given)
        literal = _FLOAT.fullmatch(spelled)
        is_float = bool(literal and float(literal[1])) or bool(
            value and variable and variable.specifiers & {"float", "double"}
        )
        as_int, as_float = (struct.unpack(code, bytes([byte] * 4))[0] for code in "if")
        is_cut = not -128 <= value <= 255 and value != as_int
        is_pattern = byte in _USEFUL_BYTES or spelled.lower().startswith(("0x", "'"))
        if is_pattern and not (is_float or is_cut):
            return
        message = (
            f"{device.caller} sets each byte to {byte}, and not each "
            f"element to `{given or value}`. "
            f"A float there is {as_float:.3g}, and an int {as_int:,}."
        )
        finding = device.finding(Cause.FILLED_BY_BYTE, message)
        if is_float or is_cut:
            self._said.setdefault((Cause.FILLED_BY_BYTE, device.line), finding)
        else:
            self._if_wide[device.line] = block, finding

    def on_size(self, block: Block, size: int) -> None:
        """A copy or a fill covers so many bytes of this block."""
        device, is_whole_variable = self._device, block.kind == "symbol" and block.size == size
        call = self._call() if size in (_POINTER_BYTES, _VECTOR_BYTES) else None
        if call is None or is_whole_variable:
            return
        for given in map(self._spelled, call.arguments[2:]):
            if slip := self._mismeasured(given, _operands(call), size):
                message = f"{device.caller} covers only {size} bytes, as {slip}."
                finding = device.finding(Cause.SIZE_OF_POINTER, message)
                self._said.setdefault((Cause.SIZE_OF_POINTER, device.line), finding)

    def _mismeasured(self, given: str, operands: list[str], size: int) -> str:
        """What is wrong with an argument, if it is the `sizeof` of a pointer or a vector."""
        if found := _SIZEOF_POINTER_TYPE.fullmatch(given):
            named = filter(None, map(self._variable, operands))
            arrays = [one for one in named if one.stars + len(one.extents) == 1]
            is_slip = any(one.specifiers >= set(found[1].split()) for one in arrays)
            is_slip &= not any(one.startswith("&") for one in operands)
            return f"`sizeof({found[1]}*)` is the size of a pointer" if is_slip else ""
        if not (found := _SIZEOF.fullmatch(given)):
            return ""
        name, variable = found[1], self._variable(found[2])
        if variable and "vector" in variable.specifiers and not variable.extents:
            is_slip = f"{name}.data()" in operands or f"&{name}[0]" in operands
            what = "the vector itself, without its elements"
        else:
            is_pointer = not variable or (variable.is_pointer and not variable.extents)
            is_slip, what = is_pointer and size == _POINTER_BYTES and name in operands, "a pointer"
        return f"`sizeof({name})` is the size of {what}" if is_slip else ""

    def on_host_side(self, role: str, size: int) -> None:
        """A copy that is given the `&` of a pointer or a vector overruns that variable."""
        device, call = self._device, self._call()
        if not call or any(_SIZEOF.fullmatch(self._spelled(one)) for one in call.arguments[2:]):
            return
        given = _operands(call)[role == "source"] if call.arguments[1:] else ""
        variable = self._variable(given[1:].strip()) if given.startswith("&") else None
        if not variable or variable.extents or variable.scope == "class":
            return
        if variable.stars:
            what, room, elements = "pointer", _POINTER_BYTES, variable.name
        elif "vector" in variable.specifiers and variable.has_template_arguments:
            what, room, elements = "vector", _VECTOR_BYTES, f"{variable.name}.data()"
        else:
            return
        if size > room:
            message = (
                f"{device.caller} covers {size:,} bytes, and its {role} `{given}` "
                f"is the {what} itself, which has only {room}."
            )
            device.find(Cause.COPY_AT_VARIABLE, message, elements=elements)

    def counts_elements(self, block: Block, size: int, line: int) -> bool:
        """Whether this line's copy has one byte per element, and no `sizeof` in its size."""
        if block.element_size < 2 or size * block.element_size != block.size:
            return False
        source = self._device.lines.source
        copies = [
            one for one in source.calls if one.line == line and one.name.startswith("cudaMem")
        ]
        words = set(re.findall(r"\w+", " ".join(" ".join(one.arguments[2:]) for one in copies)))
        values = [one.value for word in words if (one := self._variable(word, line))]
        values += [one.body for one in source.macros if one.name in words]
        written = [*(words or (source.words_on(line) if line else ())), *filter(None, values)]
        return not any("sizeof" in one for one in written)

    def __iter__(self) -> Iterator[Finding]:
        """Once the program has ended."""
        yield from self._said.values()
        yield from self._device.memory.leaks()
        yield from (finding for block, finding in self._if_wide.values() if block.element_size > 1)

    def _call(self) -> Call | None:
        """The current one as it is written, unless its line leaves doubt."""
        name = self._device.current.name
        calls = [one for one in self._device.calls_here() if one.name == name]
        return calls[0] if len(calls) == 1 else None

    def _variable(self, name: str, line: int = 0) -> Variable | None:
        """The declaration that this line sees, or else the current one. None for a parameter."""
        source, line = self._device.lines.source, line or self._device.line
        if not name.isidentifier():
            return None
        around = [one for one in source.functions if one.encloses(line)]
        if any(name in function.parameter_names for function in around):
            return None
        named = [one for one in source.variables if one.name == name]
        own = [one for one in named if one.function in around and one.line <= line]
        return next(reversed(own or [one for one in named if not one.function]), None)

    def _spelled(self, argument: str) -> str:
        """Without outer brackets; for a variable, its initialiser."""
        variable = self._variable(argument)
        return (variable and variable.value or argument).strip("() ")
