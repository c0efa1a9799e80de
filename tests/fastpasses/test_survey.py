"""With all optimizations on, nothing in a whole lowering may outgrow the graph without a reason."""

import pytest

import fastpasses
from pytest_lowerbudget import assert_survey, workloads
from tests.marks import for_release

ACCEPTED = {
    "executorch.exir.memory_planning:greedy": "it sorts the tensors: O(n log n)",
    "fastpasses._scaling.partition.bits:UnionTree.*": "a segment tree: O(n log n) in all",
    "fastpasses._scaling.partition.order:BreadthFirstSorter.*": (
        "before ExecuTorch 1.6, the sort after each partition can move every node"
    ),
    "torch.fx.graph:_Namespace.create_name": (
        "before ExecuTorch 1.6, that sort also sets back the numbering of new nodes"
    ),
    "torch.fx._symbolic_trace:Tracer.create_arg": (
        "a replay looks for each delegate among those before it: one step per pair, beside "
        "thousands for emitting one"
    ),
}


@pytest.mark.parametrize(
    ("workload", "backend"),
    [
        (workloads.partitions, "xnnpack"),
        *for_release(
            (workloads.fan_out, "portable"),
            (workloads.parameters, "xnnpack-int8"),
            (workloads.constants, "tosa"),
        ),
    ],
)
def test_lowering_has_no_unexplained_growth(workload, backend):
    with fastpasses.enabled():
        assert_survey(workloads.lowering(workload, backend), sizes=(2, 3, 4, 5), accept=ACCEPTED)
