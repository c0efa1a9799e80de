"""Whole lowerings give the same result with every optimization on as on stock."""

import pytest
import torch
from executorch.backends.xnnpack.partition.graphs import bilinear_2d, sdpa
from executorch.exir import to_edge
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass
from torch import nn
from torch.export import export
from torch.fx.passes.infra.pass_base import PassResult

from fastpasses._verify.trials import _models, lowerings
from fastpasses._verify.trials._models import Module, random_program
from tests.fastpasses import oracle

aten = ops.edge.aten


def map_rows():
    def forward(m, xs, y):
        return torch._higher_order_ops.map(lambda x, y: (x + y).sigmoid(), xs, y)

    return export(Module(forward), (torch.randn(3, 4), torch.randn(4)))


def while_loop():
    def forward(m, i, x):
        return torch.while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, x * 2 + x), (i, x))

    return export(Module(forward), (torch.tensor(0), torch.randn(4)))


def channels_last():
    def forward(m, x, y):
        return m.conv(x).relu(), (y + y).contiguous(memory_format=torch.channels_last), x + x

    x, y = torch.randn(2, 1, 3, 4, 4)
    inputs = x.contiguous(memory_format=torch.channels_last), y.clone()
    return export(Module(forward, conv=nn.Conv2d(3, 3, 1)), inputs)


def several_methods():
    linear = nn.Linear(4, 4)
    return {
        "encode": export(Module(lambda m, x: m.f(x).relu(), f=linear), (torch.randn(2, 4),)),
        "decode": export(Module(lambda m, x: m.f(m.f(x)), f=linear), (torch.randn(1, 4),)),
    }


PROGRAMS = _models.PROGRAMS | {
    make.__name__: make for make in (map_rows, channels_last, several_methods)
}
DELEGATED = {
    "xnnpack": ["attention", "channels_last", "dynamic_shapes", "several_methods", "upsampling"],
    "tosa": ["convolutions"],
    "vulkan": ["dynamic_shapes"],
}


@pytest.mark.parametrize("name", sorted(PROGRAMS.keys() - {"attention", "upsampling"}))
def test_portable(name):
    oracle.assert_same(lambda: lowerings.lower(PROGRAMS[name]()))


def test_while_loop():
    """The emitter has no such operator, so this one ends at the edge dialect."""
    oracle.assert_same(lambda: to_edge(while_loop()).transform([ExportPass()]))


@pytest.fixture(scope="module")
def patterns():
    """Every fork would build them. Their first use is among the trials."""
    with oracle.no_trace_log():
        return [*sdpa.get_graphs(), *bilinear_2d.get_graphs()]


@pytest.mark.usefixtures("patterns")
@pytest.mark.parametrize(
    ("backend", "name"), [(backend, name) for backend in DELEGATED for name in DELEGATED[backend]]
)
def test_delegated(backend, name):
    stock = oracle.assert_same(lambda: lowerings.lower(PROGRAMS[name](), backend))
    assert any(part.endswith(": bytes") for part in stock.parts), "nothing was delegated"


@pytest.mark.parametrize("backend", ["portable", "tosa"])
def test_random_graphs(backend):
    oracle.assert_same(lambda: lowerings.lower(random_program(backend, steps=16), backend))


def test_quantized_for_tosa():
    oracle.assert_same(lambda: lowerings.quantized("tosa-int"))


@torch.library.custom_op("fastpasses_tests::widen", mutates_args=())
def widen(x: torch.Tensor, times: int) -> torch.Tensor:
    return x.repeat(1, times)


@widen.register_fake
def _(x, times):
    return x.new_empty(x.shape[0], x.shape[1] * times)


_library = torch.library.Library("fastpasses_tests", "FRAGMENT")
_library.define("widen.out(Tensor x, SymInt times, *, Tensor(a!) out) -> Tensor(a!)")


def custom_operator():
    def forward(m, x):
        return widen(m.linear(x), 2).relu(), widen(x, 3)

    return torch.export.export(Module(forward, linear=torch.nn.Linear(4, 4)), (torch.randn(2, 4),))


def test_a_custom_operator():
    oracle.assert_same(lambda: lowerings.lower(custom_operator()))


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
        return lowerings.lower(program, passes=passes, check=False), stateful.seen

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


BAD_PASSES = {
    MismatchesShapes(): "same reduction dim",
    uses_a_value_too_early: "before it has been defined",
    drops_a_value: "val",
    leaves_the_edge_dialect: "relu_",
    misspells_a_keyword: "Error",
}


@pytest.mark.parametrize(
    "bad_pass", BAD_PASSES, ids=lambda p: getattr(p, "__name__", type(p).__name__)
)
def test_invalid_programs_are_refused_with_the_same_error(bad_pass):
    def run():
        program = torch.export.export(Module(lambda m, x: x.sin().relu()), (torch.ones(2, 3),))
        return to_edge(program).transform([bad_pass]).to_executorch()

    oracle.assert_same(run, raises=BAD_PASSES[bad_pass])
