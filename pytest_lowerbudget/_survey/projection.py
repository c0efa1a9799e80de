"""Naming the growth of a few counts, and carrying it on to the size of a real model."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

REAL_NODES = 26_000
"""The size of a language model's graph."""

HUGE = 1e100
_Ratio = Callable[[Sequence[int], Sequence[float]], float]
_SHAPES: dict[str, Callable[[float], float]] = {
    "O(n log n)": lambda n: n * math.log2(n),
    "O(n^2)": lambda n: n**2,
    "O(n^3)": lambda n: n**3,
    "O(n^4)": lambda n: n**4,
    "exponential": lambda n: 2.0 ** min(n, 300),
}
_BY_DEGREE = {1.5: "O(n log n)", 2: "O(n^2)", 3: "O(n^3)"}
_ALIKE = 0.03
"""Two ratios that differ by less than this share agree by no accident."""


def real_size(sizes: Sequence[int], nodes: Sequence[int | None]) -> float:
    """Return the n at which the graph has ``REAL_NODES``. With no graph, n stands for nodes."""
    first, last = nodes[0], nodes[-1]
    if first is None or last is None or last <= first:
        return max(REAL_NODES, sizes[-1])
    return sizes[-1] + max(REAL_NODES - last, 0) * (sizes[-1] - sizes[0]) / (last - first)


def project(
    sizes: Sequence[int], counts: Sequence[float], to: float, degree: float, least: float
) -> tuple[str, float]:
    """Return the shape of the counts, and their value at the size ``to``.

    ``degree`` is that of a formula that gives them exactly, and ``least`` that of one that gives
    a part of them. Each is 0 if there is none.
    """
    kept = _spread(sizes)
    sizes, counts = [sizes[i] for i in kept], [counts[i] for i in kept]
    name = _BY_DEGREE.get(degree) or max(
        _nearest_shape(sizes, counts), _BY_DEGREE.get(least, "O(n log n)"), key=[*_SHAPES].index
    )
    later = _bend(sizes[-3:], counts[-3:])
    of_shape = _bend(sizes[-3:], [_SHAPES[name](n) for n in sizes[-3:]])
    known = [*sizes[-2:], to]
    beyond_linear = _bend(known, [_SHAPES[name](n) for n in known])
    linear = counts[-1] + (counts[-1] - counts[-2]) * (to - sizes[-1]) / (sizes[-1] - sizes[-2])
    return name, min(max(linear + max(later, 0) / of_shape * beyond_linear, 0), HUGE)


def _spread(sizes: Sequence[int]) -> list[int]:
    """Choose four sizes by index, each the nearest to half of the next: a wide gap bends most."""
    kept = [len(sizes) - 1]
    for still_needed in (2, 1, 0):
        half = sizes[kept[0]] / 2
        kept.insert(0, min((abs(sizes[i] - half), i) for i in range(still_needed, kept[0]))[1])
    return kept


def _nearest_shape(sizes: Sequence[int], counts: Sequence[float]) -> str:
    """Return the shape whose two bends are most like those of the counts.

    One odd count can make the first bend tiny, and so the second look vast. Unless the bends
    agree closely, a shape beyond n^2 therefore needs the slope to rise as that shape's does.
    """
    if not _ratio_of_bends(sizes, counts):
        return "O(n^2)"

    def distance(ratio: _Ratio, name: str) -> float:
        of_shape, of_counts = ratio(sizes, [_SHAPES[name](n) for n in sizes]), ratio(sizes, counts)
        return abs(math.log(of_shape / of_counts)) if of_shape and of_counts else math.inf

    by_bends = min(_SHAPES, key=functools.partial(distance, _ratio_of_bends))
    if distance(_ratio_of_bends, by_bends) < _ALIKE:
        return by_bends
    by_slopes = min([*_SHAPES][1:], key=functools.partial(distance, _ratio_of_slopes))
    return min(by_bends, by_slopes, key=[*_SHAPES].index)


def _ratio_of_bends(sizes: Sequence[int], values: Sequence[float]) -> float:
    earlier, later = _bend(sizes[:3], values[:3]), _bend(sizes[1:], values[1:])
    return later / earlier if min(earlier, later) > 0 else 0


def _ratio_of_slopes(sizes: Sequence[int], values: Sequence[float]) -> float:
    earlier, later = ((values[i] - values[i - 1]) / (sizes[i] - sizes[i - 1]) for i in (2, 3))
    return later / earlier if min(earlier, later) > 0 else 0


def _bend(sizes: Sequence[float], values: Sequence[float]) -> float:
    """Return how far the third value is above the line through the first two."""
    slope = (values[1] - values[0]) / (sizes[1] - sizes[0])
    return values[2] - values[1] - slope * (sizes[2] - sizes[1])
