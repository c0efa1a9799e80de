"""Trials of building graphs and generating their code."""

from __future__ import annotations

import copy
import gc
import operator
import pickle
import random
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.fx import Graph, GraphModule, Interpreter, symbolic_trace
from torch.fx.traceback import NodeSource, NodeSourceAction

from fastpasses._verify.description import describe
from fastpasses._verify.trials import trial
from fastpasses._verify.trials._graphs import or_refusal, random_graph, wiring

aten = torch.ops.aten


@trial("dead_code")
def dead_nodes() -> object:
    def eliminate(seed: int) -> tuple[bool, list[str], object]:
        rng, erased = random.Random(seed), []
        module, _ = random_graph(rng)
        for node in module.graph.find_nodes(op="call_function", target=torch.mul):
            node.target = rng.choice([torch.mul, aten.add_.Tensor, aten.rand_like.default])
        module._register_erase_node_hook(lambda node: erased.append(node.name))
        return module.graph.eliminate_dead_code(), erased, wiring(module.graph)

    results = [eliminate(seed) for seed in range(150)]
    assert {changed for changed, _, _ in results} == {True, False}
    return results


@trial("graph_building")
def new_nodes() -> object:
    names = [None, None, "add", "add_1", "add_7", "add_007", "input", "input_1", "a.b", "2", ""]
    targets = [operator.add, operator.mul, aten.add.Tensor, nn.ReLU, nn.MaxPool2d]
    rng, graph = random.Random(0), Graph()
    nodes = [graph.placeholder("x")]
    for _ in range(200):
        a, b = rng.choice(nodes), rng.choice(nodes)
        args = rng.choice([None, (), (a, 1), ([b, a], (a,)), (slice(a, 2),)])
        kwargs = rng.choice([None, {}, {"alpha": b, "sizes": [1, a]}])
        with graph.inserting_after(rng.choice(nodes)):
            node = graph.create_node(
                "call_function", rng.choice(targets), args, kwargs, rng.choice(names)
            )
        nodes.append(node)
    return wiring(graph), [describe((n.args, n.kwargs, type(n.kwargs), n.meta)) for n in nodes]


@trial("lazy_code")
def code_of_edited_graphs() -> object:
    """However the code is reached, it is that of the graph as it was at the ``recompile``."""
    uses: list[Callable[[GraphModule], object]] = [
        lambda module: module(torch.tensor(5)),
        lambda module: module.forward(torch.tensor(5)),
        lambda module: (module.code, module.forward.__code__.co_filename, sorted(vars(module))),
        lambda module: pickle.loads(pickle.dumps(module))(torch.tensor(5)),
        lambda module: copy.deepcopy(module)(torch.tensor(5)),
        lambda module: torch.export.export(module, (torch.ones(1),), strict=True).graph_module,
        lambda module: module,
    ]
    results = []
    for use in uses:
        module = symbolic_trace(lambda x: torch.add(x, 2, alpha=3))
        next(iter(module.graph.nodes)).type = Tensor
        promised = module.recompile()
        module.recompile()
        node = list(module.graph.nodes)[1]
        node.name, node.target, node.type = "edited", torch.sub, Tensor
        node.args, node.kwargs = (node.args[0], 7), {"alpha": 4}
        results += [use(module), promised.src]
    return results


@trial("lazy_code")
def order_of_found_nodes() -> object:
    module = symbolic_trace(lambda x: x)
    graph = module.graph
    for name in "cba":
        with graph.inserting_before(next(iter(graph.nodes))):
            graph.placeholder(name)
    module.recompile()
    return [node.name for node in graph.find_nodes(op="placeholder", sort=False)]


@trial("provenance")
def histories() -> object:
    graph, records = Graph(), list[NodeSource]()
    for target in (aten.sin.default, aten.cos.default, operator.neg, aten.sin.default):
        node = graph.call_function(target, (1,))
        node.meta["from_node"] = records[-2:]
        records.append(NodeSource(node, f"pass {len(records)}", NodeSourceAction.REPLACE))
        node.meta["from_node"].clear()
    return [(sorted(vars(r)), r.action, r.graph_id == id(graph), r) for r in records]


@trial("garbage_collection")
def collected_cycles() -> object:
    cycle: list[object] = []
    cycle.append(cycle)
    del cycle
    return gc.isenabled(), gc.collect() > 0


@trial("frame_stack")
def stages_that_return_and_raise() -> object:
    program = torch.export.export(nn.Linear(2, 2), (torch.ones(2),)).run_decompositions()
    interpreter = Interpreter(symbolic_trace(lambda x, y: x // y))
    return program, interpreter.run(7, 2, initial_env={}), or_refusal(interpreter.run, 7, 0)[0]
