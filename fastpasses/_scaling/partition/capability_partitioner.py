"""Propose ``CapabilityBasedPartitioner``'s partitions in O(n log n).

Replaces the sets of all downstream nodes that its constructor builds for each node, which are now
built only if something reads them, and ``propose_partitions``, which walks them for each node and
partition. ``sweep`` makes the same merges in the same order, so the partitions, their
ids and their nodes' order are the same. The operator support is asked about the same nodes in the
same order.

It steps aside if the graph is not sorted or has changed since the constructor ran, if the
``dependency_viewer`` was read or replaced, and while the partitioner's debug log is on.
"""

from __future__ import annotations

import logging

from torch.fx import GraphModule
from torch.fx.node import _get_qualified_name
from torch.fx.passes.infra import partitioner as upstream
from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner, Partition

from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch
from fastpasses._scaling.partition.dependencies import (
    Deferred,
    Edges,
    describes,
    is_sorted,
    users_in,
)
from fastpasses._scaling.partition.support import support_test
from fastpasses._scaling.partition.sweep import sweep

_MODULE = "torch.fx.passes.infra.partitioner"
_GETITEM = "_operator.getitem"

_view = Patch(f"{_MODULE}:_DependencyViewer.__init__")
_propose = Patch(f"{_MODULE}:CapabilityBasedPartitioner.propose_partitions")


class _DeferredViewer(Deferred, upstream._DependencyViewer):
    pass


@_view.gate
def _defer(self: upstream._DependencyViewer, graph_module: GraphModule) -> None:
    if type(self) is not upstream._DependencyViewer:
        _view.stock(self, graph_module)
        return
    self.__class__ = _DeferredViewer
    self.users = users_in(graph_module.graph)


@_propose.stand_in
def _propose_partitions(self: CapabilityBasedPartitioner) -> list[Partition]:
    users = users_in(self.graph_module.graph)
    if (
        upstream.logger.isEnabledFor(logging.DEBUG)
        or not describes(self.dependency_viewer, users)
        or not is_sorted(users)
    ):
        return _propose.fall_back(self)
    is_supported = support_test(self)
    from_end = {node: i for i, node in enumerate(reversed(users)) if is_supported(node)}
    if not describes(self.dependency_viewer, users_in(self.graph_module.graph)):
        return _propose.fall_back(self)

    partitions = []
    for number, nodes in sweep(users, from_end, horizontal=not self.skip_horizontal_fusion).items():
        nodes.sort(key=from_end.__getitem__, reverse=True)
        partitions.append(Partition(number, nodes, map(from_end.__getitem__, nodes)))
    _move_getitems_to_producers(users, partitions)
    return [
        partition
        for partition in partitions
        if partition.nodes and (self.allows_single_node_partition or _weight(self, partition) > 1)
    ]


def _move_getitems_to_producers(users: Edges, partitions: list[Partition]) -> None:
    """Move one level of nested tuples in each round: the order of arrival is the nodes' order."""
    home = {node: partition for partition in partitions for node in partition.nodes}
    items = [
        (producer, item)
        for producer, readers in users.items()
        if all(
            r.op == "call_function" and _get_qualified_name(r.target) == _GETITEM for r in readers
        )
        for item in readers
    ]
    while moves := {i: home.get(p) for p, i in items if home.get(i) is not home.get(p)}:
        for item, destination in moves.items():
            if item in home:
                home.pop(item).remove_node(item)
            if destination is not None:
                home[item] = destination
                destination.add_node(item)


def _weight(partitioner: CapabilityBasedPartitioner, partition: Partition) -> int:
    free = {"torch.ops.aten.view", _GETITEM, *partitioner.non_compute_ops}
    names = [_get_qualified_name(n.target) for n in partition.nodes if n.op == "call_function"]
    enough_alone = partitioner.allowed_single_node_partition_ops
    return sum((name not in free) + (name in enough_alone) for name in names)


OPTIMIZATION = Optimization(
    summary="Propose CapabilityBasedPartitioner's partitions in O(n log n)",
    trigger=_MODULE,
    patches=[_propose],
    aids=[_view],
    relies_on=[
        f"{_MODULE}:Partition",
        f"{_MODULE}:_DependencyViewer",
        f"{_MODULE}:CapabilityBasedPartitioner._is_node_supported",
    ],
)
