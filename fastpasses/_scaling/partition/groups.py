"""The merging of ``GroupBasedPartitioner``, without trying every pair.

Upstream lets each group in turn absorb every later group that it can, in order. A merge is refused
if a path leaves the pair and comes back. Here the groups are numbered, what each vertex reaches is
a mask of groups, and a group is not tried if an ungrouped node lies on a path between the two.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from typing import TypeAlias

from torch.fx import Node

from fastpasses._scaling.partition.bits import lowest

Vertex: TypeAlias = Node | int
"""A node, or the number of a group that stands for its nodes."""
Edges: TypeAlias = dict[Vertex, tuple[Vertex, ...]]


def contracted(users: Edges, group_of: dict[Vertex, int]) -> Edges | None:
    """Return the sorted graph with each group as one vertex, its number; None if it has a cycle."""
    edges: dict[Vertex, dict[Vertex, None]] = {}
    for node, readers in users.items():
        vertex = group_of.get(node, node)
        successors = edges.setdefault(vertex, {})
        successors.update(dict.fromkeys(group_of.get(reader, reader) for reader in readers))
        successors.pop(vertex, None)
    try:
        last_first = list(TopologicalSorter(edges).static_order())
    except CycleError:
        return None
    return {vertex: tuple(edges[vertex]) for vertex in reversed(last_first)}


def _reachable(
    edges: Iterable[tuple[Vertex, Iterable[Vertex]]], group_of: dict[Vertex, int], apart: list[int]
) -> dict[Vertex, int]:
    """Return the groups that each vertex is in or leads to, given neighbours before vertices.

    Those with an ungrouped vertex on the way are added to ``apart``, by group.
    """
    reach: dict[Vertex, int] = {}
    far: dict[Vertex, int] = {}
    for vertex, neighbours in edges:
        near = distant = 0
        for neighbour in neighbours:
            near |= reach[neighbour]
            distant |= far[neighbour]
        group = group_of.get(vertex)
        if group is None:
            reach[vertex] = far[vertex] = near
        else:
            reach[vertex], far[vertex] = near | 1 << group, distant
            apart[group] |= distant
    return reach


class Merger:
    """Decides the merges on a sorted graph whose grouped vertices are numbered 0 to ``count - 1``.

    With ``fused``, a finished partition is one vertex too, so a path may enter it at one group
    and leave from another.
    """

    def __init__(
        self, users: Edges, group_of: dict[Vertex, int], count: int, *, fused: bool
    ) -> None:
        inputs: dict[Vertex, list[Vertex]] = {vertex: [] for vertex in users}
        for vertex, readers in users.items():
            for reader in readers:
                inputs[reader].append(vertex)
        self._apart = [0] * count
        _reachable(inputs.items(), group_of, self._apart)
        reach = _reachable(reversed(users.items()), group_of, self._apart)
        self._exits: list[dict[int, int]] = [{} for _ in range(count)]
        """For each group, by the group of its outside users (-1 for none), what those reach."""
        for vertex, group in group_of.items():
            exits = self._exits[group]
            for reader in users[vertex]:
                into = group_of.get(reader, -1)
                if into != group:
                    exits[into] = exits.get(into, 0) | reach[reader]
        self._fused = fused
        self._free = (1 << count) - 1
        self._finished = 0
        self._closure_of: dict[int, tuple[int, int]] = {}
        """By finished group: all that its partition reaches, and the finished groups among them."""

    def merges(self) -> Iterator[tuple[int, int]]:
        """Yield each group with a later one that it absorbs, in upstream's order."""
        while self._free:
            first = lowest(self._free)
            for other in self._grow(first):
                yield first, other

    def _grow(self, first: int) -> list[int]:
        taken: list[int] = []
        inside = 0
        settled = 0  # Reached from the users that can no longer join.
        open_exits: dict[int, int] = {}
        waiting = self._free
        while waiting:
            group = lowest(waiting)
            waiting &= waiting - 1
            for into in [g for g in open_exits if g != group and not _has(waiting, g)]:
                settled = self._closed(settled | open_exits.pop(into))
            exits = {g: mask for g, mask in self._exits[group].items() if not _has(inside, g)}
            if group != first:
                reached = settled
                for into, mask in (*open_exits.items(), *exits.items()):
                    if into != group:
                        reached |= mask
                if self._closed(reached) & (inside | 1 << group):
                    continue
            taken.append(group)
            inside |= 1 << group
            waiting &= ~self._apart[group]
            open_exits.pop(group, None)
            for into, mask in exits.items():
                open_exits[into] = open_exits.get(into, 0) | mask
        self._free &= ~inside
        if self._fused:
            for mask in open_exits.values():
                settled |= mask
            closure = self._closed(settled) | inside
            self._finished |= inside
            self._closure_of.update(dict.fromkeys(taken, (closure, closure & self._finished)))
        return taken[1:]

    def _closed(self, reached: int) -> int:
        """Add all that the finished partitions among ``reached`` lead to."""
        followed = 0
        while pending := reached & self._finished & ~followed:
            closure, complete = self._closure_of[pending.bit_length() - 1]
            reached |= closure
            followed |= complete
        return reached


def _has(mask: int, group: int) -> bool:
    return group >= 0 and bool(mask >> group & 1)
