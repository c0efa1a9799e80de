"""The pytest entry point. It loads the rest only for a test or a flag that needs it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from pytest_lowerbudget._pytest import hookspecs, options
from pytest_lowerbudget._pytest.phases import Phases

if TYPE_CHECKING:
    from pytest_lowerbudget._pytest.fixture import LowerBudget


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)


def pytest_addoption(parser: pytest.Parser) -> None:
    options.add(parser)


def pytest_configure(config: pytest.Config) -> None:
    options.add_markers(config)
    settings = options.Settings(config)
    config.pluginmanager.register(Phases(config, settings), "lowerbudget-phases")
    if settings.counting:
        from pytest_lowerbudget._pytest.controller import Controller
        from pytest_lowerbudget._pytest.courier import Courier

        is_worker = hasattr(config, "workerinput")
        controller = None if is_worker else Controller(config, settings)
        config.pluginmanager.register(Courier(config, settings, controller), "lowerbudget-courier")
        if controller is not None:
            config.pluginmanager.register(controller, "lowerbudget-controller")


@pytest.fixture
def lowerbudget() -> LowerBudget:
    """The functions of pytest_lowerbudget as methods, and size() to declare the graph's size."""
    from pytest_lowerbudget._pytest.fixture import LowerBudget

    return LowerBudget()
