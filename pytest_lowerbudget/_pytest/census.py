"""The count of every named counter in one test, which ``--lowerbudget`` takes."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager

from pytest_lowerbudget._catalogue import fast
from pytest_lowerbudget._catalogue.registry import Registry
from pytest_lowerbudget._errors import MeasurementError
from pytest_lowerbudget._measurement import Measurement
from pytest_lowerbudget._watching import resolving
from pytest_lowerbudget._watching.recorder import Recorder


@functools.lru_cache(maxsize=64)
def _unwatchable(registry: Registry) -> dict[str, str]:
    reasons = {}
    for name, resolved in registry.counters.items():
        try:
            resolving.check(resolved)
        except MeasurementError as error:
            reasons[name] = str(error)
    return reasons


class Census:
    """Never fails a test by itself: what it could not measure is for the gate to judge."""

    def __init__(self, registry: Registry) -> None:
        self.unwatchable = _unwatchable(registry)
        self.counters = [c for name, c in registry.counters.items() if name not in self.unwatchable]
        self.measurement: Measurement | None = None
        self.error = "its body did not run in this process"
        self.fastpasses = False
        self._is_sound = False

    @contextmanager
    def taking(self) -> Iterator[None]:
        __tracebackhide__ = True
        self.fastpasses = fast.is_on()
        recorder = Recorder(self.counters)
        with self._noting_errors():
            recorder.start()
            self._is_sound = True
        try:
            yield
        finally:
            recorder.stop()
            if self._is_sound:
                with self._noting_errors():
                    self.measurement = recorder.result()

    def give_up(self, why: str) -> None:
        self._is_sound, self.error = False, why

    @contextmanager
    def _noting_errors(self) -> Iterator[None]:
        try:
            yield
        except MeasurementError as error:
            self.error = str(error)
