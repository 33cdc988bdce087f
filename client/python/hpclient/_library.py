"""Finds libhpclient, and declares what is used of it. ctypes releases the GIL around every call."""

import ctypes
import functools
import os
from ctypes import CFUNCTYPE, c_bool, c_char_p, c_double, c_int, c_int64, c_uint64, c_void_p
from pathlib import Path
from typing import Any, ClassVar

# Before our library, so that NumPy loads its own OpenBLAS and is not handed one of the same name.
import numpy  # noqa: F401

from ._errors import Error

SONAME = "libhpclient.so.1"
MAX_RANK = 8

# The numbers of hp_dtype and hp_comm_op.
DTYPES = {
    "float32": 1,
    "float64": 2,
    "bfloat16": 3,
    "float16": 4,
    "complex64": 5,
    "int64": 6,
    "int32": 7,
    "uint8": 8,
    "bool": 9,
}
OPS = {"sum": 0, "mean": 1, "product": 2, "min": 3, "max": 4, "and": 5, "or": 6, "xor": 7}

WarningHandler = CFUNCTYPE(None, c_void_p, c_char_p)


class Sized(ctypes.Structure):
    """A struct that begins with its own size."""

    _fields_: ClassVar[list[tuple[str, Any]]] = [("size", c_uint64)]

    def __init__(self, **fields: Any) -> None:
        super().__init__(size=ctypes.sizeof(self), **fields)


class ContextOptions(Sized):
    _fields_ = [("seed", c_uint64), ("threads", c_int64), ("warn", WarningHandler)]


class JobOptions(Sized):
    _fields_ = [
        ("daemon", c_char_p),
        ("name", c_char_p),
        ("rank", ctypes.POINTER(c_int64)),
        ("world_size", c_int64),
        ("timeout", c_double),
        ("route", c_char_p),
        ("interface", c_char_p),
        ("ports", c_char_p),
        ("min_workers", c_int64),
        ("key", c_char_p),
        ("server_key", c_char_p),
    ]


class CommOptions(Sized):
    _fields_ = [
        ("group", c_void_p),
        ("label", c_char_p),
        ("work", c_void_p),
        ("counts", ctypes.POINTER(c_int64)),
        ("receive_counts", ctypes.POINTER(c_int64)),
        ("input_parts", ctypes.POINTER(c_void_p)),
        ("output_parts", ctypes.POINTER(c_void_p)),
        ("timeout", c_double),
        ("is_deferred", c_int64),
    ]


class WatchOptions(Sized):
    _fields_ = [("timeout", c_double), ("has_company", c_int64)]


class RegistryEntry(Sized):
    _fields_ = [
        ("version", c_int64),
        ("dtype", c_int64),
        ("rank", c_int64),
        ("shape", c_int64 * MAX_RANK),
        ("layout", c_void_p),
    ]


class RawPlacement(ctypes.Structure):
    _fields_ = [("kind", c_int64), ("dimension", c_int64), ("op", c_int64), ("blocks", c_int64)]


_POINTER, _TEXT, _NUMBER, _ENUM = c_void_p, c_char_p, c_int64, c_int
_ONE_BUFFER = [_POINTER, _POINTER, _NUMBER, _ENUM]  # after the context: a count and a dtype
_TWO_BUFFERS = [_POINTER, *_ONE_BUFFER]

