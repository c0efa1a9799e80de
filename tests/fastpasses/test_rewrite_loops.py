"""Optimizations of passes that walk the graph once for each thing that they rewrite."""

import sys

import torch
from executorch.exir.dialects._ops import ops
from torchao.quantization.pt2e import utils as pt2e_utils

from fastpasses._verify.trials.backends import Regions, permute_graph
from pytest_lowerbudget import workloads
from tests.fastpasses.oracle import assert_same

edge = ops.edge.aten


def test_a_broken_graph_is_still_refused():
    def run():
        module = torch.fx.symbolic_trace(lambda x: x.sin().cos())
        module.graph.eliminate_dead_code()
        _, sin, cos, _ = module.graph.nodes
        cos.append(sin)
        module.graph.eliminate_dead_code()

    assert_same(run, "dead_code", raises="used before it has been defined")


def test_a_graph_that_a_rewrite_breaks_is_refused():
    def run():
        module = workloads.constants(3).module()
        erase = module.graph.erase_node

        def erase_and_break(node):
            erase(node)
            if not any("batch_norm" in str(each.target) for each in module.graph.nodes):
                first, second = module.graph.find_nodes(op="get_attr")[:2]
                second.name = first.name

        module.graph.erase_node = erase_and_break
        pt2e_utils._fuse_conv_bn_(module)

    assert_same(run, "batch_norm_folding", raises="redefined name")


def test_dead_code_in_a_body_goes_too():
    def run():
        module = torch.fx.symbolic_trace(lambda x: x)
        module.body = torch.fx.symbolic_trace(lambda x: (x.sin(), x)[1])
        output = module.graph.output_node()
        with module.graph.inserting_before(output):
            output.args = (module.graph.get_attr("body"),)
        return module.graph.eliminate_dead_code(), len(module.body.graph.nodes)

    assert assert_same(run, "dead_code", steps_aside=True).value == (True, 2)


def test_a_subclass_with_its_own_search_is_left_alone():
    class TakesAll(Regions):
        def visit(self, node, subgraph, *args):
            super().visit(node, subgraph, *args)
            return True

    def run():
        return [TakesAll().call(permute_graph(seed)) for seed in range(10)]

    assert any(assert_same(run, "permute_regions", steps_aside=True).value)


def test_a_region_as_deep_as_stock_can_search():
    def run():
        graph = torch.fx.Graph()
        node = graph.call_function(edge.permute_copy.default, (graph.placeholder("x"), [1, 0]))
        for _ in range(sys.getrecursionlimit() * 2 // 5):
            node = graph.call_function(edge.tanh.default, (node,))
        graph.output((graph.call_function(edge.permute_copy.default, (node, [1, 0])),))
        for node in graph.nodes:
            node.meta["val"] = torch.empty(2, 2)
        return Regions().call(torch.fx.GraphModule({}, graph)), sys.getrecursionlimit()

    assert assert_same(run, "permute_regions", steps_aside=True).value[0]
