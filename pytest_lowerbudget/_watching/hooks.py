"""Attaching a listener to a code object, by whichever means this Python has."""

from __future__ import annotations

import os
import sys
import threading
from types import CodeType

from pytest_lowerbudget._watching import monitoring, rewriting
from pytest_lowerbudget._watching.sites import SITES, Listener, Site

REWRITES = sys.version_info < (3, 12)

ENTRY_POINTS = (*rewriting.ENTRY_POINTS, *monitoring.ENTRY_POINTS)
"""The code through which every event arrives."""

_update = rewriting.update if REWRITES else monitoring.update
_lock = threading.RLock()


def attach(code: CodeType, listener: Listener) -> None:
    """Call the listener whenever ``code`` starts to run, in any thread, until ``detach``."""
    with _lock:
        site = SITES.setdefault(id(code), Site(code))
        site.listeners += (listener,)
        try:
            _update(site)
        except BaseException:
            detach(code, listener)
            raise


def detach(code: CodeType, listener: Listener) -> None:
    """Undo one ``attach``. Listeners may leave in any order."""
    with _lock:
        site = SITES[id(code)]
        site.listeners = tuple(other for other in site.listeners if other is not listener)
        if not site.listeners:
            del SITES[id(code)]
        _update(site)


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
