"""Runs cases on Gloo and on our backend. The ranks are forked, so PyTorch loads once.

A case is a function of a Rank. What it returns, or its error, is written as JSON to
FOLDER/CASE.BACKEND.RANK, where FOLDER is the program's first argument.
"""

import json
import multiprocessing
import signal
import sys
import time
from pathlib import Path
from typing import NamedTuple

import hpclient.torch  # noqa: F401
import torch.distributed as dist

FOLDER = Path(sys.argv[1])
BACKENDS = ["gloo", "hp"]
LONGEST_SECONDS = 60


class Rank(NamedTuple):
    case: str
    backend: str
    number: int
    size: int

    def path(self, name):
        return FOLDER / f"{self.case}.{self.backend}.{name}"

    def await_file(self, name):
        while not self.path(name).exists():
            time.sleep(0.005)

    def join(self, store=None, backend=None, **options):
        store = store or dist.FileStore(str(self.path("store")))
        dist.init_process_group(
            backend or self.backend, store=store, rank=self.number, world_size=self.size, **options
        )


def _play(case, rank):
    signal.alarm(LONGEST_SECONDS)
    try:
        outcome = case(rank)
    except Exception as error:
        outcome = {"error": f"{type(error).__name__}: {error}"}
    rank.path(rank.number).write_text(json.dumps(outcome, default=lambda tensor: tensor.tolist()))


def start(case, backend, size):
    forking = multiprocessing.get_context("fork")
    ranks = [Rank(case.__name__, backend, number, size) for number in range(size)]
    processes = [forking.Process(target=_play, args=(case, rank)) for rank in ranks]
    for process in processes:
        process.start()
    return processes


def finish(processes):
    for process in processes:
        process.join()
