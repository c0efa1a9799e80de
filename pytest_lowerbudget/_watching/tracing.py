"""Steps from ``sys.settrace``, on 3.10 and 3.11.

A line that starts no later than the one before it is a loop turn.
"""

from __future__ import annotations

import dis
import sys
import threading
from collections.abc import Callable
from threading import get_ident
from types import CodeType, FrameType
from typing import Any

from pytest_lowerbudget._watching.call_log import CallLog, Sheet, address
from pytest_lowerbudget._watching.clock import CLOCK, Clock
from pytest_lowerbudget._watching.names import SUSPENDS, inside
from pytest_lowerbudget._watching.own_work import BUSY

_Tracer = Callable[[FrameType, Any, Any], Any]
_BACKWARD = {number for name, number in dis.opmap.items() if "BACKWARD" in name}
_DOORS = ("pytest_lowerbudget._watching.",)
"""Where the plugin's code runs before it can mark itself as own work."""
CALLED_BY_PROBES: set[int] = set()
"""The addresses of other people's code that is called from there."""


def _is_a_door(frame: FrameType | None) -> bool:
    return frame is not None and str(frame.f_globals.get("__name__")).startswith(_DOORS)


def _has_loop(code: CodeType) -> bool:
    """May say yes too often: Python 3.10 jumps both ways with the same instructions."""
    return not (_BACKWARD or set(dis.hasjabs)).isdisjoint(code.co_code[::2])


class _Lines:
    """The trace function of one frame. It passes every event on to the one that it displaced."""

    __slots__ = ("last", "theirs", "thread")

    def __init__(self, thread: _Thread, theirs: _Tracer | None, last: int = -1) -> None:
        self.thread, self.theirs, self.last = thread, theirs, last

    def __call__(self, frame: FrameType, event: str, value: object) -> Any:
        if event == "line":
            if frame.f_lasti <= self.last and self.thread.counts():
                self.thread.clock.by_thread[get_ident()] += 1
            self.last = frame.f_lasti
        if self.theirs is not None:
            self.theirs = self.theirs(frame, event, value) or self.theirs
        return self


class _Thread:
    """The trace function of one thread. Coverage, or a debugger, goes on working behind it."""

    def __init__(self, clock: Clock, theirs: _Tracer | None, is_open: list[bool]) -> None:
        self.clock, self.theirs, self.is_open = clock, theirs, is_open
        self._kinds: dict[int, tuple[bool, bool, CodeType]] = {}

    def counts(self) -> bool:
        thread = get_ident()
        return self.is_open[0] and thread not in BUSY and thread != self.clock.collecting

    def __call__(self, frame: FrameType, event: str, value: object) -> Any:
        code, earlier, theirs = frame.f_code, frame.f_trace, None
        if self.theirs is not None:
            theirs = self.theirs(frame, event, value)
            if (installed := sys.gettrace()) is not self:  # Coverage puts itself back in.
                self.theirs = installed
                sys.settrace(self)
        if not self.is_open[0]:
            sys.settrace(self.theirs)
            return theirs
        if (kind := self._kinds.get(address(code))) is None:
            has_lines = _has_loop(code) or bool(code.co_flags & SUSPENDS)
            kind = self._kinds[address(code)] = _is_a_door(frame), has_lines, code
        if type(earlier) is _Lines:  # A generator resumes.
            earlier.thread, earlier.theirs = self, theirs
            return earlier
        thread, clock = get_ident(), self.clock
        if kind[0] or thread == clock.collecting or thread in BUSY:
            return theirs
        if address(code) in CALLED_BY_PROBES and _is_a_door(frame.f_back):
            return theirs
        clock.by_thread[thread] += 1
        return _Lines(self, theirs) if kind[1] else theirs


def _stack() -> list[FrameType]:
    frames = [sys._getframe(1)]
    while (caller := frames[-1].f_back) is not None:
        frames.append(caller)
    return frames


