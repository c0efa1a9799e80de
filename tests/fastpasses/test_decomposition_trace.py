"""`run_decompositions` gives the same graph when calls are traced once and the first run is not."""

import pytest
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import export
from torch.nn import functional as F

import fastpasses
from fastpasses._engine import notices
from fastpasses._rewrite.decompositions import graph_facts, graph_run
from fastpasses._verify.trials import lowerings
from fastpasses._verify.trials._models import Module, thrice
from fastpasses._verify.trials.tracing import decomposed
from tests.fastpasses.oracle import assert_same, only

aten = torch.ops.aten


def test_a_write_that_no_schema_declares():
    def step(m, x):
        return F.batch_norm(x, m.statistics[0], m.statistics[1], training=True)

    program = thrice(step, statistics=torch.ones(2, 4))
    fast = assert_same(lambda: decomposed(program), "decomposition_trace", steps_aside=True)
    assert "BUFFER_MUTATION" in fast.parts["result[0]: signature"]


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
    raises = "same reduction dim" if edit == "is invalid" else None
    assert_same(lambda: decomposed(program), "decomposition_trace", raises=raises, steps_aside=True)


def test_a_view_that_nothing_declares_is_found_out(monkeypatch):
    def forward(m, x):
        view, y = aten.view.default, x.sin()
        first, second = view(view(x.cos(), [16]), [2, 8]), view(view(y, [16]), [2, 8])
        y.add_(1)
        return first + second

    program = export(Module(forward), (torch.ones(4, 4),))
    kind_of, unmarked = graph_facts._kind_of, (False, False, False)
    monkeypatch.setattr(
        graph_facts, "_kind_of", lambda op: unmarked if op is aten.view.default else kind_of(op)
    )
    assert_same(lambda: decomposed(program), "decomposition_trace", steps_aside=True)


def test_an_offset_that_reaches_the_graph():
    """`copy` keeps its input's offset unless torch's cache answers, and `diagonal` records it."""

    def forward(m, x):
        return aten.copy.default(x.sin()[2:], x[:2]).diagonal().cos()

    program = export(Module(forward), (torch.ones(4, 4),))
    table = torch._decomp.get_decompositions([aten.diagonal])
    fast = assert_same(lambda: program.run_decompositions(table), "decomposition_trace")
    assert "as_strided" in str(fast.parts["result: code"])
    assert not fast.fall_backs["decomposition_trace"]


def test_a_trace_that_starts_again_finds_torchs_cache_as_it_was():
    """The second offset depends on whether the first run's `slice_scatter` missed the cache."""

    def forward(m, x):
        y = torch.slice_scatter(x.sin()[1:], x[:1], 0, 0, 1)
        return torch.select_scatter(y[1:], x[0], 0, 0).diagonal().cos()

    def run():
        FakeTensorMode.cache_clear()  # As in a process that has loaded the program from a file.
        return program.run_decompositions(torch._decomp.get_decompositions([aten.diagonal]))

    program = export(Module(forward), (torch.ones(4, 4),))
    assert not assert_same(run, "decomposition_trace").fall_backs["decomposition_trace"]
    assert_same(run, "decomposition_trace", "fake_results")


def test_a_trace_that_starts_again_leaves_later_stack_traces_alone():
    def assign(m, x):
        y = x.sin()
        y[1:3] = x[:2]
        return y.cos()

    def run():
        export(Module(assign), (torch.ones(4, 4),)).run_decompositions()
        return lowerings.a_traced_submodule()

    assert_same(run)


def test_a_decomposition_of_the_users_own_is_called_every_time():
    program = thrice(lambda m, x: x.sin())

    def table():
        factors = iter(range(2, 100))
        return {aten.sin.default: lambda x: x * next(factors)}

    assert_same(lambda: decomposed(program, table()), "decomposition_trace", steps_aside=True)


def test_the_operators_kernels_are_put_back_after_an_error_too():
    def refuse(*args):
        raise LookupError("no decomposition")

    operators = aten.linear.default, aten.upsample_bilinear2d.vec
    program = thrice(lambda m, x: m.linear(x), linear=nn.Linear(4, 4))
    before = [dict(op.py_kernels) for op in operators]
    with only("decomposition_setup"), pytest.raises(LookupError, match="no decomposition"):
        decomposed(program, {aten.linear.default: refuse})
    assert [op.py_kernels for op in operators] == before


def test_a_plain_graph_is_not_left_to_stock():
    fast = assert_same(lambda: decomposed(thrice(lambda m, x: x.sin())), "decomposition_trace")
    assert (fast.served["decomposition_trace"], fast.fall_backs["decomposition_trace"]) == (2, 0)


def test_a_failure_of_its_own_is_counted_and_fails_the_oracle(monkeypatch):
    monkeypatch.setattr(notices.LOG, "handlers", [])  # Or this run's own summary would tell of it.
    monkeypatch.setattr(graph_run.Run, "_repeat", lambda *_: 1 / 0)
    with pytest.raises(AssertionError, match=r"(?s)the failures that it hid.*Report this"):
        assert_same(lambda: decomposed(thrice(lambda m, x: x.sin())), "decomposition_trace")
    program, before = thrice(lambda m, x: x.sin()), fastpasses.status()["decomposition_trace"]
    with only("decomposition_trace"):
        program.run_decompositions({})
    after = fastpasses.status()["decomposition_trace"]
    assert (after.served, after.fall_backs) == (before.served, before.fall_backs + 1)
    assert f"left {after.fall_backs:,} of" in str(after)
