"""A partitioner's ``dependency_viewer`` that builds its quadratic sets only if they are read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from torch.fx import Graph, Node

Edges = dict[Node, tuple[Node, ...]]
"""Each node's neighbours, with the nodes in graph order."""


class Deferred:
    """Mixed into one of upstream's viewers. It answers for the graph as it was when it was made."""

    users: Edges
    inputs: Edges

    @cached_property
    def downstreams(self) -> defaultdict[Node, set[Node]]:
        return _closure(reversed(self.users.items()))

    @cached_property
    def upstreams(self) -> defaultdict[Node, set[Node]]:
        return _closure(self.inputs.items())


def _closure(edges: Iterable[tuple[Node, tuple[Node, ...]]]) -> defaultdict[Node, set[Node]]:
    reached: defaultdict[Node, set[Node]] = defaultdict(set)
    for node, neighbours in edges:
        if neighbours:
            reached[node] = set(neighbours).union(*(reached[other] for other in neighbours))
    return reached


def users_in(graph: Graph) -> Edges:
    return {node: tuple(node.users) for node in graph.nodes}


def is_sorted(users: Edges) -> bool:
    """Whether every user is in the graph, after the node that it uses."""
    position = {node: i for i, node in enumerate(users)}
    return all(position.get(user, -1) > position[node] for node in users for user in users[node])


def describes(viewer: object, users: Edges) -> bool:
    """Whether ``viewer`` is deferred, unread (so not edited), and was made from these edges."""
    return (
        isinstance(viewer, Deferred)
        and "downstreams" not in vars(viewer)
        and list(viewer.users.items()) == list(users.items())
    )
