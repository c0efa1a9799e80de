"""A call that does more than return is made every time, whatever its operator declares."""

from contextlib import contextmanager

import pytest
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from torch._guards import detect_fake_mode
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from fastpasses._rewrite.decompositions import graph_facts
from fastpasses._verify.trials._models import Module, thrice
from fastpasses._verify.trials.tracing import replayed_call as call
from tests.fastpasses import oracle

aten = torch.ops.aten


def test_two_masks_of_one_shape_select_different_numbers_of_rows():
    def forward(m, first, second):
        return [torch.ones(torch.where(mask)[0].shape[0]) for mask in (first, second)]

    def run():
        masks = torch.tensor([True, False, False]), torch.tensor([True, True, True])
        program = torch.export.export(Module(forward), masks)
        edge = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()])
        data = edge.to_executorch().buffer
        method = Runtime.get().load_program(data).load_method("forward")
        return data, [len(result) for result in method.execute(list(masks))]

    assert oracle.assert_same(run).value[1] == [1, 3]


@pytest.mark.parametrize("order", ["new, new, new", "new, same, new"])
@pytest.mark.parametrize(
    "make",
    [
        lambda x: call(aten.where.default, x)[0],
        lambda x: call(aten.nonzero_numpy.default, x)[0],
        lambda x: call(aten.nonzero.default, x),
        lambda x: call(aten.repeat_interleave.self_Tensor, x, x),
    ],
    ids=["where", "nonzero_numpy", "nonzero", "repeat_interleave"],
)
def test_each_tensor_gets_its_own_symbol(make, order):
    """A tensor keeps its symbol, so a second call on the same one makes none."""

    def run():
        sizes = []
        with FakeTensorMode(shape_env=ShapeEnv()):
            for word in order.split(", "):
                if word == "new":
                    x = torch.empty(4, dtype=torch.long)
                sizes.append(str(make(x).shape[0]))
        return sizes

    first, _, last = oracle.assert_same(run, "fake_results").value
    assert first != last


def test_each_real_mask_gets_its_own_symbol():
    """The symbol is kept by the mask's fake tensor, which is no argument of the call."""

    def run():
        first, second = torch.ones(2, 4, dtype=torch.bool).clone().unbind()
        mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)
        held = [mode.fake_tensor_converter.from_real_tensor(mode, m) for m in (first, second)]
        with mode:
            x = torch.empty(4)
            sizes = [call(aten.index.Tensor, x, [m]).shape[0] for m in (first, first, second)]
        return [*map(str, sizes)], len(held)

    assert oracle.assert_same(run, "fake_results").value[0] == ["u0", "u0", "u1"]


def bump_version(x):
    torch.autograd.graph.increment_version(x)


def draw(x):
    with torch._C._DisableTorchDispatch():
        torch.rand(1)


def make_and_drop_a_symbol(x):
    env = x.fake_mode.shape_env if hasattr(x, "fake_mode") else detect_fake_mode().shape_env
    with env.ignore_fresh_unbacked_symbols():
        env.create_unbacked_symint()


@contextmanager
def sly(effect, key, namespace="aten"):
    with torch.library._scoped_library(namespace, "FRAGMENT") as library:
        library.define("sly(Tensor x) -> Tensor")
        library.impl("sly", lambda x: (effect(x), x.clone())[1], key)
        yield


@pytest.mark.parametrize("effect", [bump_version, draw, make_and_drop_a_symbol])
def test_an_effect_that_no_schema_tells_of(effect):
    """The operator is in ATen's namespace, has no tags, and returns a plain static tensor."""

    def run():
        with sly(effect, "CompositeImplicitAutograd"), FakeTensorMode(shape_env=ShapeEnv()) as mode:
            x = torch.empty(3)
            for _ in range(3):
                call(aten.sly.default, x)
        return x._version, len(mode.shape_env.var_to_range)

    oracle.assert_same(run, "fake_results")


def test_a_graph_that_only_looks_static_is_decomposed_as_on_stock():
    def run():
        with sly(make_and_drop_a_symbol, "CompositeImplicitAutograd"):
            program = thrice(lambda m, x: aten.sly.default(x)).run_decompositions()
        env = program.graph.find_nodes(op="placeholder")[0].meta["val"].fake_mode.shape_env
        return program, len(env.var_to_range)

    oracle.assert_same(run, "decomposition_trace", steps_aside=True)


def test_a_view_that_nothing_declares(monkeypatch):
    """The write goes through it, and then through a view that is repeated."""
    monkeypatch.setattr(graph_facts, "_HIDDEN_VIEWS", ())

    def step(m, x):
        y = x.sin()
        aten._unsafe_view.default(y.t().t(), [-1]).add_(1)
        return y

    program = thrice(step)
    oracle.assert_same(program.run_decompositions, "decomposition_trace", steps_aside=True)


def test_a_users_kernel_in_upstreams_namespace_runs_every_time():
    calls = []
    with (
        sly(calls.append, "Meta", "quantized_decomposed"),
        oracle.only("fake_results"),
        FakeTensorMode(),
    ):
        for _ in range(3):
            call(torch.ops.quantized_decomposed.sly.default, torch.empty(3))
    assert len(calls) == 3


@pytest.mark.parametrize("writes", [False, True])
def test_an_effect_that_a_decomposition_brings_in(writes):
    """`inv` checks its result with an operator that needs a token. A write keeps the first run."""

    def step(m, x):
        return torch.linalg.inv(x.t() @ x + m.total.add_(1) if writes else x.t() @ x)

    program = thrice(step, total=torch.ones(4))
    oracle.assert_same(program.run_decompositions, "decomposition_trace", steps_aside=not writes)
