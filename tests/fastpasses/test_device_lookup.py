import gc
import weakref

import pytest
import torch
import torchao.utils
from torch.ao.quantization.fx import utils as fx_utils
from torchao.quantization.pt2e import quantize_pt2e
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

import fastpasses
from fastpasses._scaling.quantize import stages
from fastpasses._verify.trials._linears import LinearQuantizer, captured, prepared
from tests.fastpasses.oracle import assert_same
from tests.profiled import calls_of

ONLY = ["device_lookup"]
LOOK_UPS = [
    (torchao.utils, "_assert_and_get_unique_device"),
    (fx_utils, "assert_and_get_unique_device"),
]


def quantize(model):
    return convert_pt2e(prepared(model))


@pytest.mark.parametrize(("owner", "name"), LOOK_UPS)
def test_the_answer_follows_the_model(owner, name):
    def after_moving():
        model = torch.nn.Linear(2, 2)
        getattr(owner, name)(model)
        return getattr(owner, name)(model.to("meta")).type

    assert after_moving() == "cpu"
    with fastpasses.enabled(only=ONLY):
        assert after_moving() == "meta"
        getattr(owner, name).cache_clear()
    assert getattr(owner, name).cache_info().currsize == 0


def test_prepare_gets_stocks_answer_for_a_model_that_has_moved():
    def run():
        model = captured(2)
        fx_utils.assert_and_get_unique_device(model)
        model = prepare_pt2e(model.to("meta"), LinearQuantizer())
        return {name: str(tensor.device) for name, tensor in model.state_dict().items()}

    assert set(assert_same(run, *ONLY).value.values()) == {"cpu", "meta"}


def test_several_devices_are_still_refused():
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2, device="meta"))
    with fastpasses.enabled(only=ONLY), pytest.raises(AssertionError, match="single-device"):
        torchao.utils._assert_and_get_unique_device(model)


def test_scans_do_not_grow_with_the_model():
    small, large = captured(2), captured(6)
    with fastpasses.enabled(only=ONLY):
        scans = [
            calls_of("_assert_and_get_unique_device", lambda model=model: quantize(model))
            for model in (small, large)
        ]
    assert 0 < scans[0] == scans[1]


def test_same_model_and_none_kept_alive():
    def run():
        torch.manual_seed(0)
        model = captured(2)
        converted = quantize(model)
        result, reference = (converted.code, dict(converted.state_dict())), weakref.ref(model)
        del model, converted
        gc.collect()
        return *result, reference() is not None

    code, state, kept = run()
    with fastpasses.enabled(only=ONLY):
        fast_code, fast_state, fast_kept = run()
    assert fast_code == code
    torch.testing.assert_close(fast_state, state, rtol=0, atol=0)
    assert (kept, fast_kept) == (True, False)


def test_stays_on_when_an_optimization_that_shares_its_patches_goes():
    model = captured(2)
    with fastpasses.enabled(only=ONLY):
        alone = calls_of("_assert_and_get_unique_device", lambda: quantize(model))
    model = captured(2)
    with fastpasses.enabled(only=[*ONLY, "attribute_names"]), fastpasses.enabled(only=ONLY):
        assert calls_of("_assert_and_get_unique_device", lambda: quantize(model)) == alone
        assert stages.PATCHES[0].installed is quantize_pt2e.prepare
    assert stages.PATCHES[0].stock is quantize_pt2e.prepare
