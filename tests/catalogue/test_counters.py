"""Each named counter on the real libraries, against an answer that shares no code with it."""

import copy
import sys
from collections import Counter
from contextlib import nullcontext

import pytest
import torch
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import (
    XNNPACKQuantizer,
    get_symmetric_quantization_config,
)
from executorch.exir import to_edge
from executorch.exir.pass_base import ExportedProgramPassBase, ExportedProgramPassResult, ExportPass
from torch._export.pass_base import _ExportPassBaseDeprecatedDoNotUse
from torch._subclasses import FakeTensorMode
from torch.ao.quantization.fx.utils import assert_and_get_unique_device
from torch.testing._internal.two_tensor import TwoTensor
from torchao.quantization import Int8WeightOnlyConfig, quantize_
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

import fastpasses
from pytest_lowerbudget import count_calls, workloads
from tests.profiled import entered

aten = torch.ops.aten
MODES = pytest.mark.parametrize("mode", [nullcontext, fastpasses.enabled], ids=["stock", "fast"])
MAPPINGS = {
    name
    for name, value in vars(torch.export.ExportGraphSignature).items()
    if type(value) is property
} - {"assertion_dep_token"}


FUNCTIONS = {
    "call": ("retrace", ("exir/pass_base.py", "_export/pass_base.py")),
    "recompile": ("recompile", "fx/graph_module.py"),
    "run_decompositions": ("run_decompositions", "export/exported_program.py"),
    "is_param_node": ("is_param_node", ""),
    "_assert_and_get_unique_device": ("assert_and_get_unique_device", ""),
    "_execute_child": ("child_process", "subprocess.py"),
    "__tensor_flatten__": ("subclass_unwrap", ""),
} | dict.fromkeys(MAPPINGS, ("signature_scan", "export/graph_signature.py"))


NOT_PROFILED = ("tensor_copy", "unchanged_retrace")


def profiled(run):
    calls = Counter()
    for (name, file), count in entered(FUNCTIONS, run).items():
        counter, home = FUNCTIONS[name]
        calls[counter] += count if file.endswith(home) else 0
    return calls


def lowering():
    lower = workloads.lowering(workloads.constants, "xnnpack")(1)
    config = get_symmetric_quantization_config(is_dynamic=True)
    quantizer = XNNPACKQuantizer().set_operator_type(aten.linear.default, config)
    module = workloads.parameters(1).module()
    pair = TwoTensor(torch.ones(2), torch.ones(2))
    torch.compiler.reset()
    compiled = torch.compile(lambda x: x * 2, backend="aot_eager")
    compiled(pair)

    def run():
        prepared = prepare_pt2e(module, quantizer)
        prepared(torch.ones(1, 4))
        convert_pt2e(prepared), lower(), compiled(pair), fastpasses.get_plain_tensors(pair)

    return run


@pytest.fixture(scope="module")
def warm():
    lowering()()


@MODES
def test_every_counter_agrees_with_the_profiler(mode, warm):
    with count_calls("retrace"):  # Empties upstream's device caches.
        run = lowering()
    with mode():
        expected = profiled(run)
    run = lowering()
    with mode(), count_calls() as calls:
        run()
    names = [name for name in calls if "." not in name and name not in NOT_PROFILED]
    assert {name: calls[name] + calls.setup(name) for name in names} == expected
    assert all(calls[name] > 0 for name in calls)
    blamed = set(calls.by_pass("signature_scan"))
    assert {"to_edge", "partition", "preprocess", "emit", "validation"} <= blamed
    assert calls.by_pass("child_process") == {"serialization": 1}
    assert calls.by_pass("retrace")["FuseBatchNormPass"] == 1
    assert set(calls.by_pass("assert_and_get_unique_device")) == {"prepare", "convert"}
    callers = [caller for name in names for caller in calls.by_caller(name)]
    assert not [caller for caller in callers if caller.startswith("fastpasses.")]


