"""Hold the time model against the ladder's recorded products on Hopper's tensor cores.

python benchmarks/timing/hopper.py
"""

import json
from collections.abc import Iterator

import numpy as np

from warplens import course_folder
from warplens.bench import rungs
from warplens.measuring.measure import predict_plan
from warplens.problems.plan import Plan


def recorded() -> Iterator[tuple[Plan, float]]:
    path = course_folder.COURSE / "recorded" / "ladder.json"
    ladder = json.loads(path.read_text(encoding="utf-8"))["entries"][0]["data"]
    with_wgmma = {rung.name: rung for rung in rungs.GEMMS if rung.file.startswith("09")}
    for row in ladder["rows"]:
        if row["name"] in with_wgmma:
            yield with_wgmma[row["name"]].plan(N=row["size"]), row["time"]["median_ms"]
    for row in ladder["shapes"]:
        shape = row["M"], row["K"], row["N"]
        if shape not in rungs.THIN_SHAPES:  # those use no tensor cores
            yield rungs.plan_for(shape), row["time"]["median_ms"]


def main() -> None:
    ratios = []
    for plan, ms in recorded():
        ratios.append(predict_plan(plan, "H100").ms / ms)
        print(f"{ratios[-1]:5.2f}× {plan}", flush=True)
    median = np.median(np.maximum(ratios, np.reciprocal(ratios)))
    print(f"{len(ratios)} products: {min(ratios):.2f} to {max(ratios):.2f}, median {median:.2f}")


if __name__ == "__main__":
    main()
