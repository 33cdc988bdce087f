"""Threads that wait for calls, so that the program need not."""

import queue
import threading
from collections.abc import Callable

Task = Callable[[], None]


class Pool:
    """Runs tasks on up to `most` threads, which end when they have been idle for a while.

    Unlike those of concurrent.futures they do not hold up the program's exit, which is what ends
    the calls that they wait for.
    """

    IDLE_SECONDS = 10

    def __init__(self, most: int) -> None:
        self._most = most
        self._tasks: queue.SimpleQueue[Task] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._threads = 0
        self._unfinished = 0

    def run(self, task: Task) -> None:
        with self._lock:
            self._unfinished += 1
            self._tasks.put(task)
            if self._threads < min(self._unfinished, self._most):
                threading.Thread(target=self._serve, name="hpclient", daemon=True).start()
                self._threads += 1

    def count_other_threads(self) -> int:
        """Of the whole program, but for the caller and those that idle here."""
        with self._lock:
            return threading.active_count() - 1 - max(self._threads - self._unfinished, 0)

    def _serve(self) -> None:
        while True:
            try:
                self._tasks.get(timeout=self.IDLE_SECONDS)()
            except queue.Empty:
                with self._lock:
                    if self._threads > self._unfinished:
                        self._threads -= 1
                        return
            else:
                with self._lock:
                    self._unfinished -= 1


# A task here may run a callback that waits for a later one, so each needs a thread of its own.
watchers = Pool(most=4096)
