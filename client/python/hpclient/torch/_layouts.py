"""Tells hpd how a model's tensors are sharded."""

import re
import string
import warnings
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor, nn

from .._library import DTYPES, MAX_RANK
from .._mesh import Mesh
from .._registry import Partial, Placement, Replicate, Shard
from ._backend import current_job
from ._dynamo import untraced


class _Entry(NamedTuple):
    """A tensor as one rank has it, on a mesh that may have only some of the ranks."""

    shape: tuple[int, ...]
    dtype: str
    axes: tuple[tuple[str, int], ...]
    placements: tuple[Placement, ...]
    ranks: tuple[int, ...]


def _convert(placement: Any) -> Placement:
    if hasattr(placement, "dim"):
        return Shard(placement.dim)
    if hasattr(placement, "reduce_op"):
        return Partial(placement.reduce_op.replace("avg", "mean"))
    return Replicate()


def _describe(tensor: Any) -> _Entry:
    shape, dtype = tuple(tensor.shape), str(tensor.dtype).removeprefix("torch.")
    if not hasattr(tensor, "device_mesh"):
        return _Entry(shape, dtype, (), (), (dist.get_rank(),))
    mesh, placements = tensor.device_mesh, tensor.placements
    # In hpd each axis cuts what the earlier ones have left. A strided shard is one that cuts last.
    order = sorted(range(mesh.ndim), key=lambda axis: hasattr(placements[axis], "split_factor"))
    names = mesh.mesh_dim_names or string.ascii_lowercase
    axes = tuple(
        (re.sub(r"\W", "_", names[axis], flags=re.ASCII), mesh.size(axis)) for axis in order
    )
    ranks = tuple(mesh.mesh.permute(order).flatten().tolist())
    return _Entry(shape, dtype, axes, tuple(_convert(placements[axis]) for axis in order), ranks)


def _widen(entries: list[_Entry | None]) -> _Entry | None:
    """The tensor on a mesh of all ranks, whose first axis runs over its copies; if there is one."""
    first = entries[0]
    if not first or any(not entry or entry[:-1] != first[:-1] for entry in entries):
        return None
    copies = list(dict.fromkeys(entry.ranks for entry in entries if entry))
    ranks = tuple(rank for copy in copies for rank in copy)
    if (
        sorted(ranks) != list(range(len(entries)))
        or first.dtype not in DTYPES
        or len(first.shape) > MAX_RANK
    ):
        return None
    if len(copies) == 1 and first.axes:
        return first
    axes = (("replicas", len(copies)), *first.axes)
    return first._replace(axes=axes, placements=(Replicate(), *first.placements), ranks=ranks)


def _find_mesh(entry: _Entry) -> Mesh:
    """Its name tells it from others, so that every call finds the same one."""
    name = "_".join(f"{axis}{size}" for axis, size in entry.axes)
    if list(entry.ranks) != sorted(entry.ranks):
        name += f"_{zlib.crc32(repr(entry.ranks).encode()):08x}"
    axes = ",".join(f"{axis}={size}" for axis, size in entry.axes)
    return current_job().mesh(axes, name=name, ranks=entry.ranks)


@untraced
def publish_layouts(model: nn.Module | Mapping[str, Tensor]) -> None:
    """Records a model's parameters and buffers, or any named tensors, for `hpctl layouts`.

    Every rank calls it. A tensor that is no DTensor counts as replicated. Those that some ranks
    lack, as in a pipeline, or that the registry cannot describe, are left out with a warning.
    """
    job = current_job()
    named = (
        [*model.named_parameters(), *model.named_buffers()]
        if isinstance(model, nn.Module)
        else model.items()
    )
    own = {name: _describe(tensor) for name, tensor in named if torch.is_tensor(tensor)}
    everyones: list[Any] = [None] * job.size
    dist.all_gather_object(everyones, own)
    left_out = []
    for name in own:
        entry = _widen([theirs.get(name) for theirs in everyones])
        if not entry:
            left_out.append(name)
        elif job.rank == 0:
            job.registry.publish(
                name, entry.shape, entry.dtype, _find_mesh(entry), entry.placements
            )
    dist.barrier()
    if left_out:
        warnings.warn(
            f"{len(left_out)} tensors were not published, such as {left_out[0]}", stacklevel=2
        )
