#!/usr/bin/env python3
"""Times all-reduce on each route in turn with Open MPI and Gloo, and the routes under strain.

    tests/bench/collectives.py --python PYTHON_WITH_TORCH [--rounds N] [peers] [link] [crowd] [busy]

peers   two ranks beside Open MPI and Gloo; needs Debian's libopenmpi-dev
link    the direct route over a rate-limited link between namespaces; needs root and iproute2
crowd   training with eight workers against two
busy    how fast hpd answers hpctl while it brokers a large all-reduce

Run it with nothing else running. Only the ratios mean anything.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from network import Network
from training import HERE, argument_parser, measure_hptrain, median_of, run, torchrun

SIZES = {"1 KiB": 1 << 10, "64 KiB": 1 << 16, "1 MiB": 1 << 20, "64 MiB": 1 << 26}
LINK_BITS_PER_SECOND = [10**8, 10**9]


def microseconds(output: str) -> list[float]:
    lines = (line[line.index("{") :] for line in output.splitlines() if "{" in line)
    return [json.loads(line)["median_us"] for line in lines]


def launch(build: Path, *flags: str) -> list[str]:
    return [str(build / "bin/hpctl"), "run", *flags, "--", "hpbench", "allreduce", "--json"]


def compare_with_peers(args: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        mpi = f"{folder}/mpi_allreduce"
        run(["mpicc", "-O2", str(HERE / "mpi_allreduce.c"), "-o", mpi], {})
        commands = {
            "`shm`": launch(args.build, "-n2", "--route=shm"),
            "Open MPI, shared memory": ["mpirun", "--allow-run-as-root", "-n", "2", mpi],
            "`direct`": launch(args.build, "-n2", "--route=direct"),
            "`broker`": launch(args.build, "-n2", "--route=broker"),
            "Gloo": [*torchrun(args.python), str(HERE / "torch_allreduce.py")],
        }
        times: dict[str, list[list[float]]] = {name: [] for name in commands}
        for _ in range(args.rounds):
            for name, command in commands.items():
                output = run([*command, *map(str, SIZES.values())], {"GLOO_SOCKET_IFNAME": "lo"})
                times[name].append(microseconds(output))
    print(f"| Microseconds | {' | '.join(SIZES)} |\n|---|---|---|---|---|")
    for name, rounds in times.items():
        medians = (statistics.median(size) for size in zip(*rounds, strict=True))
        print(f"| {name} | {' | '.join(f'{us:,.{2 if us < 10 else 0}f}' for us in medians)} |")


@contextmanager
def running(command: list[str]) -> Iterator[subprocess.Popen[bytes]]:
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


def fill_link(args: argparse.Namespace) -> None:
    """Between two ranks an all-reduce sends its size once in each direction."""
    network = Network(2)
    address = f"tcp://{network.address(0)}:7070"
    hpd = [str(args.build / "bin/hpd"), "--listen", address, "--insecure"]
    try:
        for rate in LINK_BITS_PER_SECOND:
            size = SIZES["64 MiB"] * rate // 10**9 // 4 * 4
            flags = ["-n1", "--world-size=2", "--job=link", f"--daemon={address}"]
            bench = [*launch(args.build, *flags), "--rounds=7", str(size)]
            for host in range(2):
                shaper = f"tc qdisc replace dev eth0 root tbf rate {rate} burst 128k latency 50ms"
                run(network.on(host, *shaper.split()), {})
            with running(network.on(0, *hpd)), tempfile.TemporaryFile("w+") as log:
                first = subprocess.Popen(network.on(0, "env", "HP_HOST=a", *bench), stdout=log)
                output = run(network.on(1, *bench), {"HP_HOST": "b"})
                first.wait()
                log.seek(0)
                (time_taken,) = microseconds(output + log.read())
            print(f"{rate / 1e6:.0f} Mbit/s link: {8e6 * size / time_taken / rate:.1%} filled")
    finally:
        network.close()


def crowd_the_cores(args: argparse.Namespace) -> None:
    flags = ["--global-batch=32", "--steps=5"]
    rounds = [
        [measure_hptrain(args.build, "small", *flags, workers=count) for count in (2, 8)]
        for _ in range(args.rounds)
    ]
    two, eight = (median_of(list(side), "step_ms") for side in zip(*rounds, strict=True))
    print(f"A step takes {two:.0f} ms on 2 workers and {eight:.0f} ms on 8: {two / eight:.0%}")


def time_queries(build: Path, address: str) -> str:
    seconds = []
    for _ in range(200):
        started = time.perf_counter()
        run([str(build / "bin/hpctl"), "status", "--daemon", address], {})
        seconds.append(time.perf_counter() - started)
    return f"{statistics.median(seconds) * 1e3:.1f} ms, at most {max(seconds) * 1e3:.1f} ms"


def query_busy_daemon(args: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        address = f"ipc://{folder}/hpd.sock"
        bench = launch(args.build, "-n2", "--route=broker", f"--daemon={address}")
        with running([str(args.build / "bin/hpd"), "--listen", address]):
            print("hpctl status of an idle hpd:", time_queries(args.build, address))
            with running([*bench, "--rounds=100000", "256M"]):
                time.sleep(2)
                print("The same while it brokers 256 MiB:", time_queries(args.build, address))


PARTS = {
    "peers": compare_with_peers,
    "link": fill_link,
    "crowd": crowd_the_cores,
    "busy": query_busy_daemon,
}


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    args = parser.parse_args()
    for part in args.parts:
        PARTS[part](args)


if __name__ == "__main__":
    main()
