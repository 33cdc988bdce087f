#!/usr/bin/env python3
"""Measures hpd under 1,000 simulated workers in 50 jobs, as a job's layouts grow, and what
encrypting the workers' links costs.

    tests/bench/service.py [--seconds N]

Run it with nothing else running. Each worker has a TCP connection with keys, registers 150 layouts,
and sends a heartbeat and a vote every second. hpd keeps its state on the disk.
"""

import argparse
import contextlib
import json
import multiprocessing
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from multiprocessing.synchronize import Event
from pathlib import Path
from typing import Any

import zmq
from zmq.utils import z85

BUILD = Path(__file__).resolve().parents[2] / "build/release"
sys.path.append(str(BUILD / "tests/cluster"))
import hpd_pb2 as pb  # noqa: E402

JOBS = 50
WORLD_SIZE = 20
LAYOUTS = 150
LAYOUTS_PER_REQUEST = 128
PATIENCE = 60


class Daemon:
    def __init__(self, folder: Path, *flags: str) -> None:
        self.local = f"ipc://{folder}/hpd.sock"
        self.folder = folder
        public = {
            name: self.run("keygen", str(folder / name)).strip() for name in ["server", "user"]
        }
        (folder / "authorized").write_text(f"user user {public['user']}\n")
        words = [public["server"], public["user"], (folder / "user").read_text().split()[-1]]
        self.keys = [z85.encode(bytes.fromhex(word.split("-")[2])) for word in words]
        places = [f"--listen={self.local}", "--listen=tcp://127.0.0.1:*", f"--state-dir={folder}"]
        keys = [f"--server-key={folder}/server", f"--authorized-keys={folder}/authorized"]
        with (folder / "log").open("w") as log:
            self.process = subprocess.Popen([BUILD / "bin/hpd", *places, *keys, *flags], stderr=log)
        while not (found := re.search(r"on (tcp\S+)\n", (folder / "log").read_text())):
            assert self.process.poll() is None
            time.sleep(0.01)
        self.remote = found[1]

    def run(self, *words: str) -> str:
        return subprocess.run(
            [BUILD / "bin/hpctl", *words], check=True, capture_output=True, text=True
        ).stdout

    def time_command(self, *words: str) -> float:
        started = time.perf_counter()
        self.run(*words)
        return time.perf_counter() - started

    def time_status_query(self) -> float:
        started = time.perf_counter()
        with zmq.Context.instance().socket(zmq.DEALER) as client:
            client.connect(self.local)
            question = pb.Query(kind=pb.Query.STATUS)
            client.send(pb.Request(version=pb.VERSION, id=1, query=question).SerializeToString())
            assert pb.Reply.FromString(client.recv()).report.daemon.workers == JOBS * WORLD_SIZE
        return time.perf_counter() - started

    def peak_mib(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) / 1024

    def cpu_seconds(self) -> float:
        tasks = Path(f"/proc/{self.process.pid}/task").iterdir()
        return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


@contextlib.contextmanager
def running(*flags: str) -> Iterator[Daemon]:
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        daemon = Daemon(Path(folder), *flags)
        try:
            yield daemon
        finally:
            daemon.process.terminate()
            daemon.process.wait()


class Worker:
    def __init__(self, daemon: Daemon, job: str, rank: int, size: int) -> None:
        self.socket = zmq.Context.instance().socket(zmq.DEALER)
        self.socket.linger, self.socket.rcvtimeo = 0, 1000 * PATIENCE
        self.socket.curve_serverkey, self.socket.curve_publickey, self.socket.curve_secretkey = (
            daemon.keys
        )
        self.socket.connect(daemon.remote)
        self.rank_slot = None
        self.generation = None
        self.requests = 0
        place = {"job": job, "rank": rank, "world_size": size, "token": rank + 1}
        self.send(join=pb.Join(**place, host=f"host{rank}", pid=1, kernels="k", timeout=600))
        self.rank_slot = self.receive("joined").rank_slot

    def send(self, **body: Any) -> None:
        self.requests += 1
        request = pb.Request(version=pb.VERSION, id=self.requests, rank_slot=self.rank_slot, **body)
        self.socket.send(request.SerializeToString())

    def beat(self) -> None:
        request = pb.Request(version=pb.VERSION, rank_slot=self.rank_slot, heartbeat=pb.Heartbeat())
        self.socket.send(request.SerializeToString())

    def receive(self, kind: str) -> Any:
        while True:
            reply = pb.Reply.FromString(self.socket.recv())
            assert not reply.HasField("refusal"), reply.refusal.reason
            if reply.HasField(kind) and (kind != "done" or reply.id == self.requests):
                return getattr(reply, kind)


def make_batches(count: int) -> list[Any]:
    placed = {"dtype": pb.FLOAT32, "mesh": "main", "placements": [pb.Placement()], "version": 1}
    layouts = [
        pb.Layout(name=f"model.layers.{n}.mlp.weight", shape=[768, 3072], **placed)
        for n in range(count)
    ]
    starts = range(0, count, LAYOUTS_PER_REQUEST)
    return [pb.Layouts(layouts=layouts[start : start + LAYOUTS_PER_REQUEST]) for start in starts]


