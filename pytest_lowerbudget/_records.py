"""Results as built-in types: the form in which they cross processes and are written to files."""

from __future__ import annotations

from typing import Literal, TypedDict

Facts = dict[str, int]
"""``"counter"``, ``"counter in Pass"`` and ``"counter from module:qualname"``."""

ZERO_IF_ABSENT = frozenset(
    counter + part
    for counter in (
        "assert_and_get_unique_device",
        "is_param_node",
        "recompile",
        "retrace",
        "run_decompositions",
        "signature_scan",
        "subclass_unwrap",
        "unchanged_retrace",
    )
    for part in ("", ".work")
)
"""Part of format 1. Any other counter is written even at zero, and where absent was not counted."""

IN, FROM = " in ", " from "


class BudgetRecord(TypedDict):
    counter: str
    within: str
    limit: int | None
    count: int | None
    verdict: Literal["met", "broken", "not judged"]


class ScalingRecord(TypedDict):
    counter: str
    bound: str
    sizes: list[int]
    counts: list[int]
    verdict: Literal["met", "broken", "not judged"]


class Detail(TypedDict):
    where: str
    """``"in Pass"`` or ``"from module:qualname"``."""
    old: int
    new: int


class Change(TypedDict):
    counter: str
    old: int
    new: int
    fails: bool
    """Whether it rose by more than the tolerance."""
    details: list[Detail]


Outcome = Literal["passed", "failed", "skipped", "xfailed"]
Gate = Literal["same", "improved", "tolerated", "regressed", "new", "refused", "not gated"]


class TestRecord(TypedDict):
    outcome: Outcome
    """The test's own, whatever the gate made of it."""
    fastpasses: bool
    counts: Facts | None
    """None unless the test's body was measured to its end, and may go into a baseline."""
    setup: dict[str, int]
    unseen: list[str]
    budgets: list[BudgetRecord]
    scaling: list[ScalingRecord]
    gate: Gate
    reason: str
    changes: list[Change]


class Report(TypedDict):
    format: int
    kind: Literal["report"]
    root: str
    """The folder that test paths start from, relative to where pytest was run."""
    baseline: str | None
    fastpasses: bool
    versions: dict[str, str]
    counters: list[str]
    notes: list[str]
    stale: list[str]
    tests: dict[str, TestRecord]


def is_total(fact: str) -> bool:
    return " " not in fact
