"""Keeps torch.compile out of the backend, which it would otherwise trace like any Python code."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Class = TypeVar("_Class", bound=type)


def untraced(function: _Function) -> _Function:
    """A call of it is a graph break, and nothing that it calls is compiled."""
    return cast(_Function, torch.compiler.disable(function))


def with_untraced_methods(changed: _Class) -> _Class:
    """Makes a class's own public methods untraced, also under their private aliases."""
    for name, member in list(vars(changed).items()):
        if inspect.isfunction(member) and not member.__name__.startswith("_"):
            setattr(changed, name, untraced(member))
    return changed
