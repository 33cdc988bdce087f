"""The chat templates of libhpclient, through ctypes."""

import ctypes
import json
import tempfile
from pathlib import Path
from typing import Any

INT64 = 6  # of hp_dtype
Span = tuple[int, int]


class RefusedError(Exception):
    """The library's error."""


class Options(ctypes.Structure):
    _fields_ = [
        ("size", ctypes.c_uint64),
        ("info", ctypes.c_void_p),
        ("source", ctypes.c_char_p),
        ("date", ctypes.c_int64),
    ]


class RenderOptions(ctypes.Structure):
    _fields_ = [
        ("size", ctypes.c_uint64),
        ("tools", ctypes.c_char_p),
        ("variables", ctypes.c_char_p),
        ("adds_generation_prompt", ctypes.c_int64),
        ("length", ctypes.POINTER(ctypes.c_int64)),
        ("spans", ctypes.POINTER(ctypes.c_void_p)),
    ]


def as_json(value: object) -> bytes | None:
    return None if value is None else json.dumps(value).encode()


class ChatLibrary:
    """Holds one template at a time."""

    def __init__(self, build: Path) -> None:
        self.library = ctypes.CDLL(str(build / "lib" / "libhpclient.so"))
        self.library.hp_error.restype = ctypes.c_char_p
        self.library.hp_chat_template_render.restype = ctypes.c_void_p
        self.library.hp_tensor_count.restype = ctypes.c_int64
        self.context = ctypes.c_void_p()
        self.template = ctypes.c_void_p()
        self.library.hp_ctx_create(None, ctypes.byref(self.context))

    def check(self) -> None:
        error = self.library.hp_error(self.context).decode()
        self.library.hp_error_clear(self.context)
        if error:
            raise RefusedError(error)

    def load(self, text: str, folder: str | None, date: int) -> None:
        self.library.hp_chat_template_destroy(self.context, self.template)
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".jinja") as file:
            file.write(text)
            file.flush()
            options = Options(size=ctypes.sizeof(Options), source=file.name.encode(), date=date)
            self.library.hp_chat_template_create(
                self.context,
                folder.encode() if folder else None,
                ctypes.byref(options),
                ctypes.byref(self.template),
            )
        self.check()

    def render(
        self, messages: list[Any], tools: object, variables: object, adds_prompt: bool
    ) -> tuple[str, list[Span]]:
        """The text, and the assistant's spans in characters."""
        length, spans = ctypes.c_int64(), ctypes.c_void_p()
        options = RenderOptions(
            size=ctypes.sizeof(RenderOptions),
            tools=as_json(tools),
            variables=as_json(variables),
            adds_generation_prompt=adds_prompt,
            length=ctypes.pointer(length),
            spans=ctypes.pointer(spans),
        )
        self.library.hp_scope_begin(self.context)
        address = self.library.hp_chat_template_render(
            self.context, self.template, as_json(messages), ctypes.byref(options)
        )
        text = ctypes.string_at(address, length.value)
        bounds = (ctypes.c_int64 * self.library.hp_tensor_count(self.context, spans))()
        self.library.hp_tensor_read(self.context, spans, bounds, INT64, ctypes.c_int64(len(bounds)))
        self.library.hp_scope_end(self.context)
        self.check()
        places = [len(text[:bound].decode()) for bound in bounds]
        return text.decode(), list(zip(places[::2], places[1::2], strict=True))
