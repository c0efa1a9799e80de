"""Index the parameters once per call(), as pytorch/executorch#22164 did for an Arm pass.

Each ``is_param_node`` rebuilds mappings over all of the program's inputs.
"""

import pytest
from executorch.backends.transforms.utils import is_param_node
from executorch.exir.pass_base import ExportPass, PassResult

from fastpasses import ParamIndex
from pytest_lowerbudget import BudgetExceeded, assert_scaling, workloads

over_budget = pytest.mark.xfail(raises=BudgetExceeded, strict=True)


class SlowTagWeights(ExportPass):
    def __init__(self, program):
        super().__init__()
        self.program = program

    def call(self, graph_module):
        for node in graph_module.graph.nodes:
            node.meta["is_weight"] = is_param_node(self.program, node)
        return PassResult(graph_module, False)


class TagWeights(SlowTagWeights):
    def call(self, graph_module):
        weights = ParamIndex(self.program)
        for node in graph_module.graph.nodes:
            node.meta["is_weight"] = node in weights
        return PassResult(graph_module, False)


both = pytest.mark.parametrize("tag", [pytest.param(SlowTagWeights, marks=over_budget), TagWeights])


def tags(tag):
    program = workloads.parameters(6)
    return [
        n.meta["is_weight"] for n in tag(program)(program.graph_module).graph_module.graph.nodes
    ]


@both
@pytest.mark.max_calls("is_param_node", 0)
def test_no_lookup_per_node(tag):
    tags(tag)


@both
def test_the_work_is_linear(tag):
    build = workloads.run_pass(tag, workloads.parameters, edge=False)
    assert_scaling(build, {"signature_scan.work": "O(nodes)"}, sizes=(2, 4, 8, 16))


def test_same_result():
    assert tags(SlowTagWeights) == tags(TagWeights)
    assert sum(tags(TagWeights)) == 12
