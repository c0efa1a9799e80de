"""Whoever replaces upstream's code, in whichever way and at whichever time, is heard."""

import functools
from unittest import mock

import pytest
import torch
from executorch.exir.pass_base import ExportPass
from torch._subclasses import fake_tensor
from torch.fx import Graph, Interpreter
from torch.fx.passes.infra import partitioner
from torchao.quantization.pt2e.observer import HistogramObserver

import fastpasses
from fastpasses._engine.attributes import look_up
from fastpasses._engine.records import records
from fastpasses._engine.switch import import_triggers
from pytest_lowerbudget import workloads
from tests.fastpasses.oracle import assert_same
from tools.upstream import optimization

SEARCH = "_non_linear_param_search"


def fixed_range(self, limit=1.0):
    return torch.tensor(-limit), torch.tensor(limit)


class Descriptor:
    def __get__(self, instance, owner):
        return functools.partial(fixed_range, instance)


WAYS = {
    "a function": {"new": fixed_range},
    "a mock": {"return_value": fixed_range(None)},
    "autospec": {"autospec": True, "side_effect": fixed_range},
    "partialmethod": {"new": functools.partialmethod(fixed_range, 1.0)},
    "partial": {"new": functools.partial(fixed_range, None)},
    "wraps": {"new": functools.wraps(getattr(HistogramObserver, SEARCH))(lambda s: fixed_range(s))},
    "a cache": {"new": functools.cache(fixed_range)},
    "a descriptor": {"new": Descriptor()},
    "a class method": {"new": classmethod(fixed_range)},
    "another of upstream's": {"new": HistogramObserver.extra_repr},
}


@pytest.mark.parametrize("inside", [False, True], ids=["before", "inside"])
@pytest.mark.parametrize("way", WAYS)
def test_a_users_search_is_the_one_that_runs(way, inside):
    observer = HistogramObserver()
    observer(torch.randn(1_000))
    with mock.patch.object(HistogramObserver, SEARCH, **WAYS[way]):
        expected = getattr(observer, SEARCH)()
    blocks = mock.patch.object(HistogramObserver, SEARCH, **WAYS[way]), fastpasses.enabled()
    with blocks[inside], blocks[not inside]:
        assert getattr(observer, SEARCH)() == expected
        status = fastpasses.status()["histogram_search"]
    assert status.state == "off"
    assert status.reason.endswith(f"{SEARCH} is replaced at run time")


def test_everything_that_is_relied_on_is_watched():
    import_triggers()
    unheard = []
    with fastpasses.enabled():
        for name, record in records().items():
            declared = optimization(name)
            for path in [*declared.definitions, *declared.bypasses] if record.fit.needed else ():
                owner, attribute, found = look_up(path)
                if callable(found) or isinstance(found, (property, staticmethod, classmethod)):
                    with mock.patch.object(owner, attribute):
                        unheard += [(name, path)] * (fastpasses.status()[name].state == "on")
        assert [str(s) for s in fastpasses.status().values() if s.state == "off"] == []
    assert unheard == []


def test_a_method_of_a_class_that_is_relied_on_whole():
    with mock.patch.object(partitioner.Partition, "add_node"), fastpasses.enabled():
        assert (
            "Partition.add_node is replaced" in fastpasses.status()["capability_partitioner"].reason
        )


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (Interpreter, "run_node"),
        (ExportPass.ExportTracer, "create_node"),  # It inherits this one.
        (torch.fx.Tracer, "create_node"),
        (torch.fx.proxy.TracerBase, "create_proxy"),
    ],
)
def test_a_spy_that_comes_in_the_middle_of_a_replay(owner, name):
    class Spies(ExportPass):
        def call_operator(self, *args):
            if not spies:
                real = getattr(owner, name)
                spies.append(
                    mock.patch.object(owner, name, autospec=True, side_effect=real).start()
                )
            return super().call_operator(*args)

    def run():
        result = Spies()(workloads.depth(3).graph_module)
        mock.patch.stopall()
        return result, spies[0].call_count

    spies = []
    assert int(assert_same(run, "replay").parts["result[1]"]) > 3


@pytest.mark.parametrize("next_comes", ["a call", "status()", "a block"])
def test_a_patch_that_is_undone_after_the_block_leaves_nothing_of_ours(next_comes):
    stock = Graph.eliminate_dead_code, fake_tensor.get_plain_tensors
    with pytest.MonkeyPatch.context() as monkeypatch, fastpasses.enabled():
        monkeypatch.setattr(Graph, "eliminate_dead_code", print)
        monkeypatch.setattr(fake_tensor, "get_plain_tensors", print)
    if next_comes == "a call":
        Graph().eliminate_dead_code()
        fake_tensor.get_plain_tensors(1, out=[])
    elif next_comes == "status()":
        fastpasses.status()
    else:
        with fastpasses.enabled(only=[]):
            pass
    assert (Graph.eliminate_dead_code, fake_tensor.get_plain_tensors) == stock
