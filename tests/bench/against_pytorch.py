#!/usr/bin/env python3
"""Compares training with PyTorch on two cores, and prints the tables of docs/performance.md.

    tests/bench/against_pytorch.py --python PYTHON [--avx2] [--chart FILE] [PART...]

The parts are share, speed, cnn, attention, profile and scaling. `share` is the short one: three
workloads' shares of the peak in each kernel family, which without --python takes only our side.
The Python needs PyTorch, `transformers` and PEFT, and the profile needs perf. Run it with nothing
else running: only the ratios count.
On an AMD CPU, PyTorch's MKL multiplies without AVX-512; --avx2 holds both sides to that.
"""

import argparse
import json
import os
import re
import subprocess
import time
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from pathlib import Path
from unittest import mock

import chart
import scaling
import time_shares
from training import (
    HERE,
    SHAPES,
    TUNED_MALLOC,
    WORKLOADS,
    Figures,
    argument_parser,
    measure_ddp,
    measure_hptrain,
    median_of,
    run,
    torchrun,
    workload_flags,
)

# A name, the workload, and flags for both sides.
CASES = [
    ("tiny", "tiny", []),
    ("small", "small", []),
    ("base", "base", []),
    ("SmolLM2", "smol", []),
    ("SmolLM2, LoRA", "smol", ["--lora=8"]),
]
CNN_STEPS = (200, 800)  # of two runs, whose difference leaves out the start

# Holds every library of both sides to AVX2.
ONLY_AVX2 = {
    "HP_KERNELS": "avx2",
    "OPENBLAS_CORETYPE": "Haswell",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}


def print_table(header: list[str], rows: Iterable[list[str]]) -> None:
    for cells in chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(cells) + " |", flush=True)
    print(flush=True)


def in_turn(ways: dict[str, Callable[[], Figures]], rounds: int) -> dict[str, Figures]:
    """The medians of each way's figures."""
    found = [{name: measure() for name, measure in ways.items()} for _ in range(rounds)]
    return {
        name: {key: median_of([each[name] for each in found], key) for key in figures}
        for name, figures in found[0].items()
    }


def last_line(command: list[str]) -> Figures:
    variables = TUNED_MALLOC | {"GLOO_SOCKET_IFNAME": "lo"}
    figures: Figures = json.loads(run(command, variables).splitlines()[-1])
    return figures


def measure_one_process(python: str, name: str, *flags: str) -> Figures:
    whole_batch = ["--threads=2", f"--micro-batch={SHAPES[name][2]}"]
    script = str(HERE / "torch_train.py")
    return last_line([python, script, *workload_flags(name, 0), *whole_batch, *flags])


def list_families() -> list[str]:
    """The one that HP_KERNELS names, or else this CPU's vector families, the best first."""
    if "HP_KERNELS" in os.environ:
        return [os.environ["HP_KERNELS"]]
    cpu_flags = Path("/proc/cpuinfo").read_text().split()
    needs = {"avx512": "avx512dq", "avx2": "avx2", "neon": "asimd"}
    return [family for family, flag in needs.items() if flag in cpu_flags]


def measure_peak(build: Path) -> Figures:
    """Of both cores at once."""
    program = build / f"tests/bench/fma_peak_{list_families()[0]}"
    cores = [subprocess.Popen([program], stdout=subprocess.PIPE) for _ in range(2)]
    return {"gflops": sum(float(core.communicate()[0]) for core in cores)}


def measure_share(args: argparse.Namespace, name: str) -> list[str]:
    """A row of cells. PyTorch's ways are slow to start, so each runs once, between our rounds."""
    their_ways: list[Callable[[], Figures]] = [
        partial(measure_one_process, args.python, name),
        partial(measure_ddp, args.python, name, TUNED_MALLOC),
    ]
    waiting = their_ways if args.python else []
    ours: list[Figures] = []
    theirs: list[float] = []
    while len(ours) < args.rounds or waiting:
        ours.append(measure_peak(args.build) | measure_hptrain(args.build, name))
        if waiting:
            theirs.append(waiting.pop()()["step_ms"])
    peak, step = median_of(ours, "gflops"), median_of(ours, "step_ms")
    at_peak = scaling.Workload.named(name).count_flops(False) / peak / 1e6
    cells = [f"{peak:.0f}", f"{step:,.1f}", f"{at_peak / step:.1%}"]
    if not theirs:
        return cells
    best = min(theirs)
    return [*cells, f"{best:,.1f}", f"{at_peak / best:.1%}", f"{best / step:.2f}×"]


def compare_shares(args: argparse.Namespace) -> None:
    def rows() -> Iterable[list[str]]:
        for family in list_families():
            with mock.patch.dict(os.environ, ONLY_AVX2 if family == "avx2" else {}):
                for name in WORKLOADS:
                    if name in args.workloads.split(","):
                        yield [family, f"`{name}`", *measure_share(args, name)]

    theirs = ["PyTorch's best in ms", "Its share", "Speed"] if args.python else []
    ours = ["Peak GFLOP/s", "Two workers in ms", "Our share"]
    print_table(["Family", "Workload", *ours, *theirs], rows())


