"""Holds receives back until their sends have come, or until somebody waits for them.

The library cannot take a receive back, nor make one from any member. One that is held here has no
deadline, and does not keep the worker from leaving.
"""

import math
import time
from collections.abc import Callable, Iterator

from .._channel import Channel
from .._errors import Error, JobError
from .._helpers import watchers
from ._work import Work

_FIRST_PAUSE_SECONDS = 50e-6
_LONGEST_PAUSE_SECONDS = 2e-3


def _pauses() -> Iterator[None]:
    seconds = _FIRST_PAUSE_SECONDS
    while True:
        yield
        time.sleep(seconds)
        seconds = min(2 * seconds, _LONGEST_PAUSE_SECONDS)


class Receive:
    """`source` is None for any member, until one has been found. `start` makes the real call."""

    def __init__(self, queue: "Receives", source: int | None, start: Callable[[int], Work]) -> None:
        self.source = source
        self._queue = queue
        self._start = start
        self._outcome: Work | Exception | None = None

    def begin(self, source: int) -> None:
        self.source = source
        try:
            self._outcome = self._start(source)
        except Exception as error:
            self._outcome = error

    def fail(self, error: Exception) -> None:
        self._outcome = error

    def wait(self, timeout: float | None = None) -> None:
        began = time.monotonic()
        for _ in _pauses():
            if self._outcome is None:
                self._queue.hasten(self, time.monotonic() - began)
            if self._outcome is not None:
                break
            if time.monotonic() - began > (math.inf if timeout is None else timeout):
                raise TimeoutError(f"the call has not ended in {timeout:g} s")
        if isinstance(self._outcome, Exception):
            raise self._outcome
        assert self._outcome
        self._outcome.calls[0].wait(timeout and max(timeout - (time.monotonic() - began), 0))

    def is_done(self) -> bool:
        outcome = self._outcome
        return outcome.is_completed() if isinstance(outcome, Work) else outcome is not None


class Receives:
    """Those of one channel. A send goes to the earliest that can take it."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._lock = channel.context.lock
        self._held: list[Receive] = []
        self._is_watched = False
        self._last_sender = -1

    def add(self, source: int | None, start: Callable[[int], Work]) -> Receive:
        self._channel.context.refuse_if_inherited()
        if source is not None and (source == self._channel.member or source >= self._channel.size):
            raise ValueError(f"member {self._channel.member} cannot receive from member {source}")
        added = Receive(self, source, start)
        with self._lock:
            self._held.append(added)
            if not self._is_watched:
                self._is_watched = True
                watchers.run(self._watch)
        return added

    def hasten(self, awaited: Receive, waited: float) -> None:
        """Begins it if its sender is certain, so that hpd knows whom this rank waits for."""
        self._channel.context.refuse_if_inherited()
        with self._lock:
            if awaited not in self._held:
                return
            earlier = self._held[: self._held.index(awaited) + 1]
            if any(each.source is None for each in earlier):
                self._match()
                self._check_deadline(awaited, waited)
                return
            for each in earlier:
                if each.source is not None and each.source == awaited.source:
                    self._begin(each, each.source)

    def close(self) -> None:
        with self._lock:
            self._match()
            self._fail_all(Error("the group was destroyed before anything was sent"))

    def _begin(self, receive: Receive, source: int) -> None:
        self._held.remove(receive)
        receive.begin(source)

    def _fail_all(self, error: Exception) -> None:
        while self._held:
            self._held.pop().fail(error)

    def _check_deadline(self, awaited: Receive, waited: float) -> None:
        timeout = self._channel.usual.timeout
        if waited > timeout and awaited in self._held:
            cause = f"a receive has waited {timeout:g} s for any rank to send"
            self._channel.context.leave(cause)
            self._fail_all(JobError(cause))

    def _possible_senders(self, receive: Receive) -> list[int]:
        """The search begins after the last sender, so that none is starved."""
        if receive.source is not None:
            return [receive.source]
        size = self._channel.size
        members = [(self._last_sender + step) % size for step in range(1, size + 1)]
        return [member for member in members if member != self._channel.member]

    def _match(self) -> None:
        promised: set[int] = set()  # what these send next is for an earlier receive
        try:
            for receive in self._held.copy():
                senders = [each for each in self._possible_senders(receive) if each not in promised]
                sender = next(filter(self._channel.has_send_from, senders), None)
                if sender is None:
                    promised.update(senders)
                else:
                    self._last_sender = sender
                    self._begin(receive, sender)
        except Exception as error:
            self._fail_all(error)

    def _watch(self) -> None:
        for _ in _pauses():
            with self._lock:
                self._match()
                if not self._held:
                    self._is_watched = False
                    return
