"""Trials of planning memory and serializing."""

from __future__ import annotations

import random
from functools import partial
from typing import Any

import torch
from executorch.backends.xnnpack.serialization import xnnpack_graph_schema as schema
from executorch.exir import to_edge
from executorch.exir._serialize._dataclass import _DataclassEncoder
from executorch.exir.memory_planning import MemoryPlanningAlgorithmSuite, greedy, naive
from executorch.exir.tensor import TensorSpec
from torch import nn
from torch.fx import Graph, GraphModule

from fastpasses._verify.trials import trial
from fastpasses._verify.trials._graphs import or_refusal
from fastpasses._verify.trials._models import PROGRAMS


def random_specs(seed: int) -> list[TensorSpec]:
    rng, specs = random.Random(seed), []
    for _ in range(60):
        spec = TensorSpec(torch.float32, torch.Size([rng.choice([0, 1, 4, 8, 20, 64, 100])]))
        first = rng.randrange(40)
        spec.lifetime = [first, first + rng.choice([0, 0, 1, 2, 5, 30])]
        spec.mem_id = rng.choice([None, None, 1, 2])
        specs.append(spec)
    return specs


def plan(specs: list[TensorSpec], algorithms: list[Any] | None = None) -> Any:
    module = GraphModule(nn.Module(), Graph())
    sizes = MemoryPlanningAlgorithmSuite(algorithms)(16, specs, module, None, 0)
    return sizes, [(spec.mem_id, spec.mem_obj_id, spec.mem_offset) for spec in specs]


@trial("memory_planning")
def random_lifetimes() -> Any:
    apart = [partial(greedy, allow_overlapping_allocations=False), naive]
    return [plan(random_specs(seed), suite) for suite in (None, apart) for seed in range(60)]


@trial("serialization")
def schemas_with_unions() -> Any:
    nodes = [schema.XNode(kind(0, 1, 2, 0), 7) for kind in (schema.XNNAdd, schema.XNNDiv)]
    program = to_edge(PROGRAMS["dynamic_shapes"]()).to_executorch().executorch_program
    texts = [_DataclassEncoder().encode(value) for value in (nodes, program.execution_plan)]
    assert all("_type" in text for text in texts)
    return texts, or_refusal(_DataclassEncoder().encode, {1})
