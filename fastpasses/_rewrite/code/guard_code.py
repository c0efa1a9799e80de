"""Don't tidy the code of the shape guards that a strict export makes and throws away.

Replaces the two steps of Dynamo's search for common subexpressions, during an export only. It
prints every part of every guard, and a guard names its tensor by the whole path through the model.
An export builds guards to learn whether the constraints on its inputs hold. The function that is
made from them gives the same answers either way, as upstream uses this form too when the search
fails, and it is not part of the program.

Steps aside under ``torch.compile``, and while the guards are being logged.
"""

from __future__ import annotations

import logging

import torch
from torch._dynamo.guards import PyExprCSEPass, guards_log

from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch

_GUARDS = "torch._dynamo.guards"
_count = Patch(f"{_GUARDS}:PyExprCSEPass.count")
_replace = Patch(f"{_GUARDS}:PyExprCSEPass.replace")


@_count.gate
def _count_unless_exporting(self: PyExprCSEPass, exprs: list[str]) -> None:
    if not torch.compiler.is_exporting() or guards_log.isEnabledFor(logging.DEBUG):
        _count.fall_back(self, exprs)


@_replace.gate
def _replace_if_counted(self: PyExprCSEPass, expr: str) -> tuple[list[str], str]:
    return _replace.stock(self, expr) if self._config.expr_count else ([], expr)


OPTIMIZATION = Optimization(
    summary="seek no common subexpressions in the guards that a strict export throws away",
    trigger=_GUARDS,
    patches=[_count],
    aids=[_replace],
    relies_on=[
        f"{_GUARDS}:build_guard_function",
        f"{_GUARDS}:PyExprCSEPass.__init__",
    ],
)
