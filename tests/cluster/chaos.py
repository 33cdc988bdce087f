"""Kills, freezes and cuts off workers, hosts and hpd at random, in every phase of a run, and checks
that no run is any different.

    BUILD_DIR=build/release SANITIZERS= python3 tests/cluster/chaos.py [--faults N] [--seed N]

It needs the right to make network namespaces.
"""

import argparse
import collections
import concurrent.futures
import contextlib
import itertools
import json
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

from chaos_checks import CheckpointWatch, check_metrics, check_models
from chaos_faults import WORKERS, Job, Setup, TooLateError
from harness import ROUTES, SANITIZED, Cluster, read_metrics, wait_until
from network import Network

PLANS = [f"--zero {zero}" for zero in range(4)] + [
    "--mesh dp=2,shard=2 --zero 3",
    "--mesh dp=2,tp=2",
    "--mesh pp=2,dp=2 --zero 1",
]
SETUPS = [
    Setup(route, flags, has_private_folders)
    for flags in PLANS
    for route, has_private_folders in itertools.product(ROUTES, [False, True])
    if route != "shm" or not has_private_folders
]

# The calls at which tripwire.c holds a worker in each phase.
CALLS = {
    "start-up": ["read */config.json", "read */text.txt", "write */.probe-*", "write */metrics*"],
    "resume": ["read */step-*/manifest.json", "read */step-*/shard-*"],
    "save": [
        "write */step-*/shard-*",
        "rename */step-*/shard-*",
        "rename */step-*/manifest.json",
        "unlink */step-*/manifest.json",
    ],
    "export": ["write */model.safetensors*", "rename */model.safetensors", "rename */config.json"],
}


