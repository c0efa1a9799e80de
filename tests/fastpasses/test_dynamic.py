"""Programs with symbolic sizes, custom operators and mutated buffers come out as on stock."""

import pytest
import torch
from executorch.exir.program._program import _register_no_decomp_op, aten_op_to_transform_op
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import Dim, export
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torchao.quantization import quant_primitives

from benchmarks.scaling_meter import forked
from fastpasses._rewrite.results import fake_results, lazy_facts, purity
from fastpasses._rewrite.results.cache import key_of
from fastpasses._rewrite.results.history import Call
from fastpasses._verify.trials import lowerings
from fastpasses._verify.trials._dynamic import knowledge, random_decoder
from fastpasses._verify.trials._models import Module, thrice
from fastpasses._verify.trials.tracing import decomposed, replayed_call, traced_and_replayed
from tests.fastpasses.oracle import assert_same, only
from tests.marks import for_release

aten = torch.ops.aten


@pytest.mark.parametrize("seed", [0, 16, 44, *for_release(1, 2, 3, 5, 34)])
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


def offered_to_the_cache(side_effect):
    """Make five like calls of a kernel; return their inputs, and how often it really ran."""
    mode, runs = FakeTensorMode(shape_env=ShapeEnv()), 0
    inputs = [mode.from_tensor(torch.ones(3, 4)) for _ in range(5)]
    with only("fake_results"), mode:
        for x in inputs:
            key = key_of(call := Call(aten.sin.default, (x,), {}, mode, []), aten.sin.default)
            if fake_results._cache.recall(key, call) is None:
                runs += 1
                side_effect(x)
                fake_results._cache.remember(key, call, torch.empty(2))
    return inputs, runs


def test_a_kernel_that_makes_a_symbol_runs_every_time():
    _, runs = offered_to_the_cache(lambda x: x.fake_mode.shape_env.create_unbacked_symint())
    assert runs == 5


def test_a_kernel_that_finds_a_symbol_on_its_input_runs_every_time():
    """As `nonzero` does when it meets a tensor again: it then makes no symbol."""
    _, runs = offered_to_the_cache(lambda x: setattr(x, "nonzero_memo", x.shape[0]))
    assert runs == 5


def test_a_call_that_misses_torchs_cache_runs_every_time(monkeypatch):
    def miss(x):
        monkeypatch.setattr(FakeTensorMode, "cache_misses", FakeTensorMode.cache_misses + 1)

    assert offered_to_the_cache(miss)[1] == 5


def test_a_call_that_is_left_out_still_asks_its_input():
    inputs, runs = offered_to_the_cache(lambda x: x.numel())
    assert runs == 2
    assert [lazy_facts.known(x) for x in inputs] == [[lazy_facts.NUMEL]] * 5


def test_an_operator_that_a_partitioner_preserves_is_as_pure_as_its_original():
    _register_no_decomp_op(aten.linear.default)
    with only("fake_results"):
        twin = purity.context_of(aten_op_to_transform_op[aten.linear.default])
        assert twin == purity.context_of(aten.linear.default) is not None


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


@pytest.mark.parametrize("way", ["a mock", "CompositeImplicitAutograd", "AutogradCPU"])
def test_torchaos_operator_is_run_once_it_is_no_longer_torchaos(way):
    def run():
        def other(x, *args, **kwargs):
            calls.append(1)
            return x.clone()

        def call_thrice():
            with FakeTensorMode():
                x, op = torch.empty(2, 2), torch.ops.torchao.quantize_affine.default
                return [replayed_call(op, x, [1, 2], x[0], x[0], torch.int8) for _ in range(3)]

        calls, library = [], torch.library.Library("torchao", "FRAGMENT")
        before = call_thrice()
        if way == "a mock":
            quant_primitives._quantize_affine_no_dtype_cast = other
        else:
            library.impl("quantize_affine", other, way, allow_override=True)
        return str(before[-1].dtype), str(call_thrice()[-1].dtype), len(calls)

    (stock,) = forked(lambda: [run()])
    with only("fake_results", "affine_results"):
        assert list(forked(lambda: [run()])) == [stock]
    assert stock[2] == 3


@pytest.mark.parametrize("op", ["_unsafe_view", "lift"])
def test_a_write_reaches_a_view_that_no_schema_declares(op):
    def view(x):
        return aten.lift(x) if op == "lift" else aten._unsafe_view(x, [4, 4])

    def forward(m, x):
        earlier = sum(view(x + 1)[1:].sum() for _ in range(4))
        later = view(base := x + 1)[1:]
        base.mul_(2)
        return earlier + later.sum()

    program = export(Module(forward), (torch.ones(4, 4),))
    assert_same(lambda: decomposed(program), "decomposition_trace")


def test_a_custom_composite_that_writes_unannounced():
    def run():
        library = torch.library.Library("fastpasses_sly", "DEF")
        library.define("bump(Tensor x) -> Tensor")
        library.impl("bump", lambda x: x.add_(1).sin(), "CompositeImplicitAutograd")
        program = thrice(lambda m, x: x.nonzero().sum() + torch.ops.fastpasses_sly.bump(x + 1))
        return decomposed(program), knowledge(program)

    assert_same(run, "decomposition_trace")
