"""The hooks that are always on. A test with no marker and no flag passes straight through."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_lowerbudget import _context
from pytest_lowerbudget._context import Context
from pytest_lowerbudget._pytest.options import Settings

if TYPE_CHECKING:
    from pytest_lowerbudget._catalogue.registry import Registry
    from pytest_lowerbudget._pytest.attempt import Attempt

CONTEXT = pytest.StashKey[Context]()
ATTEMPT: pytest.StashKey[Attempt] = pytest.StashKey()

_Wrapper = Generator[None, Any, Any]


def _is_marked(item: pytest.Item) -> bool:
    return any(mark.name in ("max_calls", "fastpasses") for mark in item.iter_markers())


class Phases:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._config = config
        self._settings = settings
        self._registries: dict[Path, Registry] = {}

    def registry(self, item: pytest.Item) -> Registry:
        from pytest_lowerbudget._pytest.markers import registry_from

        folder = item.path.parent
        if folder not in self._registries:
            self._registries[folder] = registry_from(item.ihook, self._config)
        return self._registries[folder]

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self) -> _Wrapper:
        """Make a bad marker a collection error, which no xfail or rerun can swallow."""
        report = yield
        marked = [i for i in report.result or () if isinstance(i, pytest.Item) and _is_marked(i)]
        if marked and not self._settings.off:
            from pytest_lowerbudget._pytest.markers import problems

            if found := problems(marked, self.registry):
                report.outcome, report.longrepr, report.result = "failed", found, []
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> _Wrapper:
        __tracebackhide__ = True
        if CONTEXT in item.stash:  # This is a rerun.
            del item.stash[CONTEXT]
        if ATTEMPT in item.stash:
            del item.stash[ATTEMPT]
        with _context.using(self._context_of(item)):
            return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> _Wrapper:
        __tracebackhide__ = True
        settings, context = self._settings, self._context_of(item)
        was_marked = _is_marked(item)
        context.unused.clear()
        with _context.using(context), ExitStack() as stack:
            if settings.counting or settings.fast or was_marked:
                from pytest_lowerbudget._pytest import attempt

                item.stash[ATTEMPT] = attempt.Attempt(item, settings, context)
                stack.enter_context(item.stash[ATTEMPT].calling())
            result = yield
        if not settings.off and (context.unused or _is_marked(item) != was_marked):
            from pytest_lowerbudget._pytest import markers

            raise markers.never_entered() if context.unused else markers.too_late()
        return result

    def _context_of(self, item: pytest.Item) -> Context:
        if CONTEXT not in item.stash:
            item.stash[CONTEXT] = Context(lambda: self.registry(item), off=self._settings.off)
        return item.stash[CONTEXT]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> _Wrapper:
        __tracebackhide__ = True
        with _context.using(self._context_of(item)):
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> _Wrapper:
        report = yield
        if report.when == "call" and ATTEMPT in item.stash:
            item.stash[ATTEMPT].review(report)
        return report

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._settings.off:
            line = "lowerbudget: turned off by --lowerbudget-off; nothing was measured or enforced"
            terminalreporter.write_line(line, yellow=True)
