import gc
import weakref

import pytest
import torch
from executorch.backends.transforms.utils import get_param_tensor, is_param_node
from executorch.exir import to_edge
from executorch.exir.dialects._ops import ops as exir_ops
from executorch.exir.pass_base import ExportPass
from torch._subclasses import fake_tensor
from torch.export.graph_signature import InputKind
from torch.testing._internal.two_tensor import TwoTensor
from torchao.quantization import Int8WeightOnlyConfig, quantize_

import fastpasses
from fastpasses import ParamIndex, TargetedPass, get_plain_tensors, unique_device
from tests.profiled import calls_of

aten = torch.ops.aten


class TestUniqueDevice:
    def test_follows_the_module(self):
        model = torch.nn.Linear(2, 2)
        assert unique_device(model) == torch.device("cpu")
        assert unique_device(model.to("meta")) == torch.device("meta")

    def test_buffers_count_and_no_tensors_is_none(self):
        assert unique_device(torch.nn.BatchNorm1d(2, affine=False)) == torch.device("cpu")
        assert unique_device(torch.nn.ReLU()) is None

    def test_names_a_tensor_on_each_device(self):
        model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2, device="meta"))
        with pytest.raises(ValueError, match=r"'0.weight' is on cpu, '1.weight' is on meta"):
            unique_device(model)

    def test_refuses_what_is_no_module(self):
        with pytest.raises(TypeError, match="not Tensor"):
            unique_device(torch.ones(1))

    def test_keeps_nothing_alive(self):
        model = torch.nn.Linear(2, 2)
        unique_device(model)
        reference = weakref.ref(model)
        del model
        gc.collect()
        assert reference() is None


class EveryKind(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.rand(2))
        self.register_buffer("kept", torch.rand(2))
        self.register_buffer("scratch", torch.rand(2), persistent=False)
        self.constant = torch.rand(2)

    def forward(self, x):
        return x * self.weight + self.kept - self.scratch + self.constant


class TestParamIndex:
    @pytest.fixture
    def program(self):
        return torch.export.export(EveryKind(), (torch.ones(2),))

    def test_agrees_with_upstream(self, program):
        program.graph_module.register_buffer("attribute", torch.ones(2))
        with program.graph.inserting_before(program.graph.output_node()):
            program.graph.get_attr("attribute")
        index = ParamIndex(program)
        constants = [node for node in program.graph.nodes if node in index]
        assert constants == [n for n in program.graph.nodes if is_param_node(program, n)]
        assert [index.kind(node) for node in constants] == [
            InputKind.PARAMETER,
            InputKind.BUFFER,
            InputKind.BUFFER,
            InputKind.CONSTANT_TENSOR,
            None,
        ]
        for node in constants:
            assert index.tensor(node) is get_param_tensor(program, node)

    def test_questions_do_not_scan(self, program):
        index = ParamIndex(program)
        nodes = list(program.graph.nodes)
        assert calls_of("_immutable_dict", lambda: [is_param_node(program, n) for n in nodes]) > 0
        assert calls_of("_immutable_dict", lambda: [n in index for n in nodes]) == 0

    def test_is_a_snapshot(self, program):
        weight = next(iter(program.graph.nodes))
        before = ParamIndex(program)
        program.graph_signature.input_specs[0].kind = InputKind.USER_INPUT
        assert weight in before
        assert weight not in ParamIndex(program)

    def test_bad_input(self, program):
        with pytest.raises(TypeError, match="takes an ExportedProgram"):
            ParamIndex(program.graph_module)
        with pytest.raises(TypeError, match="not str"):
            ParamIndex(program).kind("p_weight")
        with pytest.raises(KeyError, match="'output' was no parameter"):
            ParamIndex(program).tensor(program.graph.output_node())


class SinToCos(TargetedPass):
    targets = (aten.sin.default,)

    def call_operator(self, op, args, kwargs, meta):
        op = aten.cos.default if op is aten.sin.default else op
        return super().call_operator(op, args, kwargs, meta)


def exported(function):
    module = type("Wrapper", (torch.nn.Module,), {"forward": lambda self, x: function(x)})
    return torch.export.export(module(), (torch.ones(2),))


def nested_sin(x):
    def inner(x):
        return torch.cond(x.sum() > 1, lambda x: x.sin(), lambda x: x + 1, (x,))

    return torch.cond(x.sum() > 0, inner, lambda x: x - 1, (x,))


