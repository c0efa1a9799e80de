"""Memory that lasts for one call of an upstream function, so that it can't go stale later."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from fastpasses._optimization import Patch


class Scope(threading.local):
    """Each thread has its own, and a nested call starts with an empty one."""

    memory: dict[Any, Any] | None = None
    """None while this thread is in no call that the scope covers."""

    @contextmanager
    def holding(self, memory: dict[Any, Any] | None) -> Iterator[None]:
        outer, self.memory = self.memory, memory
        try:
            yield
        finally:
            self.memory = outer

    def over(self, target: str, when: Callable[..., bool] | None = None) -> Patch:
        """Cover the calls of ``target``, or those whose arguments ``when`` accepts."""
        patch = Patch(target)

        @patch.gate
        def remembering(*args: Any, **kwargs: Any) -> Any:
            with self.holding({} if when is None or when(*args, **kwargs) else None):
                return patch.stock(*args, **kwargs)

        return patch
