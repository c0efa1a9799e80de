"""Measuring what a ``build`` function returns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from pytest_lowerbudget._api.budgets import finished
from pytest_lowerbudget._catalogue.registry import Choice
from pytest_lowerbudget._counting.recorder import Recorder
from pytest_lowerbudget._errors import MeasurementError
from pytest_lowerbudget._measurement import Measurement

Run = Callable[[], object]


def built(build: Callable[..., Any], *size: int) -> Run:
    """Call ``build``, and check that it left the work to the function it returns."""
    run = build(*size)
    if not callable(run) or hasattr(run, "forward"):
        raise MeasurementError(
            f"build must return a function of no arguments that does the work to be measured, "
            f"not {type(run).__name__}: end it with `return lambda: ...`"
        )
    return run


def repeats(
    build: Callable[[], Run], choices: Sequence[Choice], within: object
) -> list[Measurement]:
    """Measure two fresh builds. If they differ, the first may have filled a cache: add a third."""

    def once() -> Measurement:
        run, recorder = build(), Recorder(choices, within)
        recorder.start()
        try:
            finished(run())
        finally:
            recorder.stop()
        return recorder.result()

    first, second = once(), once()
    if all(first.total(choice.name) == second.total(choice.name) for choice in choices):
        return [first, second]
    return [second, once()]


def nothing_counted(choices: Sequence[Choice], when: str) -> MeasurementError:
    names = [choice.name for choice in choices]
    return MeasurementError(
        f"nothing was counted {when} for {', '.join(names)}, so there is nothing to judge. "
        "Check that the work is in the function that build returns. "
        f"To assert that it never happens, use max_calls({names[0]!r}, 0)."
    )