class Storm:
    """One run, which is stopped and resumed once, and which has to need no other help."""

    def __init__(self, cluster, network, setup, seed):
        self.cluster, self.setup = cluster, setup
        self.job = Job(cluster, network, setup, seed)
        self.random = self.job.random
        self.watch = CheckpointWatch(map(self.job.out, self.job.hosts))
        self.furthest = self.bytes_read = 0  # in the metrics
        self.done = []  # the phase and the name of each fault
        self.log = (cluster.folder / "faults.log").open("w", buffering=1)

    def furthest_step(self):
        with self.cluster.metrics.open("a+b") as file:
            file.seek(self.bytes_read)
            *lines, rest = file.read().split(b"\n")
            self.bytes_read = file.tell() - len(rest)
        self.furthest = max([self.furthest, *(json.loads(line).get("step", 0) for line in lines)])
        return self.furthest

    def wait_for(self, condition):
        def holds():
            failed = [each.err for each in self.job.launchers.values() if each.popen.poll()]
            assert not failed, failed[0]
            return condition()

        return wait_until(holds)

    def await_progress(self):
        """Three recoveries without it would rightly end the job."""
        before = self.furthest_step()
        self.wait_for(lambda: self.furthest_step() > min(before, self.setup.steps - 1))

    def strike(self, phase):
        """A host that came back after the job's end would begin another."""
        is_early = phase in {"training", "save"} and self.furthest_step() < 0.6 * self.setup.steps
        fault = self.random.choice(self.job.list_faults(with_reboots=is_early))
        if phase != "training" and self.random.random() < 0.3:
            fault = self.job.kill_worker
        print(f"{time.time():.3f} {phase}: {fault.__name__}", file=self.log)
        with contextlib.suppress(TooLateError):
            fault()
            self.done.append((phase, fault.__name__))

    def arm(self, phase):
        if not SANITIZED:
            self.job.tripwire.symlink_to(self.random.choice(CALLS[phase]))

    def strike_at_tripwire(self, phase, is_past):
        """`is_past` tells that no worker will come to it any more."""

        def find_held():
            return list(self.cluster.folder.glob("tripwire.*"))

        self.wait_for(lambda: SANITIZED or find_held() or is_past())
        self.job.tripwire.unlink(missing_ok=True)
        for mark in find_held():
            self.job.held = int(mark.suffix[1:])
            print(f"pid {self.job.held} is held at {mark.readlink()}", file=self.log)
            self.strike(phase)
            self.job.held = None
            mark.unlink()

    def start(self, phase):
        before = self.furthest_step()
        self.arm(phase)
        for host in self.job.hosts:
            self.job.launch(host)
        if self.random.random() < 0.5:
            time.sleep(self.random.uniform(0, 0.05))
            self.job.kill_worker()
            self.done.append(("start-up", "kill_worker"))
        self.strike_at_tripwire(phase, lambda: self.furthest_step() > before)
        self.await_progress()

    def train(self, most_faults, last_step):
        for _ in range(most_faults):
            if self.furthest_step() >= last_step:
                return
            if self.random.random() < 0.4:
                self.arm("save")
                self.strike_at_tripwire("save", lambda: self.furthest_step() >= last_step)
            else:
                time.sleep(self.random.uniform(0, 0.2))
                self.strike("training")
            self.await_progress()

    def count_joined(self):
        """An hpd that has lost its state may not know the job yet."""
        asked = self.cluster.start(
            "hpctl", "workers", "job", "--json", HP_DAEMON=self.cluster.address
        )
        workers = json.loads(asked.out) if asked.wait() == 0 else []
        return sum(each["state"] == "joined" for each in workers)

    def stop(self):
        """False if the run was too quick for that. A host that came after the stop would begin
        another job."""
        self.wait_for(lambda: self.count_joined() == WORKERS or self.job.has_ended())
        self.cluster.start("hpctl", "stop", "job", HP_DAEMON=self.cluster.address).wait()
        statuses = {launcher.wait() for launcher in self.job.launchers.values()}
        assert statuses in ({3}, {0}), [each.err for each in self.job.launchers.values()]
        self.watch.note_stop()
        assert self.watch.best >= self.furthest_step(), "the stop has not saved the last step"
        return statuses == {3}

    def run_undisturbed(self):
        path = self.cluster.folder / "undisturbed.jsonl"
        training = self.job.training
        command = self.cluster.hptrain(*training, "--metrics", path, "--out", path.with_suffix(""))
        self.cluster.launch(WORKERS if "--mesh" in training else 1, *command).expect(0)
        return read_metrics(path)

    def run(self, most_faults):
        """Returns the phase and the name of each fault that it has done."""
        undisturbed = self.run_undisturbed()
        self.job.start_daemon()
        self.watch.start()
        self.start("start-up")
        self.train(most_faults // 4, last_step=0.25 * self.setup.steps)
        if self.stop():
            self.start("resume")
            self.train(most_faults - len(self.done) - 1, last_step=0.85 * self.setup.steps)
            self.arm("export")
            while self.furthest_step() < self.setup.steps:
                self.await_progress()
            self.strike_at_tripwire("export", self.job.has_ended)
        self.check_end(undisturbed)
        return self.done

    def check_end(self, undisturbed):
        for launcher in self.job.launchers.values():
            launcher.expect(0)
        lines = read_metrics(self.cluster.metrics)
        check_metrics(lines, undisturbed, is_replicated=self.setup.flags == "--zero 0")
        self.watch.check(lines[:-1])
        outs = list(map(self.job.out, self.job.hosts))
        check_models(outs, self.cluster.folder / "undisturbed")
        assert self.watch.best == self.setup.steps
        for manifest in self.cluster.folder.glob("out*/checkpoints/step-*/manifest.json"):
            self.cluster.start("hpctl", "checkpoint", "verify", manifest.parent).expect(0)


def run_in_new_cluster(seed):
    """Gives None for a run that has gone wrong, and leaves its folder."""
    setup = SETUPS[seed % len(SETUPS)]
    folder = Path(tempfile.mkdtemp(prefix="hp-", dir="/tmp"))
    cluster, network = Cluster(folder), Network(4)
    private = ", private folders" if setup.has_private_folders else ""
    name = f"seed {seed}, {setup.route} {setup.flags}{private}"
    try:
        done = Storm(cluster, network, setup, seed).run(most_faults=32)
    except (AssertionError, subprocess.TimeoutExpired):
        print(f"{name}: FAILED in {folder}\n{traceback.format_exc()}", flush=True)
        return None
    finally:
        cluster.close()
        network.close()
    shutil.rmtree(folder)
    print(f"{name}: {len(done)} faults, the same bits", flush=True)
    return done


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000, help="at least so many in all")
    parser.add_argument("--seed", type=int, default=0, help="of the first run; it picks the setup")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    arguments = parser.parse_args()
    subprocess.run(["unshare", "--net", "true"], check=True)
    seeds = itertools.count(arguments.seed)
    done, runs, failures = [], 0, 0
    with concurrent.futures.ProcessPoolExecutor(arguments.jobs) as pool:
        running = {pool.submit(run_in_new_cluster, next(seeds)) for _ in range(arguments.jobs)}
        while running:
            ended, running = concurrent.futures.wait(running, return_when="FIRST_COMPLETED")
            for result in (each.result() for each in ended):
                done += result or []
                runs += 1
                failures += result is None
                if len(done) < arguments.faults and failures < 5:
                    running.add(pool.submit(run_in_new_cluster, next(seeds)))
    print(f"{len(done)} faults in {runs} runs, of which {failures} failed")
    for column in zip(*done, strict=True):
        print(dict(collections.Counter(column)))
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
