"""Programs in which PyTorch traces the backend's calls or holds its works, or ranks are stopped.

torch_beside_gloo.py FOLDER CASE...
"""

import gc
import os
import signal
import sys
import time
import weakref
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from forked_ranks import BACKENDS, finish, start
from torch import nn
from torch.distributed._functional_collectives import (
    allow_inflight_collective_as_graph_input_ctx,
    wait_tensor,
)
from torch.nn.parallel import DistributedDataParallel

LONGER_THAN_THE_LEASE = 12


def make_ddp():
    """Its weights are whole numbers, so every order of summing gives the same."""
    model = nn.Linear(3, 2, bias=False)
    model.weight.data.copy_(torch.arange(6).view(2, 3))
    model.register_buffer("broadcast", torch.ones(1))
    return DistributedDataParallel(model)


def gradients(model, rank, steps):
    found = []
    for step in range(steps):
        model.zero_grad()
        model(torch.arange(3.0) + step + rank.number).square().sum().backward()
        found.append(next(model.parameters()).grad.clone())
    return found


def compiled_ddp(rank):
    rank.join()
    return gradients(torch.compile(make_ddp(), backend="eager"), rank, 2)


def compiled_calls_that_break_the_graph(rank):
    @torch.compile(backend="eager")
    def program(values):
        values = values + rank.number
        dist.all_reduce(values, async_op=True).wait()
        values = 2 * dist.all_reduce(values, async_op=True).get_future().wait()[0]
        (dist.send if rank.number else dist.recv)(values, 1 - rank.number)
        return values + 1

    rank.join()
    return [program(torch.ones(2)), program(torch.zeros(2))]


def traced_by_the_jit(rank):
    def program(values):
        dist.all_reduce(values := values + 1)
        return values

    rank.join()
    try:
        return torch.jit.trace(program, torch.ones(2), check_trace=False)(torch.ones(2))
    except (RuntimeError, ValueError):
        return "refused"


def join_that_counts_the_ranks(rank):
    rank.join()
    model = make_ddp()
    with model.join(divide_by_initial_world_size=False):
        return gradients(model, rank, 1 + 2 * rank.number)


def boxed_work(rank):
    rank.join()
    box = dist.all_reduce(values := torch.ones(2), async_op=True).boxed()
    gc.collect()
    dist.Work.unbox(box).wait()
    return values


def calls_in_flight(rank):
    """Rank 1 makes each call only when rank 0 is about to wait for it."""
    rank.join()
    own = torch.arange(4.0) + 10 * rank.number
    calls = [
        lambda out: dist.all_reduce(out, async_op=True),
        lambda out: dist.all_reduce(out.view(2, 2).t(), async_op=True),
        lambda out: dist.all_reduce_coalesced([own.clone(), out], async_op=True),
        lambda out: dist.broadcast(out, 1, async_op=True),
        lambda out: dist.all_gather(list(out.chunk(2)), own[:2], async_op=True),
        lambda out: dist.all_to_all_single(out, own, async_op=True),
        lambda out: dist.isend(out, 0) if rank.number else dist.irecv(out, 1),
    ]
    results = []
    with allow_inflight_collective_as_graph_input_ctx():
        for index, call in enumerate(calls):
            if rank.number == 1:
                rank.await_file(f"waits{index}")
            call(out := own.clone())
            rank.path(f"waits{index}").touch()
            results.append(wait_tensor(out).clone())
    return results


def awaited_call_in_flight(rank):
    """Waiting for one part of a tensor does not wait for the other, and nothing keeps either."""
    rank.join()
    whole = torch.full((4,), rank.number + 1.0)
    with allow_inflight_collective_as_graph_input_ctx():
        first = dist.all_reduce(whole[:2], async_op=True)
        if rank.number == 1:
            rank.await_file("has_waited")
        second = dist.all_reduce(whole[2:], async_op=True)
        counts = [torch._C._distributed_c10d._get_work_registry_size() > 0]
        first.wait()
        rank.path("has_waited").touch()
        second.wait()
    counts.append(torch._C._distributed_c10d._get_work_registry_size())
    values, work = whole.tolist(), weakref.ref(second)
    del first, second
    return [values, counts, work() is None]


def sparse_against_dense(rank):
    rank.join()
    dist.all_reduce(torch.eye(2).to_sparse() if rank.number else torch.eye(2))


def stop_for_a_while(pid):
    if os.fork() == 0:
        os.kill(pid, signal.SIGSTOP)
        time.sleep(LONGER_THAN_THE_LEASE)
        os.kill(pid, signal.SIGCONT)
        os._exit(0)
    os.wait()


def sum_in_a_new_group():
    dist.all_reduce(values := torch.ones(2), group=dist.new_group())
    dist.all_reduce(values)
    return values


def all_ranks_stopped(rank):
    rank.join()
    dist.barrier()
    stop_for_a_while(os.getpid())
    return sum_in_a_new_group()


def awaited_rank_stopped(rank):
    rank.join()
    dist.barrier()
    if rank.number == 0:
        stop_for_a_while(os.getpid())
    return sum_in_a_new_group()


def daemon_stopped(rank):
    rank.join()
    dist.barrier()
    if rank.number == 0 and rank.backend == "hp":
        stop_for_a_while(int(Path("/proc/thread-self/children").read_text()))
    return sum_in_a_new_group()


def rank_stopped_past_the_timeout(rank):
    rank.join()
    dist.barrier()
    group = dist.new_group(timeout=timedelta(seconds=4))
    dist.barrier()
    if rank.number == 1:
        stop_for_a_while(os.getpid())
    dist.barrier(group)


def main():
    """The cases that mostly sleep run beside the others."""
    sleepers = []
    for name in sorted(sys.argv[2:], key=lambda name: "stopped" not in name):
        for backend in ["hp"] if name == "sparse_against_dense" else BACKENDS:
            ranks = start(globals()[name], backend, 2)
            if "stopped" in name:
                sleepers += ranks
            else:
                finish(ranks)
    finish(sleepers)


main()
