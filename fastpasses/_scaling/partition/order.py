"""Putting a graph back in order after one partition has become one node."""

from __future__ import annotations

import operator
from collections import deque
from itertools import filterfalse

import torch
from torch.fx import Graph, Node
from torch.fx.passes.utils.fuser_utils import topo_sort

_inputs_of = operator.attrgetter("_input_nodes")
_name_of = operator.attrgetter("name")

_aten = torch.ops.aten
_JUMP_THE_QUEUE = {
    *(getattr(operator, name) for name in ["add", "mul", "sub", "floordiv", "truediv", "mod"]),
    *(getattr(operator, name) for name in ["le", "lt", "ge", "gt", "eq", "ne"]),
    _aten.sym_constrain_range.default,
    _aten.sym_constrain_range_for_size.default,
    _aten._assert_async.msg,
    _aten.scalar_tensor.default,
    _aten._assert_scalar.default,
}


def sort_around(call: Node) -> None:
    """Sort as a stable topological sort of the whole graph would.

    Only edges at ``call`` and at its users may point backwards. All nodes before and after the
    span of those edges keep their places, so the span is sorted alone.
    """
    edges = [(source, call) for source in call.all_input_nodes]
    edges += [(source, user) for source in (call, *call.users) for user in source.users]
    misplaced = [node for source, user in edges if user < source for node in (source, user)]
    if not misplaced:
        return
    span, last = [min(misplaced)], max(misplaced)
    while span[-1] is not last:
        span.append(span[-1].next)
    after = last.next
    for node in topo_sort(span):
        after._prepend(node)


class BreadthFirstSorter:
    """Leaves a graph that ``legalize_graph`` made as another ``legalize_graph`` would, in place.

    That function copies the nodes to a new graph in breadth-first order. Besides their order, this
    decides the order of each node's users, and the names that later nodes get.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._numbers: dict[str, tuple[str, int] | None] = {}
        """By name, its stem and number."""

    def sort(self) -> None:
        """The graph must have no cycle."""
        order = self._order()
        for node in order:
            self.graph._root._prepend(node)
        for node in order:
            if len(node.users) > 1:
                in_order = dict.fromkeys(sorted(node.users))
                node.users.clear()
                node.users.update(in_order)
        self._renew_namespace(list(map(_name_of, order)))

    def _order(self) -> list[Node]:
        nodes = list(self.graph.nodes)
        waiting = dict(zip(nodes, map(len, map(_inputs_of, nodes)), strict=True))
        urgent = {
            node
            for target in _JUMP_THE_QUEUE
            for node in self.graph.find_nodes(op="call_function", target=target, sort=False)
        }
        ready = deque(filterfalse(_inputs_of, nodes))
        order = []
        while ready:
            node = ready.popleft()
            order.append(node)
            for user in node.users:
                waiting[user] -= 1
                if waiting[user]:
                    continue
                if user in urgent:
                    ready.appendleft(user)
                else:
                    ready.append(user)
        return order

    def _renew_namespace(self, names: list[str]) -> None:
        """Forget erased nodes, and resume each stem's numbers from its last node's."""
        namespace = self.graph._graph_namespace
        namespace._used_names = set(names)
        for name in namespace._used_names.difference(self._numbers):
            stem, number = torch.fx.graph._name_regex.match(name).group(1, 2)
            self._numbers[name] = None if number is None else (stem, int(number))
        namespace._base_count = dict(filter(None, map(self._numbers.__getitem__, names)))
