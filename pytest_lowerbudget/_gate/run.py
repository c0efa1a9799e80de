"""One test run against its baseline, from the first collected test to the report."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from pytest_lowerbudget._errors import FileError
from pytest_lowerbudget._gate import baseline as baselines
from pytest_lowerbudget._gate import compare, places, reports, update
from pytest_lowerbudget._gate.baseline import Baseline
from pytest_lowerbudget._gate.places import Manifest, relative
from pytest_lowerbudget._records import Report, TestRecord
from pytest_lowerbudget._verdict.explain import plural


class Mode(NamedTuple):
    update: bool
    tighten: bool
    strict: bool
    fastpasses: bool
    must_match: bool
    """Whether a baseline that has none of the run's tests is an error."""


class GatedRun:
    """``here`` is the folder that the run started in. Files are given as in the manifest."""

    def __init__(self, mode: Mode, named: Path | None, here: Path) -> None:
        self._mode = mode
        self._here = self._origin = here
        self._is_named = named is not None
        self._path = named or here / places.FILE_NAME
        self._baseline: Baseline | None = None
        self._manifest: Manifest | None = None
        self._tests: dict[str, TestRecord] = {}
        self._finished: set[str] = set()
        self._counters: set[str] = set()
        self._unwatchable: dict[str, str] = {}
        self._stale: list[str] = []
        self._notes: list[str] = []
        if named is not None and (os.path.lexists(named) or not mode.update):
            self._load()

    @property
    def has_begun(self) -> bool:
        return self._manifest is not None

    @property
    def _shown(self) -> str:
        return relative(self._path, self._here)

    def _load(self) -> None:
        if not os.path.lexists(self._path):
            raise FileError(
                f"the baseline {self._shown} does not exist: --lowerbudget-update creates it"
            )
        self._baseline = baselines.load(self._path)
        update.check_mode(self._path, self._baseline, self._mode.fastpasses)

    def _key(self, file: str, name: str) -> str:
        return f"{relative(self._origin / file, self._path.parent)}::{name}"

    def path_of(self, file: str) -> str:
        return relative(self._origin / file, self._here)

    def _collected(self) -> set[str]:
        tests = self._manifest["tests"] if self._manifest else {}
        return {self._key(file, name) for file, names in tests.items() for name in names}

    def begin(self, manifest: Manifest, rootdir: Path) -> None:
        """Find the baseline of the collected tests. All workers collect the same ones."""
        if self.has_begun:
            return
        here, origin = self._here, places.origin(manifest, self._here)
        self._origin = origin
        if not self._is_named:
            files = [origin / file for file in manifest["tests"]]
            files = files or [origin / folder / "_" for folder in manifest["folders"]]
            found = places.nearest(files, here)
            self._path = found or places.new_home(files, [rootdir, here])
            if found or self._mode.tighten:
                self._load()
        self._manifest = manifest
        if self._baseline is None:
            return
        entries = self._baseline.tests
        self._stale = places.gone(entries, manifest, origin, self._path.parent)
        must_match = self._mode.must_match and manifest["tests"] and not self._mode.update
        if must_match and self._collected().isdisjoint(entries):
            self._manifest = None
            raise FileError(
                f"the baseline {self._shown} matches no test in this run, so it would gate "
                f"nothing. It would list one of them as {self._key(*_first(manifest))!r}"
            )
        self._notes += reports.version_notes(self._baseline.versions, manifest["versions"])

    def _is_covered(self, key: str) -> bool:
        return self._is_named or not key.startswith("../")

    def add(
        self,
        file: str,
        name: str,
        record: TestRecord,
        measured: Collection[str],
        unwatchable: Mapping[str, str],
        accepting: str,
    ) -> str:
        """Gate one result. Returns why the test must fail, if it must."""
        key = self._key(file, name)
        self._tests[key] = record
        self._finished.discard(key)
        self._counters.update(measured)
        self._unwatchable.update(unwatchable)
        baseline, mode = self._baseline, self._mode
        if record["counts"] is None:
            expected = mode.strict or mode.update or (baseline and key in baseline.tests)
            is_refused = expected and record["outcome"] == "passed"
            return _refused(record, record["reason"]) if is_refused else ""
        if not self._is_covered(key):
            record["reason"] = "no baseline above it"
            return _refused(record, f"there is {record['reason']}") if mode.strict else ""
        if baseline is None:
            record["gate"], record["reason"] = ("new", "") if mode.update else ("not gated", "")
            return ""
        if problem := compare.unmeasured(baseline, unwatchable):
            return _refused(record, problem)
        compare.judge(baseline, key, record)
        lines = [] if mode.update else self._failure(record)
        return "\n".join([*lines, f"  To accept this, run: {accepting}"]) if lines else ""

    def _failure(self, record: TestRecord) -> list[str]:
        if record["gate"] == "regressed":
            first, *rest = compare.describe(record)
            lines = [f"BudgetExceeded: {first}, against {self._shown}", *rest]
            return lines + [f"  {note}" for note in self._notes]
        if record["gate"] == "refused":
            return [f"MeasurementError: this test can't be gated: {record['reason']}"]
        if record["gate"] == "new" and self._mode.strict:
            return [f"--lowerbudget-strict: this test has no entry in {self._shown}"]
        return []

    def finish(self, file: str, name: str, *, failed: bool) -> None:
        """Note a test's teardown. Until then it is not known to have passed."""
        key = self._key(file, name)
        self._finished.add(key)
        if failed and (record := self._tests.get(key)):
            record["outcome"], record["counts"] = "failed", None
            if record["gate"] != "regressed":
                record["gate"], record["reason"], record["changes"] = "not gated", "failed", []

    def write_baseline(self) -> None:
        """Carry out an update. Entries are removed only if every collected test has run."""
        for key in self._tests.keys() - self._finished:
            self._tests[key]["counts"] = None
        mode = self._mode
        if self._manifest is None or not (mode.update or mode.tighten):
            return
        prunes = mode.update and self._collected() <= self._finished
        done = update.record(
            self._path,
            Baseline(mode.fastpasses, self._manifest["versions"], sorted(self._counters)),
            {key: record for key, record in self._tests.items() if self._is_covered(key)},
            gone=self._stale if prunes else (),
            tighten=mode.tighten,
        )
        self._notes.append(f"{self._shown} {done}.")
        if prunes:
            self._stale = []

    def strict_failures(self) -> list[str]:
        if not self._mode.strict or self._mode.update:
            return []
        if self._baseline is None:
            return [f"--lowerbudget-strict needs a baseline, and there is no {places.FILE_NAME}"]
        if self._stale:
            return [
                f"--lowerbudget-strict: {self._shown} lists {plural(len(self._stale), 'test')} "
                "no longer there. A full run with --lowerbudget-update removes them."
            ]
        return []

    def report(self) -> Report:
        notes = list(self._notes)
        if self._baseline is None and not self._mode.update:
            notes.append(
                "There is no baseline, so nothing was gated. --lowerbudget-update makes one."
            )
        if self._baseline is not None and not self._mode.update:
            ungated = sorted(self._counters - set(self._baseline.counters))
            if ungated:
                notes.append(
                    f"Not gated, as the baseline does not list them: {', '.join(ungated)}."
                )
        counted = [test["counts"] for test in self._tests.values() if test["counts"] is not None]
        if counted and not any(any(facts.values()) for facts in counted):
            notes.append("No test counted anything. Work in fixtures and setUp is not counted.")
        if blind := sorted(name for name in self._unwatchable if not name.endswith(".work")):
            notes.append(f"Not counted: {', '.join(blind)}. `lowerbudget counters` says why.")
        gated = self._baseline is not None or self._mode.update
        return Report(
            format=reports.FORMAT,
            kind="report",
            root=relative(self._path.parent, self._here),
            baseline=self._shown if gated else None,
            fastpasses=self._mode.fastpasses,
            versions=self._manifest["versions"] if self._manifest else {},
            counters=sorted(self._counters),
            notes=notes,
            stale=self._stale,
            tests=dict(sorted(self._tests.items())),
        )


def _first(manifest: Manifest) -> tuple[str, str]:
    file, names = next(iter(manifest["tests"].items()))
    return file, names[0]


def _refused(record: TestRecord, reason: str) -> str:
    record["gate"], record["reason"], record["counts"] = "refused", reason, None
    return f"MeasurementError: this test can't be gated: {reason}"
