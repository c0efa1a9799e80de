"""The merging of ``CapabilityBasedPartitioner``, in one sweep from the last node to the first.

Upstream offers each supported node to every partition, oldest first, and refuses a merge if a user
outside the pair leads back into it, or to a partition that is *known* to reach the pair. That
knowledge is a set of partition ids, brought up to date only when its own partition merges. Which
merges happen depends on how it lags, so it is modelled exactly:

- A *slot* is a bit for each partition that outlived the step that made it. What a node reaches is
  a mask of slots, final once the node has been passed.
- A *name* is a bit for each id that outlived such a step. Each slot holds the names that its
  partition knows, and its own, so a cycle check is one union over a mask of slots.
- Partitions with an unsupported node on a path between them can never merge, and are not offered
  to each other. In a deep model that leaves each one only its neighbours.
"""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass, field

from torch.fx import Node

from fastpasses._scaling.partition.bits import UnionTree, lowest, members
from fastpasses._scaling.partition.dependencies import Edges


@dataclass(eq=False)
class _Part:
    id: int
    nodes: list[Node]
    slots: int = 0
    name: int = 0
    known: int = 0
    """Names of the partitions that it is known to reach."""
    apart: int = 0
    """Slots that it reaches by way of an unsupported node."""
    partners: int = -1
    """Includes the first slot of every partition that it could still merge with."""
    beyond: int = 0
    """Slots reached from the users that can never join it."""
    through: dict[int, int] = field(default_factory=dict)
    """By the slot of its other outside users, the slots reached from them."""


class _Sweep:
    def __init__(self, users: Edges, supported: Container[Node], horizontal: bool) -> None:
        self._users = users
        self._supported = supported
        self._horizontal = horizontal
        self._owners: list[_Part] = []
        """By slot."""
        self._firsts = 0
        """The first slot of each partition. Their order is that of upstream's offers."""
        self._knowledge = UnionTree(len(users))
        self._names = 0
        self._ids = 0
        self._slot: dict[Node, int] = {}
        self._reach: dict[Node, int] = {}
        """The slots of a node and of all that is downstream of it."""
        self._apart: dict[Node, int] = {}
        """Those of them with an unsupported node on the way."""

    def run(self) -> dict[int, list[Node]]:
        for node, users in reversed(self._users.items()):
            reach = apart = 0
            for user in users:
                reach |= self._reach[user]
                apart |= self._apart[user]
            if node in self._supported:
                self._place(node, reach, apart)
                self._reach[node], self._apart[node] = reach | 1 << self._slot[node], apart
            else:
                self._reach[node] = self._apart[node] = reach
                if self._horizontal and self._owners:
                    self._offer_to_all(self._owners[0])
        return {part.id: part.nodes for part in sorted(set(self._owners), key=lambda p: p.id)}

    def _place(self, node: Node, reach: int, apart: int) -> None:
        part = _Part(self._ids, [node], known=self._knowledge.union(reach), apart=apart)
        self._ids += 1
        for user in self._users[node]:
            slot = self._slot.get(user)
            if slot is None:
                part.beyond |= self._reach[user]
            else:
                part.through[slot] = part.through.get(slot, 0) | self._reach[user]
        if self._horizontal:
            part = self._offer_to_all(part)
        else:
            for other in dict.fromkeys(self._owners[slot] for slot in part.through):
                part = self._merged(part, other) or part
        if not part.slots:
            self._give_slot(part)
        if not part.name:
            part.name = 1 << self._names
            self._names += 1
            self._publish(part)
        self._slot[node] = lowest(part.slots)

    def _give_slot(self, part: _Part) -> None:
        part.slots = 1 << len(self._owners)
        self._owners.append(part)
        if self._horizontal:
            part.partners = self._firsts & ~part.apart
            for slot in members(part.partners):
                self._owners[slot].partners |= part.slots
        self._firsts |= part.slots

    def _publish(self, part: _Part) -> None:
        for slot in members(part.slots):
            self._knowledge.add(slot, part.known | part.name)

    def _offer_to_all(self, part: _Part) -> _Part:
        waiting = self._firsts & ~part.slots
        while waiting := waiting & part.partners & ~part.apart:
            first = waiting & -waiting
            waiting ^= first
            other = self._owners[lowest(first)]
            if other.apart & part.slots:
                part.partners &= ~first
            else:
                part = self._merged(part, other) or part
        return part

    def _reached_around(self, part: _Part, other: _Part) -> int:
        """Return the slots reached from those users of ``part`` that are not in ``other``."""
        reached = 0
        for slot, mask in list(part.through.items()):
            owner = self._owners[slot]
            if owner.slots & part.apart:
                part.beyond |= part.through.pop(slot)
            elif owner is not other:
                reached |= mask
        return reached | part.beyond

    def _merged(self, part: _Part, other: _Part) -> _Part | None:
        if part.apart & other.slots or other.apart & part.slots:
            return None
        reached = self._reached_around(part, other) | self._reached_around(other, part)
        known = self._knowledge.union(reached)
        if reached & (part.slots | other.slots) or known & (part.name | other.name):
            return None
        kept, gone = (other, part) if len(part.nodes) < len(other.nodes) else (part, other)
        known |= kept.known | gone.known
        is_news = gone.slots or known != kept.known
        for slot in members(gone.slots):
            self._owners[slot] = kept
        kept.nodes += gone.nodes
        kept.slots |= gone.slots
        kept.known = known
        kept.apart |= gone.apart
        kept.partners &= gone.partners
        kept.beyond |= gone.beyond
        for slot, mask in gone.through.items():
            kept.through[slot] = kept.through.get(slot, 0) | mask
        kept.through = {s: m for s, m in kept.through.items() if self._owners[s] is not kept}
        self._firsts &= ~(kept.slots & (kept.slots - 1))
        if is_news:
            self._publish(kept)
        return kept


def sweep(users: Edges, supported: Container[Node], *, horizontal: bool) -> dict[int, list[Node]]:
    """Return upstream's partitions of a sorted graph, by rising id, their nodes in any order."""
    return _Sweep(users, supported, horizontal).run()
