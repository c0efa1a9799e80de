"""Whether exact counts stay within a growth bound, judged from their differences.

Each bound allows a few terms: O(n) allows a + b * n. Counts at that many sizes predict the count
at a larger one, and the *bend* is by how much the real count is above the prediction. Lower terms
cancel exactly, so neither an offset nor a large linear term can hide a small quadratic one.
"""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

from pytest_lowerbudget._errors import MeasurementError

_Term = Callable[[int], Fraction | int]
_Points = Sequence[tuple[int, int]]

JITTER = 2
"""By how much any count may be off without being taken for growth."""
_MOST_JITTER = 8
"""Large counts may be off by 2%, up to this, unless a faster term explains them exactly."""
_MOST_POINTS = 9


def _n_log_n(n: int) -> Fraction:
    return Fraction(round(n * math.log2(n) * 2**20), 2**20)


def _power(degree: int) -> _Term:
    return lambda n: n**degree


def _step(at: int) -> _Term:
    return lambda n: int(n >= at)


def _stairs(period: int, shift: int) -> _Term:
    return lambda n: (n + shift) // period


@dataclass(frozen=True)
class Bound:
    name: str
    terms: tuple[_Term, ...]
    faster: tuple[_Term, ...]
    next_degree: int
    """That of the lowest power of n which is beyond the bound."""

    @property
    def fewest_sizes(self) -> int:
        return 3 if len(self.terms) == 1 else 4

    def curve(self, sizes: Sequence[int], counts: Sequence[int], at: int) -> float:
        """Return the count at a size if the smallest sizes set the pace."""
        known = len(self.terms)
        weights = _weights(self.terms, sizes[:known], at) or []
        return float(sum(w * count for w, count in zip(weights, counts, strict=False)))


_ONE, _N, _SQUARE, _CUBE = map(_power, range(4))
CONSTANT = Bound("O(1)", (_ONE,), (_N, _SQUARE), 1)
LINEAR = Bound("O(n)", (_ONE, _N), (_n_log_n, _SQUARE), 2)
LINEARITHMIC = Bound("O(n log n)", (_ONE, _N, _n_log_n), (), 2)
QUADRATIC = Bound("O(n^2)", (_ONE, _N, _SQUARE), (), 3)
BOUNDS = {bound.name: bound for bound in (CONSTANT, LINEAR, LINEARITHMIC, QUADRATIC)}


def parse_bound(text: object) -> Bound:
    """Read a bound in any letter case and spacing."""
    if isinstance(text, str):
        key = "".join(text.lower().split()).replace("nodes", "n").replace("**", "^")
        key = key.replace("²", "^2").replace("*", "").replace("log(n)", "logn")
        for name, bound in BOUNDS.items():
            if key == name.lower().replace(" ", ""):
                return bound
    raise MeasurementError(f"{text!r} is not a bound: use one of {', '.join(BOUNDS)}")


def check_sizes(sizes: object, fewest: int) -> tuple[int, ...]:
    """Return the sizes in rising order, or raise if no verdict could come from them."""
    try:
        given = list(sizes)  # type: ignore[call-overload]
    except TypeError:
        given = [None]
    if any(isinstance(n, bool) or not isinstance(n, int) or n < 1 for n in given):
        raise MeasurementError(f"sizes= must be whole numbers, 1 or more, not {sizes!r}")
    if len(set(given)) < fewest:
        raise MeasurementError(
            f"{len(set(given))} different sizes are too few to tell growth from an offset or a "
            f"step: give at least {fewest}, such as sizes=(4, 8, 16, 32)"
        )
    return tuple(sorted(set(given)))


class Growth(enum.Enum):
    WITHIN = enum.auto()
    BEYOND = enum.auto()
    UNCLEAR = enum.auto()
    """Only the largest size is out of line: a single step, or the start of growth."""