class TestTargetedPass:
    @pytest.mark.parametrize("entry", ["__call__", "call"])
    def test_skips_a_graph_with_nothing_for_it(self, entry):
        module = exported(torch.relu).graph_module
        run = getattr(SinToCos(), entry)
        assert calls_of("call_submodule", lambda: ExportPass()(module)) > 0
        assert calls_of("call_submodule", lambda: run(module)) == 0
        assert tuple(run(module)) == (module, False)

    @pytest.mark.parametrize("function", [torch.sin, nested_sin])
    def test_rewrites_the_graph_and_its_bodies(self, function):
        result = SinToCos()(exported(function).graph_module)
        assert result.modified
        torch.testing.assert_close(result.graph_module(torch.ones(2))[0], torch.ones(2).cos())

    def test_packets_and_dialects(self):
        program = exported(lambda x: x + x)
        modules = program.graph_module, to_edge(program).exported_program().graph_module
        for target, expected in [
            (aten.add, [True, False]),
            (aten.add.Scalar, [False, False]),
            (exir_ops.edge.aten.add, [False, True]),
            (exir_ops.edge.aten.add.Tensor, [False, True]),
        ]:
            instance = TargetedPass()
            instance.targets = {target}
            assert [instance.should_run(module) for module in modules] == expected

    @pytest.mark.parametrize("operators", [(), (aten.mul.Tensor,)])
    def test_a_cheap_check(self, operators):
        class TimesOne(TargetedPass):
            targets = operators

            def matches(self, node):
                return node.args[1:] == (1,)

        assert TimesOne().should_run(exported(lambda x: x * 1).graph_module)
        assert not TimesOne().should_run(exported(lambda x: x * 2).graph_module)
        assert TimesOne().should_run(exported(lambda x: x + 1).graph_module) == (not operators)

    def test_an_override_that_removes_the_last_target_is_still_retraced(self):
        seen = []

        class ByHand(TargetedPass):
            targets = (aten.sin.default,)

            def requires(self, graph_module):
                seen.append("requires")

            def ensures(self, graph_module):
                seen.append("ensures")

            def call(self, graph_module):
                seen.append("call")
                for node in graph_module.graph.find_nodes(
                    op="call_function", target=aten.sin.default
                ):
                    node.target = aten.sum.default
                return super().call(graph_module)

        module = ByHand()(exported(torch.sin).graph_module).graph_module
        assert module.graph.output_node().args[0][0].meta["val"].shape == ()
        assert not ByHand()(module).modified
        assert seen == ["requires", "call", "ensures", "requires", "ensures"]

    @pytest.mark.parametrize(
        ("targets", "message"),
        [
            ((), "names nothing to look for"),
            (aten.sin.default, "must be a collection"),
            (aten.sin, "must be a collection"),
            (["aten.sin"], "which is no operator"),
        ],
    )
    def test_bad_targets(self, targets, message):
        instance = TargetedPass()
        instance.targets = targets
        with pytest.raises(TypeError, match=message):
            instance(exported(torch.sin).graph_module)

    def test_refuses_a_program(self):
        with pytest.raises(TypeError, match="runs on a GraphModule, not ExportedProgram"):
            SinToCos()(exported(torch.sin))


def pair():
    return TwoTensor(torch.ones(2), torch.ones(2))


def shared():
    inner = pair()
    return TwoTensor(inner, inner)


def quantized():
    layer = torch.nn.Linear(32, 32)
    quantize_(layer, Int8WeightOnlyConfig())
    return layer.weight


class TestGetPlainTensors:
    @pytest.mark.parametrize(
        "make",
        [
            lambda: torch.ones(2),
            lambda: torch.nn.Parameter(torch.ones(2)),
            lambda: 3,
            pair,
            lambda: TwoTensor(torch.ones(2), pair()),
            lambda: TwoTensor(TwoTensor(pair(), torch.ones(2)), shared()),
            quantized,
        ],
    )
    def test_gives_torchs_list(self, make):
        value = make()
        expected = [*map(id, fake_tensor.get_plain_tensors(value, out=[]))]
        assert [*map(id, get_plain_tensors(value))] == expected
        with fastpasses.enabled(only=["plain_tensors"]):
            assert [*map(id, fake_tensor.get_plain_tensors(value, out=[]))] == expected

    def test_appends_to_the_callers_list(self):
        for out in ([], ["earlier"]):
            length = len(out)
            assert get_plain_tensors(pair(), out=out) is out
            assert len(out) == length + 2

    def test_takes_each_instance_apart_once(self):
        value = shared()

        def through_torch():
            fake_tensor.get_plain_tensors(value, out=[])

        assert calls_of("__tensor_flatten__", lambda: get_plain_tensors(value)) == 2
        assert calls_of("__tensor_flatten__", through_torch) == 3
        with fastpasses.enabled(only=["plain_tensors"]):
            assert calls_of("__tensor_flatten__", through_torch) == 2

    def test_a_compiled_function_still_works(self):
        value = TwoTensor(torch.rand(2), torch.rand(2))
        with fastpasses.enabled(only=["plain_tensors"]):
            result = torch.compile(lambda x: x * 2, backend="aot_eager", fullgraph=True)(value)
        torch.testing.assert_close((result.a, result.b), (value.a * 2, value.b * 2))
