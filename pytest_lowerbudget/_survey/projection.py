"""Naming the growth of a few counts, and carrying it on to the size of a real model."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

REAL_NODES = 26_000
"""The size of a language model's graph."""

HUGE = 1e100
_SHAPES: dict[str, Callable[[float], float]] = {
    "O(n log n)": lambda n: n * math.log2(n),
    "O(n^2)": lambda n: n**2,
    "O(n^3)": lambda n: n**3,
    "O(n^4)": lambda n: n**4,
    "exponential": lambda n: 2.0 ** min(n, 300),
}


def real_size(sizes: Sequence[int], nodes: Sequence[int | None]) -> float:
    """Return the n at which the graph has ``REAL_NODES``. With no graph, n stands for nodes."""
    first, last = nodes[0], nodes[-1]
    if first is None or last is None or last <= first:
        return max(REAL_NODES, sizes[-1])
    return sizes[-1] + max(REAL_NODES - last, 0) * (sizes[-1] - sizes[0]) / (last - first)


def project(sizes: Sequence[int], counts: Sequence[float], to: float) -> tuple[str, float]:
    """Return the shape whose last two bends are most like those of the counts, and its value."""
    earlier, later = _bend(sizes[-4:-1], counts[-4:-1]), _bend(sizes[-3:], counts[-3:])

    def bends(name: str) -> tuple[float, float]:
        values = [_SHAPES[name](n) for n in sizes]
        return _bend(sizes[-4:-1], values[-4:-1]), _bend(sizes[-3:], values[-3:])

    def distance(name: str) -> float:
        low, high = bends(name)
        return abs(math.log(high / low * earlier / later)) if min(low, high) > 0 else math.inf

    name = min(_SHAPES, key=distance) if min(earlier, later) > 0 else "O(n^2)"
    known = [*sizes[-2:], to]
    beyond_linear = _bend(known, [_SHAPES[name](n) for n in known])
    linear = counts[-1] + (counts[-1] - counts[-2]) * (to - sizes[-1]) / (sizes[-1] - sizes[-2])
    return name, min(max(linear + max(later, 0) / bends(name)[1] * beyond_linear, 0), HUGE)


def _bend(sizes: Sequence[float], values: Sequence[float]) -> float:
    """Return how far the third value is above the line through the first two."""
    slope = (values[1] - values[0]) / (sizes[1] - sizes[0])
    return values[2] - values[1] - slope * (sizes[2] - sizes[1])
