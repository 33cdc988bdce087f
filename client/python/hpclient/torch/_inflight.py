"""Lets `wait_tensor` wait for calls made under `allow_inflight_collective_as_graph_input_ctx`.

PyTorch keeps a registry of works by their tensors' storage. Its own groups enter their works there
and take them out again, which a group that is written in Python has to do for itself.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from ._buffers import unwrap

# The works of ours that are in PyTorch's registry.
_registered: dict[torch.UntypedStorage, list[Any]] = {}


def _dense(tensors: Sequence[Tensor]) -> Iterator[Tensor]:
    return (unwrap(tensor) for tensor in tensors if tensor.layout == torch.strided)


def register(work: Any, outputs: Sequence[Tensor]) -> None:
    """Does nothing outside that context."""
    if not c10d._allow_inflight_collective_as_graph_input():
        return
    for tensor in _dense(outputs):
        c10d._register_work(tensor, work)
        _registered.setdefault(tensor.untyped_storage(), []).append(work)


def unregister(outputs: Sequence[Tensor]) -> None:
    """For the outputs of a work that has been waited for, which the registry would keep alive.

    The only way out of the registry is `wait_tensor`, which waits for all works on a storage. So
    these leave together, once none of them is open."""
    if not _registered:
        return
    for tensor in _dense(outputs):
        works = _registered.get(tensor.untyped_storage())
        if works and all(work.is_completed() and work.is_success() for work in works):
            _registered.pop(tensor.untyped_storage(), None)
            torch.ops._c10d_functional.wait_tensor(tensor.detach())