# The result, and the arguments.
_PROTOTYPES: dict[str, tuple[Any, list[Any]]] = {
    "hp_ctx_create": (_ENUM, [_POINTER, _POINTER]),
    "hp_ctx_destroy": (None, [_POINTER]),
    "hp_check": (_ENUM, [_POINTER]),
    "hp_error": (_TEXT, [_POINTER]),
    "hp_error_clear": (None, [_POINTER]),
    "hp_fail": (_ENUM, [_POINTER, _ENUM, _TEXT]),
    "hp_drop": (None, [_POINTER, _POINTER]),
    "hp_job_join": (_ENUM, [_POINTER, _POINTER]),
    "hp_job_leave": (None, [_POINTER]),
    "hp_job_group": (_POINTER, [_POINTER, _POINTER, _NUMBER, _TEXT]),
    "hp_group_size": (_NUMBER, [_POINTER, _POINTER]),
    "hp_group_member": (_NUMBER, [_POINTER, _POINTER]),
    "hp_group_route": (_TEXT, [_POINTER, _POINTER]),
    "hp_work_is_done": (c_bool, [_POINTER]),
    "hp_work_watch": (c_bool, [_POINTER, _POINTER]),
    "hp_work_wait": (_ENUM, [_POINTER, _POINTER]),
    "hp_comm_all_reduce": (_ENUM, [*_TWO_BUFFERS, _ENUM, _POINTER]),
    "hp_comm_reduce": (_ENUM, [*_TWO_BUFFERS, _ENUM, _NUMBER, _POINTER]),
    "hp_comm_reduce_scatter": (_ENUM, [*_TWO_BUFFERS, _ENUM, _POINTER]),
    "hp_comm_all_gather": (_ENUM, [*_TWO_BUFFERS, _POINTER]),
    "hp_comm_gather": (_ENUM, [*_TWO_BUFFERS, _NUMBER, _POINTER]),
    "hp_comm_scatter": (_ENUM, [*_TWO_BUFFERS, _NUMBER, _POINTER]),
    "hp_comm_all_to_all": (_ENUM, [*_TWO_BUFFERS, _POINTER]),
    "hp_comm_broadcast": (_ENUM, [*_ONE_BUFFER, _NUMBER, _POINTER]),
    "hp_comm_send": (_ENUM, [*_ONE_BUFFER, _NUMBER, _POINTER]),
    "hp_comm_receive": (_ENUM, [*_ONE_BUFFER, _NUMBER, _POINTER]),
    "hp_comm_barrier": (_ENUM, [_POINTER, _POINTER]),
    "hp_comm_probe": (c_bool, [_POINTER, _NUMBER, _POINTER]),
    "hp_job_mesh": (_POINTER, [_POINTER, _TEXT, _TEXT]),
    "hp_job_mesh_of_ranks": (_POINTER, [_POINTER, _TEXT, _TEXT, _POINTER, _NUMBER]),
    "hp_mesh_select": (_POINTER, [_POINTER, _POINTER, _TEXT]),
    "hp_mesh_axis_count": (_NUMBER, [_POINTER, _POINTER]),
    "hp_mesh_axis_name": (_TEXT, [_POINTER, _POINTER, _NUMBER]),
    "hp_mesh_size": (_NUMBER, [_POINTER, _POINTER, _TEXT]),
    "hp_mesh_coordinate": (_NUMBER, [_POINTER, _POINTER, _TEXT]),
    "hp_mesh_group": (_POINTER, [_POINTER, _POINTER, _TEXT]),
    "hp_mesh_rank_at": (_NUMBER, [_POINTER, _POINTER, _POINTER, _NUMBER]),
    "hp_layout_of": (_POINTER, [_POINTER, _POINTER, _POINTER, _NUMBER]),
    "hp_layout_mesh": (_POINTER, [_POINTER, _POINTER]),
    "hp_layout_placement": (_ENUM, [_POINTER, _POINTER, _NUMBER, _POINTER]),
    "hp_tensor_empty": (_POINTER, [_POINTER, _TEXT, _ENUM, _POINTER, _NUMBER]),
    "hp_dtensor_distribute": (_POINTER, [_POINTER, _POINTER, _POINTER]),
    "hp_registry_publish": (_ENUM, [_POINTER, _TEXT, _POINTER]),
    "hp_registry_find": (_ENUM, [_POINTER, _TEXT, _POINTER]),
    "hp_registry_holders": (
        _NUMBER,
        [_POINTER, _TEXT, _POINTER, _POINTER, _NUMBER, _POINTER, _NUMBER],
    ),
}


def _find_library() -> Path | None:
    """None leaves it to the system."""
    if chosen := os.environ.get("HP_LIBRARY"):
        return Path(chosen).absolute()
    bundled = Path(__file__).with_name("lib") / SONAME
    return bundled if bundled.exists() else None


@functools.cache
def load() -> ctypes.CDLL:
    path = _find_library() or SONAME
    try:
        library = ctypes.CDLL(str(path))
        for name, (result, arguments) in _PROTOTYPES.items():
            function = getattr(library, name)
            function.restype, function.argtypes = result, arguments
    except (OSError, AttributeError) as cause:
        raise Error(
            f"cannot load {path}: {cause}; install the packages that hpd's deploy/install-deps "
            "lists, or set HP_LIBRARY to the path of libhpclient.so"
        ) from None
    return library


def find_program(name: str) -> str:
    """The one that came with the library, or else the name for the PATH to find."""
    library = _find_library()
    beside = library.parent.parent / "bin" / name if library else None
    return str(beside) if beside and beside.exists() else name


def encode(text: str | None) -> bytes | None:
    if text is not None and "\0" in text:
        raise ValueError(f"{text!r} has a null character")
    return None if text is None else text.encode()