def form_job(daemon: Daemon, name: str, size: int) -> list[Worker]:
    workers = [Worker(daemon, name, rank, size) for rank in range(size)]
    for worker in workers:
        worker.generation = worker.receive("generation").id
        worker.send(mesh=pb.Mesh(name="main", axes=[pb.Axis(name="dp", size=size)]))
        worker.receive("mesh")
    return workers


def register(workers: list[Worker], batches: list[Any]) -> None:
    for batch in batches:
        for worker in workers:
            worker.send(layouts=batch)
        for worker in workers:
            worker.receive("done")


def take_step(workers: list[Worker], number: int) -> None:
    for worker in workers:
        worker.beat()
        step = {"steps_done": number - 1, "number": number, "targets": 1, "compute_seconds": 1}
        worker.send(vote=pb.Vote(generation=worker.generation, **step))
    for worker in workers:
        assert worker.receive("decision").steps_done == number


def simulate(daemon: Daemon, are_stepping: Event) -> None:
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    zmq.Context.instance().max_sockets = 2 * JOBS * WORLD_SIZE
    batches = make_batches(LAYOUTS)
    jobs: list[list[Worker]] = []
    for job in range(JOBS):
        jobs.append(form_job(daemon, f"job{job}", WORLD_SIZE))
        register(jobs[-1], batches)
        for worker in (worker for workers in jobs[job % 5 :: 5] for worker in workers):
            worker.beat()
    are_stepping.set()
    started = time.monotonic()
    for turn in range(sys.maxsize):
        time.sleep(max(started + turn / JOBS - time.monotonic(), 0))
        take_step(jobs[turn % JOBS], turn // JOBS + 1)


def show_times(what: str, seconds: list[float]) -> None:
    median, high = statistics.median(seconds), statistics.quantiles(seconds, n=20)[-1]
    print(f"| {what} | {1000 * median:.1f} ms; 95% within {1000 * high:.1f} ms |")


def measure_load(seconds: float) -> None:
    with running() as daemon:
        are_stepping = multiprocessing.Event()
        workers = multiprocessing.Process(target=simulate, args=(daemon, are_stepping), daemon=True)
        workers.start()
        assert are_stepping.wait(PATIENCE)
        times: dict[str, list[float]] = {"status": [], "jobs": [], "--version": []}
        answers = []
        started, busy_before = time.monotonic(), daemon.cpu_seconds()
        while time.monotonic() - started < seconds:
            for command, taken in times.items():
                taken.append(daemon.time_command(command, f"--daemon={daemon.local}"))
                time.sleep(0.033)
            answers.append(daemon.time_status_query())
        busy = (daemon.cpu_seconds() - busy_before) / (time.monotonic() - started)
        assert workers.is_alive()
        show_times("A status query, from connecting to the answer", answers)
        for command, taken in times.items():
            show_times(f"`hpctl {command}`, from its start to its exit", taken)
        print(f"| `hpd`'s peak RSS | {daemon.peak_mib():.0f} MiB |")
        print(f"| `hpd`'s share of a core | {busy:.0%} |")
        workers.terminate()
        workers.join()


def time_layouts(count: int) -> tuple[float, float]:
    """To register them, and to list them."""
    with running() as daemon:
        batches = make_batches(count)
        workers = form_job(daemon, "job", 1)
        started = time.perf_counter()
        register(workers, batches)
        registering = time.perf_counter() - started
        workers[0].socket.close()
        return registering, daemon.time_command("layouts", "job", f"--daemon={daemon.local}")


def measure_layouts(rounds: int) -> None:
    counts = [1000, 10000, 100000]
    runs = [[time_layouts(count) for count in counts] for _ in range(rounds)]
    print("\n| Layouts | To register | `hpctl layouts` |\n|---|---|---|")
    for count, times in zip(counts, zip(*runs, strict=True), strict=True):
        registering, listing = (statistics.median(part) for part in zip(*times, strict=True))
        print(f"| {count:,} | {1000 * registering:.1f} ms | {1000 * listing:.1f} ms |")


def time_all_reduce(*flags: str) -> float:
    with running(*flags) as daemon:
        launch = ["run", "-n2", "--route=direct", f"--daemon={daemon.local}", "--"]
        output = daemon.run(*launch, "hpbench", "allreduce", "--json", "64M")
        return float(json.loads(output.removeprefix("[0]"))["median_us"]) / 1000


def measure_encryption(rounds: int) -> None:
    runs = [(time_all_reduce(), time_all_reduce("--trusted-network")) for _ in range(rounds)]
    encrypted, trusted = (statistics.median(side) for side in zip(*runs, strict=True))
    print(f"\nAn all-reduce of 64 MiB: {encrypted:.0f} ms encrypted, {trusted:.0f} ms trusted.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    print(f"| With {JOBS * WORLD_SIZE:,} workers in {JOBS} jobs | |\n|---|---|", flush=True)
    measure_load(args.seconds)
    measure_layouts(args.rounds)
    measure_encryption(args.rounds)


if __name__ == "__main__":
    main()
