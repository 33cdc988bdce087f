"""Joining a job, and leaving it however the program ends."""

import atexit
import ctypes
import multiprocessing.util
import sys
import traceback
from collections.abc import Sequence
from types import TracebackType

from ._channel import Channel
from ._context import Context, integers
from ._group import Group
from ._library import JobOptions, encode
from ._mesh import Mesh
from ._registry import Registry
from ._work import Work


def describe_error(error: BaseException) -> str:
    return " ".join("".join(traceback.format_exception_only(error)).split())


def _describe_uncaught_error() -> str | None:
    error = getattr(sys, "last_value", None)
    is_interactive = (
        hasattr(sys, "ps1") or "pytest" in sys.modules
    )  # these keep errors that they handled
    return describe_error(error) if error and not is_interactive else None


class Job:
    """This worker's part in a job. Making it waits for the other workers.

    What is not given comes from the environment or the launcher, as for a worker in C. Without a
    daemon it is a job of one. Any thread may use it, but not a forked process.
    """

    rank: int
    size: int
    world: Group
    registry: Registry

    def __init__(
        self,
        *,
        daemon: str | None = None,
        name: str | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        timeout: float | None = None,
        route: str | None = None,
        key: str | None = None,
        server_key: str | None = None,
    ) -> None:
        options = JobOptions(
            daemon=encode(daemon),
            name=encode(name),
            rank=None if rank is None else ctypes.pointer(ctypes.c_int64(rank)),
            world_size=world_size or 0,
            min_workers=world_size or 0,
            timeout=timeout or 0,
            route=encode(route),
            key=encode(key),
            server_key=encode(server_key),
        )
        self._context = Context()
        self._library = self._context.library
        self._context.call(self._library.hp_job_join, ctypes.byref(options))
        atexit.register(self._leave_at_exit)
        # A process that multiprocessing has forked skips atexit.
        self._finalizer = multiprocessing.util.Finalize(None, self._leave_at_exit, exitpriority=0)
        self.world = Group(Channel(self._context, None))
        self.rank = self.world.member
        self.size = self.world.size
        self.registry = Registry(self._context, self.size)

    def group(self, ranks: Sequence[int], name: str | None = None) -> Group:
        """Only its members ask for it. Their numbers are their places in `ranks`."""
        return Group(self._open_channel(ranks, name))

    def mesh(
        self,
        axes: str | None = None,
        *,
        name: str | None = None,
        ranks: Sequence[int] | None = None,
    ) -> Mesh:
        """As in "dp=2,tp=4", or without axes the one that is declared. Unless `ranks` lists who is
        where, hpd keeps the innermost axis inside a host."""
        if ranks is None:
            handle = self._context.call(self._library.hp_job_mesh, encode(name), encode(axes))
        else:
            places = (integers(ranks), len(ranks))
            handle = self._context.call(
                self._library.hp_job_mesh_of_ranks, encode(name), encode(axes), *places
            )
        return Mesh(self._context, handle)

    def leave(self, error: str | None = None) -> None:
        """Waits for this worker's calls. An error fails the job, and the others get its text.
        Without one, it raises that of a call which has failed and which nobody has waited for.

        It happens by itself at the program's exit, with any exception that has ended it."""
        unawaited = self._leave(error)
        if error is None:
            for work in unawaited:
                work.wait()

    def _leave(self, error: str | None) -> list[Work]:
        """Gives the calls that were open."""
        atexit.unregister(self._leave_at_exit)
        self._finalizer.cancel()
        self._context.leave(error)
        calls = [] if self._context.is_inherited else list(self._context.open_calls)
        for work in calls:
            work.is_done()
        return calls

    def __enter__(self) -> "Job":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        is_failure = error is not None and not (isinstance(error, SystemExit) and not error.code)
        self.leave(describe_error(error) if error and is_failure else None)

    def _open_channel(self, ranks: Sequence[int], name: str | None, timeout: float = 0) -> Channel:
        handle = self._context.call(
            self._library.hp_job_group, integers(ranks), len(ranks), encode(name)
        )
        return Channel(self._context, handle, timeout)

    def _leave_at_exit(self) -> None:
        self._leave(_describe_uncaught_error())
