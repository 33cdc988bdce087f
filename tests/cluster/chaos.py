"""Kills, freezes and cuts off workers and hpd at random, and checks that no run is any different.

    BUILD_DIR=build/release SANITIZERS= python3 tests/cluster/chaos.py [--faults N] [--seed N]

It needs the right to make network namespaces. hpd has a host to itself.
"""

import argparse
import collections
import contextlib
import dataclasses
import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from harness import ROUTES, Cluster, read_metrics, wait_until
from network import Network

WORKERS = 4
DAEMON_HOST = 0


@dataclasses.dataclass(frozen=True)
class Setup:
    route: str
    flags: str
    steps: int = 800
    lease: float = 1

    @property
    def hosts(self):
        return [1] if self.route == "shm" else [1, 2]


PLANS = [f"--zero {zero}" for zero in range(4)] + [
    "--mesh dp=2,shard=2 --zero 3",
    "--mesh dp=2,tp=2",
    "--mesh pp=2,dp=2 --zero 1",
]
SETUPS = [Setup(route, flags) for flags in PLANS for route in ROUTES]


class TooLateError(Exception):
    """No worker is left for a fault."""


class Storm:
    """One run, and the faults that can be done to it. Each returns when it is over."""

    def __init__(self, cluster, network, setup, seed):
        self.cluster, self.network, self.setup = cluster, network, setup
        self.random = random.Random(seed)
        self.address = f"tcp://{network.address(DAEMON_HOST)}:7070"
        self.state = cluster.folder / "state"
        self.daemon = None
        cluster.model(resid_pdrop=0.1, n_embd=32)
        self.training = ["--steps", setup.steps, "--eval-every", 50, *setup.flags.split()]

    def start_daemon(self):
        command = ["hpd", "--listen", self.address, "--listen", self.cluster.address, "--insecure"]
        command += ["--state-dir", self.state, "--lease", self.setup.lease]
        self.daemon = self.cluster.start(*self.network.on(DAEMON_HOST, *command))
        wait_until(lambda: self.daemon.err.count("listening") == 2)

    def launch(self, host):
        command = ["hpctl", "run", "-n", WORKERS // len(self.setup.hosts), "--world-size", WORKERS]
        command += ["--job", "job", "--daemon", self.address, "--route", self.setup.route]
        command += ["--min-workers", 1, "--max-restarts", 1000, "--"]
        saving = ["--out", self.cluster.folder / "out", "--checkpoint-every", 20]
        command += self.cluster.hptrain(*self.training, *saving)
        return self.cluster.start(*self.network.on(host, *command), HP_HOST=f"host{host}")

    def outage(self):
        """Half of them end before the lease does."""
        time.sleep(self.random.uniform(0, 2 * self.setup.lease))

    def signal_worker(self, number):
        def strike():
            # An hpd that has lost its state may not know the job yet.
            asked = self.cluster.start(
                "hpctl", "workers", "job", "--json", HP_DAEMON=self.cluster.address
            )
            workers = json.loads(asked.out) if asked.wait() == 0 else []
            pids = [each["pid"] for each in workers if each["state"] == "joined"]
            if not pids and read_metrics(self.cluster.metrics)[-1].get("done"):
                raise TooLateError
            with contextlib.suppress(ProcessLookupError, IndexError):
                os.kill(pid := self.random.choice(pids), number)
                return pid

        return wait_until(strike)

    def kill_worker(self):
        self.signal_worker(signal.SIGKILL)

    def kill_two_workers(self):
        self.kill_worker()
        time.sleep(self.random.uniform(0, 0.05))
        self.kill_worker()

    def freeze_worker(self):
        pid = self.signal_worker(signal.SIGSTOP)
        self.outage()
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)

    def kill_hpd(self, loses_state=False):
        self.daemon.signal(signal.SIGKILL)
        self.daemon.wait()
        if loses_state:
            shutil.rmtree(self.state)
        if self.random.random() < 0.5:
            self.outage()
        self.start_daemon()

    def kill_hpd_and_its_state(self):
        self.kill_hpd(loses_state=True)

    def freeze_hpd(self):
        self.daemon.signal(signal.SIGSTOP)
        self.outage()
        self.daemon.signal(signal.SIGCONT)

    def cut_off(self, host):
        self.network.unplug(host)
        self.outage()
        self.network.plug(host)

    def cut_off_workers(self):
        self.cut_off(self.random.choice(self.setup.hosts))

    def cut_off_hpd(self):
        self.cut_off(DAEMON_HOST)

    def cut_between_workers(self):
        self.network.isolate(self.setup.hosts, True)
        self.outage()
        self.network.isolate(self.setup.hosts, False)

    def faults(self):
        """Without end, and each kind once before any comes again."""
        kinds = [self.kill_worker, self.kill_two_workers, self.freeze_worker, self.cut_off_workers]
        kinds += [self.kill_hpd, self.kill_hpd_and_its_state, self.freeze_hpd, self.cut_off_hpd]
        kinds += [self.cut_between_workers] if self.setup.route == "direct" else []
        while True:
            yield from self.random.sample(kinds, len(kinds))

    def furthest_step(self):
        return max((line.get("step", 0) for line in read_metrics(self.cluster.metrics)), default=0)

    def await_progress(self, launchers):
        """Three recoveries without it would rightly end the job."""
        before = self.furthest_step()

        def has_moved():
            failed = [each.err for each in launchers if each.popen.poll()]
            assert not failed, failed[0]
            return self.furthest_step() > min(before, self.setup.steps - 1)

        wait_until(has_moved)

    def run_undisturbed(self):
        path = self.cluster.folder / "undisturbed.jsonl"
        command = self.cluster.hptrain(
            *self.training, "--metrics", path, "--out", path.with_suffix("")
        )
        self.cluster.launch(WORKERS if "--mesh" in self.training else 1, *command).expect(0)
        return read_metrics(path)

    def run(self, most_faults):
        """Returns the names of the faults that it has done. The last waits for the last steps, and
        so may land in the final validation, save or export."""
        undisturbed = self.run_undisturbed()
        self.start_daemon()
        launchers = [self.launch(host) for host in self.setup.hosts]
        self.await_progress(launchers)
        done = []
        faults = self.faults()
        while len(done) < most_faults - 1 and self.furthest_step() < 0.8 * self.setup.steps:
            time.sleep(self.random.uniform(0, 0.2))
            self.strike(next(faults), done)
            self.await_progress(launchers)
        while self.furthest_step() < self.setup.steps - 3:
            self.await_progress(launchers)
        self.strike(next(faults), done)
        self.check_end(launchers, undisturbed)
        return done

    def strike(self, fault, done):
        is_running = not read_metrics(self.cluster.metrics)[-1].get("done")
        with contextlib.suppress(TooLateError):
            fault()
            done += [fault.__name__] if is_running else []

    def check_end(self, launchers, undisturbed):
        """A fault after the end of training is not mended, so a launcher may tell of it."""
        for launcher in launchers:
            launcher.wait()
        lines = read_metrics(self.cluster.metrics)
        assert lines[-1].get("done"), [each.err for each in launchers]
        check_metrics(lines, undisturbed, may_go_back=self.setup.flags != "--zero 0")
        models = [self.cluster.folder / out / "model.safetensors" for out in ["out", "undisturbed"]]
        assert models[0].read_bytes() == models[1].read_bytes()


