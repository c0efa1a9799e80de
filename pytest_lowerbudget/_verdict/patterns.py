"""Recognizing counts that rise in jumps: what every third node does, or all pairs of those."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from pytest_lowerbudget._verdict import bends
from pytest_lowerbudget._verdict.bends import Points, Terms

_LONGEST_PERIOD = 32
_MOST_SIZES = 24

_Shape = Callable[[int, int], int]
_OF_SOME_NODES: tuple[tuple[int, _Shape], ...] = (
    (1, lambda n, k: k),
    (2, lambda n, k: n * k),
    (2, lambda n, k: k * k),
    (2, lambda n, k: math.comb(k, 2)),
    (2, lambda n, k: math.comb(k + 1, 2)),
    (3, lambda n, k: n * n * k),
    (3, lambda n, k: n * k * k),
    (3, lambda n, k: k**3),
    (3, lambda n, k: math.comb(k, 3)),
)
"""With its degree, the work that k of n nodes may cause."""
_TREE_DEPTHS: tuple[Callable[[int], int], ...] = (int.bit_length, lambda n: (n - 1).bit_length())


class Pattern(NamedTuple):
    degree: float
    jumps: int
    """How many of its jumps the sizes show. One or two may be all that there are."""


def matching(terms: Terms, points: Points) -> set[Pattern]:
    """Return the patterns of which a whole multiple, with the terms, gives every count exactly."""
    points = points[-_MOST_SIZES:]
    sizes = tuple(size for size, _ in points)
    direction, length = _split(bends.differences(terms, sizes, [count for _, count in points]))
    known = _by_direction(terms, sizes).get(direction, ()) if length else ()
    # Stairs may also be taken away, as in n % 3.
    return {
        pattern
        for pattern, unit in known
        if length % unit == 0 and (length * unit > 0 or pattern.degree < len(terms))
    }


def stairs(sizes: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Return the ways to count every second node, every third and so on, at these sizes."""
    periods = range(2, min(sizes[-1], _LONGEST_PERIOD) + 1)
    every = (tuple((n + shift) // p for n in sizes) for p in periods for shift in range(p))
    return list(dict.fromkeys(every))


@functools.lru_cache(maxsize=64)
def _by_direction(
    terms: Terms, sizes: tuple[int, ...]
) -> dict[tuple[int, ...], set[tuple[Pattern, int]]]:
    """File every pattern under its bends, so that a series is matched by one look-up."""
    filed = defaultdict(set)
    for pattern, counts in _patterns(sizes):
        direction, length = _split(bends.differences(terms, sizes, counts))
        if length:
            filed[direction].add((pattern, length))
    return dict(filed)


def _patterns(sizes: tuple[int, ...]) -> Iterator[tuple[Pattern, list[int]]]:
    for chosen in stairs(sizes):
        for degree, shape in _OF_SOME_NODES:
            levels = {shape(1, k) for k in chosen}
            yield Pattern(degree, len(levels) - 1), list(map(shape, sizes, chosen))
    for depth in _TREE_DEPTHS:
        yield Pattern(1.5, len(set(map(depth, sizes))) - 1), [n * depth(n) for n in sizes]


def _split(vector: Sequence[int]) -> tuple[tuple[int, ...], int]:
    """Return the smallest whole vector on the same line, and how many of it this one is."""
    length = math.gcd(*vector)
    if next(filter(None, vector), 0) < 0:
        length = -length
    return tuple(value // (length or 1) for value in vector), length
