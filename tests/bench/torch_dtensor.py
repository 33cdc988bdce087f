"""What dtensor.c times, with PyTorch's DTensor on Gloo. torchrun starts it."""

import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

ROUNDS, OPS_IN_ROUND, SIDE = 21, 500, 4096


def microseconds(work: Callable[[], object], repeats: int) -> float:
    seconds = []
    for _ in range(ROUNDS):
        dist.barrier()
        start = time.perf_counter()
        for _ in range(repeats):
            work()
        seconds.append((time.perf_counter() - start) / repeats)
    return statistics.median(seconds) * 1e6


def main() -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (2,))

    def ones(side: int, placement: Placement) -> DTensor:
        rows = side // 2 if placement == Shard(0) else side
        return DTensor.from_local(torch.ones(rows, side), mesh, [placement])

    def move(t: DTensor, to: Placement) -> None:
        t.redistribute(mesh, [to]).to_local()[0, 0].item()

    rows, whole = ones(4, Shard(0)), ones(4, Replicate())
    ops = [
        partial(torch.add, rows.to_local(), rows.to_local()),
        partial(torch.add, rows, rows),
        partial(torch.matmul, rows.to_local(), whole.to_local()),
        partial(torch.matmul, rows, whole),
    ]
    moves = [(Shard(0), Replicate()), (Shard(0), Shard(1)), (Partial(), Shard(0))]
    times = [microseconds(op, OPS_IN_ROUND) for op in ops]
    times += [microseconds(partial(move, ones(SIDE, start), end), 1) for start, end in moves]
    if dist.get_rank() == 0:
        print(*times, sep="\n")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
