import logging
from functools import cache, partial

import pytest
import torch
from executorch.exir import to_edge
from executorch.exir.backend.backend_api import MethodProgramsPartitionerSpec, to_backend

import fastpasses
from fastpasses._verify.trials._tangles import (
    FastpassesRecorder,
    Tagging,
    all_methods,
    delegated,
    seeded_partitioner,
    tangle,
)
from tests.fastpasses.oracle import assert_same, only
from tests.profiled import calls_of

both_entries = pytest.mark.parametrize("lower", [all_methods, to_backend], ids=["methods", "one"])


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
    ],
)
def test_a_bad_partition_gets_stocks_error(lower, partitions, message):
    assert_same(
        lambda: lower(chain(), taking(*partitions)), "delegation", raises=message, steps_aside=True
    )


@both_entries
def test_a_tagged_input_is_refused(lower):
    with only("delegation"), pytest.raises(RuntimeError, match="should not be tagged"):
        lower(chain(), taking([3], [0], [7]))


@both_entries
def test_tags_without_nodes(lower):
    partitioner = taking([], [1], [], [3], [5], [])
    _, found = assert_same(lambda: delegated(lower(chain(), partitioner)), "delegation").value
    assert len(found) == 3


@pytest.mark.parametrize("back_on", [False, True])
def test_switched_off_between_partitions(monkeypatch, back_on):
    """As another thread would, by leaving its block."""
    partitioner = taking([1], [3], [5], [6], [8])
    expected = delegated(to_backend(chain(), partitioner))
    enable, record = partial(fastpasses.enable, only=["delegation"]), FastpassesRecorder.preprocess
    switches = iter([None, fastpasses.disable, None, enable if back_on else None, None])

    def preprocess(*args):
        if switch := next(switches):
            switch()
        return record(*args)

    monkeypatch.setattr(FastpassesRecorder, "preprocess", preprocess)
    enable()
    try:
        assert delegated(to_backend(chain(), partitioner)) == expected
    finally:
        fastpasses.disable()


def test_validations_of_the_whole_program_do_not_grow():
    def validations(count):
        program, partitioner = chain(), taking(*([i] for i in range(1, count + 1)))
        return calls_of("_validate", lambda: to_backend(program, partitioner))

    stock = validations(6)
    with only("delegation"):
        assert validations(6) == stock - 4


def test_the_debug_log_is_stocks(caplog):
    def log():
        caplog.clear()
        all_methods(chain(), taking([1], [3], [5]))
        return [text for text in caplog.messages if text.startswith("Partitioned graph")]

    caplog.set_level(logging.DEBUG)
    assert len(assert_same(log, "delegation", steps_aside=True).value) == 3


def test_each_method_has_its_own_index():
    def run():
        programs = {"f": tangle(0).exported_program(), "g": tangle(1).exported_program()}
        partitioners = {"f": seeded_partitioner(0), "g": seeded_partitioner(1)}
        return [
            *map(
                delegated,
                to_backend(MethodProgramsPartitionerSpec(programs, partitioners)).values(),
            )
        ]

    assert_same(run, "delegation")
