"""Checking parsed JSON against the TypedDict that describes it."""

from __future__ import annotations

import functools
import json
import math
import types
import typing
from collections.abc import Callable
from typing import Any, Literal

from pytest_lowerbudget._errors import suggestion
from pytest_lowerbudget._files.json_file import Document

_Check = Callable[[Any], None]
_NAMES = {
    bool: "true or false",
    int: "a whole number, 0 or more",
    float: "a number, 0 or more",
    str: "text",
    list: "a list",
    dict: "an object",
    type(None): "null",
}
_ONLY_INTS = {int}


class _Mismatch(Exception):
    def __init__(self, problem: str, *trail: str | int) -> None:
        self.problem = problem
        self.trail = list(trail)


def check(document: Document, shape: Any, newest_format: int) -> None:
    """Raise unless the document has the shape, and a format version that this release knows."""
    version = document.data.get("format") if isinstance(document.data, dict) else None
    if type(version) is int and not 1 <= version <= newest_format:
        advice = ": upgrade pytest-lowerbudget" if version > newest_format else ""
        problem = f"is version {version}, and this release reads up to {newest_format}{advice}"
        raise document.error(["format"], problem)
    try:
        _checker(shape)(document.data)
    except _Mismatch as mismatch:
        raise document.error(mismatch.trail, mismatch.problem) from None


def _wrong(expected: str, value: object) -> _Mismatch:
    found = _NAMES[type(value)] if isinstance(value, (list, dict)) else json.dumps(value)[:40]
    return _Mismatch(f"must be {expected}, not {found}")


def _json_type(shape: Any) -> type:
    return dict if typing.is_typeddict(shape) else typing.get_origin(shape) or shape


@functools.cache
def _checker(shape: Any) -> _Check:
    origin, parts = typing.get_origin(shape), typing.get_args(shape)
    if origin is Literal:
        return functools.partial(_one_of, parts)
    if origin in (typing.Union, types.UnionType):
        return functools.partial(_any_of, {_json_type(part): _checker(part) for part in parts})
    if typing.is_typeddict(shape):
        fields = {name: _checker(hint) for name, hint in typing.get_type_hints(shape).items()}
        return functools.partial(_record, fields, shape.__required_keys__)
    if origin is not None:
        return functools.partial(_container, origin, parts[-1] is int, _checker(parts[-1]))
    return functools.partial(_scalar, shape)


def _scalar(kind: type, value: object) -> None:
    is_kind = type(value) is kind or (kind is float and type(value) is int)
    if not is_kind or (isinstance(value, (int, float)) and not 0 <= value < math.inf):
        raise _wrong(_NAMES[kind], value)


def _one_of(allowed: tuple[object, ...], value: object) -> None:
    if value not in allowed:
        raise _wrong(" or ".join(map(json.dumps, allowed)), value)


def _any_of(checks: dict[type, _Check], value: object) -> None:
    if type(value) not in checks:
        raise _wrong(" or ".join(_NAMES[kind] for kind in checks), value)
    checks[type(value)](value)


def _container(kind: type, of_counts: bool, check_item: _Check, value: Any) -> None:
    _scalar(kind, value)
    items = value.values() if kind is dict else value
    if not value or (of_counts and set(map(type, items)) == _ONLY_INTS and min(items) >= 0):
        return
    for key, item in value.items() if kind is dict else enumerate(value):
        _inside(key, check_item, item)


def _record(fields: dict[str, _Check], required: frozenset[str], value: Any) -> None:
    _scalar(dict, value)
    for key, item in value.items():
        if key not in fields:
            raise _Mismatch(f"is not a known key.{suggestion(key, fields)}", key)
        _inside(key, fields[key], item)
    if missing := required - value.keys():
        raise _Mismatch(f"lacks the key {json.dumps(min(missing))}")


def _inside(key: str | int, check_item: _Check, item: object) -> None:
    try:
        check_item(item)
    except _Mismatch as mismatch:
        mismatch.trail.insert(0, key)
        raise
