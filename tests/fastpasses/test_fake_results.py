"""A remembered fake result is the one that the operator would give."""

import pytest
import torch
from executorch.exir.dialects._ops import ops
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import Graph, GraphModule, Interpreter

import fastpasses
from tests.fastpasses import oracle
from tests.fastpasses.programs import Module

aten = torch.ops.aten


def call(op, *args):
    """Call it as a replay does."""
    return Interpreter(GraphModule({}, Graph())).call_function(op, args, {})


def test_arguments_that_are_nearly_alike():
    def run():
        weight = torch.nn.Parameter(torch.ones(3))
        with FakeTensorMode(allow_non_fake_inputs=True):
            x = torch.empty(3, 3)
            tensors = [x, x.t(), x.int(), x.bool(), x[1:], x[:2], x.clone().requires_grad_()]
            others = [1, 1.0, True, x, torch.tensor(2.0), weight, weight.detach()]
            calls = [(aten.mul.Tensor, a, b) for a in tensors for b in others if len(a) == 3]
            calls += [(op, a) for a in tensors for op in (aten.t.default, aten.clone.default)]
            results = [call(*arguments) for arguments in calls * 2]
            with torch.no_grad():
                results += [call(*arguments) for arguments in calls]
        return [oracle.describe([tensors, results])]

    oracle.assert_same(run, only=["fake_results"])


def test_the_default_dtype_counts():
    def run():
        with FakeTensorMode():
            x = torch.empty(2, dtype=torch.int32)
            results = [call(aten.sin.default, x)]
            torch.set_default_dtype(torch.float64)
            try:
                return [*results, call(aten.sin.default, x)]
            finally:
                torch.set_default_dtype(torch.float32)

    oracle.assert_same(run, only=["fake_results"])


def test_the_convolution_backend_counts():
    weight = torch.nn.Parameter(torch.ones(4, 4, 5, 5, 5))

    def run():
        with FakeTensorMode(allow_non_fake_inputs=True):
            x = torch.empty(2, 4, 8, 8, 8, memory_format=torch.channels_last_3d)
            arguments = x, weight, None, [1] * 3, [0] * 3, [1] * 3, False, [0] * 3, 1
            first = call(aten.convolution.default, *arguments)
            with torch.backends.mkldnn.flags(enabled=False):
                return first.stride(), call(aten.convolution.default, *arguments).stride()

    oracle.assert_same(run, only=["fake_results"])


def test_a_custom_operators_kernel_runs_every_time():
    sizes = iter([1, 2])
    with torch.library._scoped_library("fastpasses_moody", "DEF") as library:
        library.define("grow(Tensor x) -> Tensor")
        library.impl("grow", lambda x: x.new_empty(next(sizes)), "Meta")
        with fastpasses.enabled(only=["fake_results"]), FakeTensorMode():
            grow, x = torch.ops.fastpasses_moody.grow.default, torch.empty(1)
            assert [len(call(grow, x)) for _ in range(2)] == [1, 2]


def test_a_tosa_result_holds_under_its_own_specification_only():
    import executorch.backends.arm.tosa.dialect  # noqa: F401
    from executorch.backends.arm.tosa.dialect.lib import TosaValueError
    from executorch.backends.arm.tosa.specification import TosaLoweringContext, TosaSpecification

    def look_up(spec):
        with TosaLoweringContext(TosaSpecification.create_from_string(spec)):
            return ops.backend.tosa.TABLE.default(x, table)

    with fastpasses.enabled(only=["tosa_results"]), FakeTensorMode():
        x, table = torch.empty(2, dtype=torch.int16), torch.empty(513, dtype=torch.int16)
        assert [look_up("TOSA-1.0+INT+int16").dtype for _ in range(2)] == [torch.int32] * 2
        with pytest.raises(TosaValueError, match="int16"):
            look_up("TOSA-1.0+INT")


def test_an_edit_to_a_delegates_program_is_noticed():
    from executorch.exir.delegate import executorch_call_delegate
    from executorch.exir.lowered_backend_module import LoweredBackendModule

    def run():
        program = torch.export.export(Module(lambda m, x: x.sum([0])), (torch.ones(2, 3),))
        delegate = LoweredBackendModule(program, "none", b"", [])
        with FakeTensorMode():
            x = torch.empty(2, 3)
            results = [executorch_call_delegate(delegate, x) for _ in range(2)]
            list(program.graph.nodes)[1].update_arg(1, [1])
            return [*results, executorch_call_delegate(delegate, x)]

    stock = oracle.assert_same(run, only=["delegate_results"])
    assert "Size([2])" in str(stock.parts["result[2]"])
