"""Optimizations of passes that walk the graph once for each thing that they rewrite."""

import copy
import random

import pytest
import torch
from executorch.backends.arm import _passes as arm
from executorch.backends.arm.tosa.specification import TosaLoweringContext, TosaSpecification
from executorch.backends.transforms.remove_permutes_around_elementwise_ops import (
    RemovePermutesAroundElementwiseOps,
)
from executorch.exir import EdgeCompileConfig, to_edge
from executorch.exir.dialects._ops import ops
from torch import nn
from torchao.quantization.pt2e import utils

from tests.fastpasses.profiled import calls_of
from tests.fastpasses.random_graphs import random_graph
from tests.fastpasses.switched import only, same_as_stock, wiring

aten, edge = torch.ops.aten, ops.edge.aten


def test_the_same_dead_nodes_go_in_the_same_order():
    def run(seed):
        rng, erased = random.Random(seed), []
        module, _ = random_graph(rng)
        for node in module.graph.find_nodes(op="call_function", target=torch.mul):
            node.target = rng.choice([torch.mul, aten.add_.Tensor, aten.rand_like.default])
        module._register_erase_node_hook(lambda node: erased.append(node.name))
        return module.graph.eliminate_dead_code(), erased, wiring(module.graph)

    results = same_as_stock(lambda: [run(seed) for seed in range(150)], "dead_code")
    assert {changed for changed, _, _ in results} == {True, False}


def test_a_broken_graph_is_still_refused():
    def run():
        module = torch.fx.symbolic_trace(lambda x: x.sin().cos())
        module.graph.eliminate_dead_code()
        _, sin, cos, _ = module.graph.nodes
        cos.append(sin)
        module.graph.eliminate_dead_code()

    assert "used before it has been defined" in same_as_stock(run, "dead_code")[1]


def test_dead_code_in_a_body_goes_too():
    def run():
        module = torch.fx.symbolic_trace(lambda x: x)
        module.body = torch.fx.symbolic_trace(lambda x: (x.sin(), x)[1])
        output = module.graph.output_node()
        with module.graph.inserting_before(output):
            output.args = (module.graph.get_attr("body"),)
        return module.graph.eliminate_dead_code(), len(module.body.graph.nodes)

    assert same_as_stock(run, "dead_code") == (True, 2)


@pytest.mark.parametrize(
    ("fold", "layer", "shape"),
    [
        ("_fuse_conv_bn_", lambda bias: nn.Conv1d(2, 2, 1, bias=bias), (2, 2, 2)),
        ("_fuse_linear_bn_", lambda bias: nn.Linear(2, 2, bias=bias), (2, 2)),
    ],
)
def test_batch_norms_fold_as_in_stock(fold, layer, shape):
    model = nn.Sequential(*(nn.Sequential(layer(i != 1), nn.BatchNorm1d(2)) for i in range(3)))
    program = torch.export.export(model.eval(), (torch.ones(shape),))

    def run():
        module = program.module()
        getattr(utils, fold)(module)
        return wiring(module.graph), {k: v.tolist() for k, v in module.state_dict().items()}

    assert "batch_norm" not in str(same_as_stock(run, "batch_norm_folding")[0])


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("name", "layer"),
    [
        ("DecomposeLinearPass", lambda: nn.Linear(4, 4)),
        ("DecomposeLayerNormPass", lambda: nn.LayerNorm(4)),
        ("DecomposeGroupNormPass", lambda: nn.GroupNorm(2, 4)),
        ("DecomposeBatchNormNoStatsPass", lambda: nn.BatchNorm2d(4)),
    ],
)
def test_arms_decompositions_are_stocks(name, layer, dynamic):
    shapes = [{0: torch.export.Dim.AUTO}] if dynamic else None
    model = nn.Sequential(layer(), layer(), layer()).eval()
    program = torch.export.export(model, (torch.ones(2, 4, 4, 4),), dynamic_shapes=shapes)
    config = EdgeCompileConfig(preserve_ops=[aten.linear.default], _check_ir_validity=False)
    module = to_edge(program, compile_config=config).exported_program().graph_module

    def run():
        with TosaLoweringContext(TosaSpecification.create_from_string("TOSA-1.0+FP")):
            result = getattr(arm, name)()(copy.deepcopy(module))
        return result.modified, wiring(result.graph_module.graph)

    modified, found = same_as_stock(run, "arm_decompositions")
    assert modified is True or dynamic, found  # Some versions refuse symbolic sizes.


class Regions(RemovePermutesAroundElementwiseOps):
    """Lists the regions that were found, and rewrites nothing."""

    def call(self, graph_module):
        self.found = []
        super().call(graph_module)
        return self.found

    def permute_subgraph(self, subgraph):
        self.found.append(sorted(node.name for node in subgraph.nodes))
        return False


def permute_graph(seed):
    rng, graph = random.Random(seed), torch.fx.Graph()
    values = [graph.placeholder("x")]
    values[0].meta["val"] = torch.empty(2, 2, 2)

    def call(target, *args):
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
    return torch.fx.GraphModule(nn.Module(), graph)


def test_the_same_permute_regions_are_found():
    modules = [permute_graph(seed) for seed in range(300)]

    def run():
        instance = Regions()
        return [instance.call(module) for module in modules]

    assert sum(map(bool, same_as_stock(run, "permute_regions"))) > 30
    visits = calls_of("visit", run)
    with only("permute_regions"):
        assert calls_of("visit", run) < visits


def test_a_subclass_with_its_own_search_is_left_alone():
    class TakesAll(Regions):
        def visit(self, node, subgraph, *args):
            super().visit(node, subgraph, *args)
            return True

    def run():
        return [TakesAll().call(permute_graph(seed)) for seed in range(10)]

    assert any(same_as_stock(run, "permute_regions"))
