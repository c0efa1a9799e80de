"""Turn each ``view_copy`` into a view without walking the whole graph for it.

Replaces ``ReplaceViewCopyWithViewPass.call``. From ExecuTorch 1.6 that walks the graph three times
for each view: twice to learn whether a write could tell the view from a copy, and once to find the
other nodes that hold its spec. Now one walk finds the nodes that may share memory with anything
that is written to, and upstream's check is asked only about those. Another indexes the specs.
What is done to each view is upstream's edit, with upstream's ``_ViewSpec``.

Steps aside while the pass logs at debug level.
"""

from __future__ import annotations

import logging
from collections import defaultdict
from typing import Any

from executorch.exir.passes import replace_view_copy_with_view_pass
from torch.fx import Graph, GraphModule, Node
from torch.fx.passes.infra.pass_base import PassResult
from torch.utils._pytree import tree_leaves, tree_map

from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch

_MODULE = replace_view_copy_with_view_pass.__name__
_call = Patch(f"{_MODULE}:ReplaceViewCopyWithViewPass.call")

_upstream: dict[str, Any] = vars(replace_view_copy_with_view_pass)
"""By name, as the versions that don't need this lack some of its functions."""


def _near_a_write(graph: Graph, copies: list[Node]) -> set[Node]:
    """Return the nodes that a write may reach, were every one of ``copies`` a view."""
    views = frozenset({_upstream["_VIEW_OP"], *(node.target for node in copies)})
    links, pending = defaultdict(list), []
    for node in graph.nodes:
        pending += _upstream["_mutated_inputs"](node)
        source = _upstream["_alias_source"](node, views)
        if source is not None:
            links[node].append(source)
            links[source].append(node)
    reached = set()
    while pending:
        node = pending.pop()
        if node not in reached:
            reached.add(node)
            pending += links[node]
    return reached


class _Specs:
    """The nodes that hold each spec."""

    def __init__(self, graph: Graph) -> None:
        self._holders: dict[int, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            if "spec" in node.meta:
                # Upstream's walk leaves no two nodes with one list.
                node.meta["spec"] = tree_map(lambda spec: spec, node.meta["spec"])
                for spec in tree_leaves(node.meta["spec"]):
                    self._holders[id(spec)].append(node)

    def replace(self, old: object, new: object) -> None:
        for node in self._holders.pop(id(old), ()):
            self._holders[id(new)].append(node)
            node.meta["spec"] = tree_map(lambda s: new if s is old else s, node.meta["spec"])


def _replace_in(graph: Graph) -> bool:
    copies = [
        node
        for node in graph.nodes
        if _upstream["_is_view_copy"](node) and not any(user.op == "output" for user in node.users)
    ]
    doubtful = _near_a_write(graph, copies) if copies else set()
    specs, changed = None, False
    for node in copies[::-1]:
        is_plain = node not in doubtful and node.args and isinstance(node.args[0], Node)
        if is_plain or _upstream["is_copy_to_view_safe"](node):
            source, _ = node.args
            node.target = _upstream["_VIEW_OP"]
            changed = True
            old = node.meta.get("spec")
            new = _upstream["_ViewSpec"](source.meta["spec"], node.meta["val"].shape)
            node.meta["spec"] = new
            if old is not None:
                specs = specs or _Specs(graph)
                specs.replace(old, new)
    return changed


@_call.stand_in
def _replace_copies(self: object, graph_module: GraphModule) -> PassResult:
    if _upstream["logger"].isEnabledFor(logging.DEBUG):
        return _call.fall_back(self, graph_module)
    changed = False
    for module in graph_module.modules():
        if isinstance(module, GraphModule):
            changed |= _replace_in(module.graph)
            module.recompile()
    return PassResult(graph_module, changed)


OPTIMIZATION = Optimization(
    summary="turn copies into views without walking the graph for each",
    trigger="executorch.exir",
    patches=[_call],
    relies_on=[
        f"{_MODULE}:{name}" for name in ("_alias_root", "_alias_source", "is_copy_to_view_safe")
    ],
    needed=lambda: "is_copy_to_view_safe" in _upstream,
)
