"""The sum of sparse tensors, such as the gradients of an embedding."""

import torch
from torch import Tensor

from .._channel import Channel, Details
from ._buffers import Buffers


def _gather_rows(channel: Channel, own: Tensor, rows: list[int], label: str) -> Tensor:
    whole = own.new_empty((sum(rows), *own.shape[1:]))
    buffers = Buffers(own.dtype)
    row = buffers.scale * own.shape[1:].numel()
    arguments = (*buffers.inputs([own]), *buffers.outputs([whole]), 0, buffers.code)
    details = Details(label=label, counts=[count * row for count in rows])
    channel.start(channel.library.hp_comm_all_gather, arguments, buffers, False, details).wait()
    return whole


def all_reduce_sparse(channel: Channel, tensor: Tensor, divisor: int) -> None:
    """Every member gets every other's entries, and adds them up in the same order."""
    with torch.inference_mode(tensor.is_inference()), torch.no_grad():
        own = tensor.coalesce()
        label = f"sparse {list(own.shape)}, {own.sparse_dim()} indexed, {own.dtype}"
        entries = torch.tensor([own._nnz()], device="cpu")
        rows = _gather_rows(channel, entries, [1] * channel.size, label).tolist()
        indices = _gather_rows(channel, own.indices().t(), rows, "sparse indices")
        values = _gather_rows(channel, own.values(), rows, "sparse values")
        total = torch.sparse_coo_tensor(
            indices.t(), values, own.shape, check_invariants=False
        ).coalesce()
        tensor.copy_(total / divisor if divisor > 1 else total)
