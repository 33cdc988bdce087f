"""All of a process group but its collectives: its name, its channels and its end."""

import contextlib
import sys
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .._channel import Channel, Details
from .._helpers import Pool
from .._job import Job, describe_error
from . import _inflight
from ._buffers import Buffers
from ._dynamo import with_untraced_methods
from ._work import BackgroundTask, Pending, Work

NAME = "hp"

_NO_TIMEOUT = timedelta(0)


def only(items: Any) -> Any:
    """PyTorch passes a list with an item for each of a rank's devices, and there is one CPU."""
    if not isinstance(items, list | tuple):
        return items
    if len(items) != 1:
        raise ValueError(f"the backend {NAME} takes one tensor for each rank, not {len(items)}")
    return items[0]


@with_untraced_methods
class GroupBase(dist.ProcessGroup):
    supports_coalescing = False
    supports_splitting = False

    def __init__(
        self, job: Job, ranks: Sequence[int], name: str, timeout: float, *, owns_job: bool
    ) -> None:
        """`timeout` is in seconds. The group that owns the job has the job's."""
        self.job = job
        self._ranks = list(ranks)
        self._name = name
        self._description = ""
        self._timeout = timeout
        self._owns_job = owns_job
        self._main = (
            Channel(job._context, None, timeout)
            if owns_job
            else job._open_channel(ranks, f"torch {name}", timeout)
        )
        self._library = self._main.library
        self._prefix = f"torch {name}"
        self._others: dict[str, Channel] = {}
        # Collectives that a helper thread finishes, so that a later one may end before them.
        self._lagging: list[Pending] = []
        super().__init__(self._main.member, self._main.size)

    # PyTorch's C++ calls these by name.

    def getBackendName(self) -> str:
        return NAME

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu")]

    def _get_backend(self, device: torch.device) -> Any:
        if torch.device(device).type != "cpu":
            raise RuntimeError(f"the backend {NAME} is only for the CPU, not for {device}")
        return self

    def set_timeout(self, timeout: timedelta) -> None:
        self._timeout = timeout.total_seconds()
        for channel in [self._main, *self._others.values()]:
            channel.usual.timeout = self._timeout

    def shutdown(self) -> None:
        """In a `finally`, open calls may never be answered, and must not hide the exception."""
        if self._main.context.is_inherited:
            return
        error = sys.exc_info()[1]
        calls = [*self._lagging, *self._main.context.open_calls.copy()]
        if self._owns_job and error and not all(call.is_done() for call in calls):
            self.job.leave(describe_error(error))
        for call in self._lagging:
            with contextlib.suppress(Exception):  # whoever waits for it gets that
                call.wait()
        if self._owns_job:
            self.job._leave(None)  # PyTorch's own works have the calls' errors

    def abort(self) -> None:
        self.job.leave("the program has aborted its process group")

    def _side_channel(self, purpose: str) -> Channel:
        """One with the same members, whose calls need not keep in step with the main one's."""
        if purpose not in self._others:
            name = f"{self._prefix} {purpose}"
            self._others[purpose] = self.job._open_channel(
                self._ranks, name, self._main.usual.timeout
            )
        return self._others[purpose]

    def _start(
        self,
        function: Callable[..., int],
        arguments: tuple[int, ...],
        buffers: Buffers | None,
        outputs: Sequence[Tensor],
        options: Any,
        **details: Any,
    ) -> Work:
        """The call runs in the background, unless the options say that the caller waits at once."""
        in_background = getattr(options, "asyncOp", True)
        timeout = getattr(options, "timeout", _NO_TIMEOUT)
        if timeout > _NO_TIMEOUT:
            details["timeout"] = timeout.total_seconds()
        if buffers and buffers.label:
            details["label"] = buffers.label
        afterwards = buffers.afterwards if buffers else None
        call = self._main.start(
            function,
            arguments,
            buffers,
            in_background,
            Details(**details) if details else None,
            afterwards,
        )
        if not in_background:
            call.wait()
            return Work((), outputs)
        work = Work((call,), outputs)
        _inflight.register(work, outputs)
        if afterwards:
            self._note_lagging(work).finish_unasked()
        return work

    def _note_lagging(self, work: Work) -> Work:
        self._lagging = [*(call for call in self._lagging if not call.is_done()), *work.calls]
        return work


def run_in_background(helpers: Pool, task: Callable[[], None], outputs: Sequence[Tensor]) -> Work:
    pending = BackgroundTask()

    def run() -> None:
        try:
            task()
            pending.outcome.set_result(None)
        except Exception as error:
            pending.outcome.set_exception(error)

    helpers.run(run)
    return Work((pending,), outputs)


def join_works(works: Sequence[Work]) -> Work:
    return Work(
        [call for work in works for call in work.calls],
        [output for work in works for output in work.outputs],
    )
