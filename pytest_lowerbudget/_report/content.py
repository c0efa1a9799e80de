"""What every form of the report says, as sentences and tables of plain text."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from pytest_lowerbudget._gate import compare
from pytest_lowerbudget._records import IN, Change, Report, TestRecord, is_total
from pytest_lowerbudget._verdict.explain import plural

Cell = str | int
Cells = tuple[Cell, ...]


@dataclass(frozen=True)
class Table:
    """Text cells may hold anything that a user wrote. Titles, headings and notes are our own."""

    title: str
    headings: tuple[str, ...]
    rows: list[Cells]
    note: str = ""
    is_bad: bool = False

    def is_numeric(self, column: int) -> bool:
        return any(isinstance(row[column], int) for row in self.rows)


def printable(cell: Cell) -> str:
    """Spell out control characters, so that a test's name can't break a line or a terminal."""
    if isinstance(cell, int):
        return f"{cell:,}"
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in cell)


def headline(report: Report) -> str:
    tests = report["tests"].values()
    if report["baseline"] is None:
        measured = sum(test["counts"] is not None for test in tests)
        return f"{measured} of {plural(len(tests), 'test')} counted, none gated"
    gates: Counter[str] = Counter(test["gate"] for test in tests)
    order = ("regressed", "refused", "tolerated", "improved", "new", "same", "not gated")
    parts = [f"{gates[gate]} {gate}" for gate in order if gates[gate]]
    return (
        f"{plural(len(tests), 'test')} against {report['baseline']}: {', '.join(parts) or 'none'}"
    )


def sentences(report: Report) -> list[str]:
    claims = [c for test in report["tests"].values() for c in (*test["budgets"], *test["scaling"])]
    verdicts = Counter(claim["verdict"] for claim in claims)
    counted = ", ".join(f"{verdicts[v]} {v}" for v in ("met", "broken", "not judged"))
    mode = ["fastpasses was on."] * report["fastpasses"]
    return [f"Budgets: {counted}."] * bool(claims) + mode + report["notes"]


def tables(report: Report) -> list[Table]:
    """List the tables that have rows, regressions first."""
    return [table for table in _tables(report) if table.rows]


def _tables(report: Report) -> Iterator[Table]:
    tests = report["tests"]

    def gated(*gates: str) -> list[tuple[str, TestRecord]]:
        return [(key, test) for key, test in tests.items() if test["gate"] in gates]

    def changes(title: str, gate: str, note: str = "") -> Table:
        rows: list[Cells] = [
            (key, change["counter"], change["old"], change["new"], _where(change))
            for key, test in gated(gate)
            for change in _main(test["changes"] if gate == "improved" else compare.increases(test))
        ]
        return Table(
            title, ("test", "counter", "old", "new", "where"), rows, note, gate == "regressed"
        )

    yield changes("Regressions", "regressed", "--lowerbudget-update accepts them.")
    refused: list[Cells] = [(key, test["reason"]) for key, test in gated("refused")]
    yield Table("Could not be gated", ("test", "why"), refused, is_bad=True)
    failed = [(key, test) for key, test in tests.items() if test["outcome"] == "failed"]
    broken: list[Cells] = [
        (key, budget["counter"], budget["count"] or 0, budget["limit"] or 0)
        for key, test in failed
        for budget in test["budgets"]
        if budget["verdict"] == "broken"
    ]
    yield Table("Broken budgets", ("test", "counter", "count", "budget"), broken, is_bad=True)
    yield changes("Increases within the tolerance", "tolerated")
    yield changes("Improvements", "improved", "--lowerbudget-tighten keeps them.")
    yield _by_pass(report)
    yield _by_counter(report)
    yield Table("New tests", ("test",), [(key,) for key, _ in gated("new")])
    yield Table("Entries with no test", ("entry",), [(key,) for key in report["stale"]])
    if report["baseline"] is not None:
        ungated: list[Cells] = [(key, test["reason"]) for key, test in gated("not gated")]
        hint = any(reason == "xfailed" for _, reason in ungated)
        note = "--lowerbudget-xfailed gates the xfailed ones." if hint else ""
        yield Table("Not gated", ("test", "why"), ungated, note)
    idle: list[Cells] = [
        (key, budget["counter"], budget["limit"])
        for key, test in tests.items()
        for budget in test["budgets"]
        if budget["limit"] and budget["count"] == 0
    ]
    note = "Lower each to 0, or add at_least=1 if it should happen."
    yield Table(
        "Budgets above zero that counted nothing", ("test", "counter", "budget"), idle, note
    )
    unseen: list[Cells] = [(k, ", ".join(t["unseen"])) for k, t in tests.items() if t["unseen"]]
    yield Table("Work in other processes, which is not counted", ("test", "went to"), unseen)


def _main(changes: list[Change]) -> list[Change]:
    """Leave out a ``.work`` whose calls have changed too."""
    names = {change["counter"] for change in changes}
    return [c for c in changes if "." not in c["counter"] or c["counter"][:-5] not in names]


def _where(change: Change) -> str:
    passes = [d for d in change["details"] if d["where"].startswith("in ")]
    named = [f"{d['new'] - d['old']:+} {d['where']}" for d in passes[:3]]
    return ", ".join(named + [f"{len(passes) - 3} more"] * (len(passes) > 3))


def _by_pass(report: Report) -> Table:
    columns = ("retrace", "unchanged_retrace", "retrace.work", "recompile")
    sums: Counter[str] = Counter()
    for test in report["tests"].values():
        sums.update(test["counts"] or {})
    passes: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for fact, count in sums.items():
        counter, found, blame = fact.partition(IN)
        if found and counter in columns:
            passes[blame][counter] = count
    order = sorted(passes, key=lambda p: ([-passes[p].get(c, 0) for c in columns[2:]], p))
    return Table(
        "By pass",
        ("pass", "retraces", "changed nothing", "nodes replayed", "recompiles"),
        [(blame, *(passes[blame].get(column, 0) for column in columns)) for blame in order],
        "A pass that mostly changes nothing may suit fastpasses.TargetedPass, "
        "but some retrace on purpose, to refresh metadata.",
    )


def _by_counter(report: Report) -> Table:
    totals: Counter[str] = Counter()
    setup: Counter[str] = Counter()
    most: dict[str, tuple[int, str]] = {}
    for key, test in report["tests"].items():
        setup.update(test["setup"])
        for fact, count in (test["counts"] or {}).items():
            if is_total(fact):
                totals[fact] += count
                if count > most.get(fact, (0, ""))[0]:
                    most[fact] = count, key
    rows: list[Cells] = [
        (name, totals[name], totals[f"{name}.work"] or "", setup[name], *most.get(name, (0, "")))
        for name in report["counters"]
        if not name.endswith(".work")
    ]
    return Table("By counter", ("counter", "total", "work", "set-up", "most", "in test"), rows)