def check_metrics(lines, undisturbed, may_go_back):
    *steps, last = lines
    assert last["weights_hash"] == undisturbed[-1]["weights_hash"]
    assert steps[0]["step"] == 1
    assert steps[-1]["step"] == len(undisturbed) - 1
    for before, line in itertools.pairwise(steps):
        is_rollback = may_go_back and line["step"] <= before["step"]
        assert line["step"] == before["step"] + 1 or is_rollback, (before, line)
    for key in ["loss", "grad_norm", "val_loss"]:
        found, expected = (
            {(line.get("step"), line[key]) for line in each if key in line}
            for each in [lines, undisturbed]
        )
        assert found == expected, (key, found ^ expected)


def run_in_new_cluster(setup, seed):
    folder = Path(tempfile.mkdtemp(prefix="hp-", dir="/tmp"))
    cluster, network = Cluster(folder), Network(3)
    print(f"{setup.route} {setup.flags}, seed {seed}, in {folder}: ", end="", flush=True)
    try:
        done = Storm(cluster, network, setup, seed).run(most_faults=12)
    finally:
        cluster.close()
        network.close()
    shutil.rmtree(folder)
    print(f"{len(done)} faults, the same bits")
    return done


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=201, help="at least so many in all")
    parser.add_argument("--seed", type=int, default=0, help="of the first run; it picks the setup")
    arguments = parser.parse_args()
    subprocess.run(["unshare", "--net", "true"], check=True)
    counts = collections.Counter()
    for seed in itertools.count(arguments.seed):
        counts.update(run_in_new_cluster(SETUPS[seed % len(SETUPS)], seed))
        has_seen_all = seed + 1 - arguments.seed >= len(SETUPS) or arguments.faults <= 200
        if counts.total() >= arguments.faults and has_seen_all:
            break
    print(f"{counts.total()} faults: {dict(counts)}")


if __name__ == "__main__":
    main()
