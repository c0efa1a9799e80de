"""Sending ``bytes(array)`` straight to disk, where the array is a ctypes view of a weight.

That is how upstream's emitter and backends serialize a tensor. The result could be spilled later,
but filling fresh memory first would make lowering slower than stock. ctypes has one type for each
length, and ``bytes`` asks an object for ``__bytes__`` before it copies the buffer itself.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from fastpasses._engine.optimization import Memory
from fastpasses._weights import spilling

SWITCH = Memory()
"""An optimization that wants this lists it."""


@contextmanager
def spilled(sizes: Iterable[int], room: spilling.Room) -> Iterator[None]:
    """Spill the copies of arrays that have these sizes."""

    def to_bytes(array: ctypes.Array[ctypes.c_char]) -> bytes:
        return spilling.join_spilled([memoryview(array).cast("B")], room)

    with ExitStack() as stack:
        for size in sizes if SWITCH.is_open else ():
            array_type: Any = ctypes.c_char * size
            if size >= spilling.LEAST_BYTES and not hasattr(array_type, "__bytes__"):
                array_type.__bytes__ = to_bytes
                stack.callback(_remove, array_type)
        yield


def _remove(array_type: Any) -> None:
    """Another thread may have added it at the same moment, and removed it."""
    with suppress(AttributeError):
        del array_type.__bytes__
