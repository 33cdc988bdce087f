"""Ranks that go wrong, or that are to be looked at. They are forked, so PyTorch loads once.

    torch_scenarios.py FOLDER RANKS SCENARIO...

Each rank prints how it has ended.
"""

import multiprocessing
import os
import signal
import sys
import time
from datetime import timedelta
from pathlib import Path

import hpclient.torch
import torch
import torch.distributed as dist
from torch import nn

FOLDER = Path(sys.argv[1])


def await_file(name):
    while not (FOLDER / name).exists():
        time.sleep(0.01)


def mismatch(rank):
    dist.all_reduce(torch.ones(4, dtype=torch.int32 if rank else torch.float32))


def unknown_dtypes(rank):
    dist.broadcast(torch.ones(4, dtype=torch.int8 if rank else torch.float8_e5m2), 0)


def death_in_backward(rank):
    model = nn.parallel.DistributedDataParallel(nn.Linear(2, 2))
    loss = model(torch.ones(2)).sum()
    dist.barrier()
    if rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    loss.backward()


def death_of_rank_0(rank):
    if rank == 0:
        os.killpg(os.getpid(), signal.SIGKILL)
    dist.barrier()


def deadlock(rank):
    dist.all_reduce(torch.ones(2, 2).t(), async_op=True).wait()  # which leaves an idle thread
    dist.send(torch.ones(1), 1 - rank)


def late_for_a_group(rank):
    group = dist.new_group(timeout=timedelta(seconds=0.3))
    if rank == 1:
        await_file("late_for_a_group.0")
    dist.barrier(group)


def early_exit(rank):
    if rank == 0:
        dist.barrier()


def no_sender(rank):
    dist.group.WORLD.set_timeout(timedelta(seconds=0.3 if rank == 0 else 60))
    dist.barrier() if rank else dist.recv(torch.ones(1))


def idle_receive(rank):
    group = dist.new_group(timeout=timedelta(seconds=0.1))
    dist.irecv(torch.ones(1), 1 - rank, group)
    dist.irecv(torch.ones(1), 1 - rank)
    time.sleep(1)
    work = dist.all_reduce(sparse := torch.eye(2).to_sparse(), async_op=True)
    dist.destroy_process_group()
    assert work.wait()
    assert sparse.values().tolist() == [2, 2]


def error_with_an_open_call(rank):
    if rank == 1:
        dist.barrier(dist.new_group())
    try:
        dist.isend(torch.ones(1), 1)
        raise ValueError("my bug")
    finally:
        dist.destroy_process_group()


def on_show(rank):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    model = nn.Sequential(
        nn.Linear(3, 8, bias=False), nn.Linear(8, 4, bias=False), nn.BatchNorm1d(4, affine=False)
    )
    rows = torch.arange(8.0).unsqueeze(1).expand(8, 3)
    model[0].weight.data.copy_(rows)
    fully_shard(parallelize_module(model, mesh["tp"], {"0": ColwiseParallel()}), mesh=mesh["dp"])
    hpclient.torch.publish_layouts(model)
    registry = hpclient.torch.current_job().registry
    for row in model[0].weight.to_local()[:, 0].int().tolist():
        assert registry.holders("0.weight", [row, 0], [row + 1, 3]) == [rank]
    (FOLDER / "shown").touch()
    if rank == 2:
        await_file("seen")
    dist.all_reduce(torch.ones(4))


def play(scenario, rank, size):
    os.setpgid(0, 0)
    try:
        dist.init_process_group("hp", f"file://{FOLDER}/{scenario}", rank=rank, world_size=size)
        globals()[scenario](rank)
        ending = "fine"
    except Exception as error:
        ending = f"{type(error).__name__}: {error}"
    (FOLDER / f"{scenario}.{rank}").write_text(ending)


def main():
    size = int(sys.argv[2])
    for scenario in sys.argv[3:]:
        forking = multiprocessing.get_context("fork")
        ranks = [forking.Process(target=play, args=(scenario, rank, size)) for rank in range(size)]
        for rank in ranks:
            rank.start()
        for rank in ranks:
            rank.join()


main()
