"""The summary on the terminal, which stays short however many tests ran."""

from __future__ import annotations

from collections.abc import Iterator

from pytest_lowerbudget._records import Report
from pytest_lowerbudget._report import content
from pytest_lowerbudget._report.content import Table, printable

_ROWS = 10
_NAMES = 5
"""The rows shown of a table that only lists tests."""


def summary(report: Report) -> list[str]:
    lines = [line for table in content.tables(report) for line in _table(table)]
    return [*lines, *map(printable, [*content.sentences(report), content.headline(report)])]


def _table(table: Table) -> Iterator[str]:
    limit = _ROWS if len(table.headings) > 3 or table.is_bad else _NAMES
    rows = [table.headings, *([printable(cell) for cell in row] for row in table.rows[:limit])]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    align = [str.rjust if table.is_numeric(i) else str.ljust for i in range(len(widths))]
    yield table.title
    for row in rows if len(widths) > 1 else rows[1:]:
        cells = (pad(cell, width) for pad, cell, width in zip(align, row, widths, strict=True))
        yield f"  {'  '.join(cells)}".rstrip()
    if len(table.rows) > limit:
        yield f"  and {len(table.rows) - limit:,} more"
    if table.note:
        yield f"  {table.note}"
    yield ""
