"""Code that was put off is the code of the graph as it was, however it is reached."""

import copy
import operator
import pickle

import pytest
import torch
from executorch import exir  # noqa: F401  The optimization starts with this module.
from torch.fx import symbolic_trace

import fastpasses
from tests.fastpasses import oracle


def traced():
    return symbolic_trace(lambda x: x + 2)


def edit(module):
    list(module.graph.nodes)[1].target = operator.mul


USES = {
    "call": lambda module: module(torch.tensor(5)),
    "forward": lambda module: module.forward(torch.tensor(5)),
    "code": lambda module: module.code,
    "pickle": lambda module: pickle.loads(pickle.dumps(module))(torch.tensor(5)),
    "deepcopy": lambda module: copy.deepcopy(module)(torch.tensor(5)),
    "dynamo": lambda module: (
        torch.export.export(module, (torch.ones(1),), strict=True).graph_module
    ),
}


@pytest.mark.parametrize("use", USES)
def test_an_edit_without_recompile_changes_what_it_does_on_stock(use):
    def run():
        module = traced()
        edit(module)
        return USES[use](module)

    oracle.assert_same(run, only=["lazy_code"])


def test_what_recompile_returns_is_of_that_moment():
    def run():
        module = traced()
        first = module.recompile()
        edit(module)
        return module.recompile().src, first.src

    oracle.assert_same(run, only=["lazy_code"])


def test_nothing_is_pending_after_the_block():
    with fastpasses.enabled(only=["lazy_code"]):
        module = traced()
        assert "_code" not in vars(module)
        edit(module)
    stock = traced()
    assert vars(module).keys() == vars(stock).keys()
    assert vars(type(module)).keys() == vars(type(stock)).keys()
    assert module.code == stock.code


def test_code_that_does_not_compile_fails_at_once_and_keeps_the_old():
    with fastpasses.enabled(only=["lazy_code"]):
        module = traced()
        node = list(module.graph.nodes)[1]
        node.target, node.kwargs = torch.add, {"not a name": 1}
        with pytest.raises(SyntaxError):
            module.recompile()
        assert module(5) == 7
