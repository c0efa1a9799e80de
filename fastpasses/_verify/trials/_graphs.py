"""Seeded FX graphs, which are never run, and plain accounts of graphs and errors."""

from __future__ import annotations

import operator
import random
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.passes.operator_support import OperatorSupportBase

aten = torch.ops.aten


class Supports(OperatorSupportBase):
    """Supports a given set of nodes, and lists the questions that it was asked."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.nodes = set(nodes)
        self.asked: list[tuple[str, list[str]]] = []

    def is_node_supported(self, submodules: Mapping[str, torch.nn.Module], node: Node) -> bool:
        self.asked.append((node.name, sorted(submodules)))
        return node in self.nodes


def random_graph(rng: random.Random) -> tuple[GraphModule, list[Node]]:
    """Return a module with diamonds, nested tuples and dead ends, and the nodes to support."""
    graph = torch.fx.Graph()
    values = [graph.placeholder(f"x{i}") for i in range(rng.randint(1, 5))]
    window, fan_in = rng.choice([2, 4, 8, 100]), rng.choice([1, 2, 2, 3])
    for _ in range(rng.randint(1, 45)):
        inputs = tuple(rng.choice(values[-window:]) for _ in range(rng.randint(1, fan_in)))
        target = rng.choice([torch.add, torch.add, torch.mul, aten.view, torch.split])
        node = graph.call_function(target, inputs)
        if target is not torch.split:
            values.append(node)
            continue
        for i in range(rng.randint(1, 3)):
            item = graph.call_function(operator.getitem, (node, i))
            nested = rng.random() < 0.3
            values.append(graph.call_function(operator.getitem, (item, 0)) if nested else item)
    graph.output(rng.sample(values, min(len(values), 3)))
    share = rng.choice([0.4, 0.6, 0.75, 0.9])
    ops = ("call_function", "placeholder") if rng.random() < 0.2 else ("call_function",)
    supported = [node for node in graph.nodes if node.op in ops and rng.random() < share]
    return torch.fx.GraphModule(torch.nn.Module(), graph), supported


def wiring(graph: Graph) -> list[tuple[str, list[str]]]:
    """Describe each node in order, with its users in order."""
    return [(node.format_node(), [user.name for user in node.users]) for node in graph.nodes]


def or_refusal(step: Callable[..., Any], *args: object) -> Any:
    """Return what one of many random steps returns, or the name and text of what it raises."""
    try:
        return step(*args)
    except Exception as error:
        return type(error).__name__, str(error)
