#!/usr/bin/env python3
"""The local parts of PyTorch's DTensors, from real ranks, for tests/unit/mesh/test_layouts.c."""

import itertools
import math
import tempfile

import torch
import torch.distributed as dist
from golden_file import GOLDENS, save
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

SHAPES = [(5, 3), (1, 7), (10, 4), (2, 0, 3), ()]
MESHES = [(4,), (3,), (2, 2)]


def write_parts(rank: int, sizes: tuple[int, ...], folder: str) -> None:
    dist.init_process_group(
        "gloo", f"file://{folder}/store", rank=rank, world_size=math.prod(sizes)
    )
    mesh = init_device_mesh("cpu", sizes)
    parts = {}
    for number, shape in enumerate(SHAPES):
        whole = torch.arange(math.prod(shape), dtype=torch.float32).reshape(shape)
        choices = {"Replicate": Replicate()} | {f"Shard({d})": Shard(d) for d in range(len(shape))}
        for names in itertools.product(choices, repeat=len(sizes)):
            key = "".join(f" {size}:{name}" for size, name in zip(sizes, names, strict=True))
            placed = distribute_tensor(whole, mesh, [choices[name] for name in names])
            parts[f"{number}{key} at {rank}"] = placed.to_local()
    torch.save(parts, f"{folder}/{rank}.pt")
    dist.destroy_process_group()


def main() -> None:
    parts: dict[str, torch.Tensor] = {}
    for sizes in MESHES:
        with tempfile.TemporaryDirectory() as folder:
            torch.multiprocessing.spawn(write_parts, (sizes, folder), math.prod(sizes))
            for rank in range(math.prod(sizes)):
                parts |= torch.load(f"{folder}/{rank}.pt")
    save(GOLDENS / "dtensor.safetensors", parts, {})


if __name__ == "__main__":
    main()
