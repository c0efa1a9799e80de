"""Resolve a schema class's annotations once, not for every field of every object.

Replaces ``_DataclassEncoder.default``, which turns each delegate's graph into JSON for ``flatc``.
It evaluates all of a class's annotations once per field, to learn which fields are unions. That
depends on the class alone, so it is asked once, and the JSON is the same.

Steps aside for anything but an instance of a dataclass.
"""

from __future__ import annotations

import dataclasses
import typing
from typing import Any

from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch
from fastpasses._engine.table import Table

_default = Patch("executorch.exir._serialize._dataclass:_DataclassEncoder.default")
_layouts: Table[type, list[tuple[str, bool]]] = Table(capacity=1024)


def _layout(cls: Any) -> list[tuple[str, bool]]:
    """List the fields, and whether each is a union, whose member's type goes into the JSON too."""
    hints = typing.get_type_hints(cls)
    return [
        (f.name, isinstance(f.type, str) and typing.get_origin(hints[f.name]) == typing.Union)
        for f in dataclasses.fields(cls)
    ]


@_default.stand_in
def _encode(self: Any, o: Any) -> Any:
    if not dataclasses.is_dataclass(type(o)):
        return _default.fall_back(self, o)
    encoded, key = {}, type(o)
    for name, is_union in _layouts.get(key) or _layouts.keep(key, _layout(type(o))):
        encoded[name] = value = getattr(o, name)
        if is_union:
            encoded[f"{name}_type"] = type(value).__name__
    return encoded


OPTIMIZATION = Optimization(
    summary="resolve each schema class's annotations once when serializing",
    trigger="executorch.exir",
    patches=[_default],
    memories=[_layouts],
)
