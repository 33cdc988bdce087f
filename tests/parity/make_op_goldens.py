#!/usr/bin/env python3
"""Runs every op's samples through PyTorch, for tests/unit/test_ops.c.

    make_op_goldens.py build/release/tests/unit/list_samples

An input is written KIND:SHAPE, such as int5:2x3. "()" is a scalar's shape and "-" is absent.
"""

import string
import subprocess
import sys
import zlib
from collections.abc import Callable

import torch
import torch.nn.functional as F
from golden_file import GOLDENS, save

NAMES = {"torch": torch, "F": F, "sdpa": F.scaled_dot_product_attention}


def make_input(word: str) -> torch.Tensor | None:
    if word == "-":
        return None
    kind, _, sizes = word.rpartition(":")
    shape = [] if sizes == "()" else [int(size) for size in sizes.split("x")]
    if kind.startswith("int"):  # from 0 to below the number
        return torch.randint(int(kind.removeprefix("int")), shape)
    makers: dict[str, Callable[[], torch.Tensor]] = {
        "": lambda: torch.randn(shape),
        "fixed": lambda: torch.randn(shape),  # has no gradient
        "fixedpositive": lambda: 0.5 + 2 * torch.rand(shape),
        "ties": lambda: torch.randint(-2, 3, shape) / 2,  # lands on kinks
        "wide": lambda: 12 * torch.randn(shape),
        "positive": lambda: 0.5 + 2 * torch.rand(shape),
        "unit": lambda: 0.1 + 0.8 * torch.rand(shape),
        "bool": lambda: torch.rand(shape) < 0.5,
        "complex": lambda: torch.randn(shape, dtype=torch.complex64),
    }
    made = makers[kind]()
    return made.requires_grad_(not kind.startswith(("fixed", "bool")))


def seed_for(output: torch.Tensor, number: int) -> torch.Tensor:
    angles = (
        torch.arange(output.numel(), dtype=torch.float64).reshape(output.shape) + 1 + 7 * number
    )
    seed = torch.complex(angles.sin(), angles.cos()) if output.is_complex() else angles.sin()
    return seed.to(output.dtype)


def run_sample(words: str, expression: str) -> dict[str, torch.Tensor]:
    inputs = [make_input(word) for word in words.split()]
    given = {i: tensor for i, tensor in enumerate(inputs) if tensor is not None}
    found = {f"in{i}": tensor for i, tensor in given.items()}
    if not expression:
        return found
    result = eval(expression, NAMES | dict(zip(string.ascii_lowercase, inputs, strict=False)))
    outputs = [result] if isinstance(result, torch.Tensor) else list(result)
    found |= {f"out{i}": output for i, output in enumerate(outputs)}
    roots = {i: output for i, output in enumerate(outputs) if output.requires_grad}
    torch.autograd.backward(list(roots.values()), [seed_for(root, i) for i, root in roots.items()])
    return found | {
        f"grad{i}": tensor.grad for i, tensor in given.items() if tensor.grad is not None
    }


def main() -> None:
    listing = subprocess.run([sys.argv[1]], check=True, capture_output=True, text=True).stdout
    tensors: dict[str, torch.Tensor] = {}
    notes = {}
    for line in sorted(listing.splitlines()):
        key, words, expression = line.split("|", 2)
        torch.manual_seed(zlib.crc32(line.encode()))
        notes[key] = f"{words}|{expression}"
        tensors |= {f"{key}.{name}": value for name, value in run_sample(words, expression).items()}
    save(GOLDENS / "ops.safetensors", tensors, notes)


if __name__ == "__main__":
    main()
