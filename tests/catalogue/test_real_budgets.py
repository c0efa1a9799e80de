"""Budgets, growth and the survey on real passes."""

from contextlib import nullcontext
from importlib.metadata import version

import pytest
import torch
from executorch.backends.arm._passes import RemovePermutesAroundElementwiseTosaOps
from executorch.backends.arm.tosa.specification import TosaLoweringContext, TosaSpecification
from executorch.backends.transforms.utils import is_param_node
from executorch.exir import to_edge
from executorch.exir.pass_base import ExportPass

import fastpasses
from pytest_lowerbudget import (
    BudgetExceeded,
    MeasurementError,
    assert_no_worse,
    assert_scaling,
    max_calls,
    survey,
    workloads,
)

HAS_THE_FAULT = version("executorch").startswith("1.4.")


class PermutedAdds(torch.nn.Module):
    def __init__(self, n):
        super().__init__()
        self.terms = torch.nn.ParameterList(torch.ones(1, 3, 4, 2) for _ in range(n))

    def forward(self, x):
        x = x.permute(0, 2, 3, 1)
        for term in self.terms:
            x = x + term
        return x.permute(0, 3, 1, 2)


def permute_pass(n=8):
    program = torch.export.export(PermutedAdds(n), (torch.ones(1, 2, 3, 4),))
    program = to_edge(program).exported_program()

    def run():
        with TosaLoweringContext(TosaSpecification.create_from_string("TOSA-1.0+FP")):
            assert RemovePermutesAroundElementwiseTosaOps(program)(program.graph_module).modified

    return run


@pytest.mark.parametrize("fast", [False, True])
def test_one_budget_on_arms_permute_pass(fast):
    blamed = r"called \d+ times within .*\n.*in RemovePermutes.*\n.*tosa_ops.py:\d+ _is_constant"
    fails = HAS_THE_FAULT and not fast
    with (
        pytest.raises(BudgetExceeded, match=blamed) if fails else nullcontext(),
        fastpasses.enabled() if fast else nullcontext(),
        max_calls("is_param_node", 1, within=RemovePermutesAroundElementwiseTosaOps),
    ):
        permute_pass()()


@pytest.mark.fastpasses
def test_no_worse_holds_stock_to_fastpasses_even_where_that_is_on():
    build = workloads.run_pass(ExportPass, workloads.depth, edge=False)
    assert_no_worse(lambda: build(2), "retrace")
    with pytest.raises(BudgetExceeded, match="under fastpasses it is 0"):
        assert_no_worse(lambda: build(2), "recompile")


def test_a_plain_retrace_is_linear_by_counters_and_by_survey():
    build = workloads.run_pass(ExportPass, workloads.depth, edge=False)
    assert_scaling(build, {"retrace.work": "O(n)"}, retrace="O(1)", sizes=(2, 4, 8, 16))
    assert survey(build) == []


def test_the_survey_finds_real_faults_with_no_hint():
    class Ask(ExportPass):
        def __init__(self, program):
            self.program = program

        def call(self, graph_module):
            return [is_param_node(self.program, node) for node in graph_module.graph.nodes]

    def build(n):
        program = workloads.parameters(n)
        return lambda: (Ask(program)(program.graph_module), program.module())

    found = {f.target.partition(":")[2]: f for f in survey(build, sizes=(2, 4, 8, 16))}
    scan = found["ExportGraphSignature.inputs_to_parameters"]
    assert (scan.growth, scan.in_pass) == ("O(n^2)", "Ask")
    assert scan.caller == "torch._export.utils:is_param"
    assert "torch.export.unflatten:_is_call_name" in found["_assign_attr"].helpers


@pytest.mark.parametrize(
    "workload",
    [
        getattr(workloads, name)
        for name in workloads.__all__
        if name not in ("lowering", "run_pass")
    ],
)
def test_each_workload_grows_evenly_and_leaves_the_seed_alone(workload):
    state = torch.get_rng_state()
    one, two, three = (len(workload(n).graph.nodes) for n in (1, 2, 3))
    assert three - two == two - one > 0
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.fastpasses
@pytest.mark.parametrize("backend", ["xnnpack", "tosa"])
def test_the_partitions_workload_makes_that_many(backend):
    delegate = {"xnnpack": b"XnnpackBackend", "tosa": b"TOSABackend"}[backend]
    assert workloads.lowering(workloads.partitions, backend)(3)().count(delegate) == 3


@pytest.mark.fastpasses
def test_a_workload_lowers_to_tosa_in_int8():
    with max_calls("assert_and_get_unique_device", 3, at_least=1):
        assert b"TOSABackend" in workloads.lowering(workloads.parameters, "tosa-int8")(1)()


def test_a_misspelt_backend_is_an_error():
    with pytest.raises(MeasurementError, match="Did you mean 'xnnpack'"):
        workloads.lowering(workloads.depth, "xnpack")
