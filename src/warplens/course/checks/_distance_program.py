"""Judging the whole program of exercise 3.5, by calling its host function on data of our own."""

import random
import subprocess
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from warplens import temporary
from warplens.errors import CompileError
from warplens.exercises import expect
from warplens.programs.command_line import Command
from warplens.programs.runner import run_program
from warplens.programs.summary import ProgramReport
from warplens.runtime.kernel import Kernel, compiled
from warplens.source import Source, text

_SIZES = (64, 100, 37)
_SCALE = 0.5
_TOLERANCE = 1e-5

# It follows the student's code, so that their lines keep their numbers.
_CALLER = """
#undef main
#include <cstdio>
#include <cstdlib>
#include <cstring>
int main(int, char** paths) {
    void (*function)(const float*, const float*, float*, float, int) = distance_table;
    FILE *in = fopen(paths[1], "rb"), *out = fopen(paths[2], "wb");
    for (int n; fread(&n, 4, 1, in) == 1;) {
        float *x = (float*)malloc(4 * n), *y = (float*)malloc(4 * n), scale;
        float* table = (float*)memset(malloc(4 * n * n), 0xFF, 4 * n * n);
        if (!fread(&scale, 4, 1, in) || !fread(x, 4, n, in) || !fread(y, 4, n, in)) return 1;
        function(x, y, table, scale, n);
        fwrite(table, 4, n * n, out);
        fflush(out);
    }
}
"""

Floats = NDArray[np.float32]


def expect_right_program(answer: object) -> None:
    if not isinstance(answer, Kernel):
        raise expect.WrongAnswer(
            f"The answer must be what the %%cuda cell makes, not {type(answer).__name__}."
        )
    rng = np.random.default_rng(0)
    cases = [rng.uniform(-100, 100, (2, n)).astype(np.float32) for n in _SIZES]
    # Only the kernel learns this factor, so a table that the host worked out lacks it.
    mark = 2 ** random.randint(1, 24)
    report, tables = _run(_with_marked_kernels(answer, mark), cases)

    if report.findings:
        first = report.findings[0]
        raise expect.WrongAnswer("\n".join([first.in_words, *report.quoted(first)]))
    expect.that(
        len(tables) == len(cases) and report.exit_status == 0,
        f"The program ended inside distance_table. {report.stderr[-300:]}".rstrip(),
    )
    expect.that(report.kernels, "distance_table launches no kernel. The GPU must do the work.")
    for points, table in zip(cases, tables, strict=True):
        _expect_table(points, table, mark)


def _with_marked_kernels(kernel: Kernel, mark: int) -> str:
    """The cell, with each kernel's float parameter multiplied by `mark` as the kernel starts."""
    scalars = [
        parameter.name
        for parameter in compiled(kernel).parameters
        if not parameter.is_pointer and parameter.type.kind == "f"
    ]
    source, edits = Source.of(kernel.source).main_text, []
    expect.that(len(scalars) == 1 and scalars[0], "Keep the kernel's parameters as they were.")
    for function in Source.of(source).kernels:
        body = function.body_start
        for name, at in function.parameters:
            if name == scalars[0] and at is not None and body is not None:
                edits.append((at, at + len(name), "unmarked_"))
                edits.append((body, body, f" float {name} = unmarked_ * {mark};"))
    expect.that(edits, "Keep the kernel in the cell, with its parameters as they were.")
    return text.apply_edits(source, edits)


def _run(source: str, cases: list[Floats]) -> tuple[ProgramReport, list[Floats]]:
    """On the executor, whatever the machine. Returns the tables that the program got as far as."""
    with temporary.folder() as folder:
        given, made = Path(folder, "points"), Path(folder, "tables")
        given.write_bytes(
            b"".join(
                np.int32(points.shape[1]).tobytes()
                + np.float32(_SCALE).tobytes()
                + points.tobytes()
                for points in cases
            )
        )
        made.touch()
        command = Command(
            [], define=["main=students_main"], arguments=[str(given), str(made)], xray=True
        )
        try:
            report = run_program(command, stdin=subprocess.DEVNULL, cell=source + _CALLER)
        except CompileError as error:
            if error.diagnostics and error.diagnostics[0].line > source.count("\n") + 1:
                raise expect.WrongAnswer(
                    "Keep distance_table's name and parameters: the check calls it."
                ) from None
            raise
        values = np.fromfile(made, np.float32)
    sizes = [points.shape[1] for points in cases]
    parts = np.split(values, np.cumsum([n * n for n in sizes]))
    pairs = zip(parts, sizes, strict=False)
    return report, [part.reshape(n, n) for part, n in pairs if part.size == n * n]


def _expect_table(points: Floats, table: Floats, mark: int) -> None:
    wanted = _SCALE * np.hypot(*(points[:, :, None] - points[:, None, :]))
    wrong = ~np.isclose(table / mark, wanted, rtol=_TOLERANCE, atol=0)
    if not wrong.any():
        return
    expect.that(
        not np.isclose(table, wanted, rtol=_TOLERANCE, atol=0)[wrong].any(),
        "The host works out these distances itself. They must all come from the kernel.",
    )
    expect.that(
        not np.isnan(table).all(), "Nothing arrives in `table`. Copy the kernel's results back."
    )
    row, col = np.argwhere(wrong)[0]
    raise expect.WrongAnswer(
        f"No call fails, but with n = {len(table)}, {wrong.sum():,} of the {table.size:,} "
        f"distances are wrong or missing. The first is in row {row}, column {col}. "
        "Does a thread compute it, and do the copies cover it?"
    )