@pytest.mark.parametrize("counting_ends_first", [True, False])
@pytest.mark.parametrize("counting_starts_first", [True, False])
def test_a_stand_in_counts_once_in_either_order(counting_starts_first, counting_ends_first):
    target = "torch.fx.graph:Graph.create_node"
    stock = torch.fx.Graph.create_node
    blocks = [count_calls(target), fastpasses.enabled()]
    entered = {block: block.__enter__() for block in blocks[:: 1 if counting_starts_first else -1]}
    assert torch.fx.Graph.create_node is not stock
    graph = torch.fx.Graph()
    graph.output(graph.call_function(torch.relu, (graph.placeholder("x"),), name="odd name"))
    for block in blocks[:: 1 if counting_ends_first else -1]:
        block.__exit__(None, None, None)
    assert entered[blocks[0]][target] == 3
    assert torch.fx.Graph.create_node is stock


class Branches(torch.nn.Module):
    def forward(self, x):
        return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos().cos(), (x,))


class Layered(ExportPass):
    def call(self, graph_module):
        return super().call(graph_module)

    def call_submodule(self, graph_module, inputs):
        return super().call_submodule(graph_module, inputs)


class CosToSin(ExportPass):
    def call_operator(self, op, args, kwargs, meta):
        op = aten.sin.default if op is aten.cos.default else op
        return super().call_operator(op, args, kwargs, meta)


@MODES
@pytest.mark.parametrize(
    ("kind", "unchanged"), [(Layered, 1), (_ExportPassBaseDeprecatedDoNotUse, 1), (CosToSin, 0)]
)
def test_a_retrace_is_one_with_its_bodies(mode, kind, unchanged):
    module = torch.export.export(Branches(), (torch.ones(2),)).graph_module
    module = kind()(module).graph_module if unchanged else module
    nodes = sum(len(part.graph.nodes) for part in module.modules())
    with mode(), count_calls() as calls:
        kind()(module)
    assert calls.by_pass("retrace") == {kind.__name__: 1}
    assert (calls["retrace.work"], calls["unchanged_retrace"]) == (nodes, unchanged)
    assert calls["unchanged_retrace.work"] == nodes * unchanged


@pytest.mark.parametrize(("old", "new", "unchanged"), [(1, 1, 1), (1, 1.0, 0), (0.0, -0.0, 0)])
def test_a_scalar_of_another_type_or_sign_is_a_change(old, new, unchanged):
    class Add(torch.nn.Module):
        def forward(self, x):
            return x + old

    class Rewrite(ExportPass):
        def call_operator(self, op, args, kwargs, meta):
            return super().call_operator(op, (args[0], new), kwargs, meta)

    module = torch.export.export(Add(), (torch.ones(2),)).graph_module
    with count_calls("unchanged_retrace") as calls:
        Rewrite()(module)
    assert calls["unchanged_retrace"] == unchanged


def test_work_is_what_each_call_visits():
    program = workloads.parameters(3)
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4))
    for _ in range(2):
        with count_calls() as calls:
            assert program.graph_signature.inputs_to_parameters
            assert program.graph_signature.user_outputs
            program.graph_module.recompile()
            assert_and_get_unique_device(model), assert_and_get_unique_device(model)
        assert (calls["signature_scan"], calls["signature_scan.work"]) == (2, 7 + 1)
        assert (calls["recompile"], calls["recompile.work"]) == (1, 7 + 6 + 1)
        assert calls["assert_and_get_unique_device"] == 1
        assert calls["assert_and_get_unique_device.work"] == 4 + 3
    with count_calls("run_decompositions.work") as calls:
        program.run_decompositions({})
    assert calls["run_decompositions.work"] == 14


def test_torchaos_tensors_and_a_class_made_in_the_block_are_unwrapped():
    model = torch.nn.Linear(32, 32)
    quantize_(model, Int8WeightOnlyConfig())
    with count_calls("subclass_unwrap", "subclass_unwrap.work") as calls:

        class Later(TwoTensor):
            def __tensor_flatten__(self):
                return super().__tensor_flatten__()

        inner = len(model.weight.__tensor_flatten__()[0])
        Later.__tensor_flatten__(Later(torch.ones(1), torch.ones(1)))
    assert (calls["subclass_unwrap"], calls["subclass_unwrap.work"]) == (2, inner + 2)


