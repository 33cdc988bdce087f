#!/usr/bin/env python3
"""Times forward and backward through a chain of tiny ops, in libhpclient and PyTorch in turn.

PYTHON_WITH_TORCH tests/bench/tiny_ops.py build/release/tests/bench/tiny_ops
"""

import statistics
import subprocess
import sys
import time

import torch

ELEMENTS, LINKS, OPS_PER_LINK, ROUNDS = 4, 250, 4, 101


def time_chain(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> float:
    start = time.perf_counter()
    for _ in range(LINKS):
        x = (x * weight + bias).sin().relu()
    x.sum().backward()
    del x
    return (time.perf_counter() - start) * 1e6 / (LINKS * OPS_PER_LINK)


def main() -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    leaves = [torch.full([ELEMENTS], 0.5, requires_grad=True) for _ in range(3)]
    ours, theirs = [], []
    for _ in range(3):
        ours.append(float(subprocess.run([sys.argv[1]], check=True, capture_output=True).stdout))
        theirs.append(statistics.median(time_chain(*leaves) for _ in range(ROUNDS)))
    print(f"libhpclient: {statistics.median(ours):.2f} µs an op")
    print(f"PyTorch:     {statistics.median(theirs):.2f} µs an op")


if __name__ == "__main__":
    main()
