"""The serial numbers of generated code, as in ``<eval_with_key>.12``.

A traced module's frames put them in stack traces, and ``emit_stacktrace`` puts those in a ``.pte``.
That option is given after the traces were recorded, too late to step aside. So whoever saves or
puts off a ``recompile`` that comes before an export still takes its number.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from torch.fx.graph_module import _loader

RELIES_ON = ["torch.fx.graph_module:_EvalCacheLoader._get_key"]

_lock = threading.RLock()


def upcoming() -> int:
    return _loader.next_id


def take(count: int) -> int:
    """Pass over ``count`` numbers, or give them back if it is negative; return the first."""
    with _lock:
        first = _loader.next_id
        _loader.next_id = first + count
    return first


@contextmanager
def starting_at(first: int) -> Iterator[None]:
    """Give code that is generated inside the block numbers that were taken for it."""
    with _lock:
        resume = take(first - upcoming())
        try:
            yield
        finally:
            _loader.next_id = resume
