"""Trials of sums and guards on symbolic sizes."""

from __future__ import annotations

import operator
import random
from typing import Any
from unittest import mock

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import Graph, Interpreter
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.sym_node import sym_node_log
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from fastpasses._verify.trials import trial
from fastpasses._verify.trials._graphs import or_refusal

_COMPARISONS = operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge
_SUMS = operator.add, operator.sub, operator.mul, operator.mul, torch.sym_max


def _random_sums(example: tuple[int, ...]) -> list[Any]:
    """Symbols have the same names in each ``ShapeEnv``. Halfway, two are found to be others."""
    env, results = ShapeEnv(duck_shape=False), []
    a, b, c = FakeTensorMode(shape_env=env).from_tensor(torch.ones(example)).shape
    u, v = env.create_unbacked_symint(), env.create_unbacked_symint()
    for lesson in (True, True, a == b, u == v, True):
        torch._check(lesson)
        rng, numbers, truths = random.Random(0), [a, b, c, u, v], [c > 2]
        for _ in range(60):
            left, right = rng.choice(numbers[:9]), rng.choice([2, 3, *numbers[:9]])
            numbers.append(rng.choice(_SUMS)(left, right))
            truths.append(rng.choice(_COMPARISONS)(left, right))
            truths.append(rng.choice([operator.and_, operator.or_])(truths[0], truths[-1]))
        results += [*numbers, *truths, a * 0.5, a * 1.0, a * 1]
    nodes = [result.node for result in results if hasattr(result, "node")]
    return [(n.pytype.__name__, str(n._expr), str(n.expr), n.hint, nodes.index(n)) for n in nodes]


@trial("symbolic_sums")
def random_sums() -> Any:
    return [_random_sums(example) for example in ((3, 3, 5), (4, 4, 5), (3, 3, 7))]


@trial("symbolic_sums")
def sums_under_a_tracer() -> Any:
    def forward(x: torch.Tensor) -> Any:
        return [x.new_ones(x.shape[0] * 2) for _ in range(3)]

    return [
        make_fx(forward, tracing_mode="symbolic", pre_dispatch=early)(torch.ones(3))
        for early in (False, True)
    ]


@trial("symbolic_sums")
def sums_that_are_logged_later() -> Any:
    (rows,) = FakeTensorMode(shape_env=ShapeEnv()).from_tensor(torch.ones(3)).shape
    products = [rows * 2, rows * 2]
    with (
        mock.patch.object(sym_node_log, "isEnabledFor", return_value=True),
        mock.patch.object(sym_node_log, "handle") as heard,
    ):
        (rows,) = FakeTensorMode(shape_env=ShapeEnv()).from_tensor(torch.ones(3)).shape
        products.append(rows * 2)
    return [*map(str, products)], [call.args[0].getMessage() for call in heard.mock_calls]


@trial("frame_stack")
@trial("fake_results")
def the_line_that_an_error_blames() -> Any:
    mode, graph = FakeTensorMode(shape_env=(env := ShapeEnv())), Graph()
    x, doubt = graph.placeholder("x"), graph.placeholder("doubt")
    for _ in range(3):
        x = graph.call_function(torch.ops.aten.sin.default, (x,))
    graph.output(graph.call_function(bool, (doubt,)))
    with mode:
        run = Interpreter(torch.nn.Module(), graph=graph).run
        _, text = or_refusal(run, torch.ones(2), env.create_unbacked_symint() > 2)
    assert "Caused by" in text
    return text
