"""The sum of sparse tensors, such as the gradients of an embedding."""

from collections.abc import Callable

import torch
from torch import Tensor

from .._channel import Channel, Details
from .._work import Work
from ._buffers import Buffers


def _gather_rows(channel: Channel, own: Tensor, rows: list[int], label: str) -> tuple[Work, Tensor]:
    """Starts the call, and returns it with the tensor that it fills."""
    whole = own.new_empty((sum(rows), *own.shape[1:]))
    buffers = Buffers(own.dtype)
    row = buffers.scale * own.shape[1:].numel()
    arguments = (*buffers.inputs([own]), *buffers.outputs([whole]), 0, buffers.code)
    details = Details(label=label, counts=[count * row for count in rows])
    function = channel.library.hp_comm_all_gather
    return channel.start(function, arguments, buffers, True, details), whole


def begin_sparse_all_reduce(
    main: Channel, side: Channel, tensor: Tensor, divisor: int
) -> Callable[[], None]:
    """Every member gets every other's entries, and adds them up in the same order.

    The entries are counted on `main`, in the order of the program's calls, so a member that makes
    another call there is found at once. The function that is returned does the rest on `side`."""
    own = tensor.detach().coalesce()
    label = f"sparse {list(own.shape)}, {own.sparse_dim()} indexed, {own.dtype}"
    entries = torch.tensor([own._nnz()], device="cpu")
    counting, rows = _gather_rows(main, entries, [1] * main.size, label)

    def finish() -> None:
        counting.wait()
        with torch.inference_mode(tensor.is_inference()), torch.no_grad():
            first, indices = _gather_rows(side, own.indices().t(), rows.tolist(), "sparse indices")
            second, values = _gather_rows(side, own.values(), rows.tolist(), "sparse values")
            first.wait()
            second.wait()
            total = torch.sparse_coo_tensor(
                indices.t(), values, own.shape, check_invariants=False
            ).coalesce()
            tensor.copy_(total / divisor if divisor > 1 else total)

    return finish
