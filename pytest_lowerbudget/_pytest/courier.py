"""Putting results on test reports, where they reach the controller from any worker."""

from __future__ import annotations

import os
from collections.abc import Generator
from importlib import metadata
from typing import TYPE_CHECKING, Any, TypedDict

import pytest

from pytest_lowerbudget._catalogue import pipeline
from pytest_lowerbudget._errors import MeasurementError
from pytest_lowerbudget._gate.places import DOCTEST, Manifest, relative
from pytest_lowerbudget._measurement import Measurement
from pytest_lowerbudget._pytest import markers
from pytest_lowerbudget._pytest.options import Settings
from pytest_lowerbudget._pytest.phases import ATTEMPT, CONTEXT
from pytest_lowerbudget._records import (
    FROM,
    IN,
    ZERO_IF_ABSENT,
    BudgetRecord,
    Facts,
    Outcome,
    TestRecord,
)

if TYPE_CHECKING:
    from pytest_lowerbudget._pytest.controller import Controller

_NAME = pytest.StashKey[str]()
_Wrapper = Generator[None, Any, Any]


class Parcel(TypedDict, total=False):
    """The ``lowerbudget`` attribute of a report. Only built-in types survive the transport."""

    file: str
    name: str
    record: TestRecord
    counters: list[str]
    unwatchable: dict[str, str]
    manifest: Manifest
    """On the first report of each process."""


class Courier:
    """Runs wherever tests are collected and run."""

    def __init__(
        self, config: pytest.Config, settings: Settings, controller: Controller | None
    ) -> None:
        self._config = config
        self._settings = settings
        self._controller = controller
        self._here = config.invocation_params.dir
        self._tests: dict[str, list[str]] = {}
        self._without_cases: dict[str, list[str]] = {}
        self._collected: set[tuple[str, bool]] = set()
        self._incomplete: set[str] = set()
        self._unsent: Manifest | None = None

    def _file(self, node: pytest.Item | pytest.Collector) -> str:
        return relative(node.path, self._here)

    def _name(self, item: pytest.Item) -> str:
        """First asked for at collection, before xdist adds a group to the node id."""
        if _NAME not in item.stash:
            prefix = DOCTEST if type(item).__name__ == "DoctestItem" else ""
            item.stash[_NAME] = prefix + (item.nodeid.partition("::")[2] or item.name)
        return item.stash[_NAME]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> _Wrapper:
        report = yield
        if not report.passed:
            self._incomplete.add(self._file(collector))
        elif isinstance(collector, pytest.File):
            is_doctest = type(collector).__name__.startswith("Doctest")
            self._collected.add((self._file(collector), is_doctest))
        return report

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        file, name = self._file(item), self._name(item)
        self._tests.setdefault(file, []).append(name)
        if any(
            "empty parameter set" in str(mark.kwargs.get("reason")) for mark in item.own_markers
        ):
            self._without_cases.setdefault(file, []).append(name.partition("[")[0])

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self) -> None:
        arguments = self._config.args
        filtered = self._config.getoption("lf", False) or any("::" in a for a in arguments)
        whole = [] if filtered else [c for c in self._collected if c[0] not in self._incomplete]
        folders = [] if filtered else [a for a in arguments if os.path.isdir(self._here / a)]
        manifest = Manifest(
            tests=self._tests,
            without_cases=self._without_cases,
            whole=[file for file, is_doctest in whole if not is_doctest],
            whole_doctests=[file for file, is_doctest in whole if is_doctest],
            folders=[relative(self._here / folder, self._here) for folder in folders],
            versions=_versions(),
        )
        if self._controller is None:
            self._unsent = manifest
        else:
            self._controller.begin(manifest)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> _Wrapper:
        report = yield
        attempt = item.stash.get(ATTEMPT, None)
        if attempt is None or not attempt.is_calling:
            parcel = Parcel(file=self._file(item), name=self._name(item))
            if report.when == "call" or (report.when == "setup" and not report.passed):
                self._fill(parcel, item, report)
            if report.when == "teardown" and attempt is not None:
                attempt.census = None
            report.lowerbudget = parcel
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> _Wrapper:
        if self._unsent is not None:
            vars(report).setdefault("lowerbudget", Parcel())["manifest"] = self._unsent
            self._unsent = None
        return (yield)

    def _fill(self, parcel: Parcel, item: pytest.Item, report: pytest.TestReport) -> None:
        attempt, context = item.stash.get(ATTEMPT, None), item.stash.get(CONTEXT, None)
        outcome = "failed" if attempt and attempt.subtest_failed else _outcome(report)
        record = parcel["record"] = TestRecord(
            outcome=outcome,
            fastpasses=self._settings.fast,
            counts=None,
            setup={},
            unseen=[],
            budgets=list(context.budgets) if context else [],
            scaling=[
                dict(vars(s), sizes=list(s.sizes), counts=list(s.counts)) for s in context.scaling
            ]
            if context
            else [],
            gate="not gated",
            reason=outcome,
            changes=[],
        )
        if attempt is None or attempt.census is None:
            record["budgets"] += _never_started(item)
            return
        census = attempt.census
        wanted = self._settings.fast if attempt.pinned is None else attempt.pinned
        record["fastpasses"] = wanted or census.fastpasses
        parcel["counters"] = [resolved.name for resolved in census.counters]
        parcel["unwatchable"] = census.unwatchable
        if census.measurement is not None:
            record["setup"] = {name: n for name, n in census.measurement.setup.items() if n}
            record["unseen"] = list(census.measurement.unseen)
        if outcome == "passed" or (outcome == "xfailed" and self._settings.xfailed):
            if census.measurement is not None:
                zeros = {name: 0 for name in parcel["counters"] if name not in ZERO_IF_ABSENT}
                record["counts"], record["reason"] = zeros | _facts(census.measurement, item), ""
            elif outcome == "passed":
                record["reason"] = f"not measured: {census.error}"


def _never_started(item: pytest.Item) -> list[BudgetRecord]:
    try:
        budgets = [budget for budget in markers.budgets(item) if not budget.is_exemption]
    except MeasurementError:
        return []
    return [
        {
            "counter": str(getattr(budget.counter, "__qualname__", budget.counter)),
            "within": str(getattr(budget.within, "__name__", budget.within or "")),
            "limit": budget.limit,
            "count": None,
            "verdict": "not judged",
        }
        for budget in budgets
    ]


def _outcome(report: pytest.TestReport) -> Outcome:
    if report.skipped:
        return "xfailed" if hasattr(report, "wasxfail") else "skipped"
    return "passed" if report.passed else "failed"


def _facts(measurement: Measurement, item: pytest.Item) -> Facts:
    """Test modules go by their file's name, as their import name depends on the rootdir."""
    own = getattr(getattr(item, "module", None), "__name__", None)

    def stable(path: str) -> str:
        module, colon, name = path.partition(":")
        if colon and (module == own or module.endswith("conftest")):
            return f"{item.path.stem if module == own else 'conftest'}:{name}"
        return path

    facts: Facts = {}
    for counter, blame, caller, _, amount in measurement.charges:
        keys = [counter, counter + IN + stable(blame)]
        if not counter.endswith(".work"):
            keys.append(counter + FROM + stable(caller))
        for key in keys:
            facts[key] = facts.get(key, 0) + amount
    return facts


def _versions() -> dict[str, str]:
    versions = {}
    for package in pipeline.PACKAGES:
        try:
            versions[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            continue
    return versions
