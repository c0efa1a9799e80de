"""Turning fastpasses on and off: nesting, errors, threads, forks, and untested upstream code."""

import gc
import importlib
import os
import re
import sys
import threading
import types
from collections.abc import Sized

import pytest
import torch
from executorch.backends.xnnpack.partition.graphs import bilinear_2d, sdpa
from executorch.exir.pass_base import ExportPass
from torch._export.pass_base import _ExportPassBaseDeprecatedDoNotUse

import fastpasses
from fastpasses._engine.attributes import look_up
from fastpasses._engine.records import records
from fastpasses._engine.switch import import_triggers
from fastpasses._engine.table import Table
from fastpasses._verify.trials import lowerings
from fastpasses._weights import pages
from pytest_lowerbudget import workloads
from tests.fastpasses.oracle import assert_same, no_trace_log
from tests.profiled import calls_of
from tools.upstream import optimization


def on():
    return {name for name, status in fastpasses.status().items() if status.state == "on"}


def upstream_objects():
    assert import_triggers() == {}
    modules = [importlib.import_module(record.module) for record in records().values()]
    targets = [patch.target for module in modules for patch in module.OPTIMIZATION.all_patches]
    return {target: look_up(target)[2] for target in targets}


def namespaces():
    """Copy those of upstream's modules and classes that an optimization concerns."""
    paths = [path for name in records() for path in optimization(name).definitions]
    owners = [thing for path in paths for thing in look_up(path)[::2]]
    owners += [ExportPass.__base__, _ExportPassBaseDeprecatedDoNotUse]
    owners = [owner for owner in owners if isinstance(owner, (type, types.ModuleType))]
    return {
        (owner, name): value
        for owner in owners
        for name, value in vars(owner).items()
        if callable(value) or hasattr(type(value), "__get__")
    }


def sizes_of_our_containers():
    sizes = {}
    for name, module in list(sys.modules.items()):
        if re.match(r"fastpasses\._(rewrite|scaling|weights|backends)\.", name):
            for attribute, value in vars(module).items():
                is_ours = type(value).__module__.startswith("fastpasses.")
                for index, held in enumerate([value, *(vars(value).values() if is_ours else ())]):
                    if isinstance(held, Sized) and not isinstance(held, type):
                        sizes[name, attribute, index] = len(held)
                    elif hasattr(held, "cache_info") and held.__module__ == name:
                        sizes[name, attribute, index] = held.cache_info().currsize
    return {place: size for place, size in sizes.items() if "__" not in place[1]}


def test_no_patch_or_cache_outlives_the_block():
    def lower():
        return lowerings.quantized("xnnpack"), lowerings.tosa()

    upstream_objects()
    pages.obstacle()  # What the system allows is found once for a process.
    sizes = sizes_of_our_containers()
    assert len(sizes) > 50
    with fastpasses.enabled(), no_trace_log():
        lower()  # Upstream's own lazy imports and flags.
    before = namespaces(), sizes, list(sys.meta_path), gc.get_threshold()
    tables = [thing for thing in gc.get_objects() if type(thing) is Table]
    with pytest.raises(KeyError), fastpasses.enabled(), no_trace_log():
        assert [str(s) for s in fastpasses.status().values() if s.state == "off"] == []
        kept = lower()
        assert namespaces() != before[0]
        assert sum(map(bool, tables)) > 10
        raise KeyError
    after = namespaces(), sizes_of_our_containers(), sys.meta_path, gc.get_threshold()
    for found, expected in zip(after, before, strict=True):
        assert found == expected
    assert not any(tables) and not any(table.is_open for table in tables)
    assert "_code" in vars(kept[1].exported_program().graph_module)
    assert on() == set()


def test_a_replacement_that_was_kept_is_stock_afterwards():
    graph = torch.fx.Graph()
    with fastpasses.enabled():
        create = graph.create_node
    before = fastpasses.status()["graph_building"].served
    assert calls_of("_add_node", lambda: create("placeholder", "x")) == 0
    assert (len(graph.nodes), fastpasses.status()["graph_building"].served) == (1, before)


def test_the_latest_open_block_holds():
    with fastpasses.enabled(skip=["replay"]):
        everything_else = on()
        assert fastpasses.status()["replay"].reason == "left out by only= or skip="
        with fastpasses.enabled(only=["replay"]):
            assert on() == {"replay"}
            with fastpasses.enabled(only=[]):
                assert on() == set()
        assert on() == everything_else != set()


def test_disable_undoes_enable_and_no_block():
    with fastpasses.enabled(only=["replay"]):
        fastpasses.enable(only=["lazy_code"])
        assert on() == {"lazy_code"}
        fastpasses.disable()
        fastpasses.disable()
        assert on() == {"replay"}


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"only": ["replya"]}, ValueError, "Did you mean 'replay'"),
        ({"skip": "replay"}, TypeError, "takes a list"),
    ],
)
def test_a_bad_selection_is_an_error(keywords, error, message):
    with pytest.raises(error, match=message), fastpasses.enabled(**keywords):
        pass
    assert on() == set()


def test_blocks_that_overlap_in_two_threads():
    before, entered, may_leave = upstream_objects(), threading.Event(), threading.Event()

    def other():
        with fastpasses.enabled():
            entered.set()
            may_leave.wait()

    thread = threading.Thread(target=other)
    with fastpasses.enabled():
        thread.start()
        entered.wait()
    still_on = on()
    may_leave.set()
    thread.join()
    assert still_on
    assert upstream_objects() == before


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_lowers_the_same_and_can_leave_the_block():
    lower = workloads.lowering(workloads.depth, "portable")
    expected, before = lower(1)(), upstream_objects()
    child, is_right = None, False
    try:
        with fastpasses.enabled():
            if (child := os.fork()) == 0:
                is_right = lower(1)() == expected
        is_right = is_right and upstream_objects() == before
    finally:
        if child == 0:
            os._exit(not is_right)
    assert os.waitpid(child, 0)[1] == 0


def test_a_pass_still_has_its_debug_string_when_switched_off_in_a_callback():
    class Asks(ExportPass):
        def call_operator(self, *args):
            with fastpasses.enabled(only=[]):
                seen.append(self.node_debug_str)
            return super().call_operator(*args)

    seen, module = [], workloads.depth(2).graph_module
    assert assert_same(lambda: (Asks()(module) and None, seen), "replay").value[1]


def test_after_the_block_xnnpack_draws_what_it_would_have():
    def run():
        sdpa.get_graphs.cache_clear()
        bilinear_2d._get_bilinear_2d_graphs.cache_clear()
        first = lowerings.lower(workloads.parameters(1), "xnnpack")
        with fastpasses.enabled(only=[]):
            return first, lowerings.lower(workloads.parameters(1), "xnnpack"), torch.rand(2)

    assert_same(run, "xnnpack_patterns")
