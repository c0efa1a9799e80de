"""Nothing in fastpasses may recurse along a graph. The partitioners' case is with their tests."""

import torch
from executorch.exir.pass_base import ExportPass

import fastpasses
from fastpasses._scaling.partition.fusion import is_convex
from fastpasses._scaling.partition.order import BreadthFirstSorter, sort_around

LENGTH = 40_000


def chain():
    graph = torch.fx.Graph()
    nodes = [graph.placeholder("x")]
    with torch._subclasses.FakeTensorMode():
        value = nodes[0].meta["val"] = torch.empty(2)
    for _ in range(LENGTH):
        nodes.append(graph.call_function(torch.ops.aten.neg.default, (nodes[-1],)))
        nodes[-1].meta["val"] = value
    graph.output((nodes[-1],))
    return graph, nodes


def test_replay_and_dead_code():
    with fastpasses.enabled():
        module = torch.fx.GraphModule(torch.nn.Module(), chain()[0])
        replayed = ExportPass()(module).graph_module
        assert len(replayed.graph.nodes) == LENGTH + 2
        for each in (module, replayed):
            each.graph.output_node().args = (each.graph.find_nodes(op="placeholder"),)
            assert each.graph.eliminate_dead_code()
            assert len(each.graph.nodes) == 2
            each.recompile()


def test_the_steps_of_delegation():
    graph, nodes = chain()
    assert is_convex(nodes[1:]) and not is_convex([nodes[1], nodes[-1]])
    for sort in (lambda: sort_around(nodes[1]), BreadthFirstSorter(graph).sort):
        nodes[-1].append(nodes[1])
        sort()
        assert list(graph.nodes)[:-1] == nodes
