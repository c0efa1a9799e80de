"""Trials of making views and planning memory."""

from __future__ import annotations

import random
from functools import partial

import torch
from executorch.exir import memory
from executorch.exir.memory_planning import MemoryPlanningAlgorithmSuite, greedy, naive
from executorch.exir.passes.replace_view_copy_with_view_pass import ReplaceViewCopyWithViewPass
from executorch.exir.tensor import TensorSpec
from torch import nn
from torch.fx import Graph, GraphModule

from fastpasses._verify.trials import trial
from fastpasses._verify.trials._graphs import or_refusal

aten = torch.ops.aten


def random_specs(seed: int) -> list[TensorSpec]:
    rng, specs = random.Random(seed), []
    for _ in range(60):
        spec = TensorSpec(torch.float32, torch.Size([rng.choice([0, 1, 4, 8, 20, 64, 100])]))
        first = rng.randrange(40)
        spec.lifetime = [first, first + rng.choice([0, 0, 1, 2, 5, 30])]
        spec.mem_id = rng.choice([None, None, 1, 2])
        specs.append(spec)
    return specs


def plan(specs: list[TensorSpec], algorithms: list[object] | None = None) -> object:
    module = GraphModule(nn.Module(), Graph())
    sizes = MemoryPlanningAlgorithmSuite(algorithms)(16, specs, module, None, 0)
    return sizes, [(spec.mem_id, spec.mem_obj_id, spec.mem_offset) for spec in specs]


@trial("memory_planning")
def random_lifetimes() -> object:
    apart = [partial(greedy, allow_overlapping_allocations=False), naive]
    return [plan(random_specs(seed), suite) for suite in (None, apart) for seed in range(60)]


def graph_of_views(seed: int, length: int = 14) -> GraphModule:
    """Copies, views and writes, in which some nodes hold a spec or a list that others do."""
    rng, graph, value = random.Random(seed), Graph(), torch.ones(4)
    nodes = [graph.placeholder("x"), graph.placeholder("y")]
    for node in nodes:
        node.meta.update(val=value, spec=TensorSpec.from_tensor(value))
    copy = aten.view_copy.default
    for _ in range(length):
        a, b = rng.choice(nodes[-3:]), rng.choice(nodes)
        calls: list[tuple[object, ...]] = [(copy, a, [4])] * 5 + [(aten.mul.Tensor, a, b)] * 3
        calls += [(memory.view, a, [4]), (aten.alias.default, a), (aten.add_.Tensor, b, a)]
        target, *args = rng.choice(calls)
        node = graph.call_function(target, tuple(args))
        spec = rng.choice([b.meta["spec"], *(TensorSpec.from_tensor(value) for _ in range(3))])
        node.meta.update(val=value, spec=spec)
        if rng.random() < 0.08:
            node.meta["_share_alloc_with_arg_idx"] = 0
        nodes.append(node)
    held = [node.meta["spec"] for node in rng.sample(nodes, 4)]
    for _ in range(2):
        graph.call_function(aten.split_copy.Tensor, (nodes[0], 1)).meta["spec"] = held
    graph.output((nodes[-1],))
    return GraphModule(nn.Module(), graph)


@trial("view_replacement")
def copies_that_become_views() -> object:
    def replace(seed: int) -> object:
        result = ReplaceViewCopyWithViewPass().call(graph_of_views(seed))
        seen: dict[int, int] = {}

        def number(spec: object) -> object:
            parts = spec if type(spec) is list else filter(None, [getattr(spec, "_base", None)])
            return seen.setdefault(id(spec), len(seen)), [*map(number, parts)]

        specs = [number(node.meta.get("spec")) for node in result.graph_module.graph.nodes]
        return result.modified, result.graph_module.code, specs

    results = [or_refusal(replace, seed) for seed in range(150)]  # A view of a view may be refused.
    assert sum("memory_view" in result[1] for result in results) > 15
    return results
