"""What has to hold for a job, whatever chaos.py does to it."""

import bisect
import collections
import itertools
import threading
import time

from chaos_faults import WORKERS


class CheckpointWatch(threading.Thread):
    """Keeps looking at the hosts' disks. A checkpoint counts once it has a manifest."""

    def __init__(self, outs):
        super().__init__(daemon=True)
        self.outs = set(outs)
        self.best = 0
        self.removals = []
        # When it first saw each step on every disk that a save writes. One that is only on some of
        # them may be of a save whose end no worker has lived to see.
        self.settled = [(0.0, 0)]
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
        if settled > self.settled[-1][1]:
            self.settled.append((time.time(), settled))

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
        for line in lines:
            began = line["time"] - line["step_ms"] / 1000
            _, step = self.settled[bisect.bisect(self.settled, (began,)) - 1]
            assert line["step"] > step, f"the checkpoint of step {step} was passed over: {line}"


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
