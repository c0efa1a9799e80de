"""``lowerbudget diff`` and ``lowerbudget merge``."""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from typing import Any

from pytest_lowerbudget._errors import FileError
from pytest_lowerbudget._gate import baseline, reports, update
from pytest_lowerbudget._gate.places import relative
from pytest_lowerbudget._records import Report, TestRecord
from pytest_lowerbudget._report import output, terminal


def add(commands: Any) -> None:
    text = "compare two reports or baselines, and exit with 1 on a regression"
    diff = commands.add_parser("diff", help=text, description=text)
    diff.add_argument("old", type=Path, metavar="OLD")
    diff.add_argument("new", type=Path, metavar="NEW")
    diff.set_defaults(run=_diff)
    text = "join the JSON reports of shards"
    merge = commands.add_parser("merge", help=text, description=text)
    merge.add_argument("reports", type=Path, nargs="+", metavar="REPORT")
    merge.add_argument(
        "--update", type=Path, metavar="BASELINE", help="record the tests that passed in this file"
    )
    merge.set_defaults(run=_merge)
    for parser in (diff, merge):
        for form in output.FORMS:
            parser.add_argument(f"--{form}", type=Path, metavar="PATH", help=f"write it as {form}")


def _paths(options: argparse.Namespace, *inputs: Path | None) -> output.Paths:
    paths = {form: getattr(options, form) for form in output.FORMS}
    output.check_paths(paths, *inputs)
    return paths


def _show(report: Report, paths: output.Paths) -> None:
    print("\n".join(terminal.summary(report)))
    output.write(report, paths)


def _diff(options: argparse.Namespace) -> int:
    paths = _paths(options, options.old, options.new)
    report = reports.diff(options.old, options.new)
    _show(report, paths)
    return int(any(test["gate"] in ("regressed", "refused") for test in report["tests"].values()))


def _merge(options: argparse.Namespace) -> int:
    paths = _paths(options, options.update, *options.reports)
    report = reports.merge(options.reports)
    if (path := options.update) is not None:
        tests = _keyed_from(path, report)
        if os.path.lexists(path):
            _check_fits(path, report)
        done = update.record(path, reports.as_baseline(report), tests)
        report["notes"].append(f"{path} {done}.")
    _show(report, paths)
    return 0


def _keyed_from(path: Path, report: Report) -> dict[str, TestRecord]:
    """Key the tests by their path from the baseline. With no checkout, the keys are trusted."""
    root, tests = Path.cwd() / report["root"], report["tests"]
    files = {key.partition("::")[0] for key in tests}
    if not all((root / file).exists() for file in files):
        return tests
    moved = {file: relative(root / file, path.absolute().parent) for file in files}
    return {moved[key.partition("::")[0]] + key[key.find("::") :]: tests[key] for key in tests}


def _check_fits(path: Path, report: Report) -> None:
    """A counter that the shards could not watch must not be recorded as zero."""
    if lost := reports.lost_counters(baseline.load(path), report):
        raise FileError(f"the reports did not count {lost}, which {path} gates")
