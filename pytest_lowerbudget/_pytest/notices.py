"""What fastpasses logs of optimizations that stay off, told once in pytest's summary."""

from __future__ import annotations

import logging
from typing import Any

import pytest

from pytest_lowerbudget._catalogue import fast

_KEY = "lowerbudget_notices"


class Notices(logging.Handler):
    def __init__(self, config: pytest.Config) -> None:
        super().__init__(logging.WARNING)
        self._config = config
        self._lines: dict[str, None] = {}
        logger = logging.getLogger(fast.PACKAGE)
        level = logger.level
        logger.setLevel(level or logging.WARNING)  # Whatever --log-level makes of the root's.
        logger.addHandler(self)
        config.add_cleanup(lambda: logger.setLevel(level))
        config.add_cleanup(lambda: logger.removeHandler(self))

    def emit(self, record: logging.LogRecord) -> None:
        self._lines[self.format(record)] = None

    def pytest_sessionfinish(self) -> None:
        getattr(self._config, "workeroutput", {})[_KEY] = list(self._lines)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._lines |= dict.fromkeys(getattr(node, "workeroutput", {}).get(_KEY, ()))

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for line in self._lines:
            terminalreporter.write_line(line, yellow=True)
