"""What one test measured: frozen, typed, and the same value from the worker to the report."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Judged = Literal["met", "broken", "not judged"]
Outcome = Literal["passed", "failed", "skipped", "xfailed"]


@dataclass(frozen=True)
class BudgetResult:
    counter: str
    within: str
    limit: int | None
    count: int | None = None
    verdict: Judged = "not judged"


@dataclass(frozen=True)
class ScalingResult:
    counter: str
    bound: str
    sizes: tuple[int, ...]
    counts: tuple[int, ...]
    verdict: Judged


@dataclass(frozen=True)
class FindingResult:
    """The part of a ``Finding`` that two runs are compared by."""

    target: str
    in_pass: str
    growth: str
    counts: tuple[int, ...]
    helpers: tuple[str, ...]
    stopped: bool


@dataclass(frozen=True)
class SurveyResult:
    sizes: tuple[int, ...]
    """Those that were asked for."""
    findings: tuple[FindingResult, ...]
