"""`run_decompositions` gives the same graph when calls are traced once and the first run is not."""

import pytest
import torch
from torch import nn
from torch.export import default_decompositions, export
from torch.nn import functional as F

from tests.fastpasses import oracle
from tests.fastpasses.programs import Module, random_graph

aten = torch.ops.aten
ONLY = ["decomposition_setup", "decomposition_trace", "static_shapes"]


def assert_decomposes_alike(program, table=default_decompositions, fails=False):
    def run():
        functional = program.run_decompositions({})
        return functional, functional.run_decompositions(table())

    return oracle.assert_same(run, only=ONLY, fails=fails)


def thrice(step, **members):
    """Export three applications, so that the later ones can reuse the first."""
    model = Module(lambda m, x: step(m, step(m, step(m, x + 1))), **members)
    return export(model, (torch.randn(4, 4),))


def test_random_graph():
    assert_decomposes_alike(random_graph("decompose", steps=40))


def test_repeated_decompositions_with_several_results_and_annotations():
    def step(m, x):
        y = F.glu(torch.cat([m.norm(x), m.linear(x)], 1)).to(torch.float32)
        return y * 0.0 + y * -0.0 + y * y + y * x

    assert_decomposes_alike(thrice(step, norm=nn.LayerNorm(4), linear=nn.Linear(4, 4)))


def test_a_write_reaches_the_views_of_a_repeated_call():
    def step(m, x):
        y = x.sin()
        row, flat = y[0], m.linear(y[None])
        y.t().add_(1)
        flat.relu_()
        return y + row + flat[0]

    assert_decomposes_alike(thrice(step, linear=nn.Linear(4, 4)))


def test_a_write_that_no_schema_declares():
    def step(m, x):
        return F.batch_norm(x, m.statistics[0], m.statistics[1], training=True)

    stock = assert_decomposes_alike(thrice(step, statistics=torch.ones(2, 4)))
    assert "BUFFER_MUTATION" in stock.parts["result[0]: signature"]


@pytest.mark.parametrize("edit", ["mutates an input", "returns a weight's view", "is invalid"])
def test_stale_metadata_is_found_out(edit):
    model = Module(lambda m, x: (x + m.weight).sin(), weight=nn.Parameter(torch.ones(2, 3)))
    program = export(model, (torch.ones(2, 3),))
    weight, _, add, sin, _ = program.graph.nodes
    if edit == "mutates an input":
        add.target = aten.add_.Tensor
    elif edit == "returns a weight's view":
        sin.target, sin.args = aten.alias.default, (weight,)
    else:
        add.target = aten.mm.default
    program.graph_module.recompile()
    assert_decomposes_alike(program, fails=edit == "is invalid")


def test_a_decomposition_of_the_users_own_is_called_every_time():
    program = thrice(lambda m, x: x.sin())

    def table():
        factors = iter(range(2, 100))
        return {aten.sin.default: lambda x: x * next(factors)}

    assert_decomposes_alike(program, table)


def test_the_operators_kernels_are_put_back_after_an_error_too():
    def refuse(*args):
        raise LookupError("no decomposition")

    operators = aten.linear.default, aten.upsample_bilinear2d.vec
    program = thrice(lambda m, x: m.linear(x), linear=nn.Linear(4, 4))
    before = [dict(op.py_kernels) for op in operators]
    assert_decomposes_alike(program, lambda: {aten.linear.default: refuse}, fails=True)
    assert [op.py_kernels for op in operators] == before
