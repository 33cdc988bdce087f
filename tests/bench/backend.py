#!/usr/bin/env python3
"""Times the same PyTorch programs on Gloo and on the backend hp, in turn, with two ranks.

    tests/bench/backend.py --python PYTHON_WITH_TORCH [--rounds N] [allreduce] [training]

Run it with nothing else running. Only the ratios mean anything.
"""

import argparse
import statistics

from collectives import SIZES, microseconds
from training import HERE, TUNED_MALLOC, WORKLOADS, argument_parser, measure_ddp, run, torchrun

BACKENDS = ["gloo", "hp"]


def environment(args: argparse.Namespace) -> dict[str, str]:
    return {
        "GLOO_SOCKET_IFNAME": "lo",
        "HP_LIBRARY": str(args.build / "lib/libhpclient.so"),
        "PYTHONPATH": str(HERE.parents[1] / "client/python"),
        "PYTHONDONTWRITEBYTECODE": "1",
    }


def compare_all_reduce(args: argparse.Namespace) -> None:
    command = [*torchrun(args.python), str(HERE / "torch_allreduce.py"), *map(str, SIZES.values())]
    times: dict[str, list[list[float]]] = {backend: [] for backend in BACKENDS}
    for _ in range(args.rounds):
        for backend, rounds in times.items():
            rounds.append(microseconds(run([*command, f"--backend={backend}"], environment(args))))
    print("| All-reduce | Gloo | `hp` | Speed |\n|---|---|---|---|")
    for index, size in enumerate(SIZES):
        gloo, ours = (statistics.median(each[index] for each in times[name]) for name in BACKENDS)
        print(f"| {size} | {gloo:,.0f} µs | {ours:,.1f} µs | {gloo / ours:.1f}× |", flush=True)


def time_steps(args: argparse.Namespace, workload: str, parallel: str) -> list[float]:
    """The median for each backend."""
    times: dict[str, list[float]] = {backend: [] for backend in BACKENDS}
    for _ in range(args.rounds):
        for backend, rounds in times.items():
            flags = [f"--parallel={parallel}", f"--backend={backend}"]
            figures = measure_ddp(args.python, workload, environment(args) | TUNED_MALLOC, *flags)
            rounds.append(figures["step_ms"])
    return [statistics.median(rounds) for rounds in times.values()]


def compare_training(args: argparse.Namespace) -> None:
    print("\n| A step | Gloo | `hp` | Speed |\n|---|---|---|---|")
    for parallel, title in {"ddp": "DDP", "fsdp": "FSDP2"}.items():
        for workload in WORKLOADS:
            gloo, ours = time_steps(args, workload, parallel)
            print(
                f"| {title}, `{workload}` | {gloo:.0f} ms | {ours:.0f} ms | {gloo / ours:.2f}× |",
                flush=True,
            )


PARTS = {"allreduce": compare_all_reduce, "training": compare_training}


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    args = parser.parse_args()
    for part in args.parts:
        PARTS[part](args)


if __name__ == "__main__":
    main()
