"""Growth verdicts, by example and by seeded properties."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_lowerbudget import MeasurementError
from pytest_lowerbudget._verdict.growth import BOUNDS, Growth, judge, parse_bound

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)
BY_DEGREE = ["O(1)", "O(n)", "O(n^2)"]
USUAL_SIZES = [(10, 20, 40, 80), (4, 8, 16, 32), (10, 20, 30, 40), (5, 7, 23, 64), (3, 9, 27, 81)]


def verdict(bound, sizes, count):
    return judge(BOUNDS[bound], sizes, [round(count(n)) for n in sizes])


@pytest.mark.parametrize("sizes", USUAL_SIZES)
@pytest.mark.parametrize(
    ("tightest", "count"),
    [
        ("O(1)", lambda n: 22 if n > 10 else 21),
        ("O(1)", lambda n: min(n, 8) * 5),
        ("O(1)", lambda n: 1000 - n),
        ("O(n)", lambda n: 10 * n - 30),
        ("O(n)", lambda n: n // 3),
        ("O(n)", lambda n: 24 * (n // 3) + 7 * n),
        ("O(n)", lambda n: 50 * math.ceil(n / 7)),
        ("O(n)", lambda n: 20 * math.log2(n)),
        ("O(n log n)", lambda n: 10 * n * math.log2(n)),
        ("O(n log n)", lambda n: 400 * n + 10 * n * math.log2(n)),
        ("O(n^2)", lambda n: 2000 + 10 * n + n * n),
        ("O(n^2)", lambda n: 400 * n + n * n),
        ("O(n^2)", lambda n: n * (n - 1) // 2),
        (None, lambda n: n**3 + 1000 * n * n),
        (None, lambda n: 2**n),
    ],
)
def test_the_tightest_bound_is_met_and_no_tighter_one(tightest, count, sizes):
    first = [*BOUNDS, None].index(tightest)
    met = [verdict(bound, sizes, count) is Growth.WITHIN for bound in BOUNDS]
    assert met == [index >= first for index in range(len(BOUNDS))]


@pytest.mark.parametrize("count", [math.log2, lambda n: n // 16])
def test_slow_growth_is_not_constant(count):
    assert verdict("O(1)", (4, 8, 16, 32), count) is Growth.BEYOND


def test_n_log_n_is_not_linear_even_when_small():
    assert verdict("O(n)", (4, 8, 16, 32), lambda n: n * math.log2(n)) is Growth.BEYOND


@pytest.mark.parametrize(("bound", "counts"), [("O(1)", [5, 5, 5, 40]), ("O(n)", [4, 8, 16, 132])])
def test_a_jump_at_the_largest_size_decides_nothing(bound, counts):
    assert judge(BOUNDS[bound], (4, 8, 16, 32), counts) is Growth.UNCLEAR


def rising(fewest=4):
    return st.sets(st.integers(1, 200), min_size=fewest, max_size=7).map(sorted)


def polynomial(coefficients):
    return lambda n: sum(c * n**power for power, c in enumerate(coefficients))


lower_terms = st.lists(st.integers(0, 5000), min_size=3, max_size=3)


@seeded
@given(rising(), st.integers(0, 2), lower_terms)
def test_a_polynomial_meets_the_bound_of_its_degree(sizes, degree, coefficients):
    count = polynomial(coefficients[: degree + 1])
    assert verdict(BY_DEGREE[degree], sizes, count) is Growth.WITHIN


@seeded
@given(rising(5), st.integers(0, 2), lower_terms, st.integers(1, 50))
def test_no_lower_term_hides_a_higher_one(sizes, degree, coefficients, leading):
    count = polynomial([*coefficients[: degree + 1], leading])
    assert verdict(BY_DEGREE[degree], sizes, count) is Growth.BEYOND


@seeded
@given(st.sampled_from(USUAL_SIZES), lower_terms, st.randoms(use_true_random=False))
def test_jitter_neither_raises_an_alarm_nor_hides_a_quadratic(sizes, coefficients, random):
    def jittered(count):
        return lambda n: count(n) + random.randint(-2, 2)

    assert verdict("O(n)", sizes, jittered(polynomial(coefficients[:2]))) is Growth.WITHIN
    assert verdict("O(n)", sizes, jittered(polynomial([*coefficients[:2], 1]))) is Growth.BEYOND


@seeded
@given(rising(), st.integers(0, 1), lower_terms, st.integers(-500, 500), st.data())
def test_one_step_below_the_largest_size_raises_no_alarm(sizes, degree, coefficients, step, data):
    at = data.draw(st.sampled_from(sizes[1:-1]))
    count = polynomial(coefficients[: degree + 1])
    assert verdict(BY_DEGREE[degree], sizes, lambda n: count(n) + step * (n >= at)) is Growth.WITHIN


@seeded
@given(st.sampled_from(USUAL_SIZES), st.integers(1, 100), st.integers(2, 16), lower_terms)
def test_stairs_raise_no_alarm(sizes, height, period, coefficients):
    line = polynomial(coefficients[:2])
    assert verdict("O(n)", sizes, lambda n: line(n) + height * (n // period)) is not Growth.BEYOND


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("o( 1 )", "O(1)"),
        ("O(NODES)", "O(n)"),
        ("O(nlogn)", "O(n log n)"),
        ("O(n * log(n))", "O(n log n)"),
        ("O(N ^ 2)", "O(n^2)"),
        ("O(nodes**2)", "O(n^2)"),
    ],
)
def test_bounds_are_read_in_any_case_and_spacing(text, name):
    assert parse_bound(text).name == name


@pytest.mark.parametrize("text", ["linear", "O(n^3)", "", 1, None])
def test_an_unknown_bound_lists_the_known_ones(text):
    with pytest.raises(MeasurementError, match=r"O\(1\), O\(n\)"):
        parse_bound(text)
