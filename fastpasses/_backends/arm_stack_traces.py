"""Format one caller for a node's stack trace, not the whole stack.

Replaces the name ``traceback`` in three modules of Arm's passes. For each node that they add, they
format every frame of the stack, with a look at each frame's file, and keep the last but one. Here
they are given a list that formats that one alone. Any other use of it formats them all.

Steps aside where that caller called itself, as Python folds repeated lines into one entry, under a
limit on the stack's length, and while ``format_stack`` is replaced.
"""

from __future__ import annotations

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from fastpasses._backends.lazy import LazyList
from fastpasses._engine.optimization import Optimization

_PASSES = "executorch.backends.arm._passes"
_MODULES = (
    f"{_PASSES}.arm_pass",
    f"{_PASSES}.arm_pass_utils",
    "executorch.backends.transforms.aten_to_dialect_pass",
)


def _formatted(frames: list[tuple[FrameType, int]]) -> list[str]:
    """Format frames that are listed innermost first, as ``format_stack`` does."""
    return traceback.format_list(traceback.StackSummary.extract(iter(frames))[::-1])


class _Stack(LazyList):
    caller: str | None = None

    def __getitem__(self, index: Any) -> Any:
        return self.caller if self.caller and index == -2 else self.data[index]


def _format_stack(f: FrameType | None = None, limit: int | None = None) -> list[str] | _Stack:
    frame = f or sys._getframe(1)
    frames = list(traceback.walk_stack(frame))
    is_limited = limit is not None or hasattr(sys, "tracebacklimit")
    may_fold = len({line for _, line in frames[:3]}) < 3
    if may_fold or is_limited:
        return traceback.format_stack(frame, limit)
    stack = _Stack.built_by(lambda: _formatted(frames))
    (stack.caller,) = _formatted(frames[1:2])
    return stack


class _Traceback:
    """The module, but for its own ``format_stack``."""

    def __getattr__(self, name: str) -> object:
        found = getattr(traceback, name)
        is_stock = name == "format_stack" and getattr(found, "__globals__", None) is vars(traceback)
        return _format_stack if is_stock else found


_STAND_IN = _Traceback()


def _replace(old: object, new: object) -> None:
    for scope in (vars(sys.modules[name]) for name in _MODULES if name in sys.modules):
        if scope.get("traceback") is old:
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
    while_on=_short_stacks,
)
