"""Turning optimizations on and off, for the whole process."""

from __future__ import annotations

import difflib
import importlib
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from fastpasses._import_hook import ImportHook
from fastpasses._live import Applied, replaced_by_others
from fastpasses._optimization import Optimization
from fastpasses._records import Record, records


@dataclass(frozen=True)
class Status:
    """The state of one optimization at the time of asking."""

    name: str
    summary: str
    state: Literal["on", "not needed", "off"]
    reason: str
    """Why it is not on; empty when it is."""
    stand_ins: tuple[tuple[str, str], ...]
    """Pairs of an upstream function and ours that does its work, as ``"module:qualname"``."""

    def __str__(self) -> str:
        return f"{self.name}: {self.state}" + (f" ({self.reason})" if self.reason else "")


@dataclass(eq=False)
class _Request:
    names: frozenset[str]
    from_block: bool


class _Switch:
    """Keeps what is applied equal to what the latest open request asks for."""

    def __init__(self) -> None:
        self.renew_lock()
        self._requests: list[_Request] = []
        self._applied = Applied()
        self._refused: dict[str, str] = {}
        self._hook = ImportHook(self._sync)

    def renew_lock(self) -> None:
        """Also called in a forked child, where the thread that held the lock no longer exists."""
        self._lock = threading.RLock()

    def open(self, request: _Request) -> None:
        self._requests.append(request)
        try:
            self._sync()
        except BaseException:
            self.close(request)
            raise

    def close(self, request: _Request) -> None:
        self._requests.remove(request)
        self._sync()

    def latest_enable(self) -> _Request | None:
        return next((r for r in reversed(self._requests) if not r.from_block), None)

    def _wanted(self) -> frozenset[str]:
        latest = self._requests[-1:]
        fits = {name: records()[name].fit for request in latest for name in request.names}
        return frozenset(name for name, fit in fits.items() if fit.needed and not fit.untested)

    def _sync(self, just_loaded: str = "") -> None:
        # Imports stay outside the lock: another thread may hold a module's lock and wait here.
        for name in sorted(self._wanted()):
            trigger = records()[name].trigger
            if trigger == just_loaded or _has_loaded(trigger):
                importlib.import_module(_module_name(name))
        with self._lock:
            wanted = self._wanted()
            self._applied.keep_only(wanted)
            self._refused.clear()
            ready: dict[str, Optimization] = {}
            awaited = set()
            for name in sorted(name for name in wanted if name not in self._applied):
                trigger, optimization = records()[name].trigger, _if_loaded(name)
                if optimization is None or trigger not in sys.modules:
                    awaited.add(trigger)
                elif displaced := replaced_by_others(optimization):
                    self._refused[name] = f"{', '.join(displaced)} is replaced at run time"
                else:
                    ready[name] = optimization
            self._applied.add(ready)
            self._hook.wait_for(frozenset(awaited))

    def state(self, record: Record) -> tuple[Literal["on", "not needed", "off"], str]:
        latest = self._requests[-1:]
        if record.name in self._applied:
            return "on", ""
        if record.fit.untested:
            return "off", record.fit.untested
        if not record.fit.needed:
            return "not needed", "this version does not have the fault"
        if not latest:
            return "off", "ready, but fastpasses is not enabled"
        if record.name not in latest[0].names:
            return "off", "left out by only= or skip="
        return "off", self._refused.get(record.name, f"ready for when {record.trigger} is imported")


def _module_name(name: str) -> str:
    return f"fastpasses._optimizations.{name}"


def _if_loaded(name: str) -> Optimization | None:
    return getattr(sys.modules.get(_module_name(name)), "OPTIMIZATION", None)


def _has_loaded(module: str) -> bool:
    spec = getattr(sys.modules.get(module), "__spec__", None)
    return spec is not None and not getattr(spec, "_initializing", False)


def _checked(argument: str, names: Iterable[str]) -> frozenset[str]:
    if isinstance(names, str):
        raise TypeError(f"{argument}= takes a list of names; write {argument}=[{names!r}]")
    chosen = frozenset(names)
    for name in chosen - records().keys():
        nearest = difflib.get_close_matches(str(name), records(), n=1)
        hint = f"Did you mean {nearest[0]!r}?" if nearest else f"There are: {', '.join(records())}."
        raise ValueError(f"{argument}= names {name!r}, which is no optimization. {hint}")
    return chosen


def _select(only: Iterable[str] | None, skip: Iterable[str]) -> frozenset[str]:
    return _checked("only", records() if only is None else only) - _checked("skip", skip)


_switch = _Switch()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_switch.renew_lock)


@contextmanager
def enabled(*, only: Iterable[str] | None = None, skip: Iterable[str] = ()) -> Iterator[None]:
    """Apply the optimizations inside the block, in every thread.

    Blocks nest, and the selection of the latest one that is still open holds, so
    ``enabled(only=[])`` runs stock code even inside another block. Leaving the last block
    restores every upstream object and frees every cache.
    """
    request = _Request(_select(only, skip), from_block=True)
    _switch.open(request)
    try:
        yield
    finally:
        _switch.close(request)


def enable(*, only: Iterable[str] | None = None, skip: Iterable[str] = ()) -> None:
    """Apply the optimizations until the matching ``disable()``."""
    _switch.open(_Request(_select(only, skip), from_block=False))


def disable() -> None:
    """Undo the latest ``enable()``, if there is one. Open ``enabled()`` blocks are left alone."""
    if request := _switch.latest_enable():
        _switch.close(request)


def status() -> dict[str, Status]:
    """Say for each optimization whether it is on, not needed on this version, or off and why."""
    result = {}
    for name, record in records().items():
        patches = optimization.patches if (optimization := _if_loaded(name)) else ()
        stand_ins = tuple((patch.target, ours) for patch in patches for ours in patch.stand_ins)
        result[name] = Status(name, record.summary, *_switch.state(record), stand_ins)
    return result
