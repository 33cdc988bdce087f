#!/usr/bin/env python3
"""PyTorch's promotion table and a few steps of a small CNN, for tests/unit/test_layers.c."""

import torch
import torch.nn.functional as F
from golden_file import DTYPE_NAMES, GOLDENS, save
from torch import nn

STEPS, MICRO_BATCHES = 3, 2
DTYPES = list(DTYPE_NAMES)  # in the order of hp_dtype, from 1


def promoted(first: torch.Tensor, other: torch.dtype, form: int) -> int:
    number = 1 if other == torch.int64 else 1.0
    second = [torch.ones(1, dtype=other), torch.ones((), dtype=other), number][form]
    result = torch.result_type(first, second)
    return DTYPES.index(result) + 1 if result in DTYPES else 0


def promotion_table() -> torch.Tensor:
    firsts = [torch.ones([1] * rank, dtype=dtype) for dtype in DTYPES for rank in (0, 1)]
    table = [
        promoted(first, other, form) for first in firsts for form in range(3) for other in DTYPES
    ]
    return torch.tensor(table, dtype=torch.uint8).view(len(DTYPES), -1)


def train() -> dict[str, torch.Tensor]:
    net = nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1, groups=2, bias=False),
        nn.BatchNorm2d(4, momentum=0.3),
        nn.ELU(),
        nn.MaxPool2d(2),
        nn.AvgPool2d((1, 2)),
        nn.Flatten(),
        nn.RMSNorm(8, eps=1e-5),
        nn.Linear(8, 3),
    )
    named = dict(net.named_parameters())
    found = {f"start/{name}": weight.detach().clone() for name, weight in named.items()}
    biases = [weight for name, weight in named.items() if name.endswith("bias")]
    weights = [weight for name, weight in named.items() if name.endswith("weight")]
    groups = [{"params": weights}, {"params": biases, "lr": 0.3, "weight_decay": 0}]
    optimizer = torch.optim.SGD(groups, 0.1, momentum=0.8, weight_decay=0.05, nesterov=True)
    for step in range(STEPS):
        for index in range(MICRO_BATCHES):
            x, y = torch.randn(3, 2, 4, 4) + index, torch.rand(3, 3)
            found |= {f"x/{step}/{index}": x, f"y/{step}/{index}": y}
            (F.binary_cross_entropy_with_logits(net(x), y) / MICRO_BATCHES).backward()
        optimizer.step()
        optimizer.zero_grad()
    found["eval"] = net.eval()(found["x/0/0"])
    return found | {f"end/{name}": value for name, value in net.state_dict().items()}


if __name__ == "__main__":
    torch.manual_seed(0)
    save(GOLDENS / "layers.safetensors", {"promotion": promotion_table(), **train()}, {})
