"""Running a whole program on the GPU or with its kernels on the executor."""

import contextlib
import dataclasses
import io
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from warplens import confinement, limits, progress_bar, temporary
from warplens.cards import H100
from warplens.causes import Cause, Lines
from warplens.errors import LimitError, UnsupportedError, WarplensError
from warplens.programs import executable
from warplens.programs.command_line import Command
from warplens.programs.host_process import HostLines, HostProcess, ProgramEnded, Write
from warplens.programs.summary import ProgramReport
from warplens.runtime import backend
from warplens.times import Time

CELL_NAME = "cell.cu"
_BAR_SECONDS = 2.0


@confinement.untrusted
def run_program(
    command: Command,
    outputs: tuple[Write, Write] | None = None,
    stdin: IO[Any] | int | None = None,
    cell: str | None = None,
    bar: progress_bar.Factory = progress_bar.bar,
) -> ProgramReport:
    """The report holds the program's output, which `outputs` also get as it comes.

    `cell` is the text of a main file that is not on disk. Its headers are in the working folder.
    """
    gpu = backend.current().device if not command.xray else None
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(temporary.folder())
        if cell is not None:
            (main := folder / "cell" / CELL_NAME).parent.mkdir()
            main.write_text(cell, encoding="utf-8")
            command = dataclasses.replace(
                command, files=[main, *command.files], include=[Path(), *command.include]
            )
        if command.stdin:
            try:
                stdin = stack.enter_context(command.stdin.open("rb"))
            except OSError as error:
                raise WarplensError(f"Cannot read {command.stdin}: {error.strerror}.") from None
        built = executable.build(command, folder, gpu.card.arch if gpu else None)
        streams = [_Output(write) for write in outputs or (None, None)]
        argv = [f"./{Path(built.name).stem}", *command.arguments]
        is_xray = not gpu and command.xray is not False
        writers = streams[0].write, streams[1].write
        try:
            report = run_built(built, argv, gpu.name if gpu else None, is_xray, stdin, writers, bar)
        except PermissionError as error:
            if error.filename != built.path:
                raise
            raise WarplensError(
                f"Programs may not be run from {folder.parent}. Set TMPDIR to another folder."
            ) from None
        report.advice[:0] = built.warnings
        report.stdout, report.stderr = (output.kept.getvalue() for output in streams)
        return report


def run_built(
    built: executable.Executable,
    argv: Sequence[str],
    gpu_name: str | None,
    is_xray: bool,
    stdin: IO[Any] | int | None = None,
    outputs: tuple[Write, Write] | None = None,
    bar: progress_bar.Factory = progress_bar.bar,
) -> ProgramReport:
    """Without `outputs`, the program writes to this process's own."""
    report = ProgramReport(built.name, built.source, gpu_name or "executor", is_xray)
    report.notices += built.notices
    with HostProcess(built.path, argv, stdin, outputs) as host:
        if gpu_name or _serve(host, built, report, bar):
            report.exit_status = host.wait()
        if host.has_crashed and not (gpu_name or report.findings):
            message = "The host code crashed, and its stack was too damaged to show where."
            report.findings.append(Lines(report.files).finding(Cause.DAMAGED_STACK, [], message))
    return report


def limited(write: Write, most: int) -> Write:
    """An endless loop that prints must not fill the memory, or the notebook."""
    room = most

    def write_if_room(text: str) -> None:
        nonlocal room
        if room > 0:
            cut = f"\n[cut off at {most:,} characters]\n" if len(text) >= room else ""
            write(text[:room] + cut)
            room -= len(text)

    return write_if_room


class _Output:
    """What a program writes to one of its streams: passed on, and kept."""

    def __init__(self, pass_on: Write | None) -> None:
        self.kept = io.StringIO(newline="")
        self._pass_on, self._keep = pass_on, limited(self.kept.write, limits.PROGRAM_CHARACTERS)

    def write(self, text: str) -> None:
        if self._pass_on:
            self._pass_on(text)
        self._keep(text)


