"""Memory that lasts for one block."""

from __future__ import annotations

from typing import TypeVar

from fastpasses._engine.optimization import Memory

_K = TypeVar("_K")
_V = TypeVar("_V")


class Table(dict[_K, _V], Memory):
    """Answers that follow from their keys alone, so that none can go stale. Write with ``keep``."""

    def __init__(self, capacity: int = 20_000) -> None:
        self._capacity = capacity

    def keep(self, key: _K, value: _V) -> _V:
        """Store the value and return it. A full table starts again; a closed one stays empty."""
        if len(self) >= self._capacity:
            self.clear()
        if self.is_open:
            self[key] = value
        return value

    def close(self) -> None:
        super().close()
        self.clear()
