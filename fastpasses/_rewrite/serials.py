"""The serial numbers of generated code, as in ``<eval_with_key>.12``.

They reach stack traces, and from there an ETRecord or a ``.pte``. So whoever saves or puts off a
``recompile`` still takes its number.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from torch.fx.graph_module import _loader

RELIES_ON = [
    "torch.fx.graph_module:_EvalCacheLoader.cache",
    "torch.fx.graph_module:_EvalCacheLoader._get_key",
    "torch.fx.graph_module:GraphModule._recompile_submodules",
]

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
