"""Seeded models, and a backend that takes a seeded share of their nodes and records what it got."""

from __future__ import annotations

import random
from collections.abc import Callable

import torch
from executorch.exir import EdgeProgramManager, to_edge
from executorch.exir.backend.backend_api import MethodProgramsPartitionerSpec, to_backend
from executorch.exir.backend.backend_details import BackendDetails, PreprocessResult
from executorch.exir.backend.partitioner import DelegationSpec, Partitioner, PartitionResult
from executorch.exir.backend.utils import tag_constant_data, tag_mutated_buffer
from executorch.exir.lowered_backend_module import get_lowered_submodules
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner

from fastpasses._verify.trials._graphs import Supports, wiring


class Tangle(torch.nn.Module):
    """Diamonds, tuples, shared and tied weights, a mutated buffer, sizes, and a branch if asked."""

    def __init__(self, seed: int, branch: bool) -> None:
        super().__init__()
        self.seed, self.branch = seed, branch
        self.weights = torch.nn.ParameterList(torch.rand(4) for _ in range(8))
        self.tied = self.weights[0]
        self.register_buffer("state", torch.zeros(4))
        self.register_buffer("scratch", torch.rand(4), persistent=False)
        self.constant = torch.rand(4)

    def forward(self, x: Tensor, y: Tensor) -> tuple[Tensor, ...]:
        rng = random.Random(self.seed)
        constants = [*self.weights, self.tied, self.scratch, self.constant]
        values = [x, y, x + self.state]
        for _ in range(24):
            a, b = rng.choice(values[-3:]), rng.choice(values[-7:])
            match rng.randrange(7):
                case 0 | 1:
                    values.append(a * b)
                case 2 | 3:
                    values.append(a + rng.choice(constants))
                case 4:
                    values.append(torch.cat(a.split(2, dim=1)[::-1], dim=1))
                case 5:
                    values.append(a.reshape(a.shape[0] * 2, 2).sin().reshape(a.shape))
                case 6:
                    values.append(a.cos())
        self.state.add_(values[9].sum(0))
        last = values[-1]
        if self.branch:
            last = torch.cond(x.sum() > 0, _several_steps, torch.sin, (last,))
        return last, values[-2] + values[-4], values[12]


def _several_steps(x: Tensor) -> Tensor:
    return ((x.sin() * x).cos() + x).tanh().exp() * x.abs().neg()


def tangle(seed: int, *, branch: bool = False, dynamic: bool = False) -> EdgeProgramManager:
    torch.manual_seed(seed)
    shapes = [{0: torch.export.Dim("rows", max=8)}] * 2 if dynamic else None
    inputs = torch.rand(3, 4), torch.rand(3, 4)
    return to_edge(torch.export.export(Tangle(seed, branch), inputs, dynamic_shapes=shapes))


def described(program: ExportedProgram) -> str:
    modules = [m for m in program.graph_module.modules() if isinstance(m, GraphModule)]
    nodes = [node for module in modules for node in module.graph.nodes]
    return repr(
        [
            [wiring(module.graph) for module in modules],
            [(sorted(node.meta), node.meta.get("debug_handle")) for node in nodes],
            program.graph_signature,
            [*program.state_dict],
            [*program.constants],
        ]
    )


class FastpassesRecorder(BackendDetails):
    @staticmethod
    def preprocess(edge_program: ExportedProgram, compile_specs: object) -> PreprocessResult:
        return PreprocessResult(described(edge_program).encode())


class Tagging(Partitioner):
    """Gives each list of nodes that ``choose(graph_module)`` returns a tag, in that order."""

    def __init__(self, choose: Callable[[GraphModule], list[list[Node]]]) -> None:
        self.choose = choose

    def partition(self, exported_program: ExportedProgram) -> PartitionResult:
        tags: dict[str, DelegationSpec] = {}
        for module in exported_program.graph_module.modules():
            for nodes in self.choose(module) if isinstance(module, GraphModule) else ():
                tag = f"tag{len(tags)}"
                tags[tag] = DelegationSpec("FastpassesRecorder", [])
                for node in nodes:
                    node.meta["delegation_tag"] = tag
        tag_constant_data(exported_program)
        tag_mutated_buffer(exported_program)
        return PartitionResult(exported_program, tags)


def seeded_partitioner(seed: int) -> Tagging:
    rng = random.Random(seed)

    def choose(module: GraphModule) -> list[list[Node]]:
        nodes = [n for n in module.graph.nodes if hasattr(n.target, "_op") and rng.random() < 0.65]
        partitioner = CapabilityBasedPartitioner(
            module, Supports(nodes), True, skip_horizontal_fusion=rng.random() < 0.5
        )
        partitions = [[*partition.nodes] for partition in partitioner.propose_partitions()]
        return rng.sample(partitions, len(partitions))

    return Tagging(choose)


def all_methods(program: ExportedProgram, partitioner: Partitioner) -> ExportedProgram:
    """Delegate by the entry that ``to_edge_transform_and_lower`` takes."""
    return to_backend(MethodProgramsPartitionerSpec({"f": program}, {"f": partitioner}))["f"]


def delegated(program: ExportedProgram) -> tuple[str, list[tuple[str, bytes]]]:
    """Describe a program, and what each of its delegates was given."""
    delegates = get_lowered_submodules(program.graph_module)
    return described(program), [(name, module.processed_bytes) for name, module, _ in delegates]
