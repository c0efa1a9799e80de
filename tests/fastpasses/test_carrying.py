"""A node keeps its value from replay to replay only where nobody could tell."""

from types import FunctionType

import pytest
import torch
from executorch.exir import EdgeCompileConfig, to_edge
from executorch.exir.backend.backend_details import BackendDetails
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from fastpasses._verify.trials._models import Module
from tests.fastpasses import oracle

aten, edge = torch.ops.aten, ops.edge.aten


def pipeline(job, specs):
    module, passes = job
    modules = [module]
    for each in passes:
        result = each(modules[-1])
        modules.append(result.graph_module if hasattr(result, "graph_module") else modules[-1])
    return modules


def in_a_backend(module, *passes, package="executorch"):
    """Run the passes as a backend of that package would, and return every graph on the way."""

    class Backend(BackendDetails):
        preprocess = staticmethod(FunctionType(pipeline.__code__, {"__name__": package}))

    return Backend.preprocess_multimethod({"f": [(module, passes)]}, {"f": [[]]})["f"][0]


def upstreams(call_operator):
    return type(
        "Pass", (ExportPass,), {"__module__": "executorch", "call_operator": call_operator}
    )()


def replays(count=3):
    return [ExportPass() for _ in range(count)]


def lowered(forward=lambda m, x: x.sin().cos().tan(), dynamic=False):
    shapes = (({0: torch.export.Dim("rows", max=9)},),) if dynamic else None
    program = torch.export.export(Module(forward), (torch.ones(3, 4),), dynamic_shapes=shapes)
    config = EdgeCompileConfig(_check_ir_validity=False)
    return to_edge(program, compile_config=config).exported_program().graph_module


def values(module):
    return [node.meta["val"] for node in module.graph.nodes if node.op == "call_function"]


def shared(first, second):
    return [a is b for a, b in zip(values(first), values(second), strict=True)]


@pytest.mark.parametrize("dynamic", [False, True])
def test_unchanged_nodes_keep_their_values(dynamic):
    with oracle.only("fake_results"):
        *_, before, after = in_a_backend(lowered(dynamic=dynamic), *replays(5))
    assert shared(before, after) == [True] * 3


def test_only_the_node_that_changed_gets_a_new_value():
    def swap(self, op, *rest):
        return ExportPass.call_operator(
            self, edge.exp.default if op is edge.cos.default else op, *rest
        )

    with oracle.only("fake_results"):
        *_, before, after = in_a_backend(lowered(), *replays(), upstreams(swap))
    assert shared(before, after) == [True, False, True]


def test_graphs_that_somebody_may_keep_share_nothing():
    class Mine(ExportPass):
        pass

    with oracle.only("fake_results"):
        given, first, *_, last = in_a_backend(lowered(), *replays())
        mine = in_a_backend(given, *replays(), package="mine")
        *_, before, own, after = in_a_backend(given, *replays(), Mine(), ExportPass())
        pairs = [(given, first), mine[-2:], (before, own), (own, after)]
        pairs += [(last, ExportPass()(last).graph_module), in_a_backend(last, ExportPass())]
    assert [any(shared(*pair)) for pair in pairs] == [False] * 6


EDITS = {
    "shape": lambda value: value.t_(),
    "data": lambda value: setattr(value, "data", value.t()),
    "grad": lambda value: value.requires_grad_(),
    "write": lambda value: value.add_(1),
    "attribute": lambda value: setattr(value, "note", 1),
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_replay_refreshes_a_value_that_was_edited(edit):
    def run():
        spoil = lambda module: EDITS[edit](values(module)[1])  # noqa: E731
        last = in_a_backend(lowered(), *replays(), spoil, ExportPass())[-1]
        return last, [(value._version, sorted(vars(value))) for value in values(last)]

    oracle.assert_same(run, "fake_results")


def test_a_call_that_is_made_twice_gets_two_values():
    def twice(self, *call):
        ExportPass.call_operator(self, *call)
        return ExportPass.call_operator(self, *call)

    oracle.assert_same(
        lambda: in_a_backend(lowered(), *replays(), upstreams(twice))[-1], "fake_results"
    )


@pytest.mark.parametrize("dynamic", [False, True])
def test_what_hangs_on_a_new_input_is_made_again(dynamic):
    """A view has its input's storage, and a symbolic result its input's sizes."""

    def as_views(self, op, args, kwargs, meta):
        if op is edge.tan.default:
            op = aten.t.default
        return ExportPass.call_operator(self, op, args, kwargs, meta)

    def swap(self, op, *rest):
        return ExportPass.call_operator(
            self, edge.exp.default if op is edge.sin.default else op, *rest
        )

    def run():
        module = lowered(lambda m, x: torch.cat([x, x]).sin().tan().cos(), dynamic)
        return in_a_backend(module, upstreams(as_views), *replays(5), upstreams(swap))[-1]

    oracle.assert_same(run, "fake_results")


def test_a_size_that_depends_on_data_is_never_carried():
    """The second ``index`` makes no symbol, as it finds the first one's on the mask."""

    def run():
        mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)
        root, graph = torch.nn.Module(), torch.fx.Graph()
        x, mask = graph.placeholder("x"), graph.placeholder("mask")
        graph.output([graph.call_function(aten.index.Tensor, (x, [mask])) for _ in range(3)])
        x.meta["val"] = mode.from_tensor(torch.ones(4), static_shapes=True)
        mask.meta["val"] = real = torch.ones(4, dtype=torch.bool)
        held = [mode.fake_tensor_converter.from_real_tensor(mode, real)]

        def forget(module):
            held[0].nonzero_memo = None

        steps = [step for replay in replays(4) for step in (forget, replay)]
        return [*map(str, values(in_a_backend(torch.fx.GraphModule(root, graph), *steps)[-1]))]

    oracle.assert_same(run, "fake_results")
