"""A group's calls on bare addresses, which the NumPy and PyTorch sides both build on."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ._context import Context, integers
from ._library import CommOptions, encode
from ._work import Work

# Calls that nobody waits for are looked at when this many pile up, or twice as many as before.
_FEWEST_TO_SWEEP = 16


class Details(NamedTuple):
    """What few calls need of hp_comm_options."""

    label: str | None = None
    counts: Sequence[int] | None = None
    receive_counts: Sequence[int] | None = None
    input_parts: Sequence[int] | None = None
    output_parts: Sequence[int] | None = None
    timeout: float | None = None


class Channel:
    def __init__(self, context: Context, handle: int | None, timeout: float = 0) -> None:
        """Without a handle it is the whole job, and with a timeout of 0 it has the job's."""
        self.context = context
        self.library = context.library
        self.size: int = context.call(self.library.hp_group_size, handle)
        self.member: int = context.call(self.library.hp_group_member, handle)
        self.usual = CommOptions(group=handle, timeout=timeout)
        self._usual_address = ctypes.addressof(self.usual)
        self._sweeps_at = _FEWEST_TO_SWEEP

    def start(
        self,
        function: Callable[..., int],
        arguments: tuple[int, ...],
        buffers: object,
        in_background: bool,
        details: Details | None = None,
        afterwards: Callable[[], None] | None = None,
    ) -> Work:
        """Unless it is in the background, the call runs only when the work is waited for."""
        context = self.context
        context.refuse_if_inherited()
        options = self.usual if details is None else self._make_options(details)
        work = Work(context, buffers, afterwards)
        with context.lock:
            options.work = ctypes.addressof(work._handle)
            options.is_deferred = not in_background
            address = self._usual_address if details is None else ctypes.addressof(options)
            with work._turn:
                context.open_calls.add(work)
                if function(context.handle, *arguments, address):
                    context.open_calls.discard(work)
                    context.raise_any_error()
        if len(context.open_calls) >= self._sweeps_at:
            self._sweep()
        return work

    def has_send_from(self, peer: int) -> bool:
        return bool(self.context.call(self.library.hp_comm_probe, peer, self._usual_address))

    def _sweep(self) -> None:
        for work in self.context.open_calls.copy():
            work.is_done()
        self._sweeps_at = max(2 * len(self.context.open_calls), _FEWEST_TO_SWEEP)

    def _make_options(self, details: Details) -> CommOptions:
        def one_for_each_member(name: str, make: Callable[[Sequence[int]], Any]) -> Any:
            values = getattr(details, name)
            if values is not None and len(values) != self.size:
                raise ValueError(f"there are {len(values)} parts for a group of {self.size}")
            return None if values is None else make(values)

        def addresses(values: Sequence[int]) -> Any:
            return (ctypes.c_void_p * len(values))(*values)

        return CommOptions(
            group=self.usual.group,
            label=encode(details.label),
            counts=one_for_each_member("counts", integers),
            receive_counts=one_for_each_member("receive_counts", integers),
            input_parts=one_for_each_member("input_parts", addresses),
            output_parts=one_for_each_member("output_parts", addresses),
            timeout=details.timeout or self.usual.timeout,
        )
