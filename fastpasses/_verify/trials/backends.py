"""Trials of single backends' passes. Each imports its own backend, which may be missing."""

from __future__ import annotations

import copy
import random
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from unittest import mock

import torch
from executorch.backends.transforms.remove_permutes_around_elementwise_ops import (
    RemovePermutesAroundElementwiseOps,
)
from executorch.exir import EdgeCompileConfig, to_edge
from executorch.exir.dialects._ops import ops
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import ExportedProgram
from torch.fx import Graph, GraphModule, Node

from fastpasses._verify.description import describe
from fastpasses._verify.trials import trial
from fastpasses._verify.trials._graphs import or_refusal
from fastpasses._verify.trials._models import PROGRAMS, Module

aten, edge = torch.ops.aten, ops.edge.aten


def tosa(version: str = "TOSA-1.0+FP") -> AbstractContextManager[object]:
    from executorch.backends.arm.tosa.specification import TosaLoweringContext, TosaSpecification

    return TosaLoweringContext(TosaSpecification.create_from_string(version))


@trial("arm_decompositions")
def arms_decompositions() -> object:
    from executorch.backends.arm import _passes

    layers = {
        "DecomposeLinearPass": partial(nn.Linear, 4, 4),
        "DecomposeLayerNormPass": partial(nn.LayerNorm, 4),
        "DecomposeGroupNormPass": partial(nn.GroupNorm, 2, 4),
        "DecomposeBatchNormNoStatsPass": partial(nn.BatchNorm2d, 4),
    }
    model = nn.Sequential(*(layer() for layer in [*layers.values()] * 2)).eval()
    config = EdgeCompileConfig(preserve_ops=[aten.linear.default], _check_ir_validity=False)
    results = []
    for shapes in (None, [{0: torch.export.Dim.AUTO}]):
        program = torch.export.export(model, (torch.ones(2, 4, 4, 4),), dynamic_shapes=shapes)
        module = to_edge(program, compile_config=config).exported_program().graph_module
        with tosa():  # Some versions refuse symbolic sizes.
            results += [
                or_refusal(getattr(_passes, name)(), copy.deepcopy(module)) for name in layers
            ]
    assert all(result.modified for result in results[: len(layers)])
    return results


def between_permutes(adds: int) -> ExportedProgram:
    """The parameters are renamed, as by lowering, so only the signature tells what they are."""
    model = Module(
        lambda m, x: sum(m.biases, x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2).sin(),
        biases=nn.ParameterList(torch.rand(1, 3, 3, 2) for _ in range(adds)),
    )
    program = to_edge(torch.export.export(model, (torch.ones(1, 2, 3, 3),))).exported_program()
    for node, spec in zip(
        program.graph.nodes, program.graph_signature.input_specs[:-1], strict=False
    ):
        node.name = node.target = spec.arg.name = f"w{adds}_{node.name}"
    return program


@trial("arm_permute_constants")
def a_reused_permute_pass() -> object:
    from executorch.backends.arm._passes import RemovePermutesAroundElementwiseTosaOps

    programs, targets = [between_permutes(2), between_permutes(5)], []
    with tosa():
        instance = RemovePermutesAroundElementwiseTosaOps(programs[0])
        for program in programs:
            instance.exported_program = program
            result = instance(program.graph_module)
            assert result.modified
            targets.append(sorted(str(node.target) for node in result.graph_module.graph.nodes))
    return targets


class Regions(RemovePermutesAroundElementwiseOps):
    """Lists the regions that were found, and rewrites nothing."""

    def call(self, graph_module: GraphModule) -> list[list[str]]:
        self.found: list[list[str]] = []
        super().call(graph_module)
        return self.found

    def permute_subgraph(self, subgraph: RemovePermutesAroundElementwiseOps.Subgraph) -> bool:
        self.found.append(sorted(node.name for node in subgraph.nodes))
        return False


def permute_graph(seed: int) -> GraphModule:
    rng, graph = random.Random(seed), Graph()
    values = [graph.placeholder("x")]
    values[0].meta["val"] = torch.empty(2, 2, 2)

    def call(target: Callable[..., object], *args: object) -> Node:
        node = graph.call_function(target, args)
        node.meta["val"] = target(*torch.fx.map_arg(args, lambda n: n.meta["val"]))
        return node

    for _ in range(14):
        a, b = rng.choice(values[-2:]), rng.choice(values[-3:])
        match rng.randrange(9):
            case 0 | 1 | 2 | 3:
                values.append(call(edge.permute_copy.default, a, [0, 2, 1]))
            case 4 | 5:
                values.append(call(edge.add.Tensor, a, b))
            case 6:
                values.append(call(edge.tanh.default, a))
            case 7:
                wider = call(edge.view_copy.default, a, [1, 2, 2, 2])
                values.append(call(edge.view_copy.default, call(edge.abs.default, wider), [2] * 3))
            case 8:
                values.append(call(edge.bmm.default, a, b))
    graph.output((values[-1],))
    return GraphModule(nn.Module(), graph)


