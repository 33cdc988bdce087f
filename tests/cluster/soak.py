"""Runs jobs that start, finish, fail and get killed against one hpd, and checks that its memory,
descriptors and database stay flat.

    BUILD_DIR=build/release SANITIZERS= python3 tests/cluster/soak.py [--minutes N] [--seed N]
"""

import argparse
import collections
import itertools
import os
import random
import signal
import sys
import tempfile
import time
from pathlib import Path

from harness import ENDLESS, ROUTES, Cluster, fetch, read_metrics, wait_until

FATES = ["finishes", "loses a worker", "loses all", "loses its launcher", "is stopped", "fails"]
PERIODS = 10
WARMING_PERIODS = 3  # in which the history fills up to --keep-jobs
TOLERANCE = 0.05


def run_job(cluster, name, fate, route):
    cluster.metrics.unlink(missing_ok=True)
    flags = ["--daemon", cluster.address, "--job", name, "--route", route]
    is_mended = fate == "loses a worker"
    flags += ["--min-workers", 1, "--max-restarts", 1] if is_mended else ["--max-restarts", 0]
    steps = ["--steps", 5] if fate in ["finishes", "fails"] else ENDLESS
    wrong = ["--data", "missing"] if fate == "fails" else []
    run = cluster.launch(2, *cluster.hptrain(*steps, *wrong), flags=flags, HP_TIMEOUT=5)
    if steps == ENDLESS:
        cluster.await_step()
        pids = [worker["pid"] for worker in cluster.query("workers", name)]
        victims = {"loses a worker": pids[:1], "loses all": pids, "loses its launcher": [run.pid]}
        for pid in victims.get(fate, []):
            os.kill(pid, signal.SIGKILL)
    if fate == "loses a worker":
        wait_until(lambda: "recovered" in str(cluster.query("events", name)))
    if fate in ["loses a worker", "is stopped"]:
        cluster.start("hpctl", "stop", name, "--daemon", cluster.address).expect(0)
    statuses = {"finishes": 0, "loses a worker": 3, "is stopped": 3, "loses its launcher": -9}
    assert run.wait() == statuses.get(fate, 1), run.err
    assert fate != "finishes" or read_metrics(cluster.metrics)[-1]["done"]


def measure(cluster, daemon):
    wait_until(lambda: all(job["ended"] for job in cluster.query("jobs")))
    time.sleep(1)  # hpd closes the last connections in the background
    pages = int(Path(f"/proc/{daemon.pid}/statm").read_text().split()[1])
    return {
        "RSS in KiB": pages * os.sysconf("SC_PAGESIZE") // 1024,
        "descriptors": len(os.listdir(f"/proc/{daemon.pid}/fd")),
        "state in KiB": sum(f.stat().st_size for f in (cluster.folder / "state").iterdir()) // 1024,
    }


def soak(cluster, seconds, chance):
    page = cluster.start_daemon_with_page("--state-dir", cluster.folder / "state", "--lease", 3)
    [daemon] = cluster.processes
    names, fates, samples = itertools.count(), collections.Counter(), []
    started = time.monotonic()
    for period in range(1, PERIODS + 1):
        while time.monotonic() - started < seconds * period / PERIODS:
            fate = chance.choice(FATES)
            run_job(cluster, f"job-{next(names)}", fate, chance.choice(ROUTES))
            assert fetch(f"{page}/metrics")[0] == 200
            fates[fate] += 1
            del cluster.processes[1:]
        samples.append(measure(cluster, daemon))
        print(f"{time.monotonic() - started:.0f} s, {fates.total()} jobs:", samples[-1], flush=True)
    print(dict(fates))
    return samples


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="hp-", dir="/tmp") as folder:
        cluster = Cluster(Path(folder))
        try:
            samples = soak(cluster, 60 * args.minutes, random.Random(args.seed))
        finally:
            cluster.close()
    grown = [
        f"{name} grew from {warm} to {samples[-1][name]}"
        for name in samples[0]
        if samples[-1][name]
        > (warm := max(each[name] for each in samples[:WARMING_PERIODS])) * (1 + TOLERANCE)
    ]
    sys.exit("; ".join(grown) or 0)


if __name__ == "__main__":
    main()
