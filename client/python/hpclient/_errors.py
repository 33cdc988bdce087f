"""The exceptions that the library's errors become."""


class Error(RuntimeError):
    """An error of libhpclient's. A bad argument raises ValueError instead."""


class JobError(Error):
    """The job has failed or cannot be joined. The text names the rank, the call and the cause."""


# Tracebacks show them by the names that users know.
Error.__module__ = JobError.__module__ = "hpclient"

_BY_STATUS: dict[int, type[Exception]] = {1: ValueError, 3: MemoryError, 5: JobError, 8: JobError}


def exception_for(status: int, text: str) -> Exception:
    return _BY_STATUS.get(status, Error)(text)
