#!/usr/bin/env python3
"""Measures what recompute and swap save and cost, beside torch.utils.checkpoint, and how close
--dry-run comes.

    tests/bench/recompute.py --python PYTHON_WITH_TORCH [--rounds N]

Activation memory is a worker's peak RSS less that of the same run on one token. Run it with
nothing else running.
"""

import re
import time
from pathlib import Path

from training import (
    TUNED_MALLOC,
    Figures,
    argument_parser,
    hptrain_flags,
    measure_ddp,
    measure_hptrain,
    median_of,
    run,
    workload_flags,
)

BATCH = ["--micro-batch=16", "--global-batch=32"]
ONE_TOKEN = ["--seq-len=1", "--micro-batch=1", "--global-batch=2"]
WAYS = {
    "none": "--recompute=none",
    "selective": "--recompute=selective",
    "full": "--recompute=full",
    "swap": "--swap=/var/tmp",
}
MIB = {"KiB": 1 / 1024, "MiB": 1, "GiB": 1024}

# Every large block goes back to the system when it is freed, so RSS shows what PyTorch needs.
FRUGAL_MALLOC = {"MALLOC_MMAP_THRESHOLD_": "65536"}


def print_rows(side: str, rounds: dict[str, list[Figures]], rss: Figures, floor: float) -> None:
    for way, figures in rounds.items():
        step = median_of(figures, "step_ms")
        slower = step / median_of(rounds["none"], "step_ms") - 1
        activations = rss[way] - floor
        print(
            f"| {side} | `{way}` | {step:.0f} ms | {slower:+.0%} | {rss[way]:.0f} MiB "
            f"| {activations:.0f} MiB | {(rss['none'] - floor) / activations:.2f}× |",
            flush=True,
        )


def compare(build: Path, python: str, round_count: int) -> None:
    ours: dict[str, list[Figures]] = {way: [] for way in WAYS}
    theirs: dict[str, list[Figures]] = {way: [] for way in WAYS if way != "swap"}
    for _ in range(round_count):
        for way, flag in WAYS.items():
            ours[way].append(measure_hptrain(build, "small", *BATCH, flag, "--steps=4"))
            if way in theirs:
                theirs[way].append(
                    measure_ddp(python, "small", TUNED_MALLOC, *BATCH, flag, "--steps=2")
                )

    def their_rss(*flags: str) -> float:
        return measure_ddp(python, "small", FRUGAL_MALLOC, *flags, "--steps=1")["peak_rss_mib"]

    print("| | Way | Step | Time | Peak RSS | Activations | Cut |\n|---|---|---|---|---|---|---|")
    our_rss = {way: median_of(figures, "peak_rss_mib") for way, figures in ours.items()}
    print_rows(
        "hptrain", ours, our_rss, measure_hptrain(build, "small", *ONE_TOKEN)["peak_rss_mib"]
    )
    rss = {way: their_rss(*BATCH, WAYS[way]) for way in theirs}
    print_rows("PyTorch", theirs, rss, their_rss(*ONE_TOKEN))


def check_dry_run(build: Path) -> None:
    print("\n| Run | `--dry-run` | Peak RSS | Off by | It took |\n|---|---|---|---|---|")
    runs = [
        ["small"],
        ["small", *BATCH],
        ["small", *BATCH, WAYS["full"]],
        ["base"],
        ["base", WAYS["full"]],
    ]
    for name, *flags in runs:
        command = [str(build / "bin/hptrain"), *hptrain_flags(*workload_flags(name, 0), *flags)]
        started = time.monotonic()
        table = run([*command, "--dry-run", "--mesh=dp=2"], {"HP_THREADS": "1"})
        seconds = time.monotonic() - started
        number, unit = re.findall(r"([\d.]+) (.iB)", table)[-2]  # the total, before the traffic
        estimate = float(number) * MIB[unit]
        measured = measure_hptrain(build, name, *flags, "--steps=3")["peak_rss_mib"]
        print(
            f"| `{' '.join([name, *flags])}` | {estimate:.0f} MiB | {measured:.0f} MiB "
            f"| {estimate / measured - 1:+.1%} | {seconds:.2f} s |",
            flush=True,
        )


def main() -> None:
    args = argument_parser(__doc__).parse_args()
    compare(args.build, args.python, args.rounds)
    check_dry_run(args.build)


if __name__ == "__main__":
    main()
