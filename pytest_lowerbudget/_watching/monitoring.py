"""Events from ``sys.monitoring``, on Python 3.12 and later. No code object is changed."""

from __future__ import annotations

import sys
from types import CodeType
from typing import Any

from pytest_lowerbudget._errors import MeasurementError
from pytest_lowerbudget._watching.sites import SITES, Site, ended, started

monitoring: Any = getattr(sys, "monitoring", None)


class Tool:
    """A ``sys.monitoring`` tool id with its callbacks, by event name."""

    def __init__(self, **callbacks: Any) -> None:
        # 0 to 2 are meant for debuggers, coverage and profilers, which may start after us.
        free = [number for number in (4, 3, 5) if monitoring.get_tool(number) is None]
        if not free:
            holders = ", ".join(monitoring.get_tool(number) for number in (3, 4, 5))
            raise MeasurementError(
                f"no sys.monitoring tool id is free: 3 to 5 are held by {holders}"
            )
        self.id = free[0]
        self._events = [getattr(monitoring.events, name) for name in callbacks]
        monitoring.use_tool_id(self.id, "pytest-lowerbudget")
        for event, callback in zip(self._events, callbacks.values(), strict=True):
            monitoring.register_callback(self.id, event, callback)

    def release(self) -> None:
        """Freeing an id alone would leave its events on."""
        monitoring.set_events(self.id, 0)
        for event in self._events:
            monitoring.register_callback(self.id, event, None)
        monitoring.free_tool_id(self.id)


def _on_start(code: CodeType, offset: int) -> None:
    if (site := SITES.get(id(code))) is not None:
        started(site, sys._getframe(1))


def _on_return(code: CodeType, offset: int, value: object) -> None:
    if (site := SITES.get(id(code))) is not None:
        ended(site, sys._getframe(1), value)


def _on_unwind(code: CodeType, offset: int, error: BaseException) -> None:
    if (site := SITES.get(id(code))) is not None:
        ended(site, sys._getframe(1), None)


ENTRY_POINTS = (_on_start.__code__, _on_return.__code__, _on_unwind.__code__)

_tool: Tool | None = None


def update(site: Site) -> None:
    """Make the events of a site match its listeners. Holds a tool id only while there are sites."""
    global _tool
    events = monitoring.events
    if _tool is None:
        if not site.listeners:
            return
        _tool = Tool(PY_START=_on_start, PY_RETURN=_on_return, PY_UNWIND=_on_unwind)
        monitoring.set_events(_tool.id, events.PY_UNWIND)  # Cannot be asked for by code object.
    wanted = events.PY_START | (events.PY_RETURN if site.exits else 0)
    monitoring.set_local_events(_tool.id, site.code, wanted if site.listeners else 0)
    if not SITES:
        _tool.release()
        _tool = None
