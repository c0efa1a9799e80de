"""Find the device once and pass it down, as pytorch/pytorch#159901 did for PT2E.

Each look-up visits every tensor of the model, so one for each node is quadratic.
"""

import pytest
import torch

from fastpasses import unique_device
from pytest_lowerbudget import BudgetExceeded, workloads

over_budget = pytest.mark.xfail(raises=BudgetExceeded, strict=True)


def linears(model):
    return model.graph.find_nodes(op="call_function", target=torch.ops.aten.linear.default)


def add_ranges_slowly(model):
    for node in linears(model):
        model.register_buffer(f"{node.name}_range", torch.zeros(2, device=unique_device(model)))
    return model


def add_ranges(model):
    device = unique_device(model)
    for node in linears(model):
        model.register_buffer(f"{node.name}_range", torch.zeros(2, device=device))
    return model


@pytest.mark.max_calls("assert_and_get_unique_device", 1, at_least=1)
@pytest.mark.parametrize("add", [pytest.param(add_ranges_slowly, marks=over_budget), add_ranges])
def test_one_scan(add):
    add(workloads.parameters(8).module())


def test_same_result():
    slow, fast = (add(workloads.parameters(3).module()) for add in (add_ranges_slowly, add_ranges))
    torch.testing.assert_close(slow.state_dict(), fast.state_dict(), rtol=0, atol=0)
