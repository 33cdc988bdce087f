"""Runs hptrain and its PyTorch baseline on the workloads, for the benchmarks beside this file."""

import argparse
import json
import os
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

HERE = Path(__file__).resolve().parent
WARMUP_STEPS = 2  # as in torch_train.py

# Sequence length, micro-batch, global batch, and timed steps.
WORKLOADS = {"tiny": (64, 8, 16, 100), "small": (256, 4, 8, 8), "base": (128, 2, 4, 4)}
SHAPES = {**WORKLOADS, "smol": (256, 2, 4, 3)}

# These keep PyTorch's memory mapped, which makes it faster and its RSS larger.
TUNED_MALLOC = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(16 << 30)}

Figures = dict[str, float]


def workload_flags(name: str, extra_steps: int) -> list[str]:
    length, micro_batch, global_batch, steps = SHAPES[name]
    return [
        f"--model={HERE / 'workloads' / name}",
        f"--seq-len={length}",
        f"--micro-batch={micro_batch}",
        f"--global-batch={global_batch}",
        f"--steps={steps + extra_steps}",
    ]


def hptrain_flags(*flags: str) -> list[str]:
    """Of a --flag=value that is repeated, the last counts. Without --out nothing is saved."""
    by_name = {flag.partition("=")[0]: flag for flag in flags}
    return [*by_name.values(), *([] if "--out" in by_name else ["--no-save"])]


def run(command: list[str], variables: dict[str, str]) -> str:
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    if done.returncode != 0:
        raise SystemExit(f"{' '.join(command)} failed:\n{done.stderr}")
    return done.stdout


def run_hptrain(
    build: Path,
    name: str,
    *overrides: str,
    workers: int = 2,
    threads: int = 1,
    under: Sequence[str] = (),
) -> list[Figures]:
    """Gives the lines of its metrics. `under` is a command that runs it, such as a profiler."""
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
        flags = hptrain_flags(
            *workload_flags(name, WARMUP_STEPS),
            f"--data={data}",
            f"--metrics={metrics}",
            "--lr=3e-4",
            "--val-samples=0",
            "--from-scratch",  # also under LoRA: the workloads have no weights
            *overrides,
        )
        run([*under, *launcher, *flags], {"HP_THREADS": str(threads)})
        return [json.loads(line) for line in metrics.read_text().splitlines()]


def measure_hptrain(
    build: Path, name: str, *overrides: str, workers: int = 2, threads: int = 1
) -> Figures:
    launched = time.time()
    *steps, last = run_hptrain(build, name, *overrides, workers=workers, threads=threads)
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


def argument_parser(description: str, needs_python: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--python", required=needs_python, help="an interpreter that has PyTorch")
    parser.add_argument("--build", type=Path, default=HERE.parents[1] / "build/release")
    parser.add_argument("--rounds", type=int, default=3)
    return parser
