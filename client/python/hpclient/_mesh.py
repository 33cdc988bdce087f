"""A job's workers as a grid with named axes."""

from ._channel import Channel
from ._context import Context, integers
from ._group import Group
from ._library import encode


class Mesh:
    """Where an axis may be left out, that means all of them, in row-major order."""

    def __init__(self, context: Context, handle: int) -> None:
        self._context = context
        self._library = context.library
        self._handle = handle

    @property
    def axes(self) -> dict[str, int]:
        """Their sizes, outermost first."""
        count = self._context.call(self._library.hp_mesh_axis_count, self._handle)
        names = [
            self._context.call(self._library.hp_mesh_axis_name, self._handle, index).decode()
            for index in range(count)
        ]
        return {name: self.size(name) for name in names}

    def size(self, axis: str | None = None) -> int:
        return int(self._context.call(self._library.hp_mesh_size, self._handle, encode(axis)))

    def coordinate(self, axis: str | None = None) -> int:
        """This worker's."""
        return int(self._context.call(self._library.hp_mesh_coordinate, self._handle, encode(axis)))

    def rank_at(self, *coordinates: int) -> int:
        place = integers(coordinates)
        return int(
            self._context.call(self._library.hp_mesh_rank_at, self._handle, place, len(place))
        )

    def group(self, axis: str | None = None) -> Group:
        """The workers that differ from this one only along the axis."""
        handle = self._context.call(self._library.hp_mesh_group, self._handle, encode(axis))
        return Group(Channel(self._context, handle))

    def select(self, axes: str) -> "Mesh":
        """The part through this worker that some axes span, as in "tp" or "data=dp*shard,tp"."""
        return Mesh(
            self._context,
            self._context.call(self._library.hp_mesh_select, self._handle, encode(axes)),
        )

    def __repr__(self) -> str:
        return f"Mesh({','.join(f'{name}={size}' for name, size in self.axes.items())})"
