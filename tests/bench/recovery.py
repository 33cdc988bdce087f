#!/usr/bin/env python3
"""Measures what failures cost `hptrain` on the tiny workload, with workers of one thread.

    tests/bench/recovery.py [--rounds N]

Run it with nothing else running. A cost is the time from the signal until the step that follows
begins, by the metrics file.
"""

import argparse
import contextlib
import json
import os
import random
import shutil
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from training import HERE, Figures, hptrain_flags, run_hptrain, workload_flags

PATIENCE = 60
SETTLING_STEPS = 10


class Run:
    def __init__(self, build: Path, folder: Path) -> None:
        self.programs = build / "bin"
        self.folder = folder
        self.address = f"ipc://{folder}/hpd.sock"
        self.processes: list[subprocess.Popen[bytes]] = []
        (folder / "data").write_bytes(b"x" + random.Random(0).randbytes(1 << 20))
        (folder / "metrics").touch()
        self.daemon = self.start_daemon()

    def start(self, program: str, *words: str, **variables: str) -> subprocess.Popen[bytes]:
        environment = os.environ | {"HP_LOG": "error", "OPENBLAS_NUM_THREADS": "1"} | variables
        command = [str(self.programs / program), *words]
        self.processes.append(subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL))
        return self.processes[-1]

    def start_daemon(self) -> subprocess.Popen[bytes]:
        return self.start("hpd", f"--listen={self.address}", f"--state-dir={self.folder}/state")

    def start_worker(self, rank: int, route: str, flags: list[str]) -> subprocess.Popen[bytes]:
        places = [f"--data={self.folder}/data", f"--metrics={self.folder}/metrics"]
        return self.start(
            "hptrain",
            *hptrain_flags(*workload_flags("tiny", 10**6), *places, "--val-samples=0", *flags),
            HP_DAEMON=self.address,
            HP_JOB="job",
            HP_RANK=str(rank),
            HP_WORLD_SIZE="2",
            HP_MIN_WORKERS="1",
            HP_ROUTE=route,
            HP_THREADS="1",
        )

    def await_lines(self, is_enough: Callable[[list[Figures]], bool]) -> list[Figures]:
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            time.sleep(0.25)
            text = (self.folder / "metrics").read_text()
            lines = [json.loads(line) for line in text[: text.rfind("\n") + 1].splitlines()]
            if is_enough(lines):
                return lines
        raise SystemExit("the job does not go on")

    def settle(self) -> list[Figures]:
        before = len(self.await_lines(lambda _: True))
        return self.await_lines(lambda lines: len(lines) > before + SETTLING_STEPS)


@contextlib.contextmanager
def running(build: Path) -> Iterator[Run]:
    with tempfile.TemporaryDirectory() as folder:
        run = Run(build, Path(folder))
        try:
            yield run
        finally:
            for process in run.processes:
                process.kill()
                process.wait()


def began(line: Figures) -> float:
    return line["time"] - line["step_ms"] / 1000


def measure_kill(build: Path, route: str, flags: list[str]) -> tuple[float, float]:
    """The cost of losing the leader; and the longest pause while a newcomer takes its place."""
    with running(build) as run:
        flags = [flag.replace("FOLDER", str(run.folder)) for flag in flags]
        leader, _ = [run.start_worker(rank, route, flags) for rank in range(2)]
        run.settle()
        killed_at = time.time()
        leader.send_signal(signal.SIGKILL)
        alone = [line for line in run.settle() if line["workers"] == 1]
        run.start_worker(0, route, flags)
        lines = run.await_lines(lambda lines: lines[-1]["workers"] == 2)
        last = max(index for index, line in enumerate(lines) if line["workers"] == 1)
        return began(alone[0]) - killed_at, began(lines[last + 1]) - lines[last]["time"]


def measure_restart(build: Path, route: str, keeps_state: bool) -> float:
    """Here it is the time until a step ends, as one may be left open for hpd's return."""
    with running(build) as run:
        for rank in range(2):
            run.start_worker(rank, route, [])
        run.settle()
        killed_at = time.time()
        run.daemon.kill()
        run.daemon.wait()
        if not keeps_state:
            shutil.rmtree(run.folder / "state")
        run.start_daemon()
        restarted_at = time.time()
        after = [line["time"] for line in run.settle() if line["time"] > restarted_at]
        return after[1] - killed_at


def show(what: str, seconds: list[float]) -> None:
    print(f"| {what} | {statistics.median(seconds):.3f} s | {max(seconds):.3f} s |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=HERE.parents[1] / "build/release")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    rounds = range(args.rounds)

    print("| What happens | Median | Longest |\n|---|---|---|")
    sharded = ["--zero=3", "--out=FOLDER/out", "--checkpoint-every=5"]
    for route, flags in [("shm", []), ("direct", []), ("broker", []), ("shm", sharded)]:
        kills, joins = zip(*(measure_kill(args.build, route, flags) for _ in rounds), strict=True)
        setup = f"`{route}`{', ZeRO 3' if flags else ''}"
        show(f"A worker is killed, {setup}", list(kills))
        show(f"A newcomer joins, {setup}", list(joins))
    for route, keeps_state in [("shm", True), ("broker", True), ("shm", False)]:
        what = f"`hpd` is killed and restarted{'' if keeps_state else ' without its state'}"
        show(
            f"{what}, `{route}`", [measure_restart(args.build, route, keeps_state) for _ in rounds]
        )

    steps = [line for _ in rounds for line in run_hptrain(args.build, "tiny")[:-1]]
    vote, step = (statistics.median(line[key] for line in steps) for key in ["vote_ms", "step_ms"])
    print(f"\nThe vote takes {vote:.3f} ms of a step's {step:.1f} ms, which is {vote / step:.2%}.")


if __name__ == "__main__":
    main()
