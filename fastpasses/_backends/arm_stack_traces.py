"""Format one caller for a node's stack trace, not the whole stack.

Replaces the name ``traceback`` in three modules of Arm's passes. For each node that they add, they
format every frame of the stack, with a look at each frame's file, and keep the last but one. Here
they are given only the last two.

Steps aside where that caller called itself, as Python folds repeated lines into one entry, under a
``sys.tracebacklimit``, and while ``format_stack`` is replaced.
"""

from __future__ import annotations

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fastpasses._engine.optimization import Optimization

_PASSES = "executorch.backends.arm._passes"
_MODULES = (
    f"{_PASSES}.arm_pass",
    f"{_PASSES}.arm_pass_utils",
    "executorch.backends.transforms.aten_to_dialect_pass",
)


def _format_last_frames() -> list[str]:
    frame = sys._getframe(1)
    caller = frame.f_back
    recurs = caller and caller.f_back and caller.f_back.f_lineno == caller.f_lineno
    is_limited = hasattr(sys, "tracebacklimit")
    return traceback.format_stack(frame, None if recurs or is_limited else 2)


class _Traceback:
    """The module, but for its own ``format_stack``."""

    def __getattr__(self, name: str) -> Any:
        found = getattr(traceback, name)
        is_stock = name == "format_stack" and getattr(found, "__globals__", None) is vars(traceback)
        return _format_last_frames if is_stock else found


_STAND_IN = _Traceback()


def _replace(old: object, new: object) -> None:
    for scope in (vars(sys.modules[name]) for name in _MODULES if name in sys.modules):
        if scope["traceback"] is old:
            scope["traceback"] = new


@contextmanager
def _short_stacks() -> Iterator[None]:
    _replace(traceback, _STAND_IN)
    try:
        yield
    finally:
        _replace(_STAND_IN, traceback)


OPTIMIZATION = Optimization(
    summary="format only the caller that Arm's passes put in a new node's stack trace",
    trigger=_PASSES,
    patches=[],
    relies_on=[f"{module}:" for module in _MODULES],
    while_on=_short_stacks,
)
