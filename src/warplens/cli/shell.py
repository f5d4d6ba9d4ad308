"""Run a command, or else a shell, in which nvcc and the CUDA runtime library are Warplens's.

A project builds there with its own Makefile or CMakeLists.txt. Each time that one of its programs
runs, the kernels are X-rayed, a summary goes to standard error, and the exit status is that of
`warplens run`. With a GPU, programs are built by NVIDIA's nvcc and run on the card.
"""

import argparse
import os
import shlex
import signal
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from warplens.errors import WarplensError
from warplens.gpu import card_choice, driver
from warplens.programs import command_line, toolkit


def configure(parser: argparse.ArgumentParser) -> None:
    command_line.add_xray_option(parser)
    parser.add_argument(
        "command", nargs=argparse.REMAINDER, metavar="COMMAND ...", help="such as make"
    )


def main(args: argparse.Namespace) -> int:
    has_gpu = not args.xray and driver.asked_for() != "cpu" and driver.in_use()[0] is not None
    variables = toolkit.variables(has_gpu, args.xray is not False)
    if (card := card_choice.named_card()) and card.profile:  # a build may change folders
        variables[card_choice.CARD_VARIABLE] = str(card.profile)
    words = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not words:
        words = _shell(variables)
        where = "GPU" if has_gpu else "executor"
        print(f"In this shell, nvcc builds for the {where}. `exit` leaves it.", file=sys.stderr)
    become(words, os.environ | variables)


def become(words: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    """This process turns into that command."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and so would its heir
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(words[0], list(words), environment)
    except OSError as error:
        advice = ""
        if not os.path.lexists(words[0]) and {" ", "="} & {*words[0]}:
            advice = " For a line as you would type it, use `warplens shell sh -c 'LINE'`."
        elif os.sep not in words[0] and Path(words[0]).is_file():
            advice = f" For the file in this folder, write ./{words[0]}."
        raise WarplensError(f"Cannot run {words[0]}: {error.strerror}.{advice}") from None


def _shell(variables: dict[str, str]) -> list[str]:
    """A .bashrc often puts a toolkit first on PATH, so bash gets the variables again after it."""
    shell = os.environ.get("SHELL") or "/bin/sh"
    if Path(shell).name != "bash":
        return [shell]
    ours = variables["PATH"].partition(os.pathsep)[0]
    lines = [
        "[ -f ~/.bashrc ] && . ~/.bashrc",
        *(f"export {name}={shlex.quote(variables[name])}" for name in variables if name != "PATH"),
        f'PATH={shlex.quote(ours)}:$PATH PS1="(warplens) $PS1"',
    ]
    script = os.memfd_create("bashrc", 0)
    os.write(script, os.fsencode("\n".join(lines)))
    return [shell, "--rcfile", f"/proc/self/fd/{script}"]
