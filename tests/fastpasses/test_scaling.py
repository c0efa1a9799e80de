"""Each fix is pinned by a bound that stock breaks and that the optimization alone meets."""

import copy
from functools import cache, partial, reduce

import pytest
import torch
from executorch.backends.arm import _passes as arm
from executorch.backends.arm.tosa.specification import TosaLoweringContext, TosaSpecification
from executorch.backends.transforms import utils
from executorch.exir import lowered_backend_module, passes, to_edge
from executorch.exir.backend.backend_api import MethodProgramsPartitionerSpec, to_backend
from executorch.exir.backend.canonical_partitioners.group_partitioner import GroupBasedPartitioner
from executorch.exir.dialects._ops import ops
from executorch.exir.memory_planning import MemoryPlanningAlgorithmSuite
from executorch.exir.passes import replace_view_copy_with_view_pass as views
from executorch.exir.passes.spec_prop_pass import SpecPropPass
from executorch.exir.tensor import TensorSpec
from torch.export.graph_signature import InputKind
from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner
from torchao.quantization.pt2e import utils as pt2e_utils
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e

from benchmarks.partitioning import ALL_BUT_SIN, chain
from fastpasses._verify.trials._linears import prepared
from fastpasses._verify.trials._models import Module
from fastpasses._verify.trials._tangles import Tagging
from pytest_lowerbudget import BudgetExceeded, assert_scaling, assert_survey, survey, workloads
from tests.fastpasses.oracle import only

SIZES = (2, 4, 8, 16)
aten, edge = torch.ops.aten, ops.edge.aten
parameters = cache(workloads.parameters)
constants = cache(workloads.constants)


def assert_fixes(names, build, counter):
    """A fix may bring ``counter`` to zero. A count of new nodes then shows that something ran."""
    with only(), pytest.raises(BudgetExceeded):
        assert_scaling(build, {counter: "O(n)"}, sizes=SIZES)
    with only(*names):
        assert_scaling(build, {counter: "O(n)", "torch.fx.node:Node.__init__": "O(n)"}, sizes=SIZES)


def assert_fixes_loops(names, build, faults, *, sizes=SIZES, accept=()):
    with only():
        found = survey(build, sizes=sizes)
    blamed = " ".join(name for finding in found for name in (finding.target, *finding.helpers))
    assert [fault for fault in faults if fault not in blamed] == []
    with only(*names):
        assert_survey(build, sizes=sizes, accept=accept)


@pytest.mark.parametrize(
    ("name", "cls", "fault"),
    [
        ("capability_partitioner", CapabilityBasedPartitioner, "propose_partitions"),
        ("group_partitioner", GroupBasedPartitioner, "_can_merge_partitions"),
    ],
)
def test_partitioners(name, cls, fault):
    def build(n):
        module = chain(6 * n, period=6)
        return lambda: cls(module, ALL_BUT_SIN, True).propose_partitions()

    accept = {"fastpasses._scaling.partition.bits:UnionTree.*": "a segment tree: O(n log n) in all"}
    assert_fixes_loops([name], build, [fault], accept=accept)


@cache
def edge_parameters(n):
    return to_edge(parameters(n)).exported_program()


def all_methods(program, partitioner):
    return to_backend(MethodProgramsPartitionerSpec({"f": program}, {"f": partitioner}))


@pytest.mark.parametrize("lower", [all_methods, to_backend], ids=["methods", "one"])
def test_delegation(lower):
    def linears(module):
        found = module.graph.find_nodes(op="call_function", target=edge.addmm.default)
        return [[node.args[2], node] for node in found]

    def build(n):
        return partial(lower, edge_parameters(n), Tagging(linears))

    accept = {}
    if not hasattr(lowered_backend_module, "_stable_topological_sort_in_place"):
        accept["*:BreadthFirstSorter.*"] = "before 1.6, each partition can move every node"
    faults = [
        "_get_node_list_with_same_tag",
        "create_submodule_from_nodes",
        "bfs_find_cycle",
        "insert_subgm",
        "_get_new_signature",
        "generate_debug_handle",
        "get_lowered_module_name",
        "_unsafe_adjust_original_program",
    ]
    names = ["delegation", "signature_lookups"]
    assert_fixes_loops(names, build, faults, sizes=(2, 4, 6, 8), accept=accept)


@pytest.mark.skipif(not hasattr(views, "is_copy_to_view_safe"), reason="it came with 1.6")
def test_view_replacement():
    def build(n):
        module = to_edge(torch.export.export(viewing(n), (torch.ones(4),))).exported_program()
        module = SpecPropPass()(module.graph_module).graph_module
        return lambda: views.ReplaceViewCopyWithViewPass()(module)

    def viewing(n):
        return Module(lambda m, x: reduce(lambda y, _: y.view(-1, 2).sin(), range(n), x))

    assert_fixes_loops(["view_replacement"], build, ["is_copy_to_view_safe"])


