"""Measure this machine's GPU, and write its profile for the time model.

It runs microbenchmarks, so nothing else should use the GPU meanwhile. The profile goes beside the
recordings, and is handed out as they are: with it, a machine that has no GPU predicts for this one.
"""

import argparse
import json
import os
import re
import time
from pathlib import Path

from warplens import cards, course_folder, json_files
from warplens.errors import WarplensError

_USUAL_SHARES = 0.6, 1.05  # of the bandwidth that the driver reports


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--to",
        type=Path,
        metavar="FOLDER",
        help="default: WARPLENS_RECORDINGS; else chapters/recorded, or with no chapters, recorded",
    )
    parser.add_argument(
        "--results", type=Path, metavar="FILE", help="also write each microbenchmark's result"
    )
    parser.add_argument("--replace", action="store_true", help="write over files that exist")


def main(args: argparse.Namespace) -> int:
    from warplens.calibration import profile, runner
    from warplens.gpu.job import current_gpu

    start, device = time.monotonic(), current_gpu()
    card = device.card
    if not card.has_time_model:
        raise WarplensError(f"The {card.name} is {card.arch}, and the time model starts at sm_75.")
    stem = re.sub(r"[^a-z0-9]+", "-", card.name.lower()).strip("-")
    path = (args.to or course_folder.profile_folder()) / f"{stem}{cards.SUFFIX}"
    if args.results and args.results.resolve().parent == path.resolve().parent:
        raise WarplensError(
            f"{path.parent} is for profiles and recordings. Give --results a file elsewhere."
        )
    for target in filter(None, (path, args.results)):
        _refuse_to_overwrite(target, args.replace)
    print(f"Measuring the {card.name}.", flush=True)
    results = runner.run(device)
    if args.results:
        _refuse_to_overwrite(args.results, args.replace)
        text = json.dumps({"card": card.name, "figures": results}, indent=1)
        json_files.write_text(args.results, f"{text}\n")
    figures = profile.derive(results, card, device.memory_bytes)
    _refuse_to_overwrite(path, args.replace)
    memory = cards.Figure(device.memory_bytes, "the driver")
    cards.write_card(path, card, {"memory_bytes": memory, **figures})
    print(*_summary(card, figures), sep="\n")
    print(f"Wrote {len(figures)} figures to {path}, in {time.monotonic() - start:.0f} s.")
    return 0


def _refuse_to_overwrite(path: Path, is_allowed: bool) -> None:
    if os.path.lexists(path) and not is_allowed:
        raise WarplensError(f"{path} exists. Move it away, or add --replace.")


def _summary(card: cards.Card, figures: dict[str, cards.Figure]) -> list[str]:
    shown = {
        "running_ghz": "Clock: {:.2f} GHz",
        "dram_read_gbs": "Reading from DRAM: {:,.0f} GB/s",
        "l2_latency_ns": "Latency of L2: {:.0f} ns",
        "launch_us": "A launch: {:.1f} µs",
    }
    lines = [text.format(figures[name].value) for name, text in shown.items() if name in figures]
    read, (least, most) = figures.get("dram_read_gbs"), _USUAL_SHARES
    if not (read and least * card.bandwidth_gbs <= read.value <= most * card.bandwidth_gbs):
        lines.append(
            f"The driver promises {card.bandwidth_gbs:,.0f} GB/s. If another program used the GPU "
            "meanwhile, or it ran on a battery, calibrate again."
        )
    return lines
