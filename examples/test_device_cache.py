"""Remember the device where it can't be passed down, as pytorch/ao#2983 did with functools.cache.

That cache outlives ``model.to(...)`` and keeps every model alive. fastpasses remembers the answer
only while one prepare or convert runs.
"""

import sys

import pytest
import torch
import torchao.utils
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import (
    XNNPACKQuantizer,
    get_symmetric_quantization_config,
)
from torchao.quantization.pt2e import prepare
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from fastpasses import enabled, unique_device
from pytest_lowerbudget import BudgetExceeded, workloads

over_budget = pytest.mark.xfail(raises=BudgetExceeded, strict=True)


def quantize():
    program = workloads.parameters(6)
    config = get_symmetric_quantization_config(is_per_channel=True, is_dynamic=True)
    quantizer = XNNPACKQuantizer().set_operator_type(torch.ops.aten.linear.default, config)
    prepared = prepare_pt2e(program.module(), quantizer)
    prepared(*program.example_inputs[0])
    return convert_pt2e(prepared)


def with_a_scan_for_each_observer():
    """Hands no device down, and remembers none."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(prepare, "_assert_and_get_unique_device", lambda model: None)
        patch.setattr(
            sys.modules["torch.ao.quantization.fx.prepare"],
            "assert_and_get_unique_device",
            unique_device,
        )
        return quantize()


def with_fastpasses():
    with enabled():
        return quantize()


@pytest.mark.max_calls("assert_and_get_unique_device", 3, at_least=1)
@pytest.mark.parametrize(
    "run", [pytest.param(with_a_scan_for_each_observer, marks=over_budget), with_fastpasses]
)
def test_a_few_scans(run):
    run()


def test_same_result():
    slow, fast = with_a_scan_for_each_observer(), with_fastpasses()
    assert slow.code == fast.code
    torch.testing.assert_close(slow.state_dict(), fast.state_dict(), rtol=0, atol=0)


@pytest.mark.fastpasses
def test_the_answer_follows_the_model():
    model = torch.nn.Linear(2, 2)
    assert torchao.utils._assert_and_get_unique_device(model).type == "cpu"
    assert torchao.utils._assert_and_get_unique_device(model.to("meta")).type == "meta"