def test_signature_lookups():
    def build(n):
        program = copy.copy(parameters(n))
        program._graph_signature = copy.deepcopy(program.graph_signature)
        return lambda: [utils.is_param_node(program, node) for node in program.graph.nodes]

    assert_fixes(["signature_lookups"], build, "signature_scan.work")


def test_constant_placeholders():
    def replace_all(program):
        graph = program.graph
        for old in graph.find_nodes(op="placeholder")[:-1]:
            with graph.inserting_before(old):
                arguments = f"new_{old.name}", InputKind.PARAMETER, utils.get_param(program, old)
                new = utils.create_constant_placeholder(program, graph, *arguments)
            old.replace_all_uses_with(new)
            utils.delete_constant_placeholder(program, old)

    def build(n):
        return partial(replace_all, copy.deepcopy(parameters(n)))

    faults = ["create_constant_placeholder", "delete_constant_placeholder", "inputs_to_parameters"]
    assert_fixes_loops(["constant_placeholders", "signature_lookups"], build, faults)


def test_unused_parameters():
    def build(n):
        program = copy.deepcopy(parameters(n))
        for node in program.graph.find_nodes(op="call_function", target=aten.linear.default):
            node.update_arg(1, node.args[0])
        return lambda: passes.remove_unused_parameters_pass(program)

    assert_fixes_loops(["unused_parameters"], build, ["remove_unused_parameters_pass"])


def test_names_of_observers():
    def build(n):
        return partial(prepared, parameters(n).module())

    assert_fixes(["attribute_names"], build, "torch.nn.modules.module:Module.__getattr__")


def test_names_of_quantization_buffers():
    def build(n):
        return partial(convert_pt2e, prepared(parameters(n).module()), fold_quantize=False)

    assert_fixes(["attribute_names"], build, "torch.nn.modules.module:Module.__getattr__")


def test_sibling_modules():
    counter = "torch.export.unflatten:_is_call_name"
    assert_fixes(["sibling_modules"], lambda n: parameters(n).module, counter)


def test_memory_planning():
    def build(n):
        specs = [TensorSpec(torch.float32, torch.Size([size])) for size in [8, 4, 2] * 2 * n]
        for i, spec in enumerate(specs):  # Each smallest one fits on top of the one before it.
            spec.lifetime = [i - (i % 3 == 2)] * 2
        module = torch.fx.GraphModule(torch.nn.Module(), torch.fx.Graph())
        return lambda: MemoryPlanningAlgorithmSuite()(4, specs, module, None, 0)

    accept = {"executorch.exir.memory_planning:greedy": "it sorts the tensors: O(n log n)"}
    faults = ["_does_not_overlap", "_find_max_overlapping_allocations_offset"]
    assert_fixes_loops(["memory_planning"], build, faults, sizes=(*SIZES, 32, 64), accept=accept)


def test_batch_norm_folding():
    def build(n):
        return partial(pt2e_utils._fuse_conv_bn_, constants(n).module())

    assert_fixes(["batch_norm_folding"], build, "torch.fx.node:Node.is_impure")


def edge_module(n, layer):
    """A graph of n times ``layer(call, x, weight)``, in which every value is 2 by 2."""
    graph = torch.fx.Graph()
    with torch._subclasses.FakeTensorMode():
        value = torch.empty(2, 2)

    def typed(node):
        node.meta["val"] = value
        return node

    x, weight = typed(graph.placeholder("x")), typed(graph.placeholder("y"))
    for _ in range(n):
        x = layer(lambda target, *args: typed(graph.call_function(target, args)), x, weight)
    graph.output((x,))
    return torch.fx.GraphModule(torch.nn.Module(), graph)


def test_arm_decompositions():
    def build(n):
        module = edge_module(n, lambda call, x, weight: call(edge.linear.default, x, weight))
        return partial(arm.DecomposeLinearPass(), module)

    with TosaLoweringContext(TosaSpecification.create_from_string("TOSA-1.0+FP")):
        assert_fixes_loops(["arm_decompositions"], build, ["eliminate_dead_code", "lint"])


def test_permute_regions():
    def residual(call, x, y):
        return call(edge.add.Tensor, call(edge.permute_copy.default, y, [1, 0]), x)

    def build(n):
        module = edge_module(n, residual)
        return partial(arm.RemovePermutesAroundElementwiseTosaOps(parameters(2)), module)

    counter = (
        "executorch.backends.transforms.remove_permutes_around_elementwise_ops:"
        "RemovePermutesAroundElementwiseOps.is_node_permutable"
    )
    with TosaLoweringContext(TosaSpecification.create_from_string("TOSA-1.0+FP")):
        assert_fixes(["permute_regions"], build, counter)


def test_dead_code():
    def build(n):
        return workloads.depth(n).graph.eliminate_dead_code

    bounds = {"torch.fx.node:Node.is_impure": "O(1)"}
    with only(), pytest.raises(BudgetExceeded):
        assert_scaling(build, bounds, sizes=SIZES)
    with only("dead_code"):
        assert_scaling(build, bounds, sizes=SIZES)
