"""Give up at once on a region of elementwise operators that is sure to be refused.

``RemovePermutesAroundElementwiseOps`` grows a region from each permute, and drops it on meeting the
graph's output or an operator that it can't permute. In a transformer each search runs down the
whole residual stream before it fails. Here one sweep marks the nodes from which such an end is
reached through users alone, by way of no permute and no view. Whatever the permutation and the
order of its steps, a search that takes in a marked node must fail, so ``visit`` fails there. A
dropped region leaves no trace, and the graph is not edited until all searches are over.

It steps aside for a subclass that overrides the search or its test of an operator.
"""

from __future__ import annotations

import sys
from typing import TypeAlias

from executorch.backends.transforms import remove_permutes_around_elementwise_ops as upstream
from torch.fx import Graph, Node

from fastpasses._engine.inheritance import inherits
from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch
from fastpasses._engine.scope import Scope

_Pass: TypeAlias = upstream.RemovePermutesAroundElementwiseOps
_PASS = f"{upstream.__name__}:RemovePermutesAroundElementwiseOps"
_STEPS = (
    "visit",
    "_visit",
    "_absorb_interleave",
    "_inserted_unit_dim",
    "_interleave_triple",
    "_match_interleave_triple",
    "_is_permutation_sink_view",
)
_RESHAPES = ("permute", "squeeze", "expand")
"""In the names of the operators, views aside, that a search may stop at or take in unexamined."""

_visit = Patch(f"{_PASS}.visit")
_call = Patch(f"{_PASS}.call")
_searching = Scope()


def _dead_ends(permute_pass: _Pass, graph: Graph) -> set[Node]:
    dead_ends: set[Node] = set()
    for node in reversed(graph.nodes):
        if node.op == "output" or (
            node.op == "call_function"
            and not _reshapes(node.target)
            and node.target not in permute_pass._VIEW_OPS
            and (not dead_ends.isdisjoint(node.users) or _is_refused(permute_pass, node))
        ):
            dead_ends.add(node)
    return dead_ends


def _reshapes(target: object) -> bool:
    name = getattr(target, "__name__", "")
    return any(word in name for word in _RESHAPES)


def _is_refused(permute_pass: _Pass, node: Node) -> bool:
    try:
        return not permute_pass.is_node_permutable(node)
    except Exception:  # Upstream raises this only if a search gets here, so let it.
        return False


@_visit.gate
def _visit_unless_doomed(self: _Pass, node: Node, *args: object, **kwargs: object) -> bool:
    known = _searching.memory
    if known is not None:
        if not known:
            known[_dead_ends] = _dead_ends(self, node.graph)
        if node in known[_dead_ends]:
            return False
    return _visit.fall_back(self, node, *args, **kwargs)


@_call.gate
def _call_with_room(self: _Pass, *args: object, **kwargs: object) -> object:
    """A search recurses along its region, and has two frames of ours for each of its own."""
    is_upstreams = inherits(self, _Pass, *_STEPS, "is_node_permutable")
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(3 * limit)
    try:
        with _searching.holding({} if is_upstreams else None):
            return _call.stock(self, *args, **kwargs)
    finally:
        sys.setrecursionlimit(limit)


OPTIMIZATION = Optimization(
    summary="Give up at once on a permute region that is sure to be refused",
    trigger=upstream.__name__,
    patches=[_visit],
    aids=[_call],
    memories=[_searching],
    relies_on=[f"{_PASS}.{name}" for name in _STEPS],
    bypasses=[f"{_PASS}.is_node_permutable"],
)
