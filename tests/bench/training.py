#!/usr/bin/env python3
"""Times hptrain and PyTorch DDP in turn, each with two workers of one thread.

    tests/bench/training.py --python PYTHON_WITH_TORCH [--rounds N] [tiny] [small] [base]

Run it with nothing else running. Only the ratios mean anything.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
WARMUP_STEPS = 2  # as in torch_train.py

# Sequence length, micro-batch, global batch, and timed steps.
WORKLOADS = {"tiny": (64, 8, 16, 60), "small": (256, 4, 8, 8), "base": (128, 2, 4, 4)}

# These keep PyTorch's memory mapped, which makes it faster and its RSS larger.
TUNED_MALLOC = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(16 << 30)}

Figures = dict[str, float]


def workload_flags(name: str, extra_steps: int) -> list[str]:
    length, micro_batch, global_batch, steps = WORKLOADS[name]
    return [
        f"--model={HERE / 'workloads' / name}",
        f"--seq-len={length}",
        f"--micro-batch={micro_batch}",
        f"--global-batch={global_batch}",
        f"--steps={steps + extra_steps}",
    ]


def run(command: list[str], variables: dict[str, str]) -> str:
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    if done.returncode != 0:
        raise SystemExit(f"{' '.join(command)} failed:\n{done.stderr}")
    return done.stdout


def run_hptrain(build: Path, name: str, *overrides: str, workers: int = 2) -> list[Figures]:
    """Gives the lines of its metrics."""
    with tempfile.TemporaryDirectory() as folder:
        data, metrics = Path(folder, "data"), Path(folder, "metrics")
        data.write_bytes(b"x" + random.Random(0).randbytes(1 << 20))
        launcher = [
            str(build / "bin/hpctl"),
            "run",
            f"-n{workers}",
            "--",
            str(build / "bin/hptrain"),
        ]
        flags = [
            *workload_flags(name, WARMUP_STEPS),
            f"--data={data}",
            f"--metrics={metrics}",
            "--lr=3e-4",
            "--val-samples=0",
            *overrides,
        ]
        run(launcher + flags, {"HP_THREADS": "1"})
        return [json.loads(line) for line in metrics.read_text().splitlines()]


def measure_hptrain(build: Path, name: str, *overrides: str, workers: int = 2) -> Figures:
    launched = time.time()
    *steps, last = run_hptrain(build, name, *overrides, workers=workers)
    return {
        "step_ms": statistics.median(step["step_ms"] for step in steps[WARMUP_STEPS:]),
        "peak_rss_mib": last["peak_rss_mib"],
        "start_s": steps[0]["time"] - steps[0]["step_ms"] / 1000 - launched,
        "first_loss": steps[0]["loss"],
        "last_loss": steps[-1]["loss"],
    }


def torchrun(python: str) -> list[str]:
    return [python, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]


def measure_ddp(python: str, name: str, variables: dict[str, str], *overrides: str) -> Figures:
    script = [str(HERE / "torch_train.py"), *workload_flags(name, 0), "--parallel=ddp"]
    output = run(
        [*torchrun(python), *script, *overrides], {"GLOO_SOCKET_IFNAME": "lo", **variables}
    )
    figures: Figures = json.loads(output.splitlines()[-1])
    return figures


def median_of(rounds: list[Figures], key: str) -> float:
    return statistics.median(figures[key] for figures in rounds)


def argument_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--python", required=True, help="an interpreter that has PyTorch")
    parser.add_argument("--build", type=Path, default=HERE.parents[1] / "build/release")
    parser.add_argument("--rounds", type=int, default=3)
    return parser


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    args = parser.parse_args()

    print(
        "| Workload | hptrain step | DDP step | Speed | hptrain RSS | DDP RSS | First step starts |"
    )
    print("|---|---|---|---|---|---|---|")
    for name in args.workloads:
        ours, theirs = [], []
        for _ in range(args.rounds):
            ours.append(measure_hptrain(args.build, name))
            theirs.append(measure_ddp(args.python, name, TUNED_MALLOC))
        their_rss = measure_ddp(args.python, name, {})["peak_rss_mib"]
        our_step, their_step = median_of(ours, "step_ms"), median_of(theirs, "step_ms")
        print(
            f"| `{name}` | {our_step:.0f} ms | {their_step:.0f} ms | {their_step / our_step:.2f}× "
            f"| {median_of(ours, 'peak_rss_mib'):.0f} MiB | {their_rss:.0f} MiB "
            f"| {median_of(ours, 'start_s'):.2f} s |",
            flush=True,
        )


if __name__ == "__main__":
    main()