def judge(bound: Bound, sizes: Sequence[int], counts: Sequence[int]) -> Growth:
    """Judge the counts at rising sizes, of which there are at least ``bound.fewest_sizes``."""
    points = _thinned(list(zip(sizes, counts, strict=True)))
    terms = bound.terms
    if _is_polynomial(points, bound.next_degree) or (bound is CONSTANT and _creeps(counts)):
        return Growth.BEYOND
    if _excess(terms, points) <= JITTER:
        return Growth.WITHIN
    earlier = points[:-1]
    only_the_last = len(earlier) > len(terms) and _misfit(terms, earlier) <= Fraction(1, 2)
    if bound is not CONSTANT and _is_stairs(terms, points):
        return Growth.UNCLEAR if only_the_last else Growth.WITHIN
    if any(_is_explained_by(term, terms, points) for term in bound.faster):
        return Growth.BEYOND
    if _settles(terms, points, max(JITTER, min(_MOST_JITTER, max(counts) // 50))):
        return Growth.WITHIN
    # A count that flattens out, such as log n, bends upward from a falling parabola.
    if len(terms) > 2 and judge(LINEAR, sizes, counts) is Growth.WITHIN:
        return Growth.WITHIN
    return Growth.UNCLEAR if only_the_last else Growth.BEYOND


def _thinned(points: _Points) -> _Points:
    last = len(points) - 1
    kept = {round(last * i / (_MOST_POINTS - 1)) for i in range(_MOST_POINTS)}
    return [points[i] for i in sorted(kept)]


def _creeps(counts: Sequence[int]) -> bool:
    """Slow growth, such as n // 16 or log n: it never falls, and still rises at the end."""
    return list(counts) == sorted(counts) and counts[-3] < counts[-2] < counts[-1]


def _is_polynomial(points: _Points, degree: int) -> bool:
    """Whether the counts are exactly a rising, integer-valued polynomial, with a size to spare."""
    values = [Fraction(count) for _, count in points]
    for order in range(1, degree + 1):
        pairs = zip(itertools.pairwise(values), points, points[order:], strict=False)
        values = [(b - a) / (high[0] - low[0]) for (a, b), low, high in pairs]
    return len(values) > 1 and len(set(values)) == 1 and values[0] * math.factorial(degree) >= 1


def _is_explained_by(faster: _Term, terms: Sequence[_Term], points: _Points) -> bool:
    """Whether one more term accounts for the counts to within rounding, and far better."""
    if len(points) < len(terms) + 2:
        return False
    return _misfit((*terms, faster), points) <= min(Fraction(1, 2), _excess(terms, points) / 16)


def _settles(terms: Sequence[_Term], points: _Points, jitter: int) -> bool:
    """Whether all that bends is jitter, a slow start, or one step below the largest size."""
    middle = (points[0][0] + points[-1][0]) / 2
    for first, (size, _) in enumerate(points[: -len(terms)]):
        if size <= middle and _excess(terms, points[first:]) <= jitter:
            return True
    return len(points) >= len(terms) + 2 and any(
        _misfit((*terms, _step(size)), points) <= JITTER for size, _ in points[1:-1]
    )


def _is_stairs(terms: Sequence[_Term], points: _Points) -> bool:
    """Whether a term like 24 * (n // 3), rounded either way, accounts for the bends exactly."""
    if len(points) < len(terms) + 2:
        terms = terms[:2]
    periods = range(2, min(points[-1][0] // 2, 64) + 1)
    for stairs in (_stairs(period, shift) for period in periods for shift in (0, period - 1)):
        bends = _bends((*terms, stairs), points)
        if next(bends, None) == 0 and not any(bends):
            return True
    return False


def _excess(terms: Sequence[_Term], points: _Points) -> Fraction:
    """Return how far each count would have to be off to explain every upward bend."""
    return max(_bends(terms, points), default=Fraction(0))


def _misfit(terms: Sequence[_Term], points: _Points) -> Fraction | float:
    """Return the same for bends in either direction."""
    return max(map(abs, _bends(terms, points)), default=math.inf)


def _bends(terms: Sequence[_Term], points: _Points) -> Iterator[Fraction]:
    """Yield the bend of each resolved of sizes, shared out among the counts that enter it."""
    for *known, (size, count) in itertools.combinations(points, len(terms) + 1):
        for _ in range(len(known) + 1):
            weights = _weights(terms, [n for n, _ in known], size)
            if weights is not None:
                predicted = sum(w * c for w, (_, c) in zip(weights, known, strict=True))
                yield (count - predicted) / (1 + sum(map(abs, weights), Fraction(0)))
                break
            # These sizes are all on one side of a step: predict another from the rest.
            *known, (size, count) = (size, count), *known


def _weights(terms: Sequence[_Term], sizes: Sequence[int], at: int) -> list[Fraction] | None:
    """Solve for the mix of counts at ``sizes`` that gives the count ``at`` another, if any."""
    rows = [[Fraction(term(n)) for n in (*sizes, at)] for term in terms]
    for i in range(len(rows)):
        pivot = next((j for j in range(i, len(rows)) if rows[j][i]), None)
        if pivot is None:
            return None
        rows[i], rows[pivot] = rows[pivot], rows[i]
        unit = [value / rows[i][i] for value in rows[i]]
        rows = [[a - row[i] * b for a, b in zip(row, unit, strict=True)] for row in rows]
        rows[i] = unit
    return [row[-1] for row in rows]
