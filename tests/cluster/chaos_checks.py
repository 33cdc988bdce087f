"""What has to hold for a job, whatever chaos.py does to it."""

import collections
import itertools
import threading
import time

from chaos_faults import WORKERS


def began(line):
    return line["time"] - line["step_ms"] / 1000


class CheckpointWatch(threading.Thread):
    """Keeps looking at the hosts' disks. A checkpoint counts once it has a manifest."""

    def __init__(self, outs):
        super().__init__(daemon=True)
        self.outs = set(outs)
        self.best = 0
        self.removals = []
        self.settled = []  # when it first saw a step on as many disks as a save writes
        self.acknowledged = []  # when it saw the job stop with a saved step
        self.is_over = threading.Event()

    def count_copies(self):
        found = [
            {int(path.parent.name.split("-")[1]) for path in out.glob("*/step-*/manifest.json")}
            for out in self.outs
        ]
        return collections.Counter(itertools.chain(*found))

    def look(self):
        """A listing is not one moment, and may miss both a new checkpoint and the pruned one."""
        for _ in range(5):
            try:
                copies = self.count_copies()
            except FileNotFoundError:
                continue
            if max(copies, default=0) >= self.best:
                break
        else:
            self.removals.append(self.best)
            return
        self.best = max(copies, default=0)
        needed = min(len(self.outs), 2)
        settled = max((step for step, count in copies.items() if count >= needed), default=0)
        if settled > max((step for _, step in self.settled), default=0):
            self.settled.append((time.time(), settled))

    def note_stop(self):
        self.look()
        self.acknowledged.append((time.time(), self.best))

    def list_known(self, lines):
        """From when each checkpoint had to count. On private disks that is once a later step's vote
        has told hpd of it, since until then the hosts that know may all be lost."""
        if len(self.outs) == 1:
            return self.settled + self.acknowledged
        known = list(self.acknowledged)
        for seen, step in self.settled:
            ends = [line["time"] for line in lines if began(line) > seen and line["step"] > step]
            known += [(end, step) for end in ends[1:2]]
        return known

    def run(self):
        while not self.is_over.wait(0.05):
            self.look()

    def check(self, lines):
        """No checkpoint was removed before a better one was there, and no step that one had was
        begun again."""
        self.is_over.set()
        self.join()
        self.look()
        assert not self.removals, f"the checkpoint of step {self.removals[0]} was removed"
        for (since, step), line in itertools.product(self.list_known(lines), lines):
            is_passed_over = began(line) > since and line["step"] <= step
            assert not is_passed_over, f"the checkpoint of step {step} was passed over: {line}"


def check_metrics(lines, undisturbed, is_replicated):
    """No one fault takes all the replicas of a job that has all its workers."""
    *steps, last = lines
    assert last["weights_hash"] == undisturbed[-1]["weights_hash"]
    for before, line in itertools.pairwise(steps):
        may_go_back = not is_replicated or before["workers"] < WORKERS
        assert line["step"] == before["step"] + 1 or may_go_back, (before, line)
    for key in ["loss", "grad_norm", "val_loss"]:
        found, expected = (
            {(line.get("step"), line[key]) for line in each if key in line}
            for each in [lines, undisturbed]
        )
        assert found == expected, (key, found ^ expected)


def check_models(outs, undisturbed):
    """A folder that has config.json is whole."""
    finished = [out for out in outs if (out / "config.json").exists()]
    assert finished
    for out in finished:
        for name in ["config.json", "model.safetensors"]:
            assert (out / name).read_bytes() == (undisturbed / name).read_bytes()
