"""Running tests on a copy of the checkout, in a fork that has imported all but fastpasses."""

from __future__ import annotations

import ast
import gc
import importlib
import json
import math
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from executorch.exir import to_edge

from tools.planted_faults import ROOT, Fault

_SECONDS_TO_HANG = 180
OUT_OF_TIME = 10
"""The exit code of a run that used up its CPU time with tests still to run."""

Choose = Callable[[list[pytest.Item]], list[pytest.Item]]


def warm_up(triggers: Sequence[str]) -> None:
    """Make once the imports that each fork would. No backend's set-up is run."""
    modules = set(triggers)
    for path in (*ROOT.glob("fastpasses/_verify/trials/*.py"), *ROOT.glob("tests/fastpasses/*.py")):
        for node in ast.parse(path.read_bytes()).body:
            if isinstance(node, ast.ImportFrom) and str(node.module).startswith(("torch", "exec")):
                modules.add(str(node.module))
    for module in sorted(modules):
        importlib.import_module(module)
    for strict in (False, True):
        program = torch.export.export(torch.nn.Linear(1, 1), (torch.ones(1),), strict=strict)
    to_edge(program).to_executorch()
    gc.collect()


@dataclass(frozen=True)
class Ending:
    code: int
    failed: list[str]
    """The tests that failed, or that the process ended in."""
    output: str
    seconds: float
    """Of CPU time."""


@dataclass(eq=False)
class _Steering:
    """A pytest plugin that picks the tests, and keeps on disk those begun and not passed."""

    choose: Choose
    seconds: float
    unpassed: list[str]

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = self.choose(items)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        if sum(os.times()[:4]) > self.seconds:
            pytest.exit("out of time", OUT_OF_TIME)
        signal.alarm(_SECONDS_TO_HANG)
        self.unpassed.append(nodeid)
        Path("unpassed").write_text(json.dumps(self.unpassed))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self.unpassed.append(report.nodeid)
        if report.when == "teardown":
            self.unpassed.remove(report.nodeid)
            Path("unpassed").write_text(json.dumps(self.unpassed))


class Runs:
    """The runs that are under way. All start from the checkout as it was at first."""

    def __init__(self, folder: Path, seconds: float) -> None:
        self._seconds = seconds
        self._folder, self._original = folder, folder / "original"
        self._running: dict[int, tuple[Fault | None, Path]] = {}
        for part in ("fastpasses", "tests", "benchmarks", "tools"):
            shutil.copytree(ROOT / part, self._original / part)
        shutil.copy(ROOT / "pyproject.toml", self._original)

    def __len__(self) -> int:
        return len(self._running)

    def start(self, fault: Fault | None, files: Sequence[str], choose: Choose) -> None:
        """With a fault, it stops at the first failure, or once it has had its CPU time."""
        copy = Path(tempfile.mkdtemp(dir=self._folder))
        shutil.copytree(self._original, copy, copy_function=os.link, dirs_exist_ok=True)
        (copy / "unpassed").write_text("[]")
        if fault:
            (copy / fault.path).unlink()
            (copy / fault.path).write_text(fault.source, encoding="utf-8")
        if child := os.fork():
            self._running[child] = fault, copy
            return
        code: int = pytest.ExitCode.INTERNAL_ERROR
        try:
            _enter(copy)
            options = ["-q", "-m", "", "-p", "pytest_lowerbudget._plugin"]
            options += ["-x", "--tb=no"] if fault else ["--tb=short"]
            steering = _Steering(choose, self._seconds if fault else math.inf, [])
            code = pytest.main([*options, *files], plugins=[steering])
            sys.stdout.flush()
        finally:
            os._exit(code)

    def wait(self) -> tuple[Fault | None, Ending]:
        """Return the next run to end."""
        child, status, usage = os.wait3(0)
        with suppress(ProcessLookupError):
            os.killpg(child, signal.SIGKILL)
        fault, copy = self._running.pop(child)
        failed, output = json.loads((copy / "unpassed").read_text()), (copy / "output").read_text()
        shutil.rmtree(copy)
        seconds = usage.ru_utime + usage.ru_stime
        return fault, Ending(os.waitstatus_to_exitcode(status), failed, output, seconds)

    def stop(self) -> None:
        for child in self._running:
            with suppress(ProcessLookupError):
                os.killpg(child, signal.SIGKILL)


def _enter(copy: Path) -> None:
    gc.freeze()  # A collection would otherwise copy each of the parent's pages.
    os.setsid()
    os.chdir(copy)
    signal.alarm(_SECONDS_TO_HANG)
    output = os.open("output", os.O_WRONLY | os.O_CREAT)
    for stream in (1, 2):
        os.dup2(output, stream)
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    sys.path.insert(0, str(copy))
    assert str(importlib.import_module("fastpasses").__file__).startswith(str(copy))
