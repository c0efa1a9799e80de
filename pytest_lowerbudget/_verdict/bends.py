"""How far counts are from a sum of terms.

Counts at as many sizes as there are terms predict the count at another, and the *bend* is by how
much the real count is above the prediction. The terms cancel exactly, so neither an offset nor a
large linear term can hide a small quadratic one.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction

Term = Callable[[int], int]
"""A function of the size. Its scale does not matter."""
Terms = tuple[Term, ...]
Points = Sequence[tuple[int, int]]
"""Rising sizes, each with its count."""

_MOST_POINTS = 9


def excess(terms: Terms, points: Points, wobble: float = 0) -> float:
    """Return how far each count would have to be off to explain every upward bend.

    That is on top of ``wobble``, the share of itself by which a count may be off anyway.
    """
    return max(_bends(terms, points, wobble), default=0)


def misfit(terms: Terms, points: Points) -> float:
    """Return the same for bends in either direction."""
    return max(map(abs, _bends(terms, points)), default=math.inf)


def fits(terms: Terms, points: Points) -> bool:
    """Whether the terms account for every count exactly, with a size to spare."""
    bends = _bends(terms, points, neighbours_only=len(points) > _MOST_POINTS)
    return next(bends, None) == 0 and not any(bends)


def differences(terms: Terms, sizes: Sequence[int], counts: Sequence[int]) -> list[int]:
    """Return a multiple of the bend at each size, as the sizes just below it predict it."""
    rows = _difference_rows(terms, tuple(sizes))
    return [sum(map(int.__mul__, row, counts[first:])) for first, row in enumerate(rows)]


def slopes(points: Points) -> list[float]:
    return [(b - a) / (high - low) for (low, a), (high, b) in itertools.pairwise(points)]


def thinned(points: Points) -> Points:
    """Keep few enough, evenly spread, that every choice among them can be tried."""
    last = len(points) - 1
    kept = {round(last * i / (_MOST_POINTS - 1)) for i in range(_MOST_POINTS)}
    return [points[i] for i in sorted(kept)]


@functools.lru_cache(maxsize=16_384)
def weights(terms: Terms, sizes: tuple[int, ...], at: int) -> tuple[tuple[int, ...], int] | None:
    """Solve for the mix of counts at ``sizes`` that gives the count ``at`` another, if any.

    Returns the numerators, and the denominator that they share.
    """
    rows = [[Fraction(term(n)) for n in (*sizes, at)] for term in terms]
    for i in range(len(rows)):
        pivot = next((j for j in range(i, len(rows)) if rows[j][i]), None)
        if pivot is None:
            return None
        rows[i], rows[pivot] = rows[pivot], rows[i]
        unit = [value / rows[i][i] for value in rows[i]]
        rows = [[a - row[i] * b for a, b in zip(row, unit, strict=True)] for row in rows]
        rows[i] = unit
    denominator = math.lcm(*(row[-1].denominator for row in rows))
    return tuple(int(row[-1] * denominator) for row in rows), denominator


@functools.lru_cache(maxsize=256)
def _difference_rows(terms: Terms, sizes: tuple[int, ...]) -> list[tuple[int, ...]]:
    known = len(terms)
    mixes = (weights(terms, sizes[i - known : i], sizes[i]) for i in range(known, len(sizes)))
    return [(*(-w for w in mix[0]), mix[1]) if mix else () for mix in mixes]


def _bends(
    terms: Terms, points: Points, wobble: float = 0, neighbours_only: bool = False
) -> Iterator[float]:
    """Yield the bend of each choice of sizes, shared out among the counts that enter it."""
    length = len(terms) + 1
    choices: Iterator[Points] = itertools.combinations(thinned(points), length)
    if neighbours_only:
        choices = (points[i - length : i] for i in range(length, len(points) + 1))
    for *known, (size, count) in choices:
        for _ in range(length):
            if mix := weights(terms, tuple(n for n, _ in known), size):
                numerators, denominator = mix
                parts = [-w * c for w, (_, c) in zip(numerators, known, strict=True)]
                parts.append(denominator * count)
                spread = denominator + sum(map(abs, numerators))
                allowed = wobble * sum(map(abs, parts)) if wobble else 0
                yield (sum(parts) - allowed) / spread
                break
            # These sizes are all on one side of a step: predict another from the rest.
            *known, (size, count) = (size, count), *known
