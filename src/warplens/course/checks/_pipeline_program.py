"""Judging the host function of exercise 5.6, by calling it on data of our own."""

import subprocess
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from warplens import temporary
from warplens.course.checks._technique import constant
from warplens.errors import CompileError
from warplens.exercises import expect
from warplens.programs.command_line import Command
from warplens.programs.runner import run_program
from warplens.programs.streams import Stage
from warplens.programs.summary import ProgramReport
from warplens.runtime.kernel import Kernel
from warplens.source import Source

_SAMPLES = 800_000  # so that a chunk's copy outlasts the calls that enqueue the next chunk
_MOST_CHUNKS = 8
_UNORDERED = (
    "There is a race. These steps use the same samples, and nothing makes the later one wait:"
)

# It follows the student's code, so that their lines keep their numbers.
_CALLER = """
#undef main
#include <cstdio>
#include <cstdlib>
int main(int, char** words) {
    void (*function)(float*, float*, int) = amplify_all;
    int chunk = atoi(words[1]), all = atoi(words[2]);
    float *host, *device, *seen = (float*)malloc(4 * all);
    cudaMallocHost(&host, 4 * all);
    cudaMalloc(&device, 4 * all);
    for (int i = 0; i < all; ++i) host[i] = i + 1;
    function(host, device, chunk);
    for (int i = 0; i < all; ++i) seen[i] = host[i];
    FILE* out = fopen(words[3], "wb");
    fwrite(seen, 4, all, out);
    fclose(out);
}
"""


def expect_ordered_pipeline(answer: object) -> str:
    """Returns which stages overlap, as a sentence."""
    chunks = constant(answer, "CHUNKS")
    assert isinstance(answer, Kernel)
    expect.that(2 <= chunks <= _MOST_CHUNKS, f"Keep CHUNKS between 2 and {_MOST_CHUNKS}.")
    source, chunk = Source.of(answer.source).main_text, _SAMPLES // chunks
    report, samples = _run(source, chunk, chunk * chunks)

    if report.findings:
        first = report.findings[0]
        expect.that(
            first.kind != "race" or all(_is_in(source, line) for line in first.lines),
            "amplify_all returns while its work is still under way, so the caller reads `host` "
            "too early. The host must wait too.",
        )
        # The finding's own words would name the caller's lines, which the student cannot see.
        said = _UNORDERED if first.kind == "race" else first.in_words
        raise expect.WrongAnswer("\n".join([said, *report.quoted(first)]))
    expect.that(
        len(samples) == chunk * chunks and report.exit_status == 0,
        f"The program ended inside amplify_all. {report.stderr[-300:]}".rstrip(),
    )
    wrong = np.flatnonzero(samples != 2 * np.arange(1, len(samples) + 1))
    if wrong.size:
        raise expect.WrongAnswer(
            f"There is no race, but {wrong.size:,} samples do not arrive doubled. The first is in "
            f"chunk {wrong[0] // chunk}. Keep the copies and the launch, in their order."
        )
    stored = sum(kernel.totals.get("global_store_bytes", 0) for kernel in report.kernels)
    expect.that(stored >= samples.nbytes, "Every sample must be doubled by the kernel.")
    expect.that(
        _overlaps(report, Stage.COPY_IN),
        "The result is right, but each copy in now runs alone. Let a step wait only for the "
        "data that it needs, and the host only at the end.",
    )
    if _overlaps(report, Stage.KERNEL):
        return "Every step waits for its data, and the stages still overlap."
    return (
        "Every step waits for its data, and the copies in and out overlap. But the kernel runs "
        "alone. With events, the host need not wait for each chunk, and all three stages overlap."
    )


def _is_in(source: str, line: int) -> bool:
    return line <= source.count("\n") + 1


def _run(source: str, chunk: int, samples: int) -> tuple[ProgramReport, NDArray[np.float32]]:
    """On the executor, whatever the machine. Returns what the caller saw in `host`."""
    with temporary.folder() as folder:
        seen = Path(folder, "samples")
        seen.touch()
        arguments = [str(chunk), str(samples), str(seen)]
        command = Command([], define=["main=students_main"], arguments=arguments, xray=True)
        try:
            report = run_program(command, stdin=subprocess.DEVNULL, cell=source + _CALLER)
        except CompileError as error:
            if error.diagnostics and not _is_in(source, error.diagnostics[0].line):
                raise expect.WrongAnswer(
                    "Keep amplify_all's name and parameters: the check calls it."
                ) from None
            raise
        return report, np.fromfile(seen, np.float32)


def _overlaps(report: ProgramReport, stage: Stage) -> bool:
    spans = report.timeline.spans if report.timeline else ()
    return any(
        one.start_ms < other.end_ms and other.start_ms < one.end_ms
        for one in spans
        if one.stage == stage
        for other in spans
        if other.stage in {Stage.COPY_IN, Stage.KERNEL, Stage.COPY_OUT} - {stage}
    )
