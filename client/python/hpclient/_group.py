"""The collectives on NumPy arrays."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ._channel import Channel, Details
from ._library import DTYPES, OPS
from ._work import Work

Op = Literal["sum", "mean", "product", "min", "max", "and", "or", "xor"]
Array = NDArray[Any]
Counts = Sequence[int] | None

_CODES = {np.dtype(name): code for name, code in DTYPES.items() if name != "bfloat16"}


def _code_of(array: Array) -> int:
    if array.dtype not in _CODES:
        raise ValueError(f"{array.dtype} is not one of {', '.join(map(str, _CODES))}")
    return _CODES[array.dtype]


def op_code(op: str) -> int:
    if op not in OPS:
        raise ValueError(f"{op!r} is not one of the ops {', '.join(OPS)}")
    return OPS[op]


def _address(array: Array | None, *, is_written: bool) -> int:
    if array is None:
        return 0
    if not isinstance(array, np.ndarray) or not array.flags.c_contiguous:
        raise ValueError("a collective takes contiguous NumPy arrays; see numpy.ascontiguousarray")
    if is_written and not array.flags.writeable:
        raise ValueError("the array that would get the result is read-only")
    return array.ctypes.data


class Group:
    """Some of a job's workers. All its members make the same calls in the same order.

    Roots and peers are numbers of members. A call returns when it is done, or with `background` at
    once. Where there is a part for each member, `counts` gives their elements if they are uneven.
    """

    size: int
    member: int

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._library = channel.library
        self.size = channel.size
        self.member = channel.member

    @property
    def route(self) -> str:
        channel = self._channel
        return str(channel.context.call(self._library.hp_group_route, channel.usual.group).decode())

    def all_reduce(self, array: Array, op: Op = "sum", *, background: bool = False) -> Work:
        place = _address(array, is_written=True)
        arguments = (place, place, array.size, _code_of(array), op_code(op))
        return self._run(self._library.hp_comm_all_reduce, arguments, array, background)

    def reduce(self, array: Array, root: int, op: Op = "sum", *, background: bool = False) -> Work:
        place = _address(array, is_written=root == self.member)
        arguments = (place, place, array.size, _code_of(array), op_code(op), root)
        return self._run(self._library.hp_comm_reduce, arguments, array, background)

    def broadcast(self, array: Array, root: int, *, background: bool = False) -> Work:
        return self._move(
            self._library.hp_comm_broadcast, array, root, root != self.member, background
        )

    def send(self, array: Array, peer: int, *, background: bool = False) -> Work:
        """It ends only once the peer receives."""
        return self._move(self._library.hp_comm_send, array, peer, False, background)

    def receive(self, array: Array, peer: int, *, background: bool = False) -> Work:
        return self._move(self._library.hp_comm_receive, array, peer, True, background)

    def barrier(self, *, background: bool = False) -> Work:
        return self._run(self._library.hp_comm_barrier, (), None, background)

    def all_gather(
        self, part: Array, whole: Array, *, counts: Counts = None, background: bool = False
    ) -> Work:
        return self._collect(self._library.hp_comm_all_gather, part, whole, (), counts, background)

    def gather(
        self,
        part: Array,
        whole: Array | None,
        root: int,
        *,
        counts: Counts = None,
        background: bool = False,
    ) -> Work:
        """Only the root needs the whole."""
        return self._collect(self._library.hp_comm_gather, part, whole, (root,), counts, background)

    def reduce_scatter(
        self,
        whole: Array,
        part: Array,
        op: Op = "sum",
        *,
        counts: Counts = None,
        background: bool = False,
    ) -> Work:
        return self._scatter_with(
            self._library.hp_comm_reduce_scatter, whole, part, op_code(op), counts, background
        )

    def scatter(
        self,
        whole: Array | None,
        part: Array,
        root: int,
        *,
        counts: Counts = None,
        background: bool = False,
    ) -> Work:
        """Only the root needs the whole."""
        return self._scatter_with(
            self._library.hp_comm_scatter, whole, part, root, counts, background
        )

    def all_to_all(
        self,
        sent: Array,
        received: Array,
        *,
        counts: Counts = None,
        receive_counts: Counts = None,
        background: bool = False,
    ) -> Work:
        places = (_address(sent, is_written=False), _address(received, is_written=True))
        each = [sent.size // self.size] * self.size
        details = Details(
            counts=each if counts is None else counts,
            receive_counts=each if receive_counts is None else receive_counts,
        )
        self._check_whole(sent, sent, details.counts or [])
        self._check_whole(received, sent, details.receive_counts or [])
        arguments = (*places, 0, _code_of(sent))
        return self._run(
            self._library.hp_comm_all_to_all, arguments, (sent, received), background, details
        )

    def _move(
        self,
        function: Callable[..., int],
        array: Array,
        member: int,
        is_written: bool,
        background: bool,
    ) -> Work:
        arguments = (_address(array, is_written=is_written), array.size, _code_of(array), member)
        return self._run(function, arguments, array, background)

    def _collect(
        self,
        function: Callable[..., int],
        part: Array,
        whole: Array | None,
        rest: tuple[int, ...],
        counts: Counts,
        background: bool,
    ) -> Work:
        places = (_address(part, is_written=False), _address(whole, is_written=True))
        details = self._describe_parts(part, whole, counts)
        return self._run(
            function,
            (*places, part.size, _code_of(part), *rest),
            (part, whole),
            background,
            details,
        )

    def _scatter_with(
        self,
        function: Callable[..., int],
        whole: Array | None,
        part: Array,
        last: int,
        counts: Counts,
        background: bool,
    ) -> Work:
        places = (_address(whole, is_written=False), _address(part, is_written=True))
        details = self._describe_parts(part, whole, counts)
        return self._run(
            function, (*places, part.size, _code_of(part), last), (part, whole), background, details
        )

    def _describe_parts(self, part: Array, whole: Array | None, counts: Counts) -> Details | None:
        if counts is not None and len(counts) == self.size and counts[self.member] != part.size:
            raise ValueError(
                f"this member's part has {part.size} elements, and not {counts[self.member]}"
            )
        if whole is not None:
            self._check_whole(whole, part, [part.size] * self.size if counts is None else counts)
        return None if counts is None else Details(counts=counts)

    @staticmethod
    def _check_whole(whole: Array, like: Array, counts: Sequence[int]) -> None:
        if (whole.size, whole.dtype) != (sum(counts), like.dtype):
            raise ValueError(
                f"the parts make {sum(counts)} {like.dtype}, "
                f"but the array has {whole.size} {whole.dtype}"
            )

    def _run(
        self,
        function: Callable[..., int],
        arguments: tuple[int, ...],
        buffers: object,
        background: bool,
        details: Details | None = None,
    ) -> Work:
        work = self._channel.start(function, arguments, buffers, background, details)
        if not background:
            work.wait()
        return work