@trial("permute_regions")
def regions_between_permutes() -> object:
    instance = Regions()
    found = [instance.call(permute_graph(seed)) for seed in range(300)]
    assert sum(map(bool, found)) > 30
    return found


@trial("permute_regions")
def a_region_that_ends_in_a_flattening() -> object:
    def forward(m: Module, x: Tensor) -> object:
        return x.permute(0, 2, 1).tanh().view(1, 4).cumsum(1), x.permute(2, 1, 0).tanh()

    edge_program = to_edge(torch.export.export(Module(forward), (torch.ones(1, 4, 1),)))
    return Regions().call(edge_program.exported_program().graph_module)


@trial("tosa_results", "fake_results")
def tosa_operators() -> object:
    results = []
    with FakeTensorMode():
        x, table = torch.empty(2, dtype=torch.int16), torch.empty(513, dtype=torch.int16)
        y = torch.empty(2, 3, dtype=torch.int32)
        for version in ("TOSA-1.0+INT+int16", "TOSA-1.0+INT+int16", "TOSA-1.0+INT", "TOSA-1.0+FP"):
            with tosa(version):
                results.append(or_refusal(ops.backend.tosa.TABLE.default, x, table))
                for op in (ops.backend.tosa.ADD.default, ops.backend.tosa.MUL.default):
                    results += [or_refusal(op, a, a[:1]) for a in (y, y.t(), y.float())]
                results += [or_refusal(ops.backend.tosa.CLAMP.default, x, 0, n) for n in (6, -6)]
                results += [or_refusal(ops.backend.tosa.EQUAL.default, a, a) for a in (x, y, y.t())]
    assert results[0].dtype is torch.int32
    return describe(results)


@trial("arm_stack_traces")
def stack_traces_of_new_nodes() -> object:
    from executorch.backends.arm._passes.arm_pass_utils import create_node

    def add(depth: int) -> Node:
        return add(depth - 1) if depth else create_node(graph, edge.sin.default)

    graph = Graph()
    for depth in (0, 1, 6):
        add(depth)
    with mock.patch.object(sys, "tracebacklimit", 1, create=True):
        refusal = or_refusal(add, 0)
    with mock.patch("traceback.format_stack", lambda: ["the caller", "the callee"]):
        add(0)
    with mock.patch(f"{create_node.__module__}.traceback.extract_stack"):
        pass
    traces = [node.meta.get("stack_trace", "") for node in graph.nodes]
    assert "in add" in traces[0] and "repeated" in traces[2]
    seen = sys.modules[create_node.__module__].traceback
    stacks = seen.format_stack(), seen.format_stack(limit=2)
    return traces, refusal, [(stack[-1], [*stack][-2:]) for stack in stacks]


@trial("xnnpack_patterns")
def patterns_that_are_needed_later() -> object:
    from executorch.backends.xnnpack._passes import convert_to_sdpa as sdpa
    from executorch.backends.xnnpack._passes import convert_to_upsample_bilinear2d as bilinear
    from executorch.backends.xnnpack.utils.configs import get_xnnpack_edge_compile_config

    results = []
    for name in ("tied_weights", "attention", "upsampling"):
        edge_program = to_edge(PROGRAMS[name](), compile_config=get_xnnpack_edge_compile_config())
        program = edge_program.exported_program()
        for convert in (sdpa.ConvertToSDPAPass, bilinear.ConvertToUpsampleBilinear2d):
            results.append(convert(program)(copy.deepcopy(program.graph_module)))
    return results, [*sdpa.sdpa.get_graphs(), *bilinear.bilinear_2d.get_graphs()]


@trial("vulkan_patterns")
def vulkans_patterns() -> object:
    from executorch.backends.vulkan import patterns

    def spoil(pattern: Graph, *args: object, **kwargs: object) -> None:
        pattern.output_node().all_input_nodes[0].target = edge.sin.default
        raise RuntimeError("a search that edits its pattern must not affect the next")

    inputs = (*torch.ones(2, 1, 3, 2, 8), *torch.ones(2, 3, 4))
    program = torch.export.export(patterns.RotaryEmbeddingPattern(), inputs)
    program = to_edge(program, compile_config=EdgeCompileConfig(_check_ir_validity=False))
    program = program.exported_program()
    found = [len(patterns.get_all_fusable_subgraphs(program.graph_module)) for _ in range(2)]
    assert found == [1, 1]
    with mock.patch.object(patterns, "SubgraphMatcher", spoil):
        assert or_refusal(patterns.get_all_fusable_subgraphs, program.graph_module)
    return patterns.replace_all_fusable_subgraphs(program, program.graph_module), program
