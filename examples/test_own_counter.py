"""A counter from conftest.py, and set-up that only the first test to need it would pay for."""

import functools

import pytest
from torch.fx.passes.utils.matcher_utils import SubgraphMatcher

from pytest_lowerbudget import one_time_setup, workloads


@one_time_setup
@functools.cache
def pattern():
    graph = workloads.fan_out(1).graph
    graph.lint()
    return graph


def find_pattern(graph):
    graph.lint()
    return SubgraphMatcher(pattern()).match(graph)


@pytest.fixture
def program():
    return workloads.fan_out(1)


@pytest.mark.max_calls("lint", 1)
@pytest.mark.max_calls("lint.work", per_node=1)
@pytest.mark.parametrize("turn", ["first", "later"])
def test_one_lint_whoever_builds_the_pattern(lowerbudget, program, turn):
    lowerbudget.size(program)
    assert len(find_pattern(program.graph)) == 1
