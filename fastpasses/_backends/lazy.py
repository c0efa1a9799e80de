"""A list and a dictionary whose contents are made when they are first read."""

from __future__ import annotations

from collections import UserDict, UserList
from collections.abc import Callable
from typing import TypeVar

_L = TypeVar("_L", bound="Lazy")


class Lazy:
    """Stands in for the ``data`` of a ``UserList`` or ``UserDict``."""

    _build: Callable[[], object]

    @classmethod
    def built_by(cls: type[_L], build: Callable[[], object]) -> _L:
        lazy = cls.__new__(cls)
        lazy._build = build
        return lazy

    def __getattr__(self, name: str) -> object:
        if name != "data":
            raise AttributeError(name)
        vars(self)[name] = contents = self._build()
        return contents


class LazyList(Lazy, UserList[object]):
    pass


class LazyDict(Lazy, UserDict[object, object]):
    pass
