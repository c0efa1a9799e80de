"""Resolve a schema class's annotations once, not for every field of every object.

Replaces ``_DataclassEncoder.default``, which turns each delegate's graph into JSON for ``flatc``.
It evaluates all of a class's annotations once per field, to learn which fields are unions. That
depends on the class alone, so it is asked once, and the JSON is the same.

Steps aside for anything but an instance of a dataclass.
"""

from __future__ import annotations

import dataclasses
import functools
import typing
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fastpasses._optimization import Optimization, Patch

_default = Patch("executorch.exir._serialize._dataclass:_DataclassEncoder.default")


@functools.lru_cache(maxsize=1024)
def _layout(cls: Any) -> list[tuple[str, bool]]:
    """List the fields, and whether each is a union, whose member's type goes into the JSON too."""
    hints = typing.get_type_hints(cls)
    return [
        (f.name, isinstance(f.type, str) and typing.get_origin(hints[f.name]) == typing.Union)
        for f in dataclasses.fields(cls)
    ]


@_default.stand_in
def _encode(self: Any, o: Any) -> Any:
    cls: type = type(o)
    if not (OPTIMIZATION.active and dataclasses.is_dataclass(cls)):
        return _default.stock(self, o)
    encoded = {}
    for name, is_union in _layout(cls):
        encoded[name] = value = getattr(o, name)
        if is_union:
            encoded[f"{name}_type"] = type(value).__name__
    return encoded


@contextmanager
def _forgetting() -> Iterator[None]:
    try:
        yield
    finally:
        _layout.cache_clear()


OPTIMIZATION = Optimization(
    summary="resolve each schema class's annotations once when serializing",
    trigger="executorch.exir",
    patches=[_default],
    while_on=_forgetting,
)
