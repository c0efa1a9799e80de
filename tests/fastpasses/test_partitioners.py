import os
import random

import pytest
import torch
from executorch.exir.backend.canonical_partitioners.group_partitioner import GroupBasedPartitioner
from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner

import fastpasses
from benchmarks.partitioning import ALL_BUT_SIN, chain, partition
from tests.fastpasses.random_graphs import Supports, random_graph

ONLY = ["capability_partitioner", "group_partitioner"]
SEEDS = range(int(os.environ.get("PARTITIONER_SEEDS", "400")))


def described(partitions):
    return [(p.id, list(p.nodes.items())) for p in partitions]


def random_options(rng):
    return {
        "allows_single_node_partition": rng.random() < 0.7,
        "non_compute_ops": rng.choice([None, ["torch.mul"]]),
        "allowed_single_node_partition_ops": rng.choice([None, ["torch.add"]]),
    }


def capability_case(seed):
    rng = random.Random(seed)
    module, supported = random_graph(rng)
    options = random_options(rng) | {"skip_horizontal_fusion": rng.random() < 0.3}
    return CapabilityBasedPartitioner, module, supported, options


def group_case(seed):
    """Groups are mostly neighbours, as XNNPACK's are, and sometimes any nodes at all."""
    rng = random.Random(seed)
    module, supported = random_graph(rng)
    free, groups = [node for node in module.graph.nodes if node.op != "output"], []
    scattered = rng.random() < 0.2
    for _ in range(rng.randint(0, len(free) // 4)):
        node = free.pop(rng.randrange(len(free)))
        others = free if scattered else [n for n in node.all_input_nodes if n in free]
        groups.append([node, *rng.sample(others, min(len(others), rng.randint(1, 2)))])
        free = [n for n in free if n not in groups[-1]]
    return GroupBasedPartitioner, module, supported, random_options(rng) | {"node_groups": groups}


def outcome(cls, module, supported, options):
    support = Supports(supported)
    return described(cls(module, support, **options).propose_partitions()), support.asked


@pytest.mark.parametrize("make_case", [capability_case, group_case])
def test_random_graphs_give_stocks_partitions(make_case):
    cases = [make_case(seed) for seed in SEEDS]
    expected = [outcome(*case) for case in cases]
    assert sum(len(partitions) > 2 for partitions, _ in expected) > len(cases) / 4
    with fastpasses.enabled(only=ONLY):
        assert {fastpasses.status()[name].state for name in ONLY} == {"on"}
        assert [seed for seed in SEEDS if outcome(*cases[seed]) != expected[seed]] == []


@pytest.mark.parametrize("cls", [CapabilityBasedPartitioner, GroupBasedPartitioner])
def test_a_graph_edited_after_the_constructor(cls):
    def run():
        module = chain(12, period=4)
        partitioner = cls(module, ALL_BUT_SIN)
        nodes = list(module.graph.nodes)
        nodes[5].args = (nodes[3], 1)
        return [(p.id, [node.name for node in p.nodes]) for p in partitioner.propose_partitions()]

    expected = run()
    with fastpasses.enabled(only=ONLY):
        assert run() == expected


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
