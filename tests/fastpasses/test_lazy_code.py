"""Code that was put off is the code of the graph as it was, however it is reached."""

import functools
import gc
import operator
import sys
from unittest import mock

import pytest
import torch
from executorch import exir  # noqa: F401  The optimization starts with this module.
from torch.fx import symbolic_trace

import fastpasses
from fastpasses._verify.trials._graphs import or_refusal
from pytest_lowerbudget import count_calls
from tests.fastpasses import oracle


def traced():
    return symbolic_trace(lambda x: x + 2)


def edit(module):
    list(module.graph.nodes)[1].target = operator.mul


def test_what_recompile_returns_is_of_that_moment():
    def run():
        module = traced()
        first = module.recompile()
        edit(module)
        return module.recompile().src, first.src

    oracle.assert_same(run, "lazy_code")


def test_nothing_is_pending_after_the_block():
    with fastpasses.enabled(only=["lazy_code"]):
        module = traced()
        assert "_code" not in vars(module)
        edit(module)
    stock = traced()
    assert vars(module).keys() == vars(stock).keys()
    assert vars(type(module)).keys() == vars(type(stock)).keys()
    assert module.code == stock.code


def test_a_module_that_has_lost_its_graph_still_gets_its_code():
    with oracle.only("lazy_code"):
        module = traced()
        del module._graph
    assert module._code == traced().code


@pytest.mark.parametrize("is_heap_larger", [True, False])
def test_modules_that_died_old_get_code_or_a_full_collection_whichever_is_cheaper(is_heap_larger):
    def full_collections():
        return gc.get_stats()[2]["collections"]

    heap = mock.patch.object(sys, "getallocatedblocks", lambda: 10**9 if is_heap_larger else 1)
    with heap, count_calls("recompile") as calls, oracle.only("lazy_code"):
        module = traced()
        gc.collect()
        del module
        before = full_collections()
    assert (calls["recompile"], full_collections() - before) == (
        (1, 0) if is_heap_larger else (0, 1)
    )


class UnprintableValue:
    pass


def test_code_that_does_not_compile_fails_at_once_and_keeps_the_old():
    with fastpasses.enabled(only=["lazy_code"]):
        module = traced()
        node = list(module.graph.nodes)[1]
        node.target, node.kwargs = torch.add, {"other": UnprintableValue()}
        with pytest.raises(SyntaxError):
            module.recompile()
        assert module(5) == 7


def test_code_that_was_put_off_is_not_made_by_a_later_mock():
    def run():
        module, later = traced(), traced()
        (patch := mock.patch.object(torch.fx.Graph, "python_code", side_effect=LookupError)).start()
        result = module(5)
        with fastpasses.enabled(only=[]):  # As when a test ends under a monkeypatch.
            patch.stop()
        return result, later.code

    oracle.assert_same(run, "lazy_code")


def test_a_target_that_cannot_be_printed_fails_at_once():
    def run():
        module = traced()
        node = list(module.graph.nodes)[1]
        for target in (torch.ops.aten.add.Tensor, functools.partial(torch.add)):
            node.target = target
            refusal = or_refusal(lambda: module.recompile() and None)
        return refusal

    assert oracle.assert_same(run, "lazy_code", steps_aside=True).value