def compare_speed(args: argparse.Namespace) -> None:
    speeds, sizes, bars = [], [], {}
    for title, name, flags in CASES:
        if name not in args.workloads.split(","):
            continue
        ways: dict[str, Callable[[], Figures]] = {
            "peak": partial(measure_peak, args.build),
            "workers": partial(measure_hptrain, args.build, name, *flags),
            "process": partial(measure_one_process, args.python, name, *flags),
            "threads": partial(measure_hptrain, args.build, name, *flags, workers=1, threads=2),
            "ddp": partial(measure_ddp, args.python, name, TUNED_MALLOC, *flags),
        }
        found = in_turn(ways, args.rounds)
        peak = found.pop("peak")["gflops"]
        steps = {way: figures["step_ms"] for way, figures in found.items()}
        ours, best = steps["workers"], min(steps["process"], steps["ddp"])
        at_peak = scaling.Workload.named(name).count_flops(bool(flags)) / peak / 1e6
        bars[title] = (at_peak / ours, at_peak / best)
        times = [f"{steps[way]:,.1f}" for way in ["workers", "threads", "process", "ddp"]]
        shares = [f"{share:.0%}" for share in bars[title]]
        speeds.append([title, *times, f"{best / ours:.2f}×", f"{peak:.0f}", *shares])
        our_rss = found["workers"]["peak_rss_mib"]
        their_rss = measure_ddp(args.python, name, {}, *flags, "--steps=2")["peak_rss_mib"]
        sizes.append([title, f"{our_rss:,.0f}", f"{their_rss:,.0f}", f"{our_rss / their_rss:.2f}×"])
    sides = ["Two workers", "Two threads", "PyTorch, two threads", "DDP"]
    shares = ["Peak GFLOP/s", "Our share", "PyTorch's"]
    print_table(["A step in ms", *sides, "Speed", *shares], speeds)
    print_table(["Peak RSS in MiB", "A worker", "A DDP worker", "Size"], sizes)
    if args.chart:
        args.chart.write_text(chart.draw(bars))


def measure_cnn(build: Path) -> Figures:
    command = [str(build / "bin/hpctl"), "run", "-n2", "--", str(build / "examples/fashion_cnn")]
    seconds = []
    for steps in CNN_STEPS:
        started = time.perf_counter()
        run([*command, str(steps), "250"], {"HP_THREADS": "1"})
        seconds.append(time.perf_counter() - started)
    return {"step_ms": (seconds[1] - seconds[0]) / (CNN_STEPS[1] - CNN_STEPS[0]) * 1e3}


def compare_cnn(args: argparse.Namespace) -> None:
    script = str(HERE / "torch_cnn.py")
    ways: dict[str, Callable[[], Figures]] = {
        "Two workers": partial(measure_cnn, args.build),
        "PyTorch, two threads": partial(last_line, [args.python, script]),
        "With channels last": partial(last_line, [args.python, script, "--channels-last"]),
        "DDP, channels last": partial(
            last_line, [*torchrun(args.python), script, "--channels-last"]
        ),
    }
    ours, *theirs = (figures["step_ms"] for figures in in_turn(ways, args.rounds).values())
    cells = [f"{step:.1f}" for step in [ours, *theirs]]
    print_table(["A step in ms", *ways, "Speed"], [["CNN", *cells, f"{min(theirs) / ours:.2f}×"]])


def measure_attention(args: argparse.Namespace) -> None:
    lengths = [512, 1024, 2048, 4096]
    program = str(args.build / "tests/bench/attention_memory")
    sizes = [int(run([program, str(length)], {"HP_THREADS": "1"})) for length in lengths]
    row = ["Attention's memory", *(f"{size / 2**20:.1f} MiB" for size in sizes)]
    print_table(["Tokens", *(f"{length:,}" for length in lengths)], [row])


def show_profile(args: argparse.Namespace) -> None:
    cases = [case for case in CASES if case[1] in args.workloads.split(",")]
    shares = [time_shares.measure(args.build, name, *flags) for _, name, flags in cases]
    rows = ([kind, *(f"{each[kind]:.1%}" for each in shares)] for kind in time_shares.KINDS)
    print_table(["Share of the time", *(title for title, _, _ in cases)], rows)


def model_scaling(args: argparse.Namespace) -> None:
    rows = []
    for name in ["small", "base"]:
        one, three = (
            measure_hptrain(args.build, name, f"--global-batch={rounds * SHAPES[name][2]}")[
                "step_ms"
            ]
            / 1e3
            for rounds in (1, 3)
        )
        micro_batch = min((three - one) / 2, one)
        step = scaling.Step(micro_batch, one - micro_batch)
        rows += scaling.tabulate(scaling.Workload.named(name), step)
    print_table(["Modelled efficiency", *scaling.COLUMNS], rows)


PARTS = {
    "share": compare_shares,
    "speed": compare_speed,
    "cnn": compare_cnn,
    "attention": measure_attention,
    "profile": show_profile,
    "scaling": model_scaling,
}


def main() -> None:
    parser = argument_parser(__doc__, needs_python=False)
    parser.add_argument("--avx2", action="store_true", help="as on a CPU without AVX-512")
    parser.add_argument("--chart", type=Path, help="an SVG file for the shares of peak")
    parser.add_argument("--workloads", default=",".join(SHAPES), help="of share, speed and profile")
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}; the parts are {', '.join(PARTS)}")
    if not args.python and (comparing := {"speed", "cnn"} & set(args.parts)):
        parser.error(f"the part {min(comparing)} needs --python")
    os.environ.update(ONLY_AVX2 if args.avx2 else {})
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"{cpu[1] if cpu else os.uname().machine}{', held to AVX2' if args.avx2 else ''}\n")
    for part in args.parts:
        PARTS[part](args)


if __name__ == "__main__":
    main()
