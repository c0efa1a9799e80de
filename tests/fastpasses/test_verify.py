"""`verify` compares a lowering both ways and names the optimization at fault."""

import itertools
import warnings

import pytest
import torch

import fastpasses
from fastpasses._verify.trials import lowerings
from fastpasses._verify.trials._models import Module


def is_on(*names):
    return all(fastpasses.status()[name].state == "on" for name in names)


def test_a_real_lowering_passes():
    def lower():
        model = Module(lambda m, x: m.linear(x), linear=torch.nn.Linear(2, 2))  # Random weights.
        return lowerings.lower(torch.export.export(model, (torch.randn(1, 2),)))

    assert {"replay", "lazy_code"} <= set(fastpasses.verify(lower))


@pytest.mark.parametrize("culprits", [("replay",), ("lazy_code", "provenance")])
def test_it_names_the_optimizations_that_make_the_difference(culprits):
    with pytest.raises(AssertionError, match=rf"skip=\['{culprits[0]}'\]") as raised:
        fastpasses.verify(lambda: b"odd" if is_on(*culprits) else b"even")
    assert raised.value.optimizations == culprits
    assert "the .pte" in str(raised.value)


def test_a_skipped_optimization_is_not_tried():
    assert "replay" not in fastpasses.verify(lambda: bytes(is_on("replay")), skip=["replay"])


def test_a_warning_or_an_error_on_one_side_is_a_difference():
    def warns():
        if is_on("replay"):
            warnings.warn("careful", stacklevel=1)
        return b""

    with pytest.raises(AssertionError, match=r"(?s)replay changed.*the warnings.*careful"):
        fastpasses.verify(warns)
    with pytest.raises(AssertionError, match=r"(?s)replay changed.*ZeroDivisionError"):
        fastpasses.verify(lambda: bytes(1 // (not is_on("replay"))))


def test_the_stock_side_is_stock_inside_a_block_too():
    with fastpasses.enabled(), pytest.raises(AssertionError, match="replay changed"):
        fastpasses.verify(lambda: bytes(is_on("replay")), only=["replay"])


def test_a_lowering_that_fails_both_ways_raises_its_own_error():
    with pytest.raises(KeyError, match="missing"):
        fastpasses.verify(lambda: {}["missing"])


def test_no_optimization_is_blamed_for_a_lowering_that_never_repeats():
    serial = itertools.count()
    with pytest.raises(ValueError, match="not repeatable"):
        fastpasses.verify(lambda: bytes(next(serial)))


def test_bad_arguments():
    with pytest.raises(TypeError, match="takes a function"):
        fastpasses.verify(b"pte")
    with pytest.raises(TypeError, match="it returned NoneType"):
        fastpasses.verify(lambda: None)
    with pytest.raises(ValueError, match="Did you mean 'replay'"):
        fastpasses.verify(lambda: b"", only=["reply"])


def test_the_serial_numbers_in_stack_traces_are_compared():
    def one_more_recompile():
        if is_on("replay"):
            torch.fx.symbolic_trace(torch.nn.ReLU())
        return lowerings.a_traced_submodule()

    assert b"<eval_with_key>." in lowerings.a_traced_submodule().buffer
    assert fastpasses.verify(lowerings.a_traced_submodule, only=["lazy_code"]) == ("lazy_code",)
    with pytest.raises(AssertionError, match=r"(?s)replay changed.*the \.pte"):
        fastpasses.verify(one_more_recompile, only=["replay"])
