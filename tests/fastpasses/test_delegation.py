import copy
import logging
import os
from functools import cache, partial

import pytest
import torch
from executorch.exir import to_edge
from executorch.exir.backend.backend_api import MethodProgramsPartitionerSpec, to_backend
from executorch.exir.lowered_backend_module import get_lowered_submodules

import fastpasses
from tests.fastpasses.profiled import calls_of
from tests.fastpasses.random_programs import (
    RecordingBackend,
    Tagging,
    described,
    seeded_partitioner,
    tangle,
)
from tests.fastpasses.switched import only, same_as_stock

SEEDS = range(int(os.environ.get("DELEGATION_SEEDS", "3")))


def all_methods(program, partitioner):
    return to_backend(MethodProgramsPartitionerSpec({"f": program}, {"f": partitioner}))["f"]


both_entries = pytest.mark.parametrize("lower", [all_methods, to_backend], ids=["methods", "one"])


def result_of(program):
    delegates = get_lowered_submodules(program.graph_module)
    return described(program), [(name, module.processed_bytes) for name, module, _ in delegates]


@cache
def program_of(kind):
    kinds = ["static", "dynamic", "branch"]
    edge = tangle(kinds.index(kind), dynamic=kind == "dynamic", branch=kind == "branch")
    return edge.exported_program()


@both_entries
@pytest.mark.parametrize("kind", ["static", "dynamic", "branch"])
def test_random_partitions_give_stocks_program(lower, kind):
    def run(seed):
        program = copy.copy(program_of(kind))
        program._constants = dict(program.constants)  # Lowering takes them out.
        return result_of(lower(program, seeded_partitioner(seed)))

    outcomes = [same_as_stock(partial(run, seed), "delegation") for seed in SEEDS]
    assert any(isinstance(found, list) and len(found) > 3 for _, found in outcomes), outcomes


class Chain(torch.nn.Module):
    def forward(self, x):
        for _ in range(8):
            x = x.sin()
        return x


@cache
def chain():
    return to_edge(torch.export.export(Chain(), (torch.ones(2),))).exported_program()


def taking(*partitions):
    def choose(module):
        nodes = list(module.graph.nodes)
        return [[nodes[i] for i in partition] for partition in partitions]

    return Tagging(choose)


@both_entries
@pytest.mark.parametrize(
    ("partitions", "message"),
    [
        ([[1], [3, 5], [7]], "dependency cycles"),
        ([[1], [9], [7]], "output node"),
        ([[3], [0], [7]], "should not be tagged"),
    ],
)
def test_a_bad_partition_gets_stocks_error(lower, partitions, message):
    _, text = same_as_stock(lambda: lower(chain(), taking(*partitions)), "delegation")
    assert message in text


@both_entries
def test_tags_without_nodes(lower):
    partitioner = taking([], [1], [], [3], [5], [])
    _, found = same_as_stock(lambda: result_of(lower(chain(), partitioner)), "delegation")
    assert len(found) == 3


@pytest.mark.parametrize("back_on", [False, True])
def test_switched_off_between_partitions(monkeypatch, back_on):
    """As another thread would, by leaving its block."""
    partitioner = taking([1], [3], [5], [6], [8])
    expected = result_of(to_backend(chain(), partitioner))
    enable, record = partial(fastpasses.enable, only=["delegation"]), RecordingBackend.preprocess
    switches = iter([None, fastpasses.disable, None, enable if back_on else None, None])

    def preprocess(*args):
        if switch := next(switches):
            switch()
        return record(*args)

    monkeypatch.setattr(RecordingBackend, "preprocess", preprocess)
    enable()
    try:
        assert result_of(to_backend(chain(), partitioner)) == expected
    finally:
        fastpasses.disable()


def test_validations_of_the_whole_program_do_not_grow():
    def validations(count):
        partitioner = taking(*([i] for i in range(1, count + 1)))
        return calls_of("_validate", lambda: to_backend(chain(), partitioner))

    stock = validations(6)
    with only("delegation"):
        assert validations(6) == stock - 4


def test_the_debug_log_is_stocks(caplog):
    def log():
        caplog.clear()
        all_methods(chain(), taking([1], [3], [5]))
        return [text for text in caplog.messages if text.startswith("Partitioned graph")]

    caplog.set_level(logging.DEBUG)
    assert len(same_as_stock(log, "delegation")) == 3
