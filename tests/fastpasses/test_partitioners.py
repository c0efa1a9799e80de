import pytest
import torch
from executorch.exir.backend.canonical_partitioners.group_partitioner import GroupBasedPartitioner
from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner

import fastpasses
from benchmarks.partitioning import ALL_BUT_SIN, chain, partition
from fastpasses._verify.trials.partition import proposals, random_partitioner
from tests.fastpasses.oracle import assert_same

ONLY = ["capability_partitioner", "group_partitioner"]


def test_groups_keep_their_nodes_order():
    """It follows their addresses, so both sides must have the very same graphs."""
    makers = [random_partitioner(GroupBasedPartitioner, seed) for seed in range(300)]
    assert_same(lambda: proposals(makers), "group_partitioner")


@pytest.mark.parametrize("cls", [CapabilityBasedPartitioner, GroupBasedPartitioner])
def test_a_graph_edited_after_the_constructor(cls):
    def run():
        module = chain(12, period=4)
        partitioner = cls(module, ALL_BUT_SIN)
        nodes = list(module.graph.nodes)
        nodes[5].args = (nodes[3], 1)
        return [(p.id, [node.name for node in p.nodes]) for p in partitioner.propose_partitions()]

    name = ONLY[cls is GroupBasedPartitioner]
    has_no_viewer = cls is GroupBasedPartitioner and hasattr(cls, "_closure")
    assert_same(run, name, steps_aside=not has_no_viewer)


@pytest.mark.parametrize("cls", [CapabilityBasedPartitioner, GroupBasedPartitioner])
def test_the_viewer_answers_for_the_graph_as_it_was(cls):
    module = chain(8)
    nodes = list(module.graph.nodes)
    stock = cls(module, ALL_BUT_SIN).dependency_viewer
    with fastpasses.enabled(only=ONLY):
        deferred = cls(module, ALL_BUT_SIN).dependency_viewer
    nodes[5].args = (nodes[0], 1)
    for name in vars(stock):
        assert getattr(deferred, name) == getattr(stock, name)
    assert deferred.downstreams_of(nodes[4]) == set(nodes[5:])


def test_a_subclass_keeps_its_own_rules():
    class NeverMerges(GroupBasedPartitioner):
        def _can_merge_partitions(self, *args):
            return False

    class SupportsAll(CapabilityBasedPartitioner):
        def _is_node_supported(self, node):
            return node.op == "call_function"

    with fastpasses.enabled(only=ONLY):
        assert len(NeverMerges(chain(6), ALL_BUT_SIN, True).propose_partitions()) == 6
        assert len(SupportsAll(chain(6, period=2), ALL_BUT_SIN).propose_partitions()) == 1


def test_a_chain_of_40000_nodes_meets_no_recursion_limit():
    module = chain(40_000)
    with fastpasses.enabled(only=ONLY):
        for partitions in (
            partition(module),
            GroupBasedPartitioner(module, ALL_BUT_SIN, True).propose_partitions(),
        ):
            assert [len(p.nodes) for p in partitions] == [99] * 400
            assert all(node.target is torch.add for p in partitions for node in p.nodes)
