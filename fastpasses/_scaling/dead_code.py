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
from typing import Any

import torch
from torch.fx import Graph, GraphModule
from torch.fx import graph as upstream

from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch
from fastpasses._engine.scope import Scope

REWRITE_LOOP = Scope()
"""Covers loops that eliminate dead code after each rewrite, and whose rewrites keep a graph valid.

Inside one, a graph is linted the first time only.
"""

PATCH = Patch("torch.fx.graph:Graph.eliminate_dead_code")
RELIES_ON = ["torch.fx.graph:Graph.lint", "torch.fx.node:Node.is_impure"]

_users_of = attrgetter("users")


def _has_bodies(module: Any) -> bool:
    return any(issubclass(cls, GraphModule) for cls in set(map(type, module._modules.values())))


@PATCH.stand_in
def _eliminate_dead_code(self: Graph, is_impure_node: Callable[[Any], bool] | None = None) -> bool:
    if (
        is_impure_node is not None
        or not isinstance(self.owning_module, torch.nn.Module)
        or _has_bodies(self.owning_module)
        or torch._guards.TracingContext.try_get()
        or upstream.log.isEnabledFor(logging.INFO)
    ):
        return PATCH.fall_back(self, is_impure_node)
    linted, key = REWRITE_LOOP.memory, self
    if linted is None or key not in linted:
        self.lint()
    if linted is not None:
        linted[key] = True
    size = len(self.nodes)
    unused = list(filterfalse(_users_of, self.nodes))
    while unused:
        node = unused.pop()
        if not node.is_impure():
            inputs = node.all_input_nodes
            self.erase_node(node)
            for orphan in filterfalse(_users_of, inputs):
                insort(unused, orphan)
    return len(self.nodes) < size


OPTIMIZATION = Optimization(
    summary="Eliminate dead code from a worklist of the nodes without users",
    trigger="executorch.exir",
    patches=[PATCH],
    relies_on=RELIES_ON,
)
