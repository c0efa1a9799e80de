"""What generating a graph's code does to the graph, for whoever saves that work."""

from __future__ import annotations

from operator import attrgetter

from torch.fx import Graph

_position = attrgetter("_sort_key")


def sort_lookup_table(graph: Graph) -> None:
    """Put each target's nodes in the graph's order, which ``find_nodes(sort=False)`` shows."""
    for nodes in graph._find_nodes_lookup_table.table.values():
        if len(nodes) > 1:
            ordered = dict.fromkeys(sorted(nodes, key=_position))
            nodes.clear()
            nodes.update(ordered)
