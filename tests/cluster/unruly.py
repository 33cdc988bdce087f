"""Jobs of unruly_worker.c, on one host or across network namespaces."""

import re

from harness import BUILD, wait_until

UNRULY = BUILD / "tests/cluster/unruly_worker"
LEASE = 2


def expect_undisturbed(cluster, *finishers):
    """They end well, with the weights that one process has after as many steps."""
    outputs = "".join(each.expect(0).out for each in finishers)
    [(line, steps)] = set(re.findall(r"(steps (\d+) weights \w+)", outputs))
    assert cluster.start(UNRULY, STEPS=steps).expect(0).out.strip() == line


def events(cluster, kind):
    return [event for event in cluster.query("events", "job") if event["kind"] == kind]


def make_flag(cluster, name):
    path = cluster.folder / name
    path.touch()
    return path


class SpreadJob:
    """Rank r runs on host r until the job is finished. hpd is on host 0."""

    def __init__(self, cluster, network, launcher=(), **variables):
        self.launcher = launcher
        self.cluster = cluster
        self.network = network
        self.run = make_flag(cluster, "run")
        self.address = f"tcp://{network.address(0)}:7070"
        self.variables = {"HP_MIN_WORKERS": 1, "HP_WORLD_SIZE": 3, "RUN": self.run} | variables
        flags = ["--listen", self.address, "--listen", cluster.address, "--lease", LEASE]
        daemon = cluster.start(*network.on(0, "hpd", "--insecure", *flags))
        wait_until(lambda: daemon.err.count("listening") == 2)
        self.workers = [self.start(rank) for rank in range(3)]

    def start(self, rank):
        place = {"HP_DAEMON": self.address, "HP_RANK": rank, "HP_HOST": f"host{rank}"}
        command = self.network.on(rank, *self.launcher, UNRULY)
        return self.cluster.start(*command, HP_JOB="job", **place, **self.variables)

    def describe(self):
        return self.cluster.query("jobs")[0]

    def await_steps(self, count=3):
        wait_until(lambda: self.cluster.query("jobs"))
        before = self.describe()["steps_done"]
        wait_until(lambda: self.describe()["steps_done"] >= before + count)

    def finish(self, *workers):
        self.await_steps()
        self.run.unlink()
        expect_undisturbed(self.cluster, *workers)
