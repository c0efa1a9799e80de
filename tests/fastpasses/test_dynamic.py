"""Programs with symbolic sizes, custom operators and mutated buffers come out as on stock."""

import pytest
import torch
from executorch.exir.program._program import _register_no_decomp_op, aten_op_to_transform_op
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import Dim, export
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torchao.quantization import quant_primitives

from benchmarks.scaling_meter import forked
from fastpasses._verify.trials import lowerings
from fastpasses._verify.trials._dynamic import knowledge, random_decoder
from fastpasses._verify.trials._models import Module, thrice
from fastpasses._verify.trials.tracing import decomposed, replayed_call, traced_and_replayed
from tests.fastpasses.oracle import assert_same, only

aten = torch.ops.aten


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 5, 16, 34, 44])
def test_a_random_decoder(seed):
    assert_same(lambda: traced_and_replayed(random_decoder(seed)))


@pytest.mark.parametrize("backend", ["portable", "xnnpack"])
def test_a_random_decoder_is_lowered(backend):
    def run():
        program = random_decoder(4)
        return lowerings.lower(program, backend, check=False), knowledge(program)

    assert_same(run)


def test_a_guard_that_was_suppressed_is_added_later():
    def run():
        with FakeTensorMode(shape_env=(env := ShapeEnv(duck_shape=False))) as mode:
            with torch._subclasses.fake_tensor.unset_fake_temporarily():
                a, b = mode.from_tensor(torch.ones(3, 5)), mode.from_tensor(torch.ones(5, 3))
            with env.suppress_guards():
                for _ in range(4):
                    replayed_call(aten.linear.default, a, b.t())
            replayed_call(aten.linear.default, a, b.t())
        return [str(guard.expr) for guard in env.guards]

    assert_same(run, "fake_results")


def test_an_error_names_the_same_symbols():
    def run():
        program = random_decoder(0)
        *_, last = program.graph.find_nodes(op="call_function", target=aten.add.Tensor)
        last.target = aten.mm.default
        return decomposed(program)

    assert_same(run, "decomposition_trace", raises="must be 2D")


def test_a_view_of_a_repeated_call_is_still_an_alias_of_the_output():
    def forward(m, x):
        views = [x.unsqueeze(0) for _ in range(4)]
        m.steps.add_(1)
        return views[-1], sum(views), x.sin().t(), x.cos().t(), x.tan().t().t()

    def run():
        model, shapes = Module(forward, steps=torch.ones(1)), (({0: Dim("rows", max=9)},),)
        return decomposed(export(model, (torch.ones(3, 4),), dynamic_shapes=shapes))

    assert_same(run, "decomposition_trace")


def test_an_operator_that_hands_back_its_input():
    program = thrice(lambda m, x: x.type_as(x).sin() + x)
    assert_same(lambda: decomposed(program), "decomposition_trace")


@pytest.mark.parametrize("hidden", [False, True], ids=["itself", "behind a twin"])
def test_a_custom_kernel_that_keeps_state_is_called_every_time(hidden):
    def run():
        sizes, library = iter(range(1, 999)), torch.library.Library("fastpasses_moods", "DEF")
        library.define("grow(Tensor x) -> Tensor")
        library.impl("grow", lambda x: x.new_empty(next(sizes)), "Meta")
        grow = torch.ops.fastpasses_moods.grow.default
        if hidden:
            _register_no_decomp_op(grow)
            grow = aten_op_to_transform_op[grow]
        return decomposed(thrice(lambda m, x: x.sin() + grow(x).sum()))

    assert_same(run, "decomposition_trace", "fake_results")


@pytest.mark.parametrize("way", ["a mock", "another kernel"])
def test_torchaos_operator_is_run_if_it_is_not_torchaos(way):
    def run():
        calls = []

        def other(x, *args, **kwargs):
            calls.append(1)
            return x.clone()

        if way == "a mock":
            quant_primitives._quantize_affine_no_dtype_cast = other
        else:
            library = torch.library.Library("torchao", "FRAGMENT")
            library.impl("quantize_affine", other, "CompositeImplicitAutograd", allow_override=True)
        with FakeTensorMode():
            x, op = torch.empty(2, 2), torch.ops.torchao.quantize_affine.default
            for _ in range(3):
                replayed_call(op, x, [1, 2], x[0], None, torch.int8)
        return len(calls)

    assert assert_same(run, "fake_results").parts["result"] == "3"
    with only("fake_results", "affine_results"):
        assert list(forked(lambda: [run()])) == [3]
