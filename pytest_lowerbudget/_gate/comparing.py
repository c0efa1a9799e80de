"""Comparing two finished reports, or baselines."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from pytest_lowerbudget._errors import FileError
from pytest_lowerbudget._gate import accepting, by_place, by_total, environments
from pytest_lowerbudget._gate.baseline import Baseline
from pytest_lowerbudget._gate.verdicts import Environment, Report, Verdict
from pytest_lowerbudget._results import TestResult


class Against:
    """An earlier report or a baseline, as the judge of a later run's results."""

    def __init__(self, base: Report | Baseline, now: Environment, *, has_places: bool) -> None:
        """Place is compared with place where both sides can be, and otherwise total with total."""
        by_places = isinstance(base, Report) and base.has_places and has_places
        self._report = base if isinstance(base, Report) and by_places else None
        self.baseline = Baseline.of(base) if isinstance(base, Report) else base
        self._is_same_python = base.environment.python == now.python

    def judge(self, key: str, result: TestResult, counters: Collection[str]) -> Verdict:
        if self._report is None:
            return by_total.judge(self.baseline, key, result)
        shared = [counter for counter in self._report.counters if counter in counters]
        return by_place.judge(self._report, key, result, shared, steps=self._is_same_python)

    def notes(self, now: Environment, counters: Collection[str]) -> list[str]:
        notes = environments.differences(self.baseline.environment, now)
        if self._report is not None:
            report = self._report
            if not self._is_same_python and (
                report.has_steps or any(r.surveys for r in report.results.values())
            ):
                notes.append(
                    f"Steps and survey findings were not compared: the base ran on "
                    f"{report.environment.python}, and this on {now.python}."
                )
            if one_sided := sorted(set(report.counters) ^ set(counters)):
                notes.append(
                    f"Not compared, as only one side counted them: {', '.join(one_sided)}."
                )
        return notes

    @property
    def compares_steps(self) -> bool:
        return self._report is not None and self._report.has_steps and self._is_same_python


def diff(
    old: Report | Baseline, new: Report, paths: tuple[Path, Path], accepted: Collection[str] = ()
) -> Report:
    """Gate a report on an earlier one or on a baseline, and return it with those verdicts."""
    old_path, new_path = paths
    environments.check_mode(
        old_path, old.environment.fastpasses, new.environment.fastpasses, new_path
    )
    against = Against(old, new.environment, has_places=new.has_places)
    baseline = against.baseline
    if not any(r.counts is not None and key in baseline.tests for key, r in new.results.items()):
        raise FileError(f"{old_path} and {new_path} have no measured test in common")
    if lost := environments.lost_counters(baseline.counters, new.counters):
        raise FileError(f"{new_path} did not count {lost}, which {old_path} gates")
    if against.compares_steps and not new.has_steps:
        raise FileError(
            f"{new_path} did not count steps, which {old_path} has: make it with --lowerbudget-cost"
        )

    def verdict(key: str, result: TestResult) -> Verdict:
        if result.counts is not None:
            return accepting.applied(against.judge(key, result, new.counters), accepted)
        is_owed = key in baseline.tests and result.is_unmeasured
        return Verdict("refused" if is_owed else "not gated", result.reason)

    report = replace(
        new,
        verdicts={key: verdict(key, result) for key, result in new.results.items()},
        base=old_path.as_posix(),
        accept_with="--accept",
        notes=tuple(against.notes(new.environment, new.counters)),
        stale=tuple(sorted(baseline.tests.keys() - new.results.keys())),
    )
    accepting.check_names(report, accepted)
    return report
