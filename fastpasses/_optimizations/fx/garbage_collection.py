"""Run the garbage collector less often.

Replaces the collector's thresholds. Lowering allocates millions of graph objects, and by default
that makes Python walk the whole heap, torch's million objects included, several times. Garbage is
still collected, in larger batches, and no result depends on when.

Steps aside when the program has turned automatic collection off or made it as rare already.
"""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from fastpasses._engine.optimization import Optimization

_YOUNG, _MIDDLE = 50_000, 20


@contextmanager
def _raised_thresholds() -> Iterator[None]:
    before = gc.get_threshold()
    if 0 < before[0] < _YOUNG:
        gc.set_threshold(_YOUNG, max(_MIDDLE, before[1]), before[2])
    ours = gc.get_threshold()
    try:
        yield
    finally:
        if gc.get_threshold() == ours:  # Otherwise the program has chosen its own since.
            gc.set_threshold(*before)


OPTIMIZATION = Optimization(
    summary="run the garbage collector less often",
    trigger="torch",
    patches=[],
    while_on=_raised_thresholds,
)
