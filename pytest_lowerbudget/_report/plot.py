"""One scaling result as an inline SVG."""

from __future__ import annotations

from collections.abc import Iterable

from pytest_lowerbudget._results import ScalingResult
from pytest_lowerbudget._verdict.growth import BOUNDS

_WIDTH, _HEIGHT = 320, 170
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 304, 12, 144
_SAMPLES = 24


def svg(claim: ScalingResult) -> str:
    sizes, counts, bound = claim.sizes, claim.counts, BOUNDS.get(claim.bound)
    is_sound = len(sizes) == len(counts) >= 3 and list(sizes) == sorted(set(sizes)) and sizes[0] > 0
    if bound is None or not is_sound:
        return ""
    along = sorted({sizes[0] + (sizes[-1] - sizes[0]) * i // _SAMPLES for i in range(_SAMPLES + 1)})
    curve = [(n, max(bound.curve(sizes, counts, n), 0)) for n in along]
    top = max(1, *counts, *(round(value) for _, value in curve))

    def x(size: float) -> str:
        return f"{_LEFT + (_RIGHT - _LEFT) * size / sizes[-1]:.1f}"

    def y(count: float) -> str:
        return f"{_BOTTOM - (_BOTTOM - _TOP) * count / top:.1f}"

    def line(kind: str, points: Iterable[tuple[float, float]]) -> str:
        return (
            f'<polyline class="{kind}" points="{" ".join(f"{x(n)},{y(c)}" for n, c in points)}"/>'
        )

    measured = list(zip(sizes, counts, strict=True))
    said = ", ".join(f"{count} at n = {size}" for size, count in measured)
    parts = [
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{said}">',
        line("axis", [(0, top), (0, 0), (sizes[-1], 0)]),
        line("bound", curve),
        line("count", measured),
    ]
    for size, count in measured:
        title = f"<title>{count:,} at n = {size}</title>"
        parts.append(f'<circle cx="{x(size)}" cy="{y(count)}" r="3.5">{title}</circle>')
        parts.append(f'<text x="{x(size)}" y="{_BOTTOM + 17}" text-anchor="middle">{size}</text>')
    for count in (0, top):
        parts.append(
            f'<text x="{_LEFT - 7}" y="{y(count)}" dy="4" text-anchor="end">{count:,}</text>'
        )
    return "".join([*parts, "</svg>"])
