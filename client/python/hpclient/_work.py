"""A collective call, from its start until its result is collected."""

import ctypes
import threading
import time
from collections.abc import Callable

from ._context import Context
from ._helpers import watchers
from ._library import WatchOptions

# The longest that Ctrl-C has to wait for a call in the background.
_SLICE_SECONDS = 0.5
_SHORTEST_WAIT = 1e-6

# By whether the program has other threads.
_FULL_SLICES = [
    ctypes.pointer(WatchOptions(timeout=_SLICE_SECONDS, has_company=company)) for company in (0, 1)
]


class Work:
    """A call that may still be running. Its buffers must be left alone until it is done."""

    __slots__ = ("_afterwards", "_buffers", "_context", "_error", "_handle", "_turn")

    def __init__(
        self, context: Context, buffers: object, afterwards: Callable[[], None] | None
    ) -> None:
        self._context = context
        self._buffers = buffers
        self._afterwards = afterwards
        # The library fills it, and it is NULL again once collected.
        self._handle = ctypes.c_void_p()
        self._error: Exception | None = None
        self._turn = threading.Lock()  # over the handle

    def wait(self, timeout: float | None = None) -> None:
        """Raises the call's error. After a TimeoutError the call goes on."""
        self._context.refuse_if_inherited()
        if timeout is None:
            while not self._advance(_SLICE_SECONDS):
                pass
        else:
            deadline = time.monotonic() + timeout
            while not self._advance(
                min(max(deadline - time.monotonic(), _SHORTEST_WAIT), _SLICE_SECONDS)
            ):
                if time.monotonic() >= deadline:
                    raise TimeoutError(
                        f"the call has not ended in {timeout:g} s; "
                        "hpctl why shows whom it waits for"
                    )
        if self._error:
            raise self._error

    def is_done(self) -> bool:
        """Whether it has ended, for better or worse."""
        self._context.refuse_if_inherited()
        if not self._turn.acquire(blocking=False):
            return False
        try:
            if self._handle and self._context.library.hp_work_is_done(self._handle):
                self._collect()
            return not self._handle
        finally:
            self._turn.release()

    def _advance(self, seconds: float) -> bool:
        if not self._turn.acquire(timeout=seconds):
            return False
        try:
            has_company = threading.active_count() > 1 and watchers.count_other_threads() > 0
            options = (
                _FULL_SLICES[has_company]
                if seconds == _SLICE_SECONDS
                else ctypes.pointer(WatchOptions(timeout=seconds, has_company=has_company))
            )
            if self._handle and self._context.library.hp_work_watch(self._handle, options):
                self._collect()
            return not self._handle
        finally:
            self._turn.release()

    def _collect(self) -> None:
        context = self._context
        handle, self._handle = self._handle, ctypes.c_void_p()
        try:
            with context.lock:
                if context.library.hp_work_wait(context.handle, handle):
                    context.raise_any_error()
            if self._afterwards:
                self._afterwards()
        except Exception as error:
            self._error = error
        context.open_calls.discard(self)
        self._buffers = self._afterwards = None
