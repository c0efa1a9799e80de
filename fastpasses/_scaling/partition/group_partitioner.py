"""Merge XNNPACK's groups of nodes without trying every pair.

Replaces ``GroupBasedPartitioner.propose_partitions``, and puts off the sets of all upstream and
downstream nodes that its constructor builds before ExecuTorch 1.6. ``groups`` makes
the same merges in the same order, under the installed version's rule: before 1.6 no path in the
graph may leave a partition and come back, and from 1.6 none may once the other partitions are
fused. Upstream's own code then moves getitems and drops single nodes.

It steps aside for a subclass that overrides one of the steps, and for a graph that is not sorted
or has changed since the constructor ran. Under the later rule it leaves the merging to upstream if
single-node partitions are not allowed, or if the caller's groups already depend on each other.
"""

from __future__ import annotations

from executorch.exir.backend.canonical_partitioners import group_partitioner as upstream
from torch.fx import GraphModule, Node
from torch.fx.passes.infra.partitioner import Partition

from fastpasses._engine.inheritance import inherits
from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch
from fastpasses._scaling.partition.dependencies import (
    Deferred,
    describes,
    is_sorted,
    users_in,
)
from fastpasses._scaling.partition.groups import Merger, contracted
from fastpasses._scaling.partition.support import support_test

_MODULE = "executorch.exir.backend.canonical_partitioners.group_partitioner"
_SEES_FUSED = hasattr(upstream.GroupBasedPartitioner, "_closure")
_REPLACED_STEPS = (
    "_process_all_nodes",
    "_merge_partitions",
    "_can_merge_partitions",
    "_perform_partition_merge",
    "_is_kept",
    "_closure",
    "_walk",
    "_already_on_one_cycle",
)

_view = Patch(f"{_MODULE}:_DependencyViewer.__init__")
_propose = Patch(f"{_MODULE}:GroupBasedPartitioner.propose_partitions")


class _DeferredViewer(Deferred, upstream._DependencyViewer):
    pass


@_view.gate
def _defer(
    self: upstream._DependencyViewer, graph_module: GraphModule, *args: object, **kwargs: object
) -> None:
    if _SEES_FUSED or type(self) is not upstream._DependencyViewer:
        _view.stock(self, graph_module, *args, **kwargs)
        return
    self.__class__ = _DeferredViewer
    self.users = users_in(graph_module.graph)
    self.inputs = {node: tuple(node.all_input_nodes) for node in self.users}


@_propose.stand_in
def _propose_partitions(self: upstream.GroupBasedPartitioner) -> list[Partition]:
    users = users_in(self.graph_module.graph)
    if not (
        inherits(self, upstream.GroupBasedPartitioner, *_REPLACED_STEPS)
        and is_sorted(users)
        and all(node in users for node in self.all_nodes_in_groups)
        and (_SEES_FUSED or describes(self.dependency_viewer, users))
    ):
        return _propose.fall_back(self)

    is_supported = support_test(self)
    partitions: dict[int, Partition] = {}
    assignment: dict[Node, int] = {}
    for node in reversed(users):
        if node not in assignment and is_supported(node):
            nodes = [node]
            if node in self.all_nodes_in_groups:
                nodes = list(filter(is_supported, self.node_groups[self.node_to_group[node]]))
            assignment.update(dict.fromkeys(nodes, len(partitions)))
            partitions[len(partitions)] = Partition(len(partitions), nodes)

    count = len(partitions)
    merger = None
    if not _SEES_FUSED:
        merger = Merger(users, assignment, count, fused=False)
    elif self.allows_single_node_partition and (graph := contracted(users, assignment)):
        merger = Merger(graph, {group: group for group in assignment.values()}, count, fused=True)
    if merger is None:
        self._merge_partitions(partitions, assignment)
    else:
        for first, other in merger.merges():
            absorbed = partitions.pop(other).nodes
            partitions[first].nodes.update(absorbed)
            assignment.update(dict.fromkeys(absorbed, first))

    self._process_getitem_nodes(partitions, assignment)
    self._filter_single_node_partitions(partitions)
    return [partition for partition in partitions.values() if partition.nodes]


OPTIMIZATION = Optimization(
    summary="Merge XNNPACK's groups of nodes without trying every pair",
    trigger=_MODULE,
    patches=[_propose],
    aids=[_view],
    relies_on=[
        f"{_MODULE}:_DependencyViewer",
        *(f"{_MODULE}:GroupBasedPartitioner.{step}" for step in _REPLACED_STEPS),
        "torch.fx.passes.infra.partitioner:Partition",
        "torch.fx.passes.infra.partitioner:CapabilityBasedPartitioner._is_node_supported",
        "torch.fx.passes.utils.fuser_utils:validate_partition",
    ],
)
