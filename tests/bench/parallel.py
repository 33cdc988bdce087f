#!/usr/bin/env python3
"""Times each parallel plan on `base` in turn with PyTorch's FSDP2, and trains a billion weights.

    tests/bench/parallel.py --python PYTHON_WITH_TORCH [--rounds N] [plans] [billion]

Run it with nothing else running. `billion` needs 19 GiB of memory.
"""

from collections import defaultdict
from pathlib import Path

from training import (
    HERE,
    TUNED_MALLOC,
    Figures,
    argument_parser,
    measure_ddp,
    measure_hptrain,
    median_of,
)

TIMED = ["--zero=0", "--zero=1", "--zero=2", "--zero=3", "--mesh=tp=2", "--mesh=pp=2"]
FSDP = "--parallel=fsdp"
RECOMPUTE = "--recompute=full"
FOUR_EACH = "--global-batch=16"


def compare_plans(build: Path, python: str, rounds: int) -> None:
    found: dict[str, list[Figures]] = defaultdict(list)
    for _ in range(rounds):
        for flag in TIMED:
            found[flag].append(measure_hptrain(build, "base", flag))
        found[FSDP].append(measure_ddp(python, "base", TUNED_MALLOC, FSDP))
    plain = median_of(found[TIMED[0]], "step_ms")
    print("| Plan | Step | Against `--zero=0` | Peak RSS |\n|---|---|---|---|")
    for flag, figures in found.items():
        step = median_of(figures, "step_ms")
        untuned = [measure_ddp(python, "base", {}, FSDP)] if flag == FSDP else figures
        name = "PyTorch FSDP2" if flag == FSDP else f"`{flag}`"
        rss = median_of(untuned, "peak_rss_mib")
        print(f"| {name} | {step:.0f} ms | {step / plain - 1:+.0%} | {rss:.0f} MiB |", flush=True)


def compare_memory(build: Path, python: str) -> None:
    print("\n| Micro-batches a worker | `--zero=3 --recompute=full` | FSDP2, recomputed |")
    print("|---|---|---|")
    for count, flags in ((1, [RECOMPUTE]), (4, [RECOMPUTE, FOUR_EACH])):
        ours = measure_hptrain(build, "base", "--zero=3", "--steps=3", *flags)["peak_rss_mib"]
        theirs = measure_ddp(python, "base", {}, FSDP, "--steps=1", *flags)["peak_rss_mib"]
        print(f"| {count} | {ours:.0f} MiB | {theirs:.0f} MiB |", flush=True)


def train_billion(build: Path) -> None:
    flags = [f"--model={HERE / 'workloads/billion'}", "--micro-batch=1", "--steps=3", "--zero=3"]
    figures = measure_hptrain(build, "base", *flags, RECOMPUTE, workers=4)
    print(
        f"\nA billion weights on four workers: {figures['step_ms'] / 1000:.0f} s a step, "
        f"at most {figures['peak_rss_mib']:.0f} MiB each, "
        f"and the loss went from {figures['first_loss']:.2f} to {figures['last_loss']:.2f}"
    )


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("parts", nargs="*", default=["plans", "billion"])
    args = parser.parse_args()
    if "plans" in args.parts:
        compare_plans(args.build, args.python, args.rounds)
        compare_memory(args.build, args.python)
    if "billion" in args.parts:
        train_billion(args.build)


if __name__ == "__main__":
    main()
