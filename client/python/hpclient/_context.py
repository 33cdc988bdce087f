"""An hp_ctx, which Python's threads take turns with. Only to leave does one wait with it."""

import ctypes
import os
import threading
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from . import _library
from ._errors import Error, exception_for

_USER_ERROR = 7
_all: "weakref.WeakSet[Context]" = weakref.WeakSet()


def integers(values: Sequence[int]) -> "ctypes.Array[ctypes.c_int64]":
    return (ctypes.c_int64 * len(values))(*values)


def _warn(_payload: int | None, message: bytes) -> None:
    warnings.warn(f"hpclient: {message.decode()}", RuntimeWarning, stacklevel=2)


_WARNING_HANDLER = _library.WarningHandler(_warn)


class Context:
    def __init__(self) -> None:
        self.library = _library.load()
        self.lock = threading.RLock()
        self.is_inherited = False
        # The calls that are yet to be collected. They keep their buffers alive.
        self.open_calls: set[Any] = set()
        created = ctypes.c_void_p()
        options = _library.ContextOptions(threads=1, warn=_WARNING_HANDLER)
        self.library.hp_ctx_create(ctypes.byref(options), ctypes.byref(created))
        self.handle = created.value
        self._destroy = weakref.finalize(self, self.library.hp_ctx_destroy, self.handle)
        self._destroy.atexit = False
        _all.add(self)
        self.raise_any_error()

    def raise_any_error(self) -> None:
        """With the lock held. A failed job stays failed, so the error need not stick."""
        if status := self.library.hp_check(self.handle):
            text = self.library.hp_error(self.handle).decode(errors="replace")
            self.library.hp_error_clear(self.handle)
            raise exception_for(status, text)

    def refuse_if_inherited(self) -> None:
        if self.is_inherited:
            raise Error("a forked process cannot use its parent's job")

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """For one that takes the context first."""
        self.refuse_if_inherited()
        with self.lock:
            result = function(self.handle, *arguments)
            self.raise_any_error()
        return result

    def leave(self, error: str | None) -> None:
        if self.is_inherited:
            return
        with self.lock:
            if error is not None:
                self.library.hp_fail(self.handle, _USER_ERROR, error.encode(errors="replace"))
            self.library.hp_job_leave(self.handle)
            self.library.hp_error_clear(self.handle)

    def disown(self) -> None:
        """The library's threads are gone in a child, and its sockets are the parent's."""
        self.is_inherited = True
        self._destroy.detach()


def _disown_all() -> None:
    for context in _all:
        context.disown()


os.register_at_fork(after_in_child=_disown_all)
