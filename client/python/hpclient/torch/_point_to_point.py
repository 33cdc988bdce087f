"""Sends and receives, with PyTorch's tags, and from whichever member sends first."""

import functools
from collections.abc import Callable, Sequence

from torch import Tensor

from .._channel import Channel, Details
from . import _inflight
from ._buffers import Buffers
from ._dynamo import with_untraced_methods
from ._group_base import GroupBase, only
from ._receives import Receives
from ._work import Work

# Tags that are equal modulo this share a channel, in which sends meet receives in order.
TAG_CHANNELS = 64


@with_untraced_methods
class PointToPoint(GroupBase):
    def send(self, tensors: Sequence[Tensor], dstRank: int, tag: int = 0) -> Work:
        work = self._prepare(only(tensors), tag, receives=False)(dstRank)
        _inflight.register(work, work.outputs)
        return work

    def recv(self, tensors: Sequence[Tensor], srcRank: int | None, tag: int = 0) -> Work:
        tensor, channel = only(tensors), self._channel_for(tag)
        start = self._prepare(tensor, tag, receives=True)
        with channel.context.lock:
            if channel not in self._receives:
                self._receives[channel] = Receives(channel)
        work = Work((self._receives[channel].add(srcRank, start),), [tensor])
        _inflight.register(work, work.outputs)
        return work

    def recv_anysource(self, tensors: Sequence[Tensor], tag: int = 0) -> Work:
        return self.recv(tensors, None, tag)

    def shutdown(self) -> None:
        if not self._main.context.is_inherited:
            for queue in self._receives.values():
                queue.close()
        super().shutdown()

    @functools.cached_property
    def _receives(self) -> dict[Channel, Receives]:
        return {}

    def _channel_for(self, tag: int) -> Channel:
        return self._side_channel(f"tag {tag % TAG_CHANNELS}") if tag % TAG_CHANNELS else self._main

    def _prepare(self, tensor: Tensor, tag: int, *, receives: bool) -> Callable[[int], Work]:
        """Checks the tensor, and returns what starts the call with a peer."""
        function = self._library.hp_comm_receive if receives else self._library.hp_comm_send
        channel = self._channel_for(tag)
        buffers = Buffers(tensor.dtype)
        place = buffers.address(tensor, is_read=not receives, is_written=receives)
        label = " ".join(word for word in [f"tag {tag}" if tag else None, buffers.label] if word)
        details = Details(label=label) if label else None

        def start(peer: int) -> Work:
            arguments = (place, buffers.count(tensor), buffers.code, peer)
            call = channel.start(function, arguments, buffers, True, details, buffers.afterwards)
            work = Work((call,), [tensor])
            if buffers.afterwards:
                work.finish_unasked()
            return work

        return start
