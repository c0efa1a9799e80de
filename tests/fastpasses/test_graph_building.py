"""Nodes get the names that upstream would give them."""

import operator
import random

import torch
from executorch import exir  # noqa: F401  The optimization starts with this module.

from tests.fastpasses import oracle

WISHES = [None, "add", "add_1", "add_7", "add_007", "add_1_2", "input", "input_1", "a.b", "2", ""]


def test_names():
    def run():
        rng, graph = random.Random(0), torch.fx.Graph()
        nodes = (
            graph.create_node("call_function", operator.add, (1, 2), name=rng.choice(WISHES))
            for _ in range(200)
        )
        return [node.name for node in nodes]

    oracle.assert_same(run, only=["graph_building"])
