"""What is known about one graph while its partitions become single nodes, one after another."""

from __future__ import annotations

from collections.abc import Collection

from torch.fx import Graph, GraphModule, Node

from fastpasses._scaling.partition.order import BreadthFirstSorter


class Fusion:
    """Fusing a partition gives its own tag to new nodes and no other, so tags are indexed once."""

    def __init__(self, module: GraphModule, tags: Collection[str]) -> None:
        self.module = module
        self._indexed: Graph | None = None
        self._by_tag: dict[str, list[Node]] = {}
        present = [tag for tag in tags if self.tagged(tag)]
        self.first = present[0] if present else None
        self.last = present[-1] if present else None
        self.current: str | None = None
        """The tag that was taken up last."""
        self.is_local = False
        """Whether a partition is being fused in a graph that is known to be sorted."""
        self.sorter: BreadthFirstSorter | None = None

    def tagged(self, tag: str) -> list[Node]:
        """Return, in graph order, the nodes of a partition that has not been fused yet."""
        if self._indexed is not self.module.graph:
            self._indexed, self._by_tag = self.module.graph, {}
            for node in self._indexed.nodes:
                found = node.meta.get("delegation_tag")
                if isinstance(found, str):
                    self._by_tag.setdefault(found, []).append(node)
        return sorted(self._by_tag.get(tag, ()))


def is_convex(partition: Collection[Node]) -> bool:
    """Whether no path leaves these nodes of a sorted graph and comes back."""
    inside, last = set(partition), max(partition)
    pending = [user for node in inside for user in node.users if user not in inside]
    seen = set()
    while pending:
        node = pending.pop()
        if node in inside:
            return False
        if node < last and node not in seen:
            seen.add(node)
            pending += node.users
    return True