def _serve(
    host: HostProcess,
    built: executable.Executable,
    report: ProgramReport,
    bar: progress_bar.Factory,
) -> bool:
    """Answer the program's runtime calls. Returns whether it ended by itself."""
    # Importing these registers their calls, and loads Numba, which a run on a GPU can spare.
    from warplens.programs import allocations, clocks, copies, events, kernels, launches  # noqa: F401
    from warplens.programs.device import Device, ProgramStopped, add_once
    from warplens.programs.failed_calls import FailedCalls
    from warplens.programs.guard import Guard
    from warplens.programs.host_advice import HostAdvice
    from warplens.programs.libraries import blas_routines, calls, curand, nvtx  # noqa: F401
    from warplens.programs.races import Races
    from warplens.programs.streams import Streams
    from warplens.programs.unwritten import UnwrittenReads

    device, has_ended = Device(host, HostLines(built), report.is_xray), True
    device.streams, device.races = Streams(device), Races(device)
    device.guard, device.host_advice = Guard(device), HostAdvice(device)
    device.ranges, device.timers = nvtx.Ranges(device), clocks.Timers(device)
    device.memory, device.kernels = allocations.Memory(device), kernels.Kernels(device, built)
    device.failed_calls, device.unwritten = FailedCalls(device), UnwrittenReads(device)
    with _launch_progress(bar) as progress:
        device.launcher = launches.Launcher(device, progress)
        try:
            for asked in host.calls():
                host.finish(device.serve(asked))
        except ProgramEnded:
            pass
        except ProgramStopped:
            has_ended = False
        except (LimitError, UnsupportedError) as error:
            earlier = [f"Before that, {finding}" for finding in device.findings]
            raise type(error)("\n".join([str(error), *earlier])) from None

    device.memory.conclude()
    device.failed_calls.conclude()
    device.unwritten.conclude()
    device.timers.conclude()
    report.findings = device.findings
    for remark in (*device.advice, *device.host_advice, *copies.short_copies(device)):
        add_once(report.advice, remark)
    report.kernels = [one for one in device.launcher.summaries.values() if one.launches]
    report.library_calls, report.ranges = calls.summaries(device), device.ranges.conclude()
    report.notices += device.notices
    if (report.findings or report.advice) and (lost := device.lines.lost_files):
        report.notices.append(
            f"No line of {' or '.join(lost)} is named, because the source has moved or changed "
            "since it was compiled. Build the program again."
        )
    if device.printed and has_ended:
        report.notices.append(
            "A kernel's printf was lost, as on a GPU: the program ended without waiting for it. "
            "Call cudaDeviceSynchronize() after the launch."
        )
    if device.gave_times or (device.streams.timed_from and device.streams.log):
        report.notices.append(
            "The program's times, from events or a host clock, are predicted for "
            f"{device.card.with_article}, not measured. Only its host code counts as it ran on "
            "this CPU."
        )
    if device.streams.log and (report.is_xray or device.streams.is_timed):
        report.timeline, report.card = device.streams.timeline(), device.card.name
        if device.card != H100 and report.kernels:
            card, timings = device.card, device.timings
            time = Time.predicted(
                0, card.name, timings.usual_error, timings.is_checked, bool(card.profile)
            )
            report.notices.append(f"A kernel's time is {time.origin}.")
    return has_ended


@contextlib.contextmanager
def _launch_progress(bar: progress_bar.Factory) -> Iterator[Callable[[str], progress_bar.Advance]]:
    """One bar at a time. Launches too short for a bar of their own share one."""
    with contextlib.ExitStack() as stack:
        advance: progress_bar.Advance | None = None
        began = 0.0

        def start(label: str) -> progress_bar.Advance:
            nonlocal advance, began
            if not advance or time.monotonic() - began > _BAR_SECONDS:
                stack.close()
                advance, began = stack.enter_context(bar(label)), time.monotonic()
            return advance

        yield start
