"""Retrace no graph with nothing for the pass, as pytorch/executorch#21138 did for Arm."""

import pytest
import torch
from executorch.exir.pass_base import ExportPass

from fastpasses import TargetedPass
from pytest_lowerbudget import BudgetExceeded, workloads

over_budget = pytest.mark.xfail(raises=BudgetExceeded, strict=True)
aten = torch.ops.aten


class SlowReluToClamp(ExportPass):
    def call_operator(self, op, args, kwargs, meta):
        if op is aten.relu.default:
            op, args = aten.clamp.default, (args[0], 0.0)
        return super().call_operator(op, args, kwargs, meta)


class ReluToClamp(TargetedPass, SlowReluToClamp):
    targets = (aten.relu.default,)


@pytest.mark.max_calls("retrace", 0, within=SlowReluToClamp)
@pytest.mark.parametrize("rewrite", [pytest.param(SlowReluToClamp, marks=over_budget), ReluToClamp])
def test_a_graph_with_no_relu_is_not_retraced(rewrite):
    rewrite()(workloads.depth(8).graph_module)


@pytest.mark.parametrize("workload", [workloads.depth, workloads.parameters])
def test_same_result(workload):
    slow, fast = (
        [node.target for node in rewrite()(workload(3).graph_module).graph_module.graph.nodes]
        for rewrite in (SlowReluToClamp, ReluToClamp)
    )
    assert slow == fast
    assert aten.relu.default not in fast
