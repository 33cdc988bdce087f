"""hpd's record of how a job's named tensors lie on its meshes."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass

from ._context import Context, integers
from ._group import op_code
from ._library import DTYPES, OPS, RawPlacement, RegistryEntry, encode
from ._mesh import Mesh

_REPLICATE, _SHARD, _PARTIAL = range(3)


@dataclass(frozen=True)
class Replicate:
    pass


@dataclass(frozen=True)
class Shard:
    """With several blocks, a place holds its chunk of each."""

    dimension: int
    blocks: int = 1


@dataclass(frozen=True)
class Partial:
    op: str = "sum"


Placement = Replicate | Shard | Partial


@dataclass(frozen=True)
class Layout:
    shape: tuple[int, ...]
    dtype: str
    mesh: Mesh
    placements: tuple[Placement, ...]
    version: int


def _to_raw(placement: Placement) -> RawPlacement:
    if isinstance(placement, Shard):
        return RawPlacement(_SHARD, placement.dimension, blocks=placement.blocks)
    if isinstance(placement, Partial):
        return RawPlacement(_PARTIAL, op=op_code(placement.op))
    if isinstance(placement, Replicate):
        return RawPlacement(_REPLICATE)
    raise ValueError(f"{placement!r} is not one of hpclient's placements")


def _name_of(names: dict[str, int], code: int) -> str:
    return next(name for name, known in names.items() if known == code)


def _from_raw(raw: RawPlacement) -> Placement:
    if raw.kind == _SHARD:
        return Shard(raw.dimension, max(raw.blocks, 1))
    return Partial(_name_of(OPS, raw.op)) if raw.kind == _PARTIAL else Replicate()


class Registry:
    def __init__(self, context: Context, world_size: int) -> None:
        self._context = context
        self._library = context.library
        self._world_size = world_size

    def publish(
        self,
        name: str,
        shape: Sequence[int],
        dtype: str,
        mesh: Mesh,
        placements: Sequence[Placement],
    ) -> None:
        """With the whole tensor's shape, and a placement for each axis. Workers that publish one
        name differently fail the job."""
        if str(dtype) not in DTYPES:
            raise ValueError(f"{dtype} is not one of {', '.join(DTYPES)}")
        call, library = self._context.call, self._library
        raw = (RawPlacement * len(placements))(*map(_to_raw, placements))
        layout = call(library.hp_layout_of, mesh._handle, raw, len(raw))
        whole = call(
            library.hp_tensor_empty, b"meta", DTYPES[str(dtype)], integers(shape), len(shape)
        )
        laid_out = None
        try:
            laid_out = call(library.hp_dtensor_distribute, whole, layout)
            call(library.hp_registry_publish, encode(name), laid_out)
        finally:
            call(library.hp_drop, laid_out)
            call(library.hp_drop, whole)

    def find(self, name: str) -> Layout | None:
        """What any worker has published."""
        call, library = self._context.call, self._library
        entry = RegistryEntry()
        call(library.hp_registry_find, encode(name), ctypes.byref(entry))
        if entry.version == 0:
            return None
        mesh = Mesh(self._context, call(library.hp_layout_mesh, entry.layout))
        placements = [RawPlacement() for _ in mesh.axes]
        for axis, raw in enumerate(placements):
            call(library.hp_layout_placement, entry.layout, axis, ctypes.byref(raw))
        shape = tuple(entry.shape[: entry.rank])
        return Layout(
            shape,
            _name_of(DTYPES, entry.dtype),
            mesh,
            tuple(map(_from_raw, placements)),
            entry.version,
        )

    def holders(self, name: str, starts: Sequence[int], stops: Sequence[int]) -> list[int]:
        """The ranks that hold any element from `starts` up to `stops`."""
        if len(starts) != len(stops):
            raise ValueError(f"there are {len(starts)} starts, but {len(stops)} stops")
        found = integers([0] * self._world_size)
        ranges = (integers(starts), integers(stops), len(starts))
        count = self._context.call(
            self._library.hp_registry_holders, encode(name), *ranges, found, len(found)
        )
        return list(found[:count])
