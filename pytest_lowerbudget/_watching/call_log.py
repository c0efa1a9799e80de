"""Every call and loop turn of one run, by function.

The callbacks that fill it run millions of times, so they key plain dicts by address and do nothing
else. ``object.__hash__`` stands for ``id``, which raises an audit event.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from types import CodeType, FrameType

from pytest_lowerbudget._watching.names import code_name

address = object.__hash__


class StepLimit(BaseException):
    """Unwinds the run. Not an ``Exception``, which pass managers would catch and rewrap."""


@dataclass
class Sheet:
    """The steps taken in one pass or stage, by the address of their code."""

    calls: dict[tuple[int, int], int] = field(default_factory=dict)
    """By caller and callee. Each time that a generator resumes is a call."""
    loops: dict[int, int] = field(default_factory=dict)


class CallLog:
    """Steps go to the first sheet, and then to whichever the log was last turned to."""

    def __init__(self, limit: int, first: Sheet) -> None:
        self.limit = limit
        self.first = first
        self.codes: dict[int, tuple[CodeType, str]] = {}
        """Each with its name. Holding the code keeps its address from being used again."""
        self.stopped_in: int | None = None
        self.turn_to: Callable[[Sheet], None] = lambda sheet: None

    def meet(self, *frames: FrameType) -> None:
        for frame in frames:
            code = frame.f_code
            if address(code) not in self.codes:
                self.codes[address(code)] = code, code_name(code, frame.f_globals)

    def stop(self, at: int) -> None:
        """End the run, as the code at that address has reached the limit."""
        if self.stopped_in is None:
            self.stopped_in = at
        raise StepLimit
