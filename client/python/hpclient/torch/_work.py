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


class Pending(Protocol):
    def wait(self, timeout: float | None = None) -> None: ...

    def is_done(self) -> bool: ...


class Errand:
    """Several calls that a helper thread makes one after another."""

    def __init__(self) -> None:
        self.outcome: concurrent.futures.Future[None] = concurrent.futures.Future()

    def wait(self, timeout: float | None = None) -> None:
        if not concurrent.futures.wait([self.outcome], timeout).done:
            raise TimeoutError(f"the call has not ended in {timeout:g} s")
        self.outcome.result()

    def is_done(self) -> bool:
        return self.outcome.done()


class Work(dist.Work):
    def __init__(self, calls: Sequence[Pending], outputs: Sequence[Tensor]) -> None:
        super().__init__()
        self.calls = calls
        self.outputs = outputs
        self._future: Any = None

    def wait(self, timeout: timedelta | None = None) -> bool:
        """As in PyTorch, a timeout of 0 is none."""
        seconds = timeout.total_seconds() if timeout else None
        try:
            for call in self.calls:
                call.wait(seconds)
        except TimeoutError as late:
            raise dist.DistBackendError(str(late)) from None
        return True

    def is_completed(self) -> bool:
        return all(call.is_done() for call in self.calls)

    def exception(self) -> Exception | None:
        try:
            if self.is_completed():
                self.wait()
        except Exception as error:
            return error
        return None

    def is_success(self) -> bool:
        return self.exception() is None

    def result(self) -> list[Tensor]:
        self.wait()
        return list(self.outputs)

    def synchronize(self) -> None:
        pass

    def source_rank(self) -> int:
        self.wait()
        source: int | None = getattr(self.calls[0], "source", None)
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

    def finish_unasked(self) -> None:
        """For a call whose results are yet to be copied into place."""
        watchers.run(lambda: self._watch(None))

    def _watch(self, ended: "torch.futures.Future[None] | None") -> None:
        with contextlib.suppress(Exception):  # whoever asks gets it
            self.wait()
        if ended:
            ended.set_result(None)
