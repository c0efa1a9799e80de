"""Memory that lasts for one call of an upstream function, so that it can't go stale later."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from fastpasses._engine.optimization import Memory
from fastpasses._engine.patch import Patch


class _Held(threading.local):
    memory: dict[Any, Any] | None = None


class Scope(Memory):
    """Each thread has its own, and a nested call starts with an empty one.

    What was learned before a gap in the patches may have missed an edit, so a gap ends it.
    """

    def __init__(self) -> None:
        self._held = _Held()

    @property
    def memory(self) -> dict[Any, Any] | None:
        """None while this thread is in no call that the scope covers."""
        return self._held.memory

    @contextmanager
    def holding(self, memory: dict[Any, Any] | None) -> Iterator[None]:
        held = self._held
        outer, held.memory = held.memory, memory if self.is_open else None
        try:
            yield
        finally:
            held.memory = outer

    def interrupt(self) -> None:
        self._held = _Held()

    def close(self) -> None:
        super().close()
        self.interrupt()

    def over(
        self, target: str, when: Callable[..., bool] | None = None, kind: type[Patch] = Patch
    ) -> Patch:
        """Cover the calls of ``target``, or those whose arguments ``when`` accepts."""
        patch = kind(target)

        @patch.gate
        def remembering(*args: object, **kwargs: object) -> object:
            with self.holding({} if when is None or when(*args, **kwargs) else None):
                return patch.stock(*args, **kwargs)

        return patch
