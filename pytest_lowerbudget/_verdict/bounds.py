"""The growth bounds, and the checks on what a user writes for a bound or for sizes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from pytest_lowerbudget._errors import MeasurementError
from pytest_lowerbudget._verdict import bends
from pytest_lowerbudget._verdict.bends import Term, Terms


def _n_log_n(n: int) -> int:
    return round(n * math.log2(n) * 2**20)


def _power(degree: int) -> Term:
    return lambda n: n**degree


@dataclass(frozen=True)
class Bound:
    name: str
    degree: float
    """The highest power of n that it allows. That of n log n counts as 1.5."""
    terms: Terms
    """What it allows: O(n) allows a + b * n."""
    faster: Terms
    """The nearest terms that it does not."""

    @property
    def next_degree(self) -> int:
        """That of the lowest power of n which is beyond the bound."""
        return int(self.degree) + 1

    @property
    def powers(self) -> Terms:
        """Its terms that are powers of n."""
        return POWERS[: self.next_degree]

    @property
    def fewest_sizes(self) -> int:
        return 3 if len(self.terms) == 1 else 4

    def curve(self, sizes: Sequence[int], counts: Sequence[int], at: int) -> float:
        """Return the count at a size if the smallest sizes set the pace."""
        known = tuple(sizes[: len(self.terms)])
        numerators, denominator = bends.weights(self.terms, known, at) or ((), 1)
        return sum(w * count for w, count in zip(numerators, counts, strict=False)) / denominator


POWERS = _ONE, _N, _SQUARE, _CUBE = tuple(map(_power, range(4)))
CONSTANT = Bound("O(1)", 0, (_ONE,), (_N, _SQUARE))
LINEAR = Bound("O(n)", 1, (_ONE, _N), (_n_log_n, _SQUARE))
LINEARITHMIC = Bound("O(n log n)", 1.5, (_ONE, _N, _n_log_n), (_SQUARE,))
QUADRATIC = Bound("O(n^2)", 2, (_ONE, _N, _SQUARE), (_CUBE,))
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
