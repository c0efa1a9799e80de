"""Turning optimizations on and off, for the whole process."""

from __future__ import annotations

import difflib
import importlib
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from operator import attrgetter

from fastpasses._engine import notices
from fastpasses._engine.applied import Applied
from fastpasses._engine.guard import mocked
from fastpasses._engine.import_hook import ImportHook
from fastpasses._engine.optimization import Optimization
from fastpasses._engine.records import Record, records
from fastpasses._engine.status import State, Status


@dataclass(eq=False)
class _Request:
    names: frozenset[str]
    from_block: bool
    on_trial: bool = False
    """Whether they are applied whatever the installed source is."""
    is_limit: bool = False
    """Whether it also keeps later requests from switching any other on."""


class _Switch:
    """Keeps what is applied equal to what the latest open request asks for."""

    def __init__(self) -> None:
        self.renew_lock()
        self._requests: list[_Request] = []
        self._applied = Applied()
        self._refused: dict[str, list[str]] = {}
        self._unloadable: dict[str, str] = {}
        self._hook = ImportHook(self._sync)

    def renew_lock(self) -> None:
        """Also called in a forked child, where the thread that held the lock no longer exists."""
        self._lock = threading.RLock()
        self._loaders: set[int] = set()

    def open(self, request: _Request) -> None:
        self._requests.append(request)
        self._unloadable.clear()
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

    def tidy(self) -> None:
        with self._lock:
            self._applied.tidy()

    def _requested(self) -> frozenset[str]:
        limits = [request.names for request in self._requests if request.is_limit]
        return self._requests[-1].names.intersection(*limits) if self._requests else frozenset()

    def _wanted(self) -> frozenset[str]:
        return frozenset(
            name
            for request in self._requests[-1:]
            for name in self._requested() - self._unloadable.keys()
            if request.on_trial or ((fit := records()[name].fit).needed and not fit.problem)
        )

    def _load(self, record: Record) -> None:
        """No digest covers an import, so upstream may have renamed what the module needs."""
        if record.module not in sys.modules and (held := mocked(record.imports)):
            self._unloadable[record.name] = _replaced(held)  # It would keep the mock for good.
            return
        try:
            importlib.import_module(record.module)
            for path in record.names if record.name not in self._applied else ():
                module, _, name = path.partition(":")
                if _has_loaded(module):
                    attrgetter(name)(sys.modules[module])
        except Exception as error:
            reason = f"it can't be loaded on this install: {type(error).__name__}: {error}"
            self._unloadable[record.name] = reason
            notices.tell(f"{record.name} stays off, as {reason}. It needs a later fastpasses.")
        else:
            if reason := obstacle(record.name):
                self._unloadable[record.name] = reason

    def _load_all(self, just_loaded: str) -> None:
        """Load each optimization whose library is there, even one that another has brought in."""
        waiting = [records()[name] for name in sorted(self._wanted())]
        while due := [r for r in waiting if r.trigger == just_loaded or _has_loaded(r.trigger)]:
            for record in due:
                self._load(record)
            names = {record.name for record in due}
            waiting = [record for record in waiting if record.name not in names]

    def _sync(self, just_loaded: str = "") -> None:
        if (thread := threading.get_ident()) in self._loaders:
            return  # One of our own imports has loaded a trigger, and our module is half done.
        # Imports stay outside the lock: another thread may hold a module's lock and wait here.
        self._loaders.add(thread)
        try:
            self._load_all(just_loaded)
        finally:
            self._loaders.discard(thread)
        with self._lock:
            wanted = self._wanted()
            self._applied.keep_only(wanted)
            requested = [records()[name] for name in sorted(self._requested())]
            ready: dict[str, Optimization] = {}
            awaited = set()
            for record in (record for record in requested if record.name not in self._applied):
                optimization = if_loaded(record.name)
                if record.name in wanted and optimization and record.trigger in sys.modules:
                    ready[record.name] = optimization
                elif not _has_loaded(record.trigger):
                    awaited.add(record.trigger)
            self._refused = self._applied.add(ready)
            self._hook.wait_for(frozenset(awaited))
        left_out = (record for record in requested if record.name not in wanted)
        notices.tell_of_untested(r.name for r in left_out if r.fit.is_installed and r.fit.problem)

    def state(self, record: Record) -> tuple[State, str]:
        name, latest = record.name, self._requests[-1:]
        displaced = self._refused.get(name)
        if name in self._applied and (optimization := if_loaded(name)):
            if optimization.guard.holds():
                return "on", ""
            displaced = optimization.guard.displaced
        if displaced:
            return "off", _replaced(displaced)
        if problem := self._unloadable.get(name) or record.fit.problem:
            return "off", problem
        if not record.fit.needed:
            return "not needed", "this version does not have the fault"
        if not latest:
            return "off", "ready, but fastpasses is not enabled"
        if name not in self._requested():
            return "off", "left out by only= or skip="
        return "off", f"ready for when {record.trigger} is imported"


def _replaced(paths: list[str]) -> str:
    return f"{', '.join(paths)} is replaced at run time"


def if_loaded(name: str) -> Optimization | None:
    return getattr(sys.modules.get(records()[name].module), "OPTIMIZATION", None)


def obstacle(name: str) -> str:
    """Say why an optimization that is loaded can't work on this system, if it can't."""
    optimization = if_loaded(name)
    return optimization.obstacle() if optimization else ""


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
    with _holding(_Request(_select(only, skip), from_block=True)):
        yield


def at_most(names: Iterable[str]) -> AbstractContextManager[None]:
    """Apply these optimizations inside the block, and no others whatever an inner one asks for."""
    return _holding(_Request(frozenset(names), from_block=True, is_limit=True))


def on_trial(names: Iterable[str]) -> AbstractContextManager[None]:
    """Apply these optimizations inside the block, even where nothing vouches for the source."""
    return _holding(_Request(frozenset(names), from_block=True, on_trial=True))


@contextmanager
def _holding(request: _Request) -> Iterator[None]:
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
    _switch.tidy()
    return {name: _status_of(record) for name, record in records().items()}


def _status_of(record: Record) -> Status:
    optimization = if_loaded(record.name)
    counted, patches = (
        (optimization.patches, optimization.all_patches) if optimization else ((), ())
    )
    stand_ins = tuple((patch.target, ours) for patch in patches for ours in patch.stand_ins)
    fall_backs = sum(patch.fall_backs for patch in counted)
    served = sum(patch.calls for patch in counted) - fall_backs
    state, reason = _switch.state(record)
    return Status(
        record.name, record.summary, state, reason, stand_ins, record.fit.basis, served, fall_backs
    )


def import_triggers() -> dict[str, str]:
    """Import the library of each optimization; return those for which that fails, and why."""
    failures = {}
    for name, record in records().items():
        try:
            importlib.import_module(record.trigger)
        except Exception as error:
            failures[name] = f"{record.trigger} can't be imported: {type(error).__name__}: {error}"
    return failures
