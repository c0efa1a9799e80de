"""Counting every call and every loop step of one run.

These callbacks run millions of times, so they key plain dicts by address and do nothing else.
``object.__hash__`` stands for ``id``, which raises an audit event.
"""

from __future__ import annotations

import dis
import inspect
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

from pytest_lowerbudget._watching import hooks
from pytest_lowerbudget._watching.monitoring import Tool, monitoring
from pytest_lowerbudget._watching.names import code_name
from pytest_lowerbudget._watching.own_work import BUSY

_address = object.__hash__


class StepLimit(BaseException):
    """Unwinds the run. Not an ``Exception``, which pass managers would catch and rewrap."""


@dataclass
class Sheet:
    """The steps taken in one pass or stage, by the address of their code."""

    calls: dict[tuple[int, int], int] = field(default_factory=dict)
    """By caller and callee. Each time that a generator resumes is a call."""
    loops: dict[int, int] = field(default_factory=dict)


class Steps:
    """Adds steps to whichever sheet it was last turned to."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.codes: dict[int, tuple[CodeType, str]] = {}
        """Each with its name. Holding the code keeps its address from being used again."""
        self.stopped_in: int | None = None
        self.turn_to: Callable[[Sheet], None] = lambda sheet: None

    def run(self, function: Callable[[], object], sheet: Sheet) -> object:
        try:
            return (self._traced if hooks.REWRITES else self._monitored)(function, sheet)
        except StepLimit:
            return None
        except Exception:
            if self.stopped_in is None:  # Otherwise it is some clean-up that the stop has upset.
                raise
            return None

    def _meet(self, *frames: FrameType) -> None:
        for frame in frames:
            code = frame.f_code
            if _address(code) not in self.codes:
                self.codes[_address(code)] = code, code_name(code, frame.f_globals)

    def _stop(self, address: int) -> None:
        if self.stopped_in is None:
            self.stopped_in = address
        raise StepLimit

    def _monitored(self, function: Callable[[], object], sheet: Sheet) -> object:
        calls, loops, limit = sheet.calls, sheet.loops, self.limit
        frame_at, address, disable = sys._getframe, _address, monitoring.DISABLE

        def turn_to(other: Sheet) -> None:
            nonlocal calls, loops
            calls, loops = other.calls, other.loops

        def on_call(code: CodeType, offset: int) -> None:
            try:
                key = address(frame_at(2).f_code), address(code)
                count = calls[key] = calls[key] + 1
            except KeyError:
                calls[key] = 1
                self._meet(frame_at(1), frame_at(2))
            except ValueError:  # The first frame of a thread has no caller.
                pass
            else:
                if count > limit:
                    self._stop(key[1])

        def on_resume(code: CodeType, offset: int) -> object:
            if code.co_name == "<genexpr>":
                return disable
            if (caller := frame_at(1).f_back) is not None:
                key = address(caller.f_code), address(code)
                if key not in calls:
                    self._meet(frame_at(1), caller)
                calls[key] = calls.get(key, 0) + 1
            return None

        def on_jump(code: CodeType, source: int, destination: int) -> object:
            if destination > source:
                return disable
            key = address(code)
            try:
                count = loops[key] = loops[key] + 1
            except KeyError:
                loops[key] = 1
                self._meet(frame_at(1))
            else:
                if count > limit:
                    self._stop(key)
            return None

        self.turn_to = turn_to
        tool = Tool(PY_START=on_call, PY_RESUME=on_resume, JUMP=on_jump)
        events = monitoring.events
        try:
            monitoring.set_events(tool.id, events.PY_START | events.PY_RESUME | events.JUMP)
            return function()
        finally:
            tool.release()

    def _traced(self, function: Callable[[], object], sheet: Sheet) -> object:
        """Borrow ``sys.settrace``. A line that starts no later than the last one is a loop step."""
        calls, loops, limit, address = sheet.calls, sheet.loops, self.limit, _address
        has_loop: dict[int, bool] = {}
        is_open = True

        def turn_to(other: Sheet) -> None:
            nonlocal calls, loops
            calls, loops = other.calls, other.loops

        def line_tracer(key: int) -> Callable[..., Any]:
            last = -1

            def on_line(frame: FrameType, event: str, value: object) -> Any:
                nonlocal last
                if event == "line":
                    if frame.f_lasti <= last and is_open:
                        count = loops[key] = loops.get(key, 0) + 1
                        if count > limit:
                            self._stop(key)
                    last = frame.f_lasti
                return on_line

            on_line.__dict__["owner"] = self
            return on_line

        def on_call(frame: FrameType, event: str, value: object) -> Any:
            caller = frame.f_back
            if not is_open or caller is None or (BUSY and threading.get_ident() in BUSY):
                return None
            code = frame.f_code
            own = address(code)
            key = address(caller.f_code), own
            try:
                count = calls[key] = calls[key] + 1
            except KeyError:
                count = calls[key] = 1
                self._meet(frame, caller)
                if own not in has_loop:
                    has_loop[own] = _has_loop(code)
            if count > limit:
                self._stop(own)
            if not has_loop[own]:
                return None
            if code.co_flags & _SUSPENDS and getattr(frame.f_trace, "owner", None) is self:
                return frame.f_trace
            return line_tracer(own)

        self.turn_to = turn_to
        borrowed, for_threads = sys.gettrace(), threading.gettrace()
        threading.settrace(on_call)
        sys.settrace(on_call)
        try:
            return function()
        finally:
            is_open = False
            sys.settrace(borrowed)
            threading.settrace(for_threads)  # type: ignore[arg-type, unused-ignore]


_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_BACKWARD = {number for name, number in dis.opmap.items() if "BACKWARD" in name}


def _has_loop(code: CodeType) -> bool:
    """May say yes too often: Python 3.10 jumps both ways with the same instructions."""
    return not (_BACKWARD or set(dis.hasjabs)).isdisjoint(code.co_code[::2])


ENTRY_POINTS = [
    const
    for method in (Steps._monitored, Steps._traced)
    for const in method.__code__.co_consts
    if isinstance(const, CodeType)
]
"""The callbacks, which torch.compile must not take for the user's code."""
