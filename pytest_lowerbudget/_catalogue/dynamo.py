"""Keeping torch.compile out of the code that counts."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from types import CodeType

LOADED = "torch._dynamo.eval_frame:OptimizedModule"
"""Nothing is compiled before this exists."""


def hide(entry_points: Iterable[CodeType]) -> Callable[[], bool]:
    """Have dynamo leave these functions alone, and all that they call.

    Returns a function that is False when run, and that dynamo folds to True when it inlines it.
    """
    frames = sys.modules["torch"]._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    for code in entry_points:
        frames.set_code_exec_strategy(code, frames._FrameExecStrategy(skip, skip))
    return sys.modules["torch.compiler"].is_dynamo_compiling
