"""What a measurement found, as frozen plain data."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

OUTSIDE = "(no pass)"
"""The blame for work that happened in no pass and no stage."""


class Row(NamedTuple):
    """What one call site added to one counter, in one pass or stage."""

    counter: str
    blame: str
    caller: str
    """``"package.module:qualname"``."""
    place: str
    """``"file.py:line"``."""
    amount: int


@dataclass(frozen=True)
class Counts:
    """The work done in one stretch of code."""

    rows: tuple[Row, ...]
    nodes: int | None
    """The size of the first graph met in it, if there was one."""

    def of(self, counter: str) -> list[Row]:
        return [row for row in self.rows if row.counter == counter]

    def total(self, counter: str) -> int:
        return sum(row.amount for row in self.of(counter))

    def by_pass(self, counter: str) -> dict[str, int]:
        return sums(self.of(counter), lambda row: row.blame)

    def by_caller(self, counter: str) -> dict[str, int]:
        return sums(self.of(counter), lambda row: row.caller)


@dataclass(frozen=True)
class Measurement(Counts):
    """Everything that one recorder saw."""

    setup: Mapping[str, int] = field(default_factory=dict)
    """By counter, the one-time set-up that was met and is not in the rows."""
    runs: tuple[Counts, ...] = ()
    """One example of each distinct run of the ``within`` scope."""
    unseen: tuple[str, ...] = ()
    """The ways in which work was handed to another process."""


def sums(rows: Iterable[Row], key: Callable[[Row], str]) -> dict[str, int]:
    """Add up rows by a key; largest first."""
    totals: dict[str, int] = {}
    for row in rows:
        totals[key(row)] = totals.get(key(row), 0) + row.amount
    return dict(sorted(totals.items(), key=lambda item: (-item[1], item[0])))
