"""The likeliest reading of a few counts, for when they prove nothing and no more can be had."""

from __future__ import annotations

import enum
import functools
import math
from fractions import Fraction

from pytest_lowerbudget._verdict import bends
from pytest_lowerbudget._verdict.bends import Points, Term, Terms
from pytest_lowerbudget._verdict.bounds import CONSTANT, LINEAR, POWERS, Bound

ROUNDING = 0.5
JITTER = 2
"""By how much any count may be off without being taken for growth."""
_MOST_JITTER = 8
"""Large counts may be off by 2%, up to this, unless a faster term explains them exactly."""


class Growth(enum.Enum):
    WITHIN = enum.auto()
    BEYOND = enum.auto()
    UNCLEAR = enum.auto()
    """Something is out of line, but it may be a single step, or layers that differ."""


def reading(bound: Bound, points: Points) -> Growth:
    """Pass counts that jitter, stairs, one step or a slow start would explain."""
    points = bends.thinned(points)
    terms = bound.terms
    if has_faster_power(bound, points) or (bound is CONSTANT and _creeps(points)):
        return Growth.BEYOND
    if bends.excess(terms, points) <= JITTER:
        return Growth.WITHIN
    only_the_last = is_out_only_at_the_end(bound, points)
    if bound is not CONSTANT and _is_stairs(terms, points):
        return Growth.UNCLEAR if only_the_last else Growth.WITHIN
    if len(terms) < 3 and any(_is_explained_by(term, terms, points) for term in bound.faster):
        return Growth.BEYOND
    if _settles(terms, points):
        return Growth.WITHIN
    # A count that flattens out, such as log n, bends upward from a falling parabola.
    if len(terms) > 2 and reading(LINEAR, points) is Growth.WITHIN:
        return Growth.WITHIN
    return Growth.UNCLEAR if only_the_last else Growth.BEYOND


def is_out_only_at_the_end(bound: Bound, points: Points) -> bool:
    return bends.misfit(bound.terms, points[:-1]) <= ROUNDING


def leading_coefficient(points: Points, degree: int) -> Fraction:
    """Return that of the polynomial which gives every count with a size to spare, or else 0."""
    sizes, counts = zip(*points, strict=True)
    if len(points) < degree + 2 or any(bends.differences(POWERS[: degree + 1], sizes, counts)):
        return Fraction(0)
    lower = POWERS[:degree]
    of_power = bends.differences(lower, sizes, [size**degree for size in sizes])
    return Fraction(bends.differences(lower, sizes, counts)[0], of_power[0])


def has_faster_power(bound: Bound, points: Points) -> bool:
    """Whether the next power of n explains the counts exactly, and is more than jitter."""
    degree = bound.next_degree
    leading = leading_coefficient(points, degree)
    if leading <= 0:
        return False
    if leading * math.factorial(degree) >= 1 or bends.excess(bound.powers, points) > JITTER:
        return True
    # It is as faint as jitter. But jitter seldom leaves whole numbers, as n * n // 100 would.
    parts = [(size, leading * size**degree) for size, _ in points]
    rest = [
        (size, count - int(part)) for (size, part), (_, count) in zip(parts, points, strict=True)
    ]
    return all(part.denominator == 1 for _, part in parts) and all(
        map(float.is_integer, bends.slopes(rest))
    )


@functools.cache
def _step(at: int) -> Term:
    return lambda n: int(n >= at)


@functools.cache
def _stairs(period: int, shift: int) -> Term:
    return lambda n: (n + shift) // period


def _creeps(points: Points) -> bool:
    """Slow growth, such as n // 16 or log n: it never falls, and still rises at the end."""
    counts = [count for _, count in points]
    return counts == sorted(counts) and counts[-3] < counts[-2] < counts[-1]


def _is_explained_by(faster: Term, terms: Terms, points: Points) -> bool:
    """Whether one more term accounts for the counts to within rounding, and far better."""
    most = min(ROUNDING, bends.excess(terms, points) / 16)
    return bends.misfit((*terms, faster), points) <= most


def _settles(terms: Terms, points: Points) -> bool:
    """Whether all that bends is jitter, a slow start, or one step below the largest size."""
    jitter = max(JITTER, min(_MOST_JITTER, max(count for _, count in points) // 50))
    middle = (points[0][0] + points[-1][0]) / 2
    for first, (size, _) in enumerate(points[: -len(terms)]):
        if size <= middle and bends.excess(terms, points[first:]) <= jitter:
            return True
    return any(bends.misfit((*terms, _step(size)), points) <= JITTER for size, _ in points[1:-1])


def _is_stairs(terms: Terms, points: Points) -> bool:
    """Whether a term like 24 * (n // 3), rounded either way, accounts for the bends exactly."""
    if len(points) < len(terms) + 2:
        terms = terms[:2]
    periods = range(2, min(points[-1][0] // 2, 64) + 1)
    every = (_stairs(period, shift) for period in periods for shift in (0, period - 1))
    return any(bends.fits((*terms, stairs), points) for stairs in every)
