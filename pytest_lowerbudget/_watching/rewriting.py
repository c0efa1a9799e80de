"""Events from probed copies of code objects, swapped into their functions, on 3.10 and 3.11."""

from __future__ import annotations

import sys
import weakref
from types import CodeType, FunctionType

from pytest_lowerbudget._watching import bytecode
from pytest_lowerbudget._watching.sites import SITES, Site, ended, started

# All by id(code). A copy is made once, so that torch.compile's guards meet the same one each time.
_copies: dict[int, dict[object, CodeType]] = {}
_originals: dict[int, weakref.ref[CodeType]] = {}
_swapped: dict[int, tuple[FunctionType, ...]] = {}


def is_being_traced() -> bool:
    """Replaced by a function that a bytecode tracer folds to True, so that it skips the probes."""
    return False


def enter(key: int) -> None:
    if not is_being_traced() and (site := SITES.get(key)) is not None:
        started(site, sys._getframe(1))


def leave(value: object, key: int) -> None:
    if not is_being_traced() and (site := SITES.get(key)) is not None:
        ended(site, sys._getframe(1), value)


ENTRY_POINTS = (enter.__code__, leave.__code__)


def original(code: CodeType) -> CodeType:
    """Return the code object that ``code`` is a probed copy of, or ``code`` itself."""
    reference = _originals.get(id(code))
    return (reference and reference()) or code


def update(site: Site) -> None:
    """Give the functions of a site, past and present, the code that their listeners need."""
    before = _swapped.pop(id(site.code), ())
    now = tuple({f: None for listener in site.listeners for f in listener.functions})
    if now:
        _swapped[id(site.code)] = now
    for function in {*before, *now}:
        # Never taken out again: a generator or closure made meanwhile still runs the probed copy.
        builtins = function.__builtins__  # type: ignore[attr-defined, unused-ignore]
        builtins.update({bytecode.ENTER: enter, bytecode.LEAVE: leave})
        function.__code__ = _current(original(function.__code__))


def _current(code: CodeType) -> CodeType:
    """Return ``code`` with probes in it and in its nested functions, where they are watched."""
    nested = {
        index: copy
        for index, const in enumerate(code.co_consts)
        if isinstance(const, CodeType) and (copy := _current(const)) is not const
    }
    site = SITES.get(id(code))
    if site is None and not nested:
        return code
    if id(code) not in _copies:
        _copies[id(code)] = {}
        weakref.finalize(code, _forget, id(code)).atexit = False
    copies = _copies[id(code)]
    variant = site and site.exits, *map(id, nested.values())
    if variant not in copies:
        copy = code.replace(
            co_consts=tuple(nested.get(*pair) for pair in enumerate(code.co_consts))
        )
        if site is not None:
            copy = bytecode.with_probes(copy, id(code), exits=site.exits)
        copies[variant] = copy
        _originals[id(copy)] = weakref.ref(code)
    return copies[variant]


def _forget(key: int) -> None:
    for copy in _copies.pop(key).values():
        del _originals[id(copy)]
