"""Eliminate dead code without asking every node about side effects.

Replaces ``Graph.eliminate_dead_code``. Upstream asks every node, last first, whether it has a side
effect, and then whether it has users. Only a node without users can go, and erasing it can only
orphan its inputs, which come earlier. So a worklist in graph order erases the same nodes in the
same order.

Steps aside for a custom test of side effects, a graph with no module or with control-flow bodies,
under tracing, and while FX's info log is on.
"""

from __future__ import annotations

import logging
from bisect import insort
from collections.abc import Callable
from itertools import filterfalse
from operator import attrgetter

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx import graph as upstream

from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch, Wrapper
from fastpasses._engine.scope import Scope

PATCH = Patch("torch.fx.graph:Graph.eliminate_dead_code")
BYPASSES = ["torch.fx.graph:Graph.lint", "torch.fx.node:Node.is_impure"]

REWRITE_LOOP = Scope()
"""By each graph that was linted in the current loop, whether a later lint was left out."""

_users_of = attrgetter("users")


def rewrite_loop(target: str) -> Wrapper:
    """Cover a function that eliminates dead code after each of its rewrites.

    A graph is linted the first time, and then once more at the end, so a broken one is refused.
    """
    wrapper = Wrapper(target)

    @wrapper.gate
    def linting_twice(*args: object, **kwargs: object) -> object:
        graphs: dict[Graph, bool] = {}
        with REWRITE_LOOP.holding(graphs):
            result = wrapper.stock(*args, **kwargs)
        for graph, is_due in graphs.items():
            if is_due:
                graph.lint()
        return result

    return wrapper


def _lint_unless_in_a_loop(graph: Graph) -> None:
    graphs = REWRITE_LOOP.memory
    key = graph
    was_linted = graphs is not None and key in graphs
    if not was_linted:
        graph.lint()
    if graphs is not None:
        graphs[key] = was_linted


def _has_bodies(module: torch.nn.Module) -> bool:
    return any(issubclass(cls, GraphModule) for cls in set(map(type, module._modules.values())))


@PATCH.stand_in
def _eliminate_dead_code(self: Graph, is_impure_node: Callable[[Node], bool] | None = None) -> bool:
    if (
        is_impure_node is not None
        or not isinstance(self.owning_module, torch.nn.Module)
        or _has_bodies(self.owning_module)
        or torch._guards.TracingContext.try_get()
        or upstream.log.isEnabledFor(logging.INFO)
    ):
        return PATCH.fall_back(self, is_impure_node)
    _lint_unless_in_a_loop(self)
    size = len(self.nodes)
    unused = list(filterfalse(_users_of, self.nodes))
    while unused:
        node = unused.pop()
        if not node.is_impure(impure_random=True):
            inputs = node.all_input_nodes
            self.erase_node(node)
            for orphan in filterfalse(_users_of, inputs):
                insort(unused, orphan)
    return len(self.nodes) < size


OPTIMIZATION = Optimization(
    summary="Eliminate dead code from a worklist of the nodes without users",
    trigger="executorch.exir",
    patches=[PATCH],
    bypasses=BYPASSES,
)
