"""Reading the compiler's log: its messages, beside the student's own lines."""

import re
from typing import NamedTuple

from warplens import limits
from warplens.compiler.interface import FILE_NAME
from warplens.compiler.reflection import MARK
from warplens.errors import Diagnostic
from warplens.source import Source, text

_MOST_MESSAGES = 5  # later errors mostly follow from the first
_MESSAGE = re.compile(  # as NVIDIA's compilers write it, or as g++ does
    r"^(?P<file>\S.*?)(?:\((?P<line>\d+)\)|:(?P<line_of_gcc>\d+)(?::\d+)?): "
    r"(?:fatal |catastrophic )?(?P<level>error|warning)[^:\n]*: "
    r"(?P<text>.*)(?P<rest>(?:\n[ \t].*)*)",
    re.MULTILINE,
)
_WITH_AXES = ("threadIdx", "blockIdx", "blockDim", "gridDim")
# How NVIDIA's compilers and clang say that an operand has the wrong type.
_MISMATCH = re.compile("operand|operator|conver|cast|must have|argument|subscript|matching")


class Message(NamedTuple):
    file: str
    line: int
    text: str
    rest: str  # the indented lines below it


def parse(log: str, level: str) -> list[Message]:
    """Each "error", or each "warning"."""
    return [
        Message(one["file"], int(one["line"] or one["line_of_gcc"]), one["text"], one["rest"])
        for one in _MESSAGE.finditer(log)
        if one["level"] == level
    ]


def messages(log: str, source: str, level: str) -> list[Diagnostic]:
    """The errors or the warnings, each with the line of the source that it is about."""
    files = Source.of(source)
    found: list[Diagnostic] = []
    for message in parse(log, level):
        if MARK in message.text or "warplens_::" in message.text:
            continue
        via = re.findall(rf"at line (\d+) of {FILE_NAME}", message.rest)
        number = message.line if message.file == FILE_NAME else int(via[-1]) if via else 0
        if not 0 < number <= len(files.lines):
            if level == "error":
                header = message.file.rpartition("/include/")[2]
                is_header = header not in (FILE_NAME, "prelude") and "nv_" not in header
                place = f"line {message.line} of <{header}>: " if is_header else ""
                found.append(Diagnostic(0, "", message.text, f"{place}error: {message.text}"))
            continue
        odd = text.odd_character(files.lines[number - 1][:200]) if level == "error" else ""
        if not (odd and any(odd in earlier.shown for earlier in found)):  # the rest follow from it
            at = files.location(number)
            shown = f"line {at}: {explained(message, level, files, number)}"
            found.append(Diagnostic(at.line, at.file, message.text, shown))
    return list(dict.fromkeys(found))


def explained(message: Message, level: str, source: Source, number: int) -> str:
    """Its words, any hint at the cause, and below them the line that it is about."""
    shown = source.lines[number - 1].rstrip()[:200]
    caret = re.match(rf"\n  {re.escape(shown)}\s*\n  (\s*\^)", message.rest)
    note = text.odd_character(shown) if level == "error" else ""
    if not note and message.text == 'expected a ";"' and caret:
        note = _line_left_open(source.text, number, shown[: len(caret[1]) - 1])
    if not note and level == "error" and _MISMATCH.search(message.text):
        note = _missing_axis(source, number)
    below = f"\n      | {caret[1]}" if caret else ""
    return f"{level}: {message.text}{note}\n{source.location(number).line:5} | {shown}{below}"


def _line_left_open(source: str, number: int, before_caret: str) -> str:
    """The compiler misses a semicolon only at the next word, which may be lines further down."""
    code = text.mask_directives(text.mask(source))
    above = "\n".join(code.split("\n")[: number - 1]).rstrip()
    if before_caret.strip() or not above or above.endswith((";", "{")):
        return ""
    return f" at the end of line {Source.of(source).location(len(above.splitlines()))}"


def _missing_axis(source: Source, number: int) -> str:
    bare = [name for name in _WITH_AXES if name in source.words_without_member_on(number)]
    if not bare:
        return ""
    names, fixed = (" and ".join(f"`{name}{axis}`" for name in bare) for axis in ("", ".x"))
    has = "has" if len(bare) == 1 else "each have"
    return f". {names} {has} three parts, x, y and z. Name one, as in {fixed}."


def blames_a_header(log: str) -> bool:
    """Whether an error lies in a library's header, and no line of the source led there."""
    return any(FILE_NAME not in one.file + one.rest for one in parse(log, "error"))


def first_few(errors: list[str]) -> str:
    more = len(errors) - _MOST_MESSAGES
    return "\n".join(errors[:_MOST_MESSAGES] + ([f"and {more} more."] if more > 0 else []))


def explain_failure(log: str, source: str) -> str:
    if errors := messages(log, source, "error"):
        return first_few([error.shown for error in errors])
    return explain_without_lines(log)


def explain_without_lines(log: str) -> str:
    if shared := re.search(r"too much shared data \((0x\w+) bytes", log):
        return (
            f"The kernel declares {int(shared[1], 16):,} bytes of shared memory; the limit for "
            f"static shared memory is {limits.STATIC_SHARED_BYTES:,} bytes per block."
        )
    failures = re.findall(r"^.*\b(?:error|fatal)\b.*$", log, re.MULTILINE)
    return first_few([*dict.fromkeys(failures)]) or log.strip() or "The compiler gave no reason."
