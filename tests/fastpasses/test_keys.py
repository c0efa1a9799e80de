"""Two calls that differ in any one thing never share an entry of a cache."""

import copy
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import torchao.utils
from executorch.backends.arm.tosa.specification import TosaLoweringContext, TosaSpecification
from torch import _C, nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch._subclasses.functional_tensor import FunctionalTensorMode
from torch.ao.quantization.fx import utils as fx_utils
from torch.export.graph_signature import InputKind
from torch.fx.experimental import _config as shapes_config
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._sympy.value_ranges import ValueRanges
from torchao.quantization.pt2e import utils as pt2e_utils

from fastpasses._backends import tosa_results
from fastpasses._engine.switch import import_triggers
from fastpasses._rewrite.decompositions import graph_run
from fastpasses._rewrite.decompositions.traced_values import Value, facts_of, functional
from fastpasses._rewrite.results import delegate_results, lazy_facts, purity, symbols
from fastpasses._rewrite.results.cache import key_of
from fastpasses._rewrite.results.history import Call
from fastpasses._scaling import dead_code
from fastpasses._scaling.quantize import stages
from fastpasses._verify.trials._models import Module
from tests.fastpasses.oracle import only

aten = torch.ops.aten
MUL = aten.mul.Tensor


@pytest.fixture
def mode():
    return FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv())


def key(mode, *args, op=MUL, context=None, **kwargs):
    found = key_of(Call(op, args, kwargs, mode, []), op, context)
    assert found is not None
    return found


