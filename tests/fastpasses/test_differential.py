"""Whole lowerings give the same result with every optimization on as on stock."""

import pytest
import torch
from executorch.exir import to_edge
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.passes.infra.pass_base import PassResult
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

import fastpasses
from tests.fastpasses import oracle
from tests.fastpasses.programs import PROGRAMS, Module, conv_net, random_graph

aten = ops.edge.aten

DELEGATED = {
    "xnnpack": ["attention", "channels_last", "dynamic_shapes", "several_methods", "upsampling"],
    "tosa": ["convolutions"],
    "vulkan": ["dynamic_shapes"],
}


@pytest.mark.parametrize(
    "name", sorted(PROGRAMS.keys() - {"attention", "upsampling", "while_loop"})
)
def test_portable(name):
    oracle.assert_same(lambda: oracle.lower(PROGRAMS[name]()))


def test_while_loop():
    """The emitter has no such operator, so this one ends at the edge dialect."""
    oracle.assert_same(lambda: to_edge(PROGRAMS["while_loop"]()).transform([ExportPass()]))


@pytest.mark.parametrize(
    ("backend", "name"), [(backend, name) for backend in DELEGATED for name in DELEGATED[backend]]
)
def test_delegated(backend, name):
    stock = oracle.assert_same(lambda: oracle.lower(PROGRAMS[name](), backend))
    assert any(part.endswith(": bytes") for part in stock.parts), "nothing was delegated"


@pytest.mark.parametrize("backend", ["portable", "xnnpack", "tosa"])
def test_random_graphs(backend):
    oracle.assert_same(lambda: oracle.lower(random_graph(backend, steps=16), backend))


def quantizer_for(backend):
    if backend == "xnnpack":
        from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as module

        quantizer = module.XNNPACKQuantizer()
    else:
        from executorch.backends.arm import quantizer as module
        from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec

        quantizer = module.TOSAQuantizer(TosaCompileSpec("TOSA-1.0+INT"))
    return quantizer.set_global(module.get_symmetric_quantization_config())


@pytest.mark.parametrize("backend", ["xnnpack", "tosa-int"])
def test_quantized(backend):
    def run():
        FakeTensorMode.cache_clear()  # Arm's annotations show where torch's cache missed.
        model, inputs = conv_net()
        module = torch.export.export(model, inputs).module(check_guards=False)
        module = prepare_pt2e(module, quantizer_for(backend))
        module(torch.randn_like(inputs[0]))  # Drawn after prepare, which draws too.
        module = convert_pt2e(module)
        program = torch.export.export(module, inputs)
        return module, oracle.lower(program, backend, check=False)

    oracle.assert_same(run)


def test_a_batch_norm_is_still_annotated_for_training():
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
    from executorch.backends.xnnpack.quantizer.xnnpack_quantizer_utils import OP_TO_ANNOTATOR

    model, inputs = conv_net()
    module = torch.export.export(model[:2].train(), inputs).module(check_guards=False)
    config = xnnpack.get_symmetric_quantization_config(is_qat=True)
    with fastpasses.enabled(only=["quantizer_patterns"]):
        assert len(OP_TO_ANNOTATOR["conv_bn"](module, config, None)) == 1


class LeavesStaleMetadata(ExportPass):
    """Changes a dtype in place, and leaves it to a later replay to bring the values up to date."""

    def call(self, graph_module):
        for node in graph_module.graph.find_nodes(op="call_function", target=aten.add.Tensor):
            node.args = (node.args[0], node.args[0])
            node.target = aten.div.Tensor
        return PassResult(graph_module, True)


class RewritesEverySecondCall(ExportPass):
    def __init__(self):
        super().__init__()
        self.seen = []

    def call_operator(self, op, args, kwargs, meta):
        self.seen.append((self.node_debug_str, args[0].data.dtype))
        if op == aten.sin.default and len(self.seen) % 2:
            op = aten.cos.default
        return super().call_operator(op, args, kwargs, meta)


def test_passes_that_leave_stale_metadata_or_keep_state():
    def run():
        model = Module(lambda m, i: ((i + i) * i).sin().sin().sin())
        program = torch.export.export(model, (torch.ones(2, dtype=torch.int64),))
        stateful = RewritesEverySecondCall()
        passes = [LeavesStaleMetadata(), ExportPass(), stateful, stateful]
        return oracle.lower(program, passes=passes, check=False), stateful.seen

    stock = oracle.assert_same(run)
    assert stock.parts["result[1][1][1]"] == "torch.float32"  # The quotient, no longer int64.


class MismatchesShapes(ExportPass):
    def call_operator(self, op, args, kwargs, meta):
        if op == aten.relu.default:
            return super().call_operator(aten.mm.default, (args[0], args[0]), {}, meta)
        return super().call_operator(op, args, kwargs, meta)


def uses_a_value_too_early(graph_module):
    first, second = [node for node in graph_module.graph.nodes if node.op == "call_function"]
    first.args = (second,)
    return PassResult(graph_module, True)


def drops_a_value(graph_module):
    del graph_module.graph.output_node().args[0][0].meta["val"]
    return PassResult(graph_module, True)


def leaves_the_edge_dialect(graph_module):
    graph_module.graph.output_node().args[0][0].target = torch.ops.aten.relu_.default
    return PassResult(graph_module, True)


def misspells_a_keyword(graph_module):
    graph_module.graph.output_node().args[0][0].kwargs = {"not a name": 1}
    return PassResult(graph_module, True)


@pytest.mark.parametrize(
    "bad_pass",
    [
        MismatchesShapes(),
        uses_a_value_too_early,
        drops_a_value,
        leaves_the_edge_dialect,
        misspells_a_keyword,
    ],
    ids=lambda bad_pass: getattr(bad_pass, "__name__", type(bad_pass).__name__),
)
def test_invalid_programs_are_refused_with_the_same_error(bad_pass):
    def run():
        program = torch.export.export(Module(lambda m, x: x.sin().relu()), (torch.ones(2, 3),))
        return to_edge(program).transform([bad_pass]).to_executorch()

    oracle.assert_same(run, fails=True)
