"""Unwrap tensor subclasses into the caller's list, as pytorch/pytorch#138498 did."""

import pytest
import torch
from torch.testing._internal.two_tensor import TwoTensor

from fastpasses import get_plain_tensors
from pytest_lowerbudget import BudgetExceeded

over_budget = pytest.mark.xfail(raises=BudgetExceeded, strict=True)


def unwrap_slowly(tensor):
    """Builds a list for each tensor, and takes each subclass apart again for an assert."""
    if not hasattr(tensor, "__tensor_flatten__"):
        return [tensor]
    names, _ = tensor.__tensor_flatten__()
    plain = [leaf for name in names for leaf in unwrap_slowly(getattr(tensor, name))]
    assert len(plain) >= len(tensor.__tensor_flatten__()[0])
    return plain


@pytest.fixture
def nested():
    """Three subclass instances around four plain tensors."""
    return TwoTensor(*(TwoTensor(torch.rand(2), torch.rand(2)) for _ in range(2)))


@pytest.mark.max_calls("subclass_unwrap", 3, at_least=3)
@pytest.mark.parametrize(
    "unwrap", [pytest.param(unwrap_slowly, marks=over_budget), get_plain_tensors]
)
def test_each_instance_is_taken_apart_once(unwrap, nested):
    unwrap(nested)


def test_same_result(nested):
    assert [*map(id, unwrap_slowly(nested))] == [*map(id, get_plain_tensors(nested))]