class Passing(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return func(*args, **kwargs or {})


SETTINGS = {
    "modes": lambda mode: Passing(),
    "included": lambda mode: _C._IncludeDispatchKeyGuard(_C.DispatchKey.Negative),
    "excluded": lambda mode: _C._ExcludeDispatchKeyGuard(
        _C.DispatchKeySet(_C.DispatchKey.Negative)
    ),
    "grad": lambda mode: torch.no_grad(),
    "dtype": lambda mode: mock.patch.object(torch, "get_default_dtype", lambda: torch.half),
    "device": lambda mode: mock.patch.object(_C, "_get_default_device", lambda: "cuda"),
    "mkldnn": lambda mode: torch.backends.mkldnn.flags(enabled=False),
    "nnpack": lambda mode: torch.backends.nnpack.flags(enabled=False),
    "threads": lambda mode: mock.patch.object(torch, "get_num_threads", lambda: 99),
    "fallback": lambda mode: mock.patch.object(mode, "allow_fallback_kernels", False),
    "real inputs": lambda mode: mock.patch.object(mode, "allow_non_fake_inputs", False),
    "shapes": lambda mode: mock.patch.object(mode, "shape_env", ShapeEnv(duck_shape=False)),
}


@pytest.mark.parametrize("setting", SETTINGS)
def test_a_setting_of_a_fake_call(mode, setting):
    with mode:
        usual = key(mode, 1)
        with SETTINGS[setting](mode):
            assert key(mode, 1) != usual
        assert key(mode, 1) == usual


def test_the_arguments_of_a_fake_call(mode):
    keys = [key(mode, *args) for args in [(1,), (1.0,), (2,), ([1], 2), ([1, 2],), ([1, 3],)]]
    keys += [key(mode, 1, op=aten.sin.default), key(mode, 1, op=aten.cos.default)]
    keys += [key(mode, 1, context=1), key(mode, a=1), key(mode, b=1), key(mode, a=2)]
    assert len(set(keys)) == len(keys)


def tensor(shape=(2, 2), strides=(2, 1), offset=0, size=8, dtype=torch.float32):
    return torch.empty(size, dtype=dtype).as_strided(shape, strides, offset)


def negated():
    _C._set_neg(result := tensor(), True)
    return result


def tensors():
    return [
        tensor(),
        tensor(dtype=torch.int32),
        tensor(shape=(1, 2)),
        tensor(strides=(1, 2)),
        tensor(offset=1),
        tensor().detach().requires_grad_(),
        negated(),
    ]


def test_the_tensors_of_a_fake_call(mode):
    weights = [*tensors(), nn.Parameter(tensor(), requires_grad=False)]
    with mode:
        fakes = [*tensors(), tensor(size=9), tensor()]
    fakes[-1]._fake_device = torch.device("cpu", 1)
    keys = [key(mode, fakes[0], other) for other in (*fakes, *weights)]
    assert len(set(keys)) == len(keys)


def test_the_constants_of_a_fake_call(mode):
    with mode:
        x, others = tensor(), [torch.empty(()), *map(torch.tensor, (0.0, -0.0, 1.0))]
    assert len({key(mode, x, other) for other in others}) == len(others)


def symbol(mode):
    return mode.shape_env.create_unbacked_symint()


def test_what_an_operator_stands_on():
    from torchao.quantization import quant_primitives  # noqa: F401

    for op in (MUL, torch.ops.torchao.quantize_affine.default):
        with only("affine_results"):
            usual = purity.context_of(op)
            with mock.patch.dict(op.py_kernels, {_C.DispatchKey.XLA: print}):
                assert purity.context_of(op) not in (usual, None)


def test_the_symbolic_numbers_of_a_fake_call(mode):
    env, first, second = mode.shape_env, symbol(mode), symbol(mode)
    same = env.create_symintnode(first.node.expr, hint=None)
    hinted, fixed = (env.create_symintnode(first.node.expr, hint=None) for _ in range(2))
    hinted.node._hint = fixed.node.constant = 3
    numbers = [first, second, same, hinted, fixed, first + 1]
    keys = [key(mode, first, other) for other in numbers]
    torch._check(first >= 0)
    with mode:
        shapes = [(first,), (first, 1), (first + 1,)]
        fakes = [torch.empty_strided(shape, (1,) * len(shape)) for shape in shapes]
        fakes += [fakes[0].int(), fakes[0].as_strided((first,), (0,))]
    keys += [key(mode, first, fake) for fake in fakes]
    assert len(set(keys)) == len(keys)


def test_the_numbers_after_a_symbolic_tensor_are_not_taken_for_its_own(mode):
    length, offset = mode.from_tensor(torch.ones(9, 2)).shape
    with mode:
        base = torch.empty(length, dtype=torch.uint8)
        size = base.untyped_storage().nbytes()
        scalar, vector = base.as_strided((), (), 1), base.as_strided((1,), (size,), offset)
    numbers = vector.storage_offset(), vector.untyped_storage().nbytes()
    assert key(mode, scalar, *numbers) != key(mode, vector)


LESSONS = {
    "guard": lambda env, s: mock.patch.object(env, "guards", [1]),
    "divisible": lambda env, s: mock.patch.object(env, "divisible", {1}),
    "assert": lambda env, s: mock.patch.dict(env.deferred_runtime_asserts, {None: [1]}),
    "own assert": lambda env, s: mock.patch.dict(env.deferred_runtime_asserts, {s: [1]}),
    "frozen": lambda env, s: mock.patch.object(env, "frozen", True),
    "asserts frozen": lambda env, s: mock.patch.object(env, "runtime_asserts_frozen", True),
    "suppressed": lambda env, s: env.suppress_guards(),
    "oblivious": lambda env, s: shapes_config.patch(backed_size_oblivious=True),
    "replaced": lambda env, s: mock.patch.dict(env.replacements, {s: s - s}),
    "least": lambda env, s: mock.patch.dict(env.var_to_range, {s: ValueRanges(1, 8)}),
    "most": lambda env, s: mock.patch.dict(env.var_to_range, {s: ValueRanges(0, 9)}),
    "size": lambda env, s: mock.patch.object(env, "size_like", {s}, create=True),
}


@pytest.mark.parametrize("lesson", LESSONS)
def test_what_a_shape_env_has_learned(mode, lesson):
    """The symbol that it learns about is one that the argument was renamed to."""
    env, size, other = mode.shape_env, symbol(mode), symbol(mode).node.expr
    env.replacements[size.node.expr], env.var_to_range[other] = other, ValueRanges(0, 8)
    usual = key(mode, size)
    with LESSONS[lesson](env, other):
        assert key(mode, size) != usual
    torch._check(symbol(mode) > 3)
    assert key(mode, size) == usual
    assert symbols.situation(ShapeEnv(), []) != symbols.situation(ShapeEnv(), [])


def test_a_traced_call(mode):
    graph, env = torch.fx.Graph(), {}
    with mode:
        fakes = [first := tensor(), tensor(), first.view(2, 2), tensor(offset=1), tensor()]
    for index, fake in enumerate(fakes):
        node = graph.placeholder(f"x{index}")
        env[node] = Value(node, fake, index == 4, *facts_of(fake, mode), None)
    x, y, view, shifted, weight = env
    for name, size in zip("st", (symbol(mode), symbol(mode)), strict=True):
        env[graph.placeholder(name)] = size
    *_, rows, columns = env
    sharing = SimpleNamespace(written=set(), returned=set())
    with mode:
        run = graph_run.Run(SimpleNamespace(env=env), sharing, is_alone=False)

    def key(*args, op=MUL, meta=(), context=0, **kwargs):
        node = graph.call_function(op, args, kwargs)
        node.meta.update(meta)
        return run._key(node, context)[0]

    others = [x, y, view, shifted, weight, 1, 2, True, 0.0, -0.0]
    keys = [key(x, other) for other in others]
    keys += [key(x, [1], 2), key(x, [1, 2]), key(x, a=1), key(x, b=1), key(x, a=2)]
    keys += [key(x, y, op=aten.add.Tensor), key(x, y, meta={"custom": {}})]
    keys.append(key(x, y, meta={"custom": {"kernel": "add"}}))
    with SETTINGS["dtype"](mode):
        keys.append(key(x, y))
    keys += [key(x, y, context=1), key(x, rows), key(x, columns)]
    with mock.patch.object(run, "_tracer", True):
        keys += [key(x, y), key(x, y, meta={"custom": {}})]
    with mock.patch.object(run, "_inputs", {id(env[x].fake)}):
        keys.append(key(x, rows))
    with mode.shape_env.suppress_guards():
        keys.append(key(x, rows))
    assert len(set(keys)) == len(keys)
    assert key(y, x) == key(x, y)


def test_what_a_traced_tensor_has_worked_out(mode):
    graph, sharing = torch.fx.Graph(), SimpleNamespace(written=set(), returned=set())
    x = graph.placeholder("x")
    with mode:
        fake = tensor()
    wrapper = functional(fake, FunctionalTensorMode(), False)
    with mode:
        run = graph_run.Run(SimpleNamespace(env={x: wrapper}), sharing, is_alone=False)
    node = graph.call_function(MUL, (x, 2))
    usual = run._key(node, 0)[0]
    run._worked_out[id(wrapper)] = wrapper, (lazy_facts.NUMEL,)
    assert run._key(node, 0)[0] != usual


EDITS = [
    lambda program, node: None,
    lambda program, node: setattr(program.module_call_graph[0].signature, "out_spec", None),
    lambda program, node: setattr(program, "_example_inputs", None),
    lambda program, node: program.range_constraints.update({"s0": ValueRanges(2, 8)}),
    lambda program, node: setattr(program.graph_signature.input_specs[0], "kind", InputKind.BUFFER),
    lambda program, node: program.state_dict.update(weight=nn.Parameter(torch.ones(1))),
    lambda program, node: node.args[0].meta.update(val=node.args[0].meta["val"].int()),
    lambda program, node: setattr(node, "target", aten.sub.Tensor),
    lambda program, node: setattr(node, "args", node.args[::-1]),
    lambda program, node: setattr(node, "args", ([node.args[0]], node.args[1])),
    lambda program, node: setattr(node, "args", ([*node.args],)),
    lambda program, node: setattr(node, "kwargs", {"alpha": 2}),
    lambda program, node: setattr(node, "kwargs", {"alpha": 3}),
    lambda program, node: setattr(node, "kwargs", {"beta": 3}),
]


def test_a_delegates_program(mode):
    def key(edit):
        model = Module(lambda m, x: x + m.weight, weight=nn.Parameter(torch.ones(2)))
        program = torch.export.export(model, (torch.ones(2),))
        edit(program, program.graph.output_node().args[0][0])
        return delegate_results._describe_program(program, mode)

    assert len(set(map(key, EDITS))) == len(EDITS)
    assert key(EDITS[0]) == (usual := key(EDITS[0]))
    with mock.patch.dict(aten.add.Tensor.py_kernels, {_C.DispatchKey.XLA: print}):
        assert key(EDITS[0]) != usual


def test_a_tosa_lowerings_shape_env(mode):
    def context(env):
        with TosaLoweringContext(TosaSpecification.create_from_string("TOSA-1.0+FP"), env):
            return tosa_results._context()

    envs = [mode.shape_env, mode.shape_env, ShapeEnv(), None]
    assert len(set(map(context, envs))) == 3


def test_a_tosa_specification():
    usual, wider = map(TosaSpecification.create_from_string, ["TOSA-1.0+INT", "TOSA-1.0+INT+int16"])
    stricter = copy.copy(usual)
    stricter.__class__ = type("Stricter", (type(usual),), {})
    assert len(set(map(tosa_results._describe_specification, (usual, wider, stricter)))) == 3


def test_each_module_and_prefix_has_its_own_numbers():
    import_triggers()
    first, second = nn.Module(), nn.Module()
    first.a0 = first.a1 = 0
    with only("attribute_names"), stages.STAGE.holding({}):
        pairs = ("a", first), ("b", first), ("a", second)
        names = [pt2e_utils.get_new_attr_name_with_prefix(p)(module) for p, module in pairs]
    assert names == ["a2", "b0", "a0"]


@pytest.mark.filterwarnings("ignore:Both 'meta' and 'cpu'")
def test_each_module_and_library_has_its_own_device():
    import_triggers()
    mixed = nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1, device="meta"))
    with only("device_lookup"), stages.STAGE.holding({}):
        found = map(fx_utils.assert_and_get_unique_device, (mixed, mixed[1]))
        assert list(map(str, found)) == ["cpu", "meta"]
        with pytest.raises(AssertionError, match="single-device"):
            torchao.utils._assert_and_get_unique_device(mixed)


def test_each_graph_in_a_rewrite_loop_is_linted():
    import_triggers()
    sound, broken = (torch.fx.symbolic_trace(lambda x: x.sin().cos()) for _ in range(2))
    _, sin, cos, _ = broken.graph.nodes
    cos.append(sin)
    with only("batch_norm_folding"), dead_code.REWRITE_LOOP.holding({}):
        sound.graph.eliminate_dead_code()
        with pytest.raises(RuntimeError, match="before it has been defined"):
            broken.graph.eliminate_dead_code()
