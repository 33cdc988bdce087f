"""Sends and receives, with PyTorch's tags, and from whichever member sends first."""

import time
from collections.abc import Callable, Sequence

from torch import Tensor

from .._channel import Channel, Details
from .._errors import JobError
from .._helpers import watchers
from ._buffers import Buffers
from ._group_base import GroupBase, only, run_errand
from ._work import Work

# Tags that are equal modulo this share a channel, in which sends meet receives in order.
TAG_CHANNELS = 64

_FIRST_PAUSE_SECONDS = 50e-6
_LONGEST_PAUSE_SECONDS = 2e-3


class Pairs(GroupBase):
    _last_sender = -1

    def send(self, tensors: Sequence[Tensor], dstRank: int, tag: int = 0) -> Work:
        return self._transfer(
            self._library.hp_comm_send, only(tensors), dstRank, tag, receives=False
        )

    def recv(self, tensors: Sequence[Tensor], srcRank: int, tag: int = 0) -> Work:
        return self._transfer(
            self._library.hp_comm_receive, only(tensors), srcRank, tag, receives=True
        )

    def recv_anysource(self, tensors: Sequence[Tensor], tag: int = 0) -> Work:
        tensor = only(tensors)
        return run_errand(watchers, lambda: self._receive_first_send(tensor, tag), tensors)

    def _channel_for(self, tag: int) -> Channel:
        return self._side_channel(f"tag {tag % TAG_CHANNELS}") if tag % TAG_CHANNELS else self._main

    def _transfer(
        self, function: Callable[..., int], tensor: Tensor, peer: int, tag: int, *, receives: bool
    ) -> Work:
        buffers = Buffers(tensor.dtype, reduces=False)
        place = buffers.address(tensor, is_read=not receives, is_written=receives)
        label = " ".join(word for word in [f"tag {tag}" if tag else None, buffers.label] if word)
        arguments = (place, buffers.count(tensor), buffers.code, peer)
        details = Details(label=label) if label else None
        call = self._channel_for(tag).start(
            function, arguments, buffers, True, details, buffers.afterwards
        )
        work = Work((call,), [tensor], peer if receives else None)
        if buffers.afterwards:
            work.finish_unasked()
        return work

    def _claim_send(self, tensor: Tensor, tag: int) -> Work | None:
        """The search begins after the last sender, so that none is starved."""
        channel = self._channel_for(tag)
        with channel.context.lock:  # or another thread could claim the same one
            for step in range(1, channel.size + 1):
                peer = (self._last_sender + step) % channel.size
                if peer != channel.member and channel.has_send_from(peer):
                    self._last_sender = peer
                    return self.recv([tensor], peer, tag)
        return None

    def _receive_first_send(self, tensor: Tensor, tag: int) -> int:
        deadline = time.monotonic() + self._timeout
        pause = _FIRST_PAUSE_SECONDS
        while not (work := self._claim_send(tensor, tag)):
            if time.monotonic() > deadline:
                raise JobError(
                    f"rank {self.job.rank} has waited {self._timeout:g} s "
                    f"for any rank to send tag {tag}"
                )
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        work.wait()
        return work.source_rank()
