"""The oracle fails where it should."""

import os
import warnings

import pytest
import torch

import fastpasses
from fastpasses._verify.trials import lowerings
from tests.fastpasses.oracle import assert_same


def works():
    torch.fx.Graph().placeholder("x")
    return fastpasses.status()["graph_building"].state == "on"


def traces():
    torch.fx.symbolic_trace(torch.nn.ReLU())


once = iter([True])


@pytest.mark.parametrize(
    ("run", "complaint"),
    [
        (works, "result differs"),
        (lambda: [works(), {}["key"]], "KeyError"),
        (lambda: None, "never did its work"),
        (lambda: works() and next(once, False), "result differs"),
        (lambda: [works() and torch.rand(1), None][1], "the random numbers that follow"),
        (lambda: [works() and traces(), lowerings.a_traced_submodule()][1], r"the \.pte differs"),
        (lambda: [works() and warnings.warn("odd", stacklevel=1), None][1], "the warnings"),
        (lambda: works() and os._exit(3), "exit code 3"),
    ],
)
def test_it_fails(run, complaint):
    with pytest.raises(AssertionError, match=complaint):
        assert_same(run, "graph_building")


def test_a_serial_number_counts_only_in_a_pte():
    def run():
        if works():
            traces()
        return torch.fx.symbolic_trace(torch.nn.ReLU()).forward.__code__.co_filename

    assert assert_same(run, "graph_building").value.startswith("<eval_with_key>.")


def test_an_expected_error_must_come():
    with pytest.raises(AssertionError, match="no error"):
        assert_same(lambda: works() and None, "graph_building", raises="KeyError")
