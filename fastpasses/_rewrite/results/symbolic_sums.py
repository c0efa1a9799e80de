"""Do each sum on symbolic sizes once.

Wraps the arithmetic, comparisons and logic of ``SymNode``. C++ calls them dozens of times to count
a tensor's elements or to learn whether it is contiguous, and torch's own cache of them is lost at
each ``item()``. A result follows from the operands' examples and their expressions, as those stand
after the ``ShapeEnv``'s replacements, and adds no guard. Each is still an object of its own, as a
tracer tells sizes apart by that.

Steps aside under a tracer, for floats, and while sums are being logged, recorded or validated. It
leaves additions and divisions alone, as their form may depend on what else is known.
"""

from __future__ import annotations

from logging import DEBUG
from typing import Any

import torch
from torch.fx.experimental.sym_node import SymNode, sym_node_log

from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch
from fastpasses._engine.table import Table
from fastpasses._rewrite.blame import PLUMBING
from fastpasses._rewrite.results import symbols

_NODES = "torch.fx.experimental.sym_node"
_SUMS = ("sub", "mul", "sym_max", "eq", "ne", "lt", "le", "gt", "ge", "and_", "or_")
_WHOLE = (int, bool)
_EXAMPLES = (*_WHOLE, type(None))

_results: Table[tuple[Any, ...], dict[str, Any]] = Table()
"""The attributes of each result, but for its ``ShapeEnv``."""


def _remembered(name: str) -> Patch:
    patch = Patch(f"{_NODES}:SymNode.{name}")

    @patch.gate
    def work_out(self: SymNode, other: SymNode) -> SymNode:
        if (
            type(other) is not SymNode
            or self.pytype not in _WHOLE
            or other.pytype is not self.pytype
            or type(self._hint) not in _EXAMPLES
            or type(other._hint) not in _EXAMPLES
            or (env := self.shape_env) is None
            or other.shape_env is not env
            or env.should_record_events
            or env._translation_validation_enabled
            or symbols.is_traced()
            or torch._logging._internal.GET_DTRACE_STRUCTURED
            or sym_node_log.isEnabledFor(DEBUG)
        ):
            return patch.fall_back(self, other)
        key = name, self.expr, self._hint, other.expr, other._hint
        if (state := _results.get(key)) is None:
            result = patch.fall_back(self, other)
            _results.keep(key, {**vars(result), "shape_env": None, "_expr_cache": result._expr})
            return result
        result = object.__new__(SymNode)
        result.__dict__ = state.copy()
        # It is made of symbols that have no replacement, so it has none until they change.
        result.shape_env, result._expr_ver = env, env._replacements_version_counter
        return result

    return patch


OPTIMIZATION = Optimization(
    summary="do each sum on symbolic sizes once",
    trigger="executorch.exir",
    patches=[*map(_remembered, _SUMS)],
    relies_on=[
        *symbols.TRACERS,
        f"{_NODES}:SymNode.__init__",
        f"{_NODES}:SymNode.expr",
        f"{_NODES}:_make_node_magic",
        "torch.fx.experimental.symbolic_shapes:ShapeEnv.replace",
    ],
    memories=[_results, PLUMBING],
)
