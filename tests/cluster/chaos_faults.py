"""A job on several hosts, and the faults that chaos.py does to it. hpd has a host to itself."""

import contextlib
import dataclasses
import os
import random
import shutil
import signal
import time
from pathlib import Path

from harness import BUILD, wait_until

WORKERS = 4
DAEMON_HOST = 0


@dataclasses.dataclass(frozen=True)
class Setup:
    route: str
    flags: str
    has_private_folders: bool = False
    steps: int = 600
    lease: float = 1.5

    @property
    def workers_by_host(self):
        if self.route == "shm":
            return {1: WORKERS}
        return {1: 1, 2: 1, 3: 2} if self.has_private_folders else {1: 2, 2: 2}


class TooLateError(Exception):
    """No worker is left for a fault."""


def list_workers_of(launcher):
    with contextlib.suppress(OSError):
        children = Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children").read_text().split()
        return [
            int(pid) for pid in children if Path(f"/proc/{pid}/comm").read_text() == "hptrain\n"
        ]
    return []


def send(pid, number):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)


class Job:
    """Each fault returns when it is over."""

    def __init__(self, cluster, network, setup, seed):
        self.cluster, self.network, self.setup = cluster, network, setup
        self.random = random.Random(seed)
        self.hosts = list(setup.workers_by_host)
        self.address = f"tcp://{network.address(DAEMON_HOST)}:7070"
        self.state = cluster.folder / "state"
        self.tripwire = cluster.folder / "tripwire"
        self.daemon = None
        self.launchers = {}
        self.held = None  # the pid of the worker at the tripwire
        cluster.model(resid_pdrop=0.1, n_embd=32)
        self.training = ["--steps", setup.steps, *setup.flags.split()]
        self.training += ["--eval-every", 50, "--val-samples", 3]

    def out(self, host):
        return self.cluster.folder / f"out{host if self.setup.has_private_folders else ''}"

    def start_daemon(self):
        command = ["hpd", "--listen", self.address, "--listen", self.cluster.address, "--insecure"]
        command += ["--state-dir", self.state, "--lease", self.setup.lease]
        self.daemon = self.cluster.start(*self.network.on(DAEMON_HOST, *command))
        wait_until(lambda: self.daemon.err.count("listening") == 2)

    def launch(self, host):
        command = ["hpctl", "run", "-n", self.setup.workers_by_host[host], "--world-size", WORKERS]
        command += ["--job", "job", "--daemon", self.address, "--route", self.setup.route]
        command += ["--min-workers", 1, "--max-restarts", 1000, "--"]
        if not os.environ["SANITIZERS"]:  # which have to be loaded first
            command += ["env", f"LD_PRELOAD={BUILD}/tests/cluster/libtripwire.so"]
        command += self.cluster.hptrain(*self.training, "--out", self.out(host))
        self.launchers[host] = self.cluster.start(
            *self.network.on(host, *command, "--checkpoint-every", 20),
            HP_HOST=f"host{host}",
            TRIPWIRE=self.tripwire,
        )

    def has_ended(self):
        return all(each.popen.poll() is not None for each in self.launchers.values())

    def outage(self):
        """Half of them end before the lease does."""
        time.sleep(self.random.uniform(0, 2 * self.setup.lease))

    def choose_worker(self):
        """If one is held at the tripwire, that is the one half of the time."""

        def find():
            if self.has_ended():
                raise TooLateError
            return [pid for each in self.launchers.values() for pid in list_workers_of(each)]

        pids = wait_until(find)
        return self.random.choice(pids + [self.held] * len(pids) * (self.held in pids))

    def kill_worker(self):
        send(self.choose_worker(), signal.SIGKILL)

    def kill_two_workers(self):
        self.kill_worker()
        time.sleep(self.random.uniform(0, 0.05))
        self.kill_worker()

    def freeze(self, pids):
        for pid in pids:
            send(pid, signal.SIGSTOP)
        self.outage()
        for pid in pids:
            send(pid, signal.SIGCONT)

    def freeze_worker(self):
        self.freeze([self.choose_worker()])

    def freeze_all_workers(self):
        self.freeze([pid for each in self.launchers.values() for pid in list_workers_of(each)])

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
        self.freeze([self.daemon.pid])

    def cut_off(self, host):
        self.network.unplug(host)
        self.outage()
        self.network.plug(host)

    def cut_off_workers(self):
        self.cut_off(self.random.choice(self.hosts))

    def cut_off_hpd(self):
        self.cut_off(DAEMON_HOST)

    def cut_between_workers(self):
        self.network.isolate(self.hosts, True)
        self.outage()
        self.network.isolate(self.hosts, False)

    def reboot(self, hosts):
        """Their launchers go with their workers, and the same commands are given again."""
        for host in hosts:
            pids = list_workers_of(self.launchers[host])
            for pid in [self.launchers[host].pid, *pids]:
                send(pid, signal.SIGKILL)
            self.launchers[host].wait()
        time.sleep(self.random.uniform(0.1, 0.5))
        for host in hosts:
            self.launch(host)

    def reboot_host(self):
        self.reboot([self.random.choice(self.hosts)])

    def reboot_both_holders(self):
        """With private folders, the third host has to wait for them."""

        def best(host):
            return max((path.name for path in self.out(host).glob("*/step-*")), default="")

        self.reboot(sorted(self.hosts, key=best)[1:])

    def list_faults(self, with_reboots):
        kinds = [self.kill_worker, self.kill_two_workers, self.freeze_worker]
        kinds += [self.freeze_all_workers, self.cut_off_workers, self.cut_off_hpd]
        kinds += [self.kill_hpd, self.kill_hpd_and_its_state, self.freeze_hpd]
        kinds += [self.cut_between_workers] if self.setup.route == "direct" else []
        kinds += [self.reboot_host] if with_reboots and len(self.hosts) > 1 else []
        kinds += [self.reboot_both_holders] if with_reboots and len(self.hosts) > 2 else []
        return kinds
