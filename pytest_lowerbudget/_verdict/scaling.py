"""The verdict on repeated measurements at several sizes, and its message."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from pytest_lowerbudget._errors import MeasurementError
from pytest_lowerbudget._measurement import Charge, Counts
from pytest_lowerbudget._verdict import growth
from pytest_lowerbudget._verdict.explain import increases, where
from pytest_lowerbudget._verdict.growth import Bound, Growth

_MOST_MIXES = 256


def failure(
    counter: str, bound: Bound, sizes: Sequence[int], runs: Sequence[Sequence[Counts]], advice: str
) -> str:
    """Return why the counter is beyond its bound, or nothing. ``runs`` are by size."""
    seen = [sorted({run.total(counter) for run in repeats}) for repeats in runs]
    table = list(_table(counter, sizes, seen))
    mixes = [
        *itertools.islice(itertools.product(*seen), _MOST_MIXES),
        *zip(*_ends(seen), strict=True),
    ]
    verdicts = {growth.judge(bound, sizes, counts) for counts in set(mixes)}
    if verdicts == {Growth.WITHIN}:
        return ""
    if len(verdicts) > 1:
        head = f"{counter} varies between runs by enough to change whether it is {bound.name}"
        tail = "  Seed what is random, or declare what is cached with one_time_setup."
        raise MeasurementError("\n".join([head, *table, tail]))
    if verdicts == {Growth.UNCLEAR}:
        head = f"{counter} is {bound.name} except at the largest size: a step, or new growth"
        tail = f"  Add a larger size, such as {2 * sizes[-1]}, to tell which."
        raise MeasurementError("\n".join([head, *table, tail]))
    charges = [repeats[-1].of(counter) for repeats in runs]
    return "\n".join(
        [
            f"{counter} grows faster than {bound.name}",
            *table,
            f"  What grew from n = {sizes[0]} to n = {sizes[-1]}:",
            *where(_culprits(bound, sizes, charges), sign="+"),
            f"  {advice or 'Do the work once, outside the loop, and keep the answer.'}",
        ]
    )


def _ends(seen: Sequence[Sequence[int]]) -> list[tuple[int, int]]:
    return [(counts[0], counts[-1]) for counts in seen]


def _table(counter: str, sizes: Sequence[int], seen: Sequence[Sequence[int]]) -> Iterator[str]:
    cells = [" or ".join(map(str, counts)) for counts in seen]
    columns = [("n", counter), *zip(map(str, sizes), cells, strict=True)]
    for line in (0, 1):
        yield "  " + "  ".join(column[line].rjust(max(map(len, column))) for column in columns)


def _culprits(
    bound: Bound, sizes: Sequence[int], charges: Sequence[Sequence[Charge]]
) -> list[Charge]:
    """Keep the call sites that are beyond the bound by themselves, or else all that grew."""
    grown = increases(charges[0], charges[-1])
    amounts = [{charge[:-1]: charge.amount for charge in at_size} for at_size in charges]

    def is_beyond(charge: Charge) -> bool:
        counts = [at_size.get(charge[:-1], 0) for at_size in amounts]
        return growth.judge(bound, sizes, counts) is Growth.BEYOND

    return list(filter(is_beyond, grown)) or grown
