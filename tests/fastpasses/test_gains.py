"""One budget for each optimization: work that stock does, and that it must not."""

import gc
import resource

import pytest
import torch
from executorch.backends.xnnpack._passes.convert_to_sdpa import ConvertToSDPAPass
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge, to_edge_transform_and_lower
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass
from torch._subclasses.fake_tensor import FakeTensorMode
from torchao.quantization.pt2e.observer import HistogramObserver

import fastpasses
from fastpasses._verify.trials._dynamic import random_decoder
from fastpasses._verify.trials._models import PROGRAMS, Module
from fastpasses._verify.trials.backends import regions_between_permutes
from fastpasses._verify.trials.tracing import TorchPass
from pytest_lowerbudget import count_calls, max_calls, workloads
from tests.fastpasses import oracle
from tests.profiled import calls_of

LAYERS = 10


def replays():
    module = to_edge(workloads.depth(LAYERS)).exported_program().graph_module

    def run():
        current = module
        for _ in range(3):
            current = ExportPass()(current).graph_module

    return run


def graph_copy():
    graph = workloads.depth(LAYERS).graph
    return lambda: torch.fx.Graph().graph_copy(graph, {})


def decomposition():
    program = workloads.parameters(LAYERS)
    return lambda: program.run_decompositions({})


def annotation():
    from executorch.backends.xnnpack.quantizer.xnnpack_quantizer_utils import OP_TO_ANNOTATOR

    module = workloads.parameters(1).module()
    return lambda: OP_TO_ANNOTATOR["conv_bn"](module, None, None)


def attention_search():
    program = to_edge(workloads.depth(1)).exported_program()
    return lambda: ConvertToSDPAPass(program)(program.graph_module)


def tosa_calls():
    import executorch.backends.arm.tosa.dialect  # noqa: F401
    from executorch.backends.arm.tosa.specification import TosaLoweringContext, TosaSpecification

    def run():
        spec = TosaSpecification.create_from_string("TOSA-1.0+FP")
        with TosaLoweringContext(spec), FakeTensorMode():
            x = torch.empty(2, 2)
            for _ in range(LAYERS):
                ops.backend.tosa.MUL.default(x, x)

    return run


def arm_nodes():
    from executorch.backends.arm._passes.arm_pass_utils import create_node

    return lambda: create_node(torch.fx.Graph(), ops.edge.aten.sin.default)


def calls_with_a_constant():
    def run():
        with FakeTensorMode():
            x, six = torch.empty(2, 2), torch.tensor(6.0)
            for _ in range(10 * LAYERS):
                x / six

    return run


def delegate_replays():
    with fastpasses.enabled():
        program = workloads.parameters(1)
        edge = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()])
    return lambda: [ExportPass()(edge.exported_program().graph_module) for _ in range(4)]


def on_a_decoder(step):
    def build():
        program = random_decoder(55, layers=LAYERS).run_decompositions({})
        return lambda: step(program)

    return build


def repeated_layers():
    def forward(m, x):
        for _ in range(2 * LAYERS):
            x = m.linear(x).unsqueeze(0).sin()[0] * x
        m.steps.add_(1)
        return x

    model = Module(forward, linear=torch.nn.Linear(4, 4), steps=torch.ones(1))
    shapes = (({0: torch.export.Dim("rows", max=9)},),)
    program = torch.export.export(model, (torch.ones(3, 4),), dynamic_shapes=shapes)
    return lambda: program.run_decompositions({})


def thrice_replayed(program):
    for _ in range(3):
        TorchPass()(program.graph_module)


def strict_export():
    shapes = [{0: torch.export.Dim("rows", max=9)}]
    model, inputs = torch.nn.Linear(4, 4), (torch.ones(3, 4),)
    return lambda: torch.export.export(model, inputs, dynamic_shapes=shapes, strict=True)


def vulkan_searches():
    from executorch.backends.vulkan import patterns

    module = to_edge(workloads.depth(1)).exported_program().graph_module
    return lambda: [patterns.get_all_fusable_subgraphs(module) for _ in range(4)]


def dynamic_passes():
    edge = to_edge(PROGRAMS["dynamic_shapes"]())
    return lambda: [edge.transform([ExportPass()]) for _ in range(LAYERS)]


AFFINE = "torchao.quantization.quant_primitives:_quantize_affine_no_dtype_cast"
CONSTRAINTS = "executorch.exir._program_utils:_get_updated_range_constraints.<locals>.get_shape_env"
TOSA_MUL = "executorch.backends.arm.tosa.dialect.ops.binary_elementwise:MUL"
FAKE_DISPATCH = "torch._subclasses.fake_tensor:FakeTensorMode._cached_dispatch_impl"
PATTERN_EXPORT = "torchao.quantization.pt2e.utils:_get_aten_graph_module_for_pattern"
PATTERN_SEARCH = "torch.fx.passes.utils.matcher_utils:SubgraphMatcher.match"
FUNCTIONALIZED = (
    "torch._subclasses.functional_tensor:FunctionalTensorMode._sync_view_replay_annotations"
)