def test_program_passes_and_function_passes_are_scopes():
    class OnProgram(ExportedProgramPassBase):
        def call(self, program):
            assert program.graph_signature.buffers == ()
            return ExportedProgramPassResult(program, False)

    def on_module(module):
        module.recompile()

    edge = to_edge(workloads.depth(1))
    with (
        count_calls() as everything,
        count_calls("recompile", within=on_module) as in_function,
        count_calls("signature_scan", within=OnProgram) as in_class,
    ):
        edge.transform([OnProgram(), on_module])
    # The manager recompiles after a pass that may have edited the graph. That is not in its scope.
    assert (everything.by_pass("recompile")["on_module"], in_function["recompile"]) == (2, 1)
    assert everything.by_pass("signature_scan")["OnProgram"] == in_class["signature_scan"] > 0


def scale(x):
    return x * 2


class Scales(torch.nn.Module):
    def forward(self, x):
        return scale(x).relu()


def test_compile_and_export_see_a_watched_function_as_it_is():
    graphs, x = [], torch.ones(2)

    def observe():
        torch.compiler.reset()
        compiled = torch.compile(
            Scales(), fullgraph=True, backend=lambda g, _: graphs.append(g) or g
        )
        exported = [torch.export.export(Scales(), (x,), strict=strict) for strict in (True, False)]
        return compiled(x).tolist(), compiled(x).tolist(), [str(each.graph) for each in exported]

    expected = observe()
    with count_calls(scale, within=Scales), count_calls():
        assert observe() == expected
    assert [graph.code for graph in graphs] == [graphs[0].code] * 2


def test_a_watched_function_that_breaks_the_graph_runs_and_counts():
    @torch.compiler.disable(recursive=False)
    def eager(x):
        return x + 1

    torch.compiler.reset()
    compiled = torch.compile(lambda x: eager(x * 2) * 3, backend="eager")
    with count_calls(eager) as calls:
        assert [compiled(torch.ones(1)).item() for _ in range(3)] == [9] * 3
    assert calls[eager] == 3


def test_a_tensor_copy_is_one_real_tensor_and_its_bytes():
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.BatchNorm1d(8, affine=False))
    model.append(model[0])
    without_data = [FakeTensorMode().from_tensor(torch.ones(9)), torch.ones(9, device="meta")]
    tensors = [*model.parameters(), *model.buffers()]
    with count_calls("tensor_copy", "tensor_copy.work") as calls, torch.device("cpu"):
        copy.deepcopy([model, without_data])
    assert calls["tensor_copy"] == len(tensors) == 5
    assert calls["tensor_copy.work"] == sum(tensor.nbytes for tensor in tensors)
    assert [caller.partition(":")[0] for caller in calls.by_caller("tensor_copy")] == [__name__]


def test_steps_agree_with_the_profilers_calls_where_there_is_no_loop():
    graph, seen = torch.fx.Graph(), []
    node = graph.placeholder("x")
    sys.setprofile(lambda frame, event, value: seen.append(event))
    _ = node.args, node.kwargs, node.next, graph.owning_module
    sys.setprofile(None)
    with count_calls("steps") as calls:
        _ = node.args, node.kwargs, node.next, graph.owning_module
    assert calls["steps"] == seen.count("call") > 0


def test_a_dispatch_is_one_step_whether_or_not_torch_has_it_cached():
    mode, operator, found, results = FakeTensorMode(), aten.softplus.default, [], []
    x = mode.from_tensor(torch.ones(2, 3))
    FakeTensorMode.cache_clear()
    for _ in range(2):
        with count_calls("steps") as calls:
            results.append(mode.dispatch(operator, (), (x,)))  # Freeing one may take a step.
        found.append(calls["steps"])
    assert found == [1, 1]


def test_watching_a_function_adds_no_step_to_it_once_dynamo_is_loaded():
    def nothing():
        pass

    assert "torch._dynamo.eval_frame" in sys.modules
    with count_calls("steps", nothing) as calls:
        nothing()
    assert (calls["steps"], calls[nothing]) == (1, 1)


def test_compiling_is_set_up_so_order_does_not_matter():
    torch.compiler.reset()
    x, found = torch.ones(2), []
    for _ in range(2):
        with count_calls("recompile") as calls:
            Branches()(x), torch.compile(scale, backend="aot_eager")(x)
            torch.export.export(Branches(), (x,))
        found.append((calls["recompile"], calls.setup("recompile") > 0))
    assert found == [(found[0][0], True), (found[0][0], False)]
