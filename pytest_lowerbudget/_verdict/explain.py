"""The part of a failure message that says who did the work."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pytest_lowerbudget._measurement import OUTSIDE, Row, sums

_PASSES = 10
_SITES = 3


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "s")


def happened(counter: str, count: int) -> str:
    if counter.endswith(".work") and ":" not in counter:
        return f"{counter} came to {count}"
    return f"{counter} was called {plural(count, 'time')}"


def site(row: Row) -> str:
    return f"{row.place} {row.caller.rpartition(':')[2].rpartition('.')[2]}"


def blamed(blame: str) -> str:
    return "outside any pass" if blame == OUTSIDE else f"in {blame}"


def where(rows: Sequence[Row], sign: str = "") -> Iterator[str]:
    """Yield the worst passes, each with its worst call sites."""
    passes = list(sums(rows, lambda row: row.blame).items())
    rest = sum(count for _, count in passes[_PASSES:])
    width = len(sign) + len(str(max([rest, *(count for _, count in passes)])))
    indent = " " * (width + 4)
    for blame, count in passes[:_PASSES]:
        yield f"  {sign + str(count):>{width}}  {blamed(blame)}"
        sites = list(sums((row for row in rows if row.blame == blame), site).items())
        for place, amount in sites[:_SITES]:
            yield f"{indent}from {place}" + (f" ({sign}{amount})" if len(sites) > 1 else "")
        if len(sites) > _SITES:
            yield f"{indent}and {plural(len(sites) - _SITES, 'more call site')}"
    if rest:
        yield f"  {sign + str(rest):>{width}}  in {len(passes) - _PASSES} more"


def increases(before: Sequence[Row], after: Sequence[Row]) -> list[Row]:
    """Return the rows that are larger after, by how much."""
    old = {row[:-1]: row.amount for row in before}
    grown = (row._replace(amount=row.amount - old.get(row[:-1], 0)) for row in after)
    return [row for row in grown if row.amount > 0]
