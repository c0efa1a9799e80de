"""Gating each result as it arrives, and writing the baseline and the reports once, at the end."""

from __future__ import annotations

import shlex
from collections.abc import Generator
from typing import Any

import pytest

from pytest_lowerbudget._errors import FileError
from pytest_lowerbudget._gate.places import DOCTEST, Manifest, relative
from pytest_lowerbudget._gate.run import GatedRun, Mode
from pytest_lowerbudget._pytest.courier import Parcel
from pytest_lowerbudget._pytest.options import Settings
from pytest_lowerbudget._report import output, terminal


class Controller:
    """Runs in the one process that the user started, and is the only one to touch files."""

    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._config = config
        self._settings = settings
        self._lines: list[str] = []
        self._errors: list[str] = []
        by_flag = config.getoption("lowerbudget_baseline") is not None
        mode = Mode(settings.update, settings.tighten, settings.strict, settings.fast, by_flag)
        try:
            output.check_paths(settings.reports, settings.baseline)
            self._run = GatedRun(mode, settings.baseline, config.invocation_params.dir)
        except FileError as error:
            raise pytest.UsageError(f"lowerbudget: {error}") from None

    def begin(self, manifest: Manifest) -> None:
        """Take what a process has collected."""
        try:
            self._run.begin(manifest, self._config.rootpath)
        except FileError as error:
            raise pytest.UsageError(f"lowerbudget: {error}") from None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None, Any, Any]:
        """A worker may have no copy of the baseline, so this is where a test turns red.

        Every other plugin sees the report after this, JUnit included.
        """
        parcel: Parcel = vars(report).pop("lowerbudget", {})
        if "manifest" in parcel:
            self.begin(parcel["manifest"])
        if "record" in parcel and str(report.outcome) != "rerun":
            self._gate(parcel, report)
        elif "file" in parcel and report.when == "teardown":
            self._run.finish(parcel["file"], parcel["name"], failed=not report.passed)
        return (yield)

    def _gate(self, parcel: Parcel, report: pytest.TestReport) -> None:
        file, name, record = parcel["file"], parcel["name"], parcel["record"]
        if report.failed:  # Another plugin may have failed it since the record was made.
            record["outcome"], record["reason"], record["counts"] = "failed", "failed", None
        measured, unwatchable = parcel.get("counters", []), parcel.get("unwatchable", {})
        command = self._accepting(file, name)
        if failure := self._run.add(file, name, record, measured, unwatchable, command):
            report.outcome, report.longrepr = "failed", failure
            vars(report).pop("wasxfail", None)

    def _accepting(self, file: str, name: str) -> str:
        config, settings = self._config, self._settings
        words = [
            "pytest",
            f"{self._run.path_of(file)}::{name.removeprefix(DOCTEST)}",
            "--lowerbudget-update",
        ]
        if settings.baseline is not None:
            baseline = relative(settings.baseline, config.invocation_params.dir)
            words.append(f"--lowerbudget-baseline={baseline}")
        words += ["--lowerbudget-fast"] * settings.fast + [
            "--lowerbudget-xfailed"
        ] * settings.xfailed
        words += ["--doctest-modules"] * name.startswith(DOCTEST)
        if ini := config.getoption("inifilename", None):
            words += ["-c", str(ini)]
        return shlex.join(words)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not self._run.has_begun or self._config.getoption("collectonly"):
            return
        try:
            self._run.write_baseline()
        except FileError as error:
            self._errors.append(str(error))
        report = self._run.report()
        self._lines = terminal.summary(report)
        try:
            output.write(report, self._settings.reports)
        except FileError as error:
            self._errors.append(str(error))
        if self._errors:
            session.exitstatus = pytest.ExitCode.USAGE_ERROR
        elif strict := self._run.strict_failures():
            self._errors += strict
            if session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
                session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._lines:
            terminalreporter.section("lowerbudget")
        for line in self._lines:
            terminalreporter.write_line(line)
        for error in self._errors:
            terminalreporter.write_line(f"ERROR: lowerbudget: {error}", red=True, bold=True)
