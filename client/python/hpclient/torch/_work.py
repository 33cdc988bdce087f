"""What a collective returns to PyTorch."""

import concurrent.futures
import contextlib
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, Protocol

import torch
import torch.distributed as dist
from torch import Tensor

from .._helpers import watchers
from . import _inflight
from ._dynamo import untraced, with_untraced_methods


class Pending(Protocol):
    def wait(self, timeout: float | None = None) -> None: ...

    def is_done(self) -> bool: ...


class BackgroundTask:
    """Several calls that a helper thread makes one after another."""

    def __init__(self) -> None:
        self.outcome: concurrent.futures.Future[None] = concurrent.futures.Future()

    def wait(self, timeout: float | None = None) -> None:
        if not concurrent.futures.wait([self.outcome], timeout).done:
            raise TimeoutError(f"the call has not ended in {timeout:g} s")
        self.outcome.result()

    def is_done(self) -> bool:
        return self.outcome.done()


@with_untraced_methods
class Work(dist.Work):
    def __init__(self, calls: Sequence[Pending], outputs: Sequence[Tensor]) -> None:
        super().__init__()
        self.calls = calls
        self.outputs = outputs
        self._future: Any = None

    def wait(self, timeout: timedelta | None = None) -> bool:
        """As in PyTorch, a timeout of 0 is none."""
        try:
            self._await_calls(timeout.total_seconds() if timeout else None)
        except TimeoutError as late:
            raise dist.DistBackendError(str(late)) from None
        _inflight.unregister(self.outputs)
        return True

    def is_completed(self) -> bool:
        return all(call.is_done() for call in self.calls)

    def exception(self) -> Exception | None:
        try:
            if self.is_completed():
                self._await_calls()
        except Exception as error:
            return error
        return None

    def is_success(self) -> bool:
        return self.exception() is None

    def result(self) -> list[Tensor]:
        self._await_calls()
        return list(self.outputs)

    def synchronize(self) -> None:
        pass

    def source_rank(self) -> int:
        self._await_calls()
        source: int | None = getattr(self.calls[0], "source", None) if self.calls else None
        if source is None:
            raise ValueError("only a receive has a source")
        return source

    _source_rank = source_rank

    def get_future(self) -> Any:
        if self._future is None:
            ended: torch.futures.Future[None] = torch.futures.Future()
            # Only an exception from a callback makes a future that C++ knows to have failed.
            self._future = ended.then(lambda _: self.result())
            if self.is_completed():
                ended.set_result(None)
            else:
                watchers.run(lambda: self._watch(ended))
        return self._future

    def boxed(self) -> Any:
        """The box owns the Python half of the work too, without which a wait would never end."""
        return dist.ProcessGroup.barrier(_WrappingGroup(self), dist.BarrierOptions()).boxed()

    def finish_unasked(self) -> None:
        """For a call whose results are yet to be copied into place."""
        watchers.run(lambda: self._watch(None))

    def _await_calls(self, seconds: float | None = None) -> None:
        for call in self.calls:
            call.wait(seconds)

    def _watch(self, ended: "torch.futures.Future[None] | None") -> None:
        with contextlib.suppress(Exception):  # whoever asks gets it
            self._await_calls()
        if ended:
            ended.set_result(None)


class _WrappingGroup(dist.ProcessGroup):
    """PyTorch's C++ wraps a work that a group returns to it in one that owns its Python half."""

    def __init__(self, work: Work) -> None:
        super().__init__(0, 1)
        self._work = work

    def barrier(self, _opts: Any) -> Work:
        return self._work


def adapt_reducer() -> None:
    """Has DDP's reducer take our works in the form of their futures.

    Under `join`, DDP hands the reducer the work that counts the ranks, and drops it. The reducer
    then asks in C++ for its result, which PyTorch passes on to no work written in Python."""
    set_handle = dist.Reducer._set_forward_pass_work_handle

    @untraced
    def set_any_handle(reducer: Any, work: dist.Work, *rest: Any) -> None:
        if isinstance(work, Work):
            work = torch._C._distributed_c10d._create_work_from_future(work.get_future())
        set_handle(reducer, work, *rest)

    dist.Reducer._set_forward_pass_work_handle = set_any_handle
