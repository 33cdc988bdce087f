#!/usr/bin/env python3
"""The PyTorch baseline for client/examples/fashion_cnn.c: the same network, batch and optimizer.

python torch_cnn.py [--channels-last]                            one process of two threads
torchrun --nproc-per-node 2 torch_cnn.py [--channels-last]       DDP
"""

import argparse
import gzip
import json
import os
import time

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

FOLDER = "/usr/share/datasets/fashion-mnist/"
BATCH, SIDE, WARMUP_STEPS, STEPS = 64, 28, 50, 400


def load(name: str, header: int) -> torch.Tensor:
    with gzip.open(FOLDER + name) as file:
        return torch.frombuffer(bytearray(file.read()[header:]), dtype=torch.uint8)


def stage(inputs: int, outputs: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.MaxPool2d(2), nn.ReLU())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--channels-last", action="store_true")
    order = torch.channels_last if parser.parse_args().channels_last else torch.contiguous_format
    world, rank = int(os.environ.get("WORLD_SIZE", "1")), int(os.environ.get("RANK", "0"))
    torch.set_num_threads(2 // world)
    torch.set_flush_denormal(True)
    images = load("train-images-idx3-ubyte.gz", 16).view(-1, 1, SIDE, SIDE)
    labels = load("train-labels-idx1-ubyte.gz", 8).long()
    classify = nn.Linear(32 * (SIDE // 4) ** 2, 10)
    model = nn.Sequential(stage(1, 16), stage(16, 32), nn.Flatten(), classify)
    model = model.to(memory_format=order)
    if world > 1:
        dist.init_process_group("gloo")
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    optimizer = torch.optim.SGD(model.parameters(), 0.02, 0.9, weight_decay=5e-4, fused=True)

    ends = []
    for step in range(WARMUP_STEPS + STEPS):
        first = step * BATCH + rank * BATCH // world
        own = slice(first, first + BATCH // world)
        batch = (images[own] / 255).to(memory_format=order)
        F.cross_entropy(model(batch), labels[own]).backward()
        optimizer.step()
        optimizer.zero_grad()
        ends.append(time.perf_counter())
    if rank == 0:
        print(json.dumps({"step_ms": (ends[-1] - ends[-1 - STEPS]) / STEPS * 1e3}), flush=True)
    if world > 1:
        dist.barrier()
        os._exit(0)  # Gloo's threads sometimes abort an orderly end


if __name__ == "__main__":
    main()
