"""Work that a process does once, and that no test should be charged for."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import get_ident
from types import FrameType
from typing import TypeVar

from pytest_lowerbudget._catalogue import pipeline
from pytest_lowerbudget._errors import MeasurementError
from pytest_lowerbudget._watching import targets
from pytest_lowerbudget._watching.lookout import Lookout
from pytest_lowerbudget._watching.sites import OnExit
from pytest_lowerbudget._watching.watcher import IMPORTERS

_T = TypeVar("_T")

_declared: dict[object, None] = {}
_open: list[Setup] = []


def one_time_setup(function: _T) -> _T:
    """Declare that a function runs once per process, so that what it does is shown apart.

    Use it as a decorator, above or below ``functools.cache``, or call it with a function or a
    ``"package.module:qualname"`` path. It returns its argument unchanged.
    """
    source: object = function
    if isinstance(function, str):
        source = targets.checked(function)
    elif any(target.suspends for target in targets.of_object(function)):
        raise MeasurementError(f"{function!r} is a generator or coroutine, so it has no inside")
    _declared[source] = None
    for setup in list(_open):
        setup.watch(source)
    return function


@contextmanager
def set_aside() -> Iterator[None]:
    """Have the measurements that are open take a block for set-up. Those opened in it don't."""
    exits = [setup._entered(None) for setup in list(_open)]
    try:
        yield
    finally:
        for leave in filter(None, exits):
            leave(None)


class Setup:
    """Knows which threads are inside an import or a set-up function."""

    def __init__(self, lookout: Lookout, on_change: Callable[[], None] = lambda: None) -> None:
        self.threads: set[int] = set()
        self._lookout = lookout
        self._on_change = on_change

    def start(self) -> None:
        _open.append(self)
        self._lookout.on_close(lambda: _open.remove(self))
        for source in (*IMPORTERS, *pipeline.SETUP, *_declared):
            self.watch(source)

    def watch(self, source: object) -> None:
        self._lookout.find(source, self._attach, required=False)

    def _attach(self, target: targets.Target) -> None:
        self._lookout.attach(target, self._entered, exits=True)

    def _entered(self, frame: FrameType | None) -> OnExit | None:
        thread = get_ident()
        if thread in self.threads:
            return None
        self.threads.add(thread)
        self._on_change()

        def left(_: object) -> None:
            self.threads.discard(thread)
            self._on_change()

        return left
