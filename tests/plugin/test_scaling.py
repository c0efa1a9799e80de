"""assert_scaling, on plain Python functions."""

import functools
import itertools

import pytest

from pytest_lowerbudget import BudgetExceeded, MeasurementError, assert_scaling


def step():
    pass


def steps(count):
    for _ in range(count):
        step()


def costing(cost):
    return lambda n: lambda: steps(cost(n))


def test_scaling_shows_the_counts_and_only_the_site_that_grew_too_fast():
    def pairs(n):
        for _ in range(n * n):
            step()

    def build(n):
        return lambda: (steps(400 * n), pairs(n))

    assert_scaling(build, {step: "O(n^2)"}, sizes=(2, 4, 8, 16))
    with pytest.raises(BudgetExceeded) as caught:
        assert_scaling(build, {step: "O(n)"}, sizes=(16, 2, 4, 8))
    head, sizes, counts, _, blame, site, _ = str(caught.value).splitlines()
    assert head.endswith("step grows faster than O(n)")
    assert sizes.split() == ["n", "2", "4", "8", "16"]
    assert counts.split()[1:] == ["804", "1616", "3264", "6656"]
    assert (blame.split()[0], site.split()[-1]) == ("+252", "pairs")


def test_scaling_builds_afresh_and_measures_only_what_is_returned():
    def build(n):
        steps(n * n)
        unused = [step]
        return lambda: unused.pop()()

    assert_scaling(build, {step: "O(1)"})


def test_scaling_warms_up_caches_of_every_size():
    table = functools.cache(lambda n: steps(n * n))
    assert_scaling(lambda n: lambda: (table(n), step()), {step: "O(1)"})


def test_a_count_that_varies_enough_to_matter_is_an_error():
    noise = itertools.cycle([0, 1, 0, 1, 1])
    assert_scaling(costing(lambda n: 10 * n + next(noise)), {step: "O(n)"})
    turn = itertools.cycle([0, 1])
    with pytest.raises(MeasurementError, match="varies between runs"):
        assert_scaling(costing(lambda n: n + next(turn) * n * n), {step: "O(n)"})


@pytest.mark.parametrize(
    ("build", "bounds", "sizes", "message"),
    [
        (costing(lambda n: n), {step: "O(n)"}, (4, 8, 16), "too few"),
        (costing(lambda n: n), {step: "O(1)"}, (4, 4, 8), "too few"),
        (costing(lambda n: n), {step: "O(1)"}, (0, 4, 8), "1 or more"),
        (costing(lambda n: n), {step: "O(1)"}, 32, "whole numbers"),
        (costing(lambda n: n), {}, (4, 8, 16), "needs counters"),
        (costing(lambda n: 0), {step: "O(1)"}, (4, 8, 16), r"use max_calls\(.*, 0\)"),
        (costing(lambda n: 9 * (n > 8)), {step: "O(1)"}, (4, 8, 16), "such as 32"),
        (steps, {step: "O(1)"}, (4, 8, 16), "must return a function"),
    ],
)
def test_scaling_gives_no_verdict_that_it_cannot_stand_by(build, bounds, sizes, message):
    with pytest.raises(MeasurementError, match=message):
        assert_scaling(build, bounds, sizes=sizes)


def test_scaling_within_a_scope():
    def scope():
        step()

    assert_scaling(lambda n: lambda: (steps(n), scope()), {step: "O(1)"}, within=scope)
