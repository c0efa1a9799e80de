"""Decompose Arm's linear and norm layers without a walk over the graph for each.

Four passes eliminate dead code after every layer that they rewrite. Here the graph is linted after
the first layer and at the end, and the same nodes are erased from a worklist. That steps aside
where ``dead_code`` does.

They also give each shape to ``Graph.materialize_symints``, which first looks for the symbols of the
whole graph, and then returns plain integers as they are. That steps aside for any other value.
"""

from __future__ import annotations

from collections.abc import Sequence

from torch import SymInt
from torch.fx import Graph, Node

from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch
from fastpasses._scaling import dead_code

_PASSES = "executorch.backends.arm._passes"
_LOOPS = (
    "decompose_batch_norm_no_stats:DecomposeBatchNormNoStatsPass",
    "decompose_groupnorm_pass:DecomposeGroupNormPass",
    "decompose_layernorm_pass:DecomposeLayerNormPass",
    "decompose_linear_pass:DecomposeLinearPass",
)

_materialize = Patch("torch.fx.graph:Graph.materialize_symints")


@_materialize.gate
def _unless_static(self: Graph, values: Sequence[SymInt | int]) -> list[Node | int]:
    if isinstance(values, (list, tuple)) and set(map(type, values)) <= {int}:
        return list(values)
    return _materialize.stock(self, values)


OPTIMIZATION = Optimization(
    summary="Decompose Arm's linear and norm layers without a walk over the graph for each",
    trigger=_PASSES,
    patches=[dead_code.rewrite_loop(f"{_PASSES}.{loop}.call") for loop in _LOOPS],
    aids=[dead_code.PATCH, _materialize],
    memories=[dead_code.REWRITE_LOOP],
    bypasses=dead_code.BYPASSES,
)
