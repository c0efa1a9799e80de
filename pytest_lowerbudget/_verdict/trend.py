"""Whether the cost of one more layer keeps rising, when the layers differ in cost.

What the count gains from one size to the next is the sum of the layers in between. So the gains
are independent of each other, and scatter with the square root of the gap. That makes a weighted
least-squares fit of the gains a fair test of a faster term.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass

from pytest_lowerbudget._verdict import patterns
from pytest_lowerbudget._verdict.bends import Points, Term, Terms
from pytest_lowerbudget._verdict.bounds import QUADRATIC

_ROUNDING = 1e-18
_MOST_OF_THE_SCATTER = 0.8
_Counts = Sequence[int]
_Vector = Sequence[float]


@dataclass(frozen=True)
class Trend:
    """The fit of one faster term, on top of those that are allowed."""

    coefficient: float
    error: float
    """The coefficient's standard error."""
    chance: float
    """From 0 to 1, the likelihood of the counts without the term, relative to that with it."""


class _Gains:
    """Turns counts into their weighted gains, less the part that some terms account for."""

    def __init__(self, terms: Terms, sizes: Sequence[int], scatter: float = 0) -> None:
        gaps = itertools.pairwise(sizes)
        self._scales = [math.sqrt(b - a) * ((a + b) / 2) ** scatter for a, b in gaps]
        self._axes: list[_Vector] = []
        for term in terms[1:]:  # The constant gains nothing.
            self._axes.append(self.unexplained([term(n) for n in sizes]))

    def of(self, counts: Sequence[int]) -> _Vector:
        pairs = zip(itertools.pairwise(counts), self._scales, strict=True)
        return [(b - a) / scale for (a, b), scale in pairs]

    def unexplained(self, counts: Sequence[int]) -> _Vector:
        return _without(self._axes, self.of(counts))


def fit(terms: Terms, faster: Term, points: Points, scatter: float = 0) -> Trend:
    """Fit the gains. A layer's cost is taken to scatter with n to the power of ``scatter``."""
    sizes, counts = zip(*points, strict=True)
    gains = _Gains(terms, sizes, scatter)
    measured, before = gains.of(counts), gains.unexplained(counts)
    extra = gains.unexplained([faster(n) for n in sizes])
    after = _without([extra], before)

    spare = len(points) - len(terms) - 1
    coefficient = _dot(before, extra) / _dot(extra, extra)
    error = math.sqrt(_dot(after, after) / spare / _dot(extra, extra))
    if coefficient <= 0 or _dot(before, before) <= _ROUNDING * _dot(measured, measured):
        return Trend(coefficient, error, 1)
    return Trend(coefficient, error, (_dot(after, after) / _dot(before, before)) ** (spare / 2))


def without_stairs(points: Points) -> Points:
    """Take away the stairs that make most of the scatter, if any do. They would hide a trend.

    Stairs are linear, so this changes no verdict on O(n) or above.
    """
    sizes, counts = zip(*points, strict=True)
    gains, known = _stairs_at(sizes)
    scatter = gains.unexplained(counts)
    if not known:
        return points
    stairs, unit, length = max(known, key=lambda entry: abs(_dot(entry[1], scatter)))
    along = _dot(unit, scatter)
    if along**2 < _MOST_OF_THE_SCATTER * _dot(scatter, scatter):
        return points
    height = round(along / length)
    return [(n, count - height * k) for (n, count), k in zip(points, stairs, strict=True)]


@functools.lru_cache(maxsize=64)
def _stairs_at(sizes: tuple[int, ...]) -> tuple[_Gains, Sequence[tuple[_Counts, _Vector, float]]]:
    """List the stairs with four jumps or more, each with the direction and length of its gains."""
    gains, known = _Gains(QUADRATIC.terms, sizes), []
    for stairs in patterns.stairs(sizes):
        vector = gains.unexplained(stairs)
        length = math.sqrt(_dot(vector, vector))
        if len(set(stairs)) > 4 and length**2 > _ROUNDING:
            known.append((stairs, [value / length for value in vector], length))
    return gains, known


def _dot(left: _Vector, right: _Vector) -> float:
    return sum(map(operator.mul, left, right))


def _without(axes: Sequence[_Vector], vector: _Vector) -> _Vector:
    """Take away the vector's part along each of some axes, which are at right angles."""
    for axis in axes:
        share = _dot(vector, axis) / _dot(axis, axis)
        vector = [value - share * along for value, along in zip(vector, axis, strict=True)]
    return vector
