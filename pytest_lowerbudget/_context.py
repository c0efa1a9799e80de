"""What the running test shares with the functions that it calls. Every test loads this."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_lowerbudget._catalogue.registry import Registry
    from pytest_lowerbudget._records import BudgetRecord
    from pytest_lowerbudget._results import ScalingResult, SurveyResult


def _built_in() -> Registry:
    from pytest_lowerbudget._catalogue.registry import Registry

    return Registry()


class Context:
    def __init__(self, registry: Callable[[], Registry] = _built_in, *, off: bool = False) -> None:
        self.registry = registry
        self.off = off
        self.nodes: int | None = None
        """As declared by ``lowerbudget.size``."""
        self.unused: set[object] = set()
        """What ``max_calls(...)`` has returned, and nothing has entered or decorated with."""
        self.budgets: list[BudgetRecord] = []
        self.scaling: list[ScalingResult] = []
        self.surveys: list[SurveyResult] = []


# Not a context variable: a test's threads must see it too.
_open: list[Context] = []


def current() -> Context:
    """Return the running test's context, or one that nobody reads."""
    return _open[-1] if _open else Context()


@contextmanager
def using(context: Context) -> Iterator[None]:
    __tracebackhide__ = True
    _open.append(context)
    try:
        yield
    finally:
        _open.pop()
