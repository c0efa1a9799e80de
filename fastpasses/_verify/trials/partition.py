"""Trials of proposing partitions and handing them to backends."""

from __future__ import annotations

import copy
import random
from collections.abc import Callable, Iterable

import torch
from executorch.exir.backend.backend_api import to_backend
from executorch.exir.backend.canonical_partitioners.group_partitioner import GroupBasedPartitioner
from executorch.exir.delegate import executorch_call_delegate
from executorch.exir.lowered_backend_module import LoweredBackendModule
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode, unset_fake_temporarily
from torch.fx import Graph, Node
from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner

from fastpasses._verify.description import describe
from fastpasses._verify.trials import trial
from fastpasses._verify.trials._graphs import Supports, or_refusal, random_graph
from fastpasses._verify.trials._models import Module
from fastpasses._verify.trials._tangles import all_methods, delegated, seeded_partitioner, tangle

_SEEDS = range(1_200)


def random_partitioner(cls: type, seed: int) -> Callable[[], CapabilityBasedPartitioner]:
    """Return a function that makes a partitioner, always for the same random graph."""
    rng = random.Random(seed)
    module, supported = random_graph(rng)
    options: dict[str, object] = {
        "allows_single_node_partition": rng.random() < 0.7,
        "non_compute_ops": rng.choice([None, ["torch.mul"]]),
        "allowed_single_node_partition_ops": rng.choice([None, ["torch.add"]]),
    }
    if cls is GroupBasedPartitioner:
        options["node_groups"] = _groups(rng, module.graph)
    else:
        options["skip_horizontal_fusion"] = rng.random() < 0.3
    return lambda: cls(module, Supports(supported), **options)


def _groups(rng: random.Random, graph: Graph) -> list[list[Node]]:
    """Mostly neighbours, as XNNPACK's are, and sometimes any nodes at all."""
    free, groups = [node for node in graph.nodes if node.op != "output"], []
    scattered = rng.random() < 0.2
    for _ in range(rng.randint(0, len(free) // 4)):
        node = free.pop(rng.randrange(len(free)))
        others = free if scattered else [n for n in node.all_input_nodes if n in free]
        groups.append([node, *rng.sample(others, min(len(others), rng.randint(1, 2)))])
        free = [n for n in free if n not in groups[-1]]
    return groups


def proposals(
    makers: Iterable[Callable[[], CapabilityBasedPartitioner]], order: Callable[..., object] = list
) -> object:
    """Return each partitioner's partitions, and the questions that it asked."""
    results = []
    for partitioner in (make() for make in makers):
        found = [f"{p.id} {order(p.nodes.items())}" for p in partitioner.propose_partitions()]
        results.append((found, str(order(partitioner.operator_support.asked))))
    assert sum(len(found) > 2 for found, _ in results) > len(results) / 4
    return results


@trial("capability_partitioner")
def capability_based_partitions() -> object:
    return proposals(random_partitioner(CapabilityBasedPartitioner, seed) for seed in _SEEDS)


@trial("group_partitioner")
def group_based_partitions() -> object:
    """Upstream keeps a group in a set, so the order of its nodes follows their addresses."""
    return proposals((random_partitioner(GroupBasedPartitioner, s) for s in _SEEDS), sorted)


@trial("delegation")
def random_delegates() -> object:
    results = []
    for kind in range(3):
        edge = tangle(kind, dynamic=kind == 1, branch=kind == 2).exported_program()
        for seed, lower in enumerate([all_methods, to_backend] * 2):
            program = copy.copy(edge)
            program._constants = dict(program.constants)  # Lowering takes them out.
            results.append(
                or_refusal(lambda *a, f=lower: delegated(f(*a)), program, seeded_partitioner(seed))
            )
    assert sum(isinstance(found, list) and len(found) > 3 for _, found in results) > 6
    return results


@trial("delegate_results")
def calls_of_a_delegate() -> object:
    model = Module(lambda m, x: m.linear(x).sum([0]), linear=nn.Linear(3, 3))
    program = torch.export.export(model, (torch.ones(2, 3),))
    delegate = LoweredBackendModule(program, "none", b"", [])
    with FakeTensorMode(allow_non_fake_inputs=True):
        x = torch.empty(2, 3, requires_grad=True)
        results = [executorch_call_delegate(delegate, x) for _ in range(3)]
        program.graph.output_node().args[0][0].update_arg(1, [1])
        results += [executorch_call_delegate(delegate, x) for _ in range(2)]
        program.graph.output_node().args[0][0].update_arg(1, [0])
        with unset_fake_temporarily():
            program.state_dict.update(nn.ModuleDict({"linear": nn.Linear(3, 5)}).named_parameters())
        results.append(executorch_call_delegate(delegate, x))
    assert [len(result) for result in results] == [3, 3, 3, 2, 2, 5]
    return describe(results)
