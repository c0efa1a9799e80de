"""Reading reports, joining those of shards, and comparing two files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from pytest_lowerbudget._errors import FileError
from pytest_lowerbudget._gate import baseline as baselines
from pytest_lowerbudget._gate import compare, files, shapes
from pytest_lowerbudget._gate.baseline import Baseline
from pytest_lowerbudget._gate.compare import on_or_off
from pytest_lowerbudget._records import ZERO_IF_ABSENT, Report, TestRecord

FORMAT = 1


def _is_report(document: files.Document) -> bool:
    return isinstance(document.data, dict) and "kind" in document.data


def _parse(document: files.Document) -> Report:
    shapes.check(document, Report, FORMAT)
    return document.data


def load(path: Path) -> Report:
    document = files.read(path)
    if not _is_report(document):
        raise document.error([], "is not that of a report, as --lowerbudget-json=PATH writes one")
    return _parse(document)


def as_baseline(report: Report) -> Baseline:
    """Return the baseline that an update from this report alone would make."""
    result = Baseline(report["fastpasses"], report["versions"], report["counters"])
    for key, test in report["tests"].items():
        if test["counts"] is not None:
            result.tests[key] = test["counts"]
            if test["fastpasses"] != result.fastpasses:
                result.pinned[key] = test["fastpasses"]
    return result


def as_report(baseline: Baseline) -> Report:
    """Return the report of a run that counted exactly the baseline."""
    tests = {
        key: TestRecord(
            outcome="passed",
            fastpasses=baseline.mode_of(key),
            counts=facts,
            setup={},
            unseen=[],
            budgets=[],
            scaling=[],
            gate="not gated",
            reason="",
            changes=[],
        )
        for key, facts in baseline.tests.items()
    }
    return Report(
        format=FORMAT,
        kind="report",
        root=".",
        baseline=None,
        fastpasses=baseline.fastpasses,
        versions=baseline.versions,
        counters=baseline.counters,
        notes=[],
        stale=[],
        tests=tests,
    )


def version_notes(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    changes = [
        f"{name} {old.get(name, 'absent')} (now {new.get(name, 'absent')})"
        for name in sorted(old.keys() | new.keys())
        if old.get(name) != new.get(name)
    ]
    return (
        [f"The baseline was recorded on other versions: {', '.join(changes)}."] if changes else []
    )


def _check_modes(one: Path, one_is_fast: bool, other: Path, other_is_fast: bool) -> None:
    if one_is_fast != other_is_fast:
        raise FileError(
            f"{one} has fastpasses {on_or_off(one_is_fast)} and {other} has it "
            f"{on_or_off(other_is_fast)}: counts are never mixed across the two"
        )


def lost_counters(baseline: Baseline, report: Report) -> str:
    """Name the gated counters whose absence from a report would read as zero."""
    return ", ".join(sorted(ZERO_IF_ABSENT & set(baseline.counters) - set(report["counters"])))


def diff(old_path: Path, new_path: Path) -> Report:
    """Gate one report or baseline on another, under the older one's tolerance."""
    before, after = files.read(old_path), files.read(new_path)
    old = as_baseline(_parse(before)) if _is_report(before) else baselines.parse(before)
    new = _parse(after) if _is_report(after) else as_report(baselines.parse(after))
    _check_modes(old_path, old.fastpasses, new_path, new["fastpasses"])
    measured = {key: test for key, test in new["tests"].items() if test["counts"] is not None}
    if measured.keys().isdisjoint(old.tests):
        raise FileError(f"{old_path} and {new_path} have no measured test in common")
    if lost := lost_counters(old, new):
        raise FileError(f"{new_path} did not count {lost}, which {old_path} gates")
    for key, test in measured.items():
        compare.judge(old, key, test)
    new["baseline"] = old_path.as_posix()
    new["notes"] = version_notes(old.versions, new["versions"])
    new["stale"] = sorted(old.tests.keys() - new["tests"].keys())
    return new


def merge(paths: Sequence[Path]) -> Report:
    """Join the reports of shards. A test that ran in several must agree with itself."""
    merged = load(paths[0])
    for path in paths[1:]:
        shard = load(path)
        _check_modes(paths[0], merged["fastpasses"], path, shard["fastpasses"])
        if shard["root"] != merged["root"]:
            raise FileError(
                f"the tests in {paths[0]} are named from {merged['root']!r} and those in {path} "
                f"from {shard['root']!r}: run every shard from one folder, with one baseline"
            )
        if shard["versions"] != merged["versions"]:
            raise FileError(
                f"{paths[0]} and {path} were made on different versions: "
                f"{merged['versions']} and {shard['versions']}"
            )
        for key, test in shard["tests"].items():
            other = merged["tests"].setdefault(key, test)
            if None not in (test["counts"], other["counts"]) and test["counts"] != other["counts"]:
                raise FileError(f"{path} has other counts for {key!r} than an earlier report")
            merged["tests"][key] = max(other, test, key=_weight)
        merged["counters"] = sorted({*merged["counters"], *shard["counters"]})
        merged["stale"] = sorted({*merged["stale"], *shard["stale"]})
        merged["notes"] = list(dict.fromkeys(merged["notes"] + shard["notes"]))
    merged["tests"] = dict(sorted(merged["tests"].items()))
    return merged


def _weight(test: TestRecord) -> tuple[bool, bool]:
    """A failure in any shard stands, and counts stand over a skip."""
    return test["outcome"] == "failed", test["counts"] is not None
