"""Showing upstream's code only the part of an object that bears on its answer.

A function that scans a whole graph or signature for a few entries is given just those entries.
Its own logic, checks and messages then still decide the result, on every version.
"""

from __future__ import annotations

from typing import Any


class Narrowed:
    """Reads as ``whole`` does, but for the attributes given. Assignments stay on this object."""

    def __init__(self, whole: object, /, **parts: object) -> None:
        vars(self).update(parts, whole=whole)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.whole, name)

    def __str__(self) -> str:
        return str(self.whole)


def whole_of(value: object) -> Any:
    """Return the real object, whether or not ``value`` is narrowed."""
    while isinstance(value, Narrowed):
        value = value.whole
    return value