GAINS = [
    ("affine_results fake_results", on_a_decoder(thrice_replayed), AFFINE, 4),
    ("arm_stack_traces", arm_nodes, "traceback:StackSummary.format_frame_summary", 2),
    ("fake_results", calls_with_a_constant, FAKE_DISPATCH, 30),
    ("fake_results", on_a_decoder(thrice_replayed), FAKE_DISPATCH, 400),
    ("guard_code", strict_export, "torch._dynamo.guards:PyExprCSEPass.ExprCounter.visit", 0),
    ("range_constraints", dynamic_passes, CONSTRAINTS, 2),
    (
        "vulkan_patterns",
        vulkan_searches,
        "executorch.backends.vulkan.patterns.rope:get_rope_graphs",
        1,
    ),
    ("decomposition_setup", decomposition, "torch._ops:OperatorBase.py_impl", 2_000),
    ("decomposition_trace", decomposition, FUNCTIONALIZED, 4),
    ("delegate_results", delegate_replays, "torch.export:ExportedProgram.module", 1),
    ("fake_results", replays, FAKE_DISPATCH, 6),
    ("graph_building", graph_copy, "torch.utils._pytree:tree_is_leaf", 0),
    ("lazy_code", replays, "recompile", 0),
    ("provenance", replays, "executorch.exir.dialects.edge._ops:EdgeOpOverload.__repr__", 3),
    ("quantizer_patterns", annotation, PATTERN_EXPORT, 0),
    ("replay", replays, "torch.fx.proxy:TracerBase.create_proxy", 0),
    ("tosa_results fake_results", tosa_calls, TOSA_MUL, 1),
    ("xnnpack_patterns", attention_search, PATTERN_SEARCH, 0),
]


@pytest.mark.parametrize(("name", "build", "counter", "budget"), GAINS, ids=[g[0] for g in GAINS])
def test_gain(name, build, counter, budget):
    run = build()
    with oracle.no_trace_log():
        with count_calls(counter) as stock:
            run()
        assert stock[counter] > 3 * budget
        with fastpasses.enabled(only=name.split()), max_calls(counter, budget):
            assert {fastpasses.status()[each].state for each in name.split()} == {"on"}
            run()


def test_a_name_is_searched_once():
    copy_graph = graph_copy()
    with fastpasses.enabled(only=["graph_building"]):
        copy_graph()
        first = torch.fx.graph._name_regex.match.cache_info()
        copy_graph()
        second = torch.fx.graph._name_regex.match.cache_info()
    assert second.misses == first.misses and second.hits >= first.hits + LAYERS


def test_histogram_search():
    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            return func(*args, **(kwargs or {}))

    observer = HistogramObserver()
    observer(torch.arange(8.0) ** 2)
    with count_calls(Watch.__torch_function__) as stock, Watch():
        observer.calculate_qparams()
    assert stock[Watch.__torch_function__] > 50_000
    budget = max_calls(Watch.__torch_function__, 1_000)
    with fastpasses.enabled(only=["histogram_search"]), budget, Watch():
        observer.calculate_qparams()


def test_garbage_collection():
    def collections():
        before = gc.get_stats()[0]["collections"]
        kept = [[] for _ in range(100_000)]
        del kept
        return gc.get_stats()[0]["collections"] - before

    thresholds = gc.get_threshold()
    assert collections() > 30
    with fastpasses.enabled(only=["garbage_collection"]):
        assert collections() <= 3
    assert gc.get_threshold() == thresholds


def test_frame_stack():
    """At some depth each call starts a block of frames, and a new block costs a page fault."""

    def descend(depth):
        for _ in range(1_000 if depth else 0):
            descend(0)
        return depth and descend(depth - 1)

    def faults():
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        interpreter.run()
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

    graph = torch.fx.Graph()
    graph.output(graph.call_function(descend, (600,)))
    interpreter = torch.fx.Interpreter(torch.nn.Module(), graph=graph)
    assert faults() > 1_000
    with oracle.only("frame_stack"):
        assert faults() < 300


def test_permute_regions():
    visits = calls_of("visit", regions_between_permutes)
    with oracle.only("permute_regions"):
        assert calls_of("visit", regions_between_permutes) < visits


def test_symbolic_calls_in_a_graph_that_mutates_are_repeated():
    """Before torch 2.15 the tracer sees sums in every call, so only the first run is saved."""
    run = repeated_layers()
    with count_calls(FUNCTIONALIZED) as stock:
        run()
    assert stock[FUNCTIONALIZED] > 200
    budget = 115 if torch.__version__ < "2.15" else 25
    with oracle.only("decomposition_trace"), max_calls(FUNCTIONALIZED, budget):
        run()