def drive(clock: Clock) -> Callable[[], None]:
    is_open = [True]
    own, for_threads = _Thread(clock, sys.gettrace(), is_open), threading.gettrace()

    def in_a_new_thread(frame: FrameType, event: str, value: object) -> Any:
        sys.settrace(tracer := _Thread(clock, for_threads, is_open))
        return tracer(frame, event, value)

    def stop() -> None:
        is_open[0] = False
        if threading.gettrace() is in_a_new_thread:
            threading.settrace(for_threads)  # type: ignore[arg-type, unused-ignore]
        tracer: object = sys.gettrace()
        if tracer is own:
            sys.settrace(own.theirs)
        for frame in _stack():
            lines: object = frame.f_trace
            if isinstance(lines, _Lines):
                frame.f_trace = lines.theirs

    for frame in _stack():  # The block that is measured is in a frame that has already started.
        if not _is_a_door(frame):
            frame.f_trace = _Lines(own, frame.f_trace if own.theirs else None, frame.f_lasti)
    threading.settrace(in_a_new_thread)
    sys.settrace(own)
    return stop


def has_missed_steps() -> bool:
    tracer = sys.gettrace()
    return type(tracer) is not _Thread and not hasattr(tracer, "drives_the_clock")


def log_calls(log: CallLog, function: Callable[[], object]) -> object:
    """Borrow the trace function outright, and advance the clock in its stead."""
    calls, loops, limit, ticks = log.first.calls, log.first.loops, log.limit, CLOCK.by_thread
    sites, strides = log.first.sites, log.first.strides
    has_loop: dict[int, bool] = {}
    is_open = True

    def turn_to(other: Sheet) -> None:
        nonlocal calls, loops, sites, strides
        calls, loops, sites, strides = other.calls, other.loops, other.sites, other.strides

    def line_tracer(key: int, thread: int) -> _Tracer:
        last = -1

        def on_line(frame: FrameType, event: str, value: object) -> Any:
            nonlocal last
            if event == "line":
                if frame.f_lasti <= last and is_open:
                    ticks[thread] += 1
                    count = loops[key] = loops.get(key, 0) + 1
                    sites[key, frame.f_lasti, 0] += 1
                    if count > limit:
                        log.stop(frame)
                    if key in strides and not count % strides[key]:
                        log.keep_stack(frame, strides[key])
                last = frame.f_lasti
            return on_line

        on_line.__dict__["owner"] = log
        return on_line

    def on_call(frame: FrameType, event: str, value: object) -> Any:
        caller, thread = frame.f_back, get_ident()
        if not is_open or caller is None or thread in BUSY:
            return None
        ticks[thread] += 1
        code = frame.f_code
        own = address(code)
        key = address(caller.f_code), own
        try:
            count = calls[key] = calls[key] + 1
        except KeyError:
            count = calls[key] = 1
            log.meet(frame, caller)
            if own not in has_loop:
                has_loop[own] = _has_loop(code)
        sites[key[0], caller.f_lasti, own] += 1
        if count > limit:
            log.stop(frame)
        if key[0] in strides and not count % strides[key[0]]:
            log.keep_stack(caller, strides[key[0]])
        if not has_loop[own]:
            return None
        if code.co_flags & SUSPENDS and getattr(frame.f_trace, "owner", None) is log:
            return frame.f_trace
        return line_tracer(own, thread)

    on_call.__dict__["drives_the_clock"] = True
    log.turn_to = turn_to
    borrowed, for_threads = sys.gettrace(), threading.gettrace()
    threading.settrace(on_call)
    sys.settrace(on_call)
    try:
        return function()
    finally:
        is_open = False
        sys.settrace(borrowed)
        threading.settrace(for_threads)  # type: ignore[arg-type, unused-ignore]


ENTRY_POINTS = (
    _Lines.__call__.__code__,
    _Thread.__call__.__code__,
    *list(inside(drive.__code__))[1:],
    *list(inside(log_calls.__code__))[1:],
)
