"""Gives the library the memory of tensors. A contiguous tensor is never copied."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from .._library import DTYPES, OPS

_CODES = {getattr(torch, name): code for name, code in DTYPES.items()}
_BYTES = DTYPES["uint8"]

_OPS = {
    int(ReduceOp.SUM): "sum",
    int(ReduceOp.AVG): "mean",
    int(ReduceOp.PRODUCT): "product",
    int(ReduceOp.MIN): "min",
    int(ReduceOp.MAX): "max",
    int(ReduceOp.BAND): "and",
    int(ReduceOp.BOR): "or",
    int(ReduceOp.BXOR): "xor",
}

# The library has no such integers, so they are reduced in a copy.
_REDUCED_AS = {torch.int8: torch.int32, torch.int16: torch.int32}


def op_code(op: Any) -> int:
    kind = getattr(op, "op", op)
    if int(kind) not in _OPS:
        raise ValueError(f"the backend hp has no {kind}")
    return OPS[_OPS[int(kind)]]


def unwrap(tensor: Tensor) -> Tensor:
    """A group written in Python gets tensors before their subclasses have had their say."""
    if hasattr(tensor, "trigger_wait"):  # the result of a functional collective
        return unwrap(tensor.trigger_wait())
    if (
        tensor.numel() > 0
        and tensor.is_cpu
        and tensor.layout == torch.strided
        and not tensor.data_ptr()
    ):
        raise ValueError(
            f"a {type(tensor).__name__} has no memory of its own; of a DTensor, pass to_local()"
        )
    return tensor


def _is_expanded(tensor: Tensor) -> bool:
    dimensions = zip(tensor.shape, tensor.stride(), strict=True)
    return tensor.numel() > 0 and any(size > 1 and stride == 0 for size, stride in dimensions)


class Buffers:
    """The tensors of one call, which all have one dtype."""

    __slots__ = ("_copies", "_dtype", "_held", "_staged_dtype", "code", "label", "scale")

    def __init__(self, dtype: torch.dtype, op: int | None = None) -> None:
        """`op` is that of a reduction."""
        if torch.jit.is_tracing():
            raise ValueError("torch.jit.trace cannot record a collective; use torch.export")
        reduces = op is not None
        self._dtype = dtype
        self._staged_dtype = _REDUCED_AS.get(dtype, dtype) if reduces else dtype
        self._held: list[Tensor] = []
        self._copies: list[tuple[Tensor, Tensor]] = []
        # A dtype that the library lacks goes as `scale` elements of another, told apart by label.
        self.code, self.scale = _CODES.get(self._staged_dtype, 0), 1
        self.label = None if dtype in _CODES else str(dtype)
        if self.code:
            return
        if reduces and dtype != torch.complex128:
            raise ValueError(f"the backend hp cannot reduce {dtype}")
        if reduces and op not in (OPS["sum"], OPS["mean"]):
            raise ValueError(f"the backend hp reduces {dtype} only to a sum or a mean")
        self.code, self.scale = (DTYPES["float64"], 2) if reduces else (_BYTES, dtype.itemsize)

    def count(self, tensor: Tensor) -> int:
        return int(tensor.numel()) * self.scale

    def counts(self, tensors: Sequence[Tensor]) -> list[int]:
        return [self.count(tensor) for tensor in tensors]

    def address(self, tensor: Tensor, *, is_read: bool = True, is_written: bool = True) -> int:
        if type(tensor) is not Tensor:
            tensor = unwrap(tensor)
        if tensor.dtype != self._dtype:
            raise ValueError(f"the tensors of one call are {self._dtype} and {tensor.dtype}")
        if not tensor.is_cpu or tensor.layout != torch.strided:
            raise ValueError(
                f"this takes dense tensors on the CPU, not {tensor.layout} on {tensor.device}"
            )
        is_plain = tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()
        if not is_plain or self._staged_dtype != self._dtype:
            tensor = self._stage(tensor, is_read, is_written)
        self._held.append(tensor)
        return int(tensor.data_ptr())

    def inputs(self, tensors: Sequence[Tensor]) -> list[int]:
        return [self.address(tensor, is_written=False) for tensor in tensors]

    def outputs(self, tensors: Sequence[Tensor]) -> list[int]:
        return [self.address(tensor, is_read=False) for tensor in tensors]

    @property
    def afterwards(self) -> Callable[[], None] | None:
        return self._copy_back if self._copies else None

    def _stage(self, tensor: Tensor, is_read: bool, is_written: bool) -> Tensor:
        if is_written and _is_expanded(tensor):
            raise ValueError(
                f"an expanded tensor (shape {list(tensor.shape)}, strides {list(tensor.stride())}) "
                "cannot take a result, as its elements share memory; pass a clone()"
            )
        staged = torch.empty(tensor.shape, dtype=self._staged_dtype, device="cpu")
        if is_read:
            staged.copy_(tensor.detach())
        if is_written:
            self._copies.append((tensor, staged))
        return staged

    def _copy_back(self) -> None:
        with torch.inference_mode():  # in which any tensor may be written, whoever has made it
            for tensor, staged in self._copies:
                tensor.data.copy_(staged)  # as without a copy, autograd sees no change
