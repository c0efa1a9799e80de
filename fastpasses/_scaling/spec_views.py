"""Values computed from a signature's list of specs, kept for exactly as long as they are right.

Upstream renames specs, changes their kind, and edits lists that several signatures share, all in
place. While ``WATCH`` is open, each such write is noticed:

- Assigning to a field of any spec or argument goes through ``__setattr__``, and ends the epoch
  that every remembered value belongs to.
- A plain list can't report edits, so it is compared with a copy, pointer by pointer. That is left
  out while the list is *sealed*: nothing but its signature refers to it, and nobody has read it
  from the signature since, so nobody can have edited it.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar

from torch.export import graph_signature as upstream

from fastpasses._engine.optimization import Memory

_T = TypeVar("_T")

_MODULE = upstream.__name__
_ARGUMENTS = (
    upstream.TensorArgument,
    upstream.TokenArgument,
    upstream.SymIntArgument,
    upstream.SymFloatArgument,
    upstream.SymBoolArgument,
    upstream.CustomObjArgument,
    upstream.ConstantArgument,
)
_SPECS = (upstream.InputSpec, upstream.OutputSpec)
_SIDES = ("input_specs", "output_specs")

_SIGNATURE = f"{_MODULE}:ExportGraphSignature"
CONSTANT_MAPPINGS = [
    f"{_SIGNATURE}.inputs_to_{kind}"
    for kind in ("parameters", "buffers", "lifted_tensor_constants")
]

RELIES_ON = [
    *(f"{_MODULE}:{cls.__name__}" for cls in (*_ARGUMENTS, *_SPECS)),  # Plain data classes.
    *(f"{_SIGNATURE}.{name}" for name in (*_SIDES, "__post_init__", "__setattr__")),
]
"""For the ``relies_on`` of an optimization that uses this module."""

_epoch = object()
_snapshots: dict[tuple[int, str], _Snapshot] = {}
"""By id of the signature, and side."""
_seals: dict[int, object] = {}
"""By id of the list. Reading the list from a signature breaks its seal."""


def _references(holder: Any) -> int:
    return sys.getrefcount(holder.live)


_UNSHARED = _references(SimpleNamespace(live=[])) + 1  # One snapshot and one signature.


class _Snapshot:
    """One list of specs as it was, and what has been computed from it."""

    def __init__(self, signature: Any, side: str, unusual: list[tuple[int, Any]] | None) -> None:
        key = id(signature), side
        self.epoch = _epoch
        self.owner = weakref.ref(signature, lambda _: _forget(key))
        self.live: list[Any] = signature.__dict__[side]
        self.copy = self.live.copy()
        self.unusual = _unusual(self.copy) if unusual is None else unusual
        self.seal = object()
        self.views: dict[object, Any] = {}

    def is_current(self, signature: Any, side: str) -> bool:
        if self.epoch is not _epoch or self.live is not signature.__dict__.get(side):
            return False
        if len(self.live) != len(self.copy):
            return False
        if _seals.get(id(self.live)) is self.seal:
            return True
        seal = _seals[id(self.live)] = object()  # First, so that a reader meanwhile breaks it.
        unshared = _references(self) == _UNSHARED
        # An equal spec gives the same views, unless it holds a value: 1 == 1.0 == True.
        if any(self.live[i] is not spec for i, spec in self.unusual) or self.live != self.copy:
            return False
        if unshared:
            self.seal = seal
        return True


def _unusual(specs: list[Any]) -> list[tuple[int, Any]]:
    return [pair for pair in enumerate(specs) if type(pair[1].arg) is not upstream.TensorArgument]


def _forget(key: tuple[int, str]) -> None:
    if snapshot := _snapshots.pop(key, None):
        _seals.pop(id(snapshot.live), None)


def _can_watch(signature: Any, side: str) -> bool:
    specs = signature.__dict__.get(side)
    return (
        type(signature) is upstream.ExportGraphSignature
        and type(specs) is list
        and all(type(spec) in _SPECS and type(spec.arg) in _ARGUMENTS for spec in specs)
    )


def views(signature: Any, side: str) -> dict[object, Any] | None:
    """Return what is known about the specs as they are now; None if writes would go unnoticed."""
    key = id(signature), side
    snapshot = _snapshots.get(key)
    if snapshot is None or not snapshot.is_current(signature, side):
        _forget(key)
        if not WATCH.is_open or not _can_watch(signature, side):
            return None
        snapshot = _snapshots[key] = _Snapshot(signature, side, None)
    return snapshot.views


def view(signature: Any, side: str, compute: Callable[[Any], _T]) -> _T:
    """Return ``compute(signature)``, which reads only that side's specs and holds none of them."""
    known = views(signature, side)
    if known is None:
        return compute(signature)
    if compute not in known:
        known[compute] = compute(signature)
    return known[compute]


def hand_over(old: Any, new: Any, at: int, step: int, known: dict[object, Any]) -> None:
    """Start ``new`` off with what is ``known`` of its inputs, without looking at each of them.

    They are those of ``old`` when ``views`` last answered for it, with one plain tensor input
    inserted (``step`` 1) or removed (-1) at index ``at``.
    """
    before = _snapshots.get((id(old), "input_specs"))
    _forget((id(old), "input_specs"))
    if before is not None and before.epoch is _epoch:
        unusual = [(i + step * (i >= at), spec) for i, spec in before.unusual]
        after = _snapshots[id(new), "input_specs"] = _Snapshot(new, "input_specs", unusual)
        after.views = known


def _end_epoch() -> None:
    global _epoch
    _epoch = object()


def _set_field(self: Any, name: str, value: Any) -> None:
    changed = self.__dict__.get(name, value) is not value  # A first assignment is __init__'s.
    object.__setattr__(self, name, value)
    if changed:
        _end_epoch()


def _delete_field(self: Any, name: str) -> None:
    object.__delattr__(self, name)
    _end_epoch()


def _list_attribute(side: str) -> property:
    def read(self: Any) -> Any:
        try:
            specs = self.__dict__[side]
        except KeyError:
            raise AttributeError(side) from None
        _seals.pop(id(specs), None)
        return specs

    def write(self: Any, specs: Any) -> None:
        self.__dict__[side] = specs

    return property(read, write, lambda self: self.__dict__.pop(side))


_HOOKS: list[tuple[type, str, Any]] = [
    *((cls, "__setattr__", _set_field) for cls in (*_ARGUMENTS, *_SPECS)),
    *((cls, "__delattr__", _delete_field) for cls in (*_ARGUMENTS, *_SPECS)),
    *((upstream.ExportGraphSignature, side, _list_attribute(side)) for side in _SIDES),
]


class _Watch(Memory):
    def open(self) -> None:
        _end_epoch()
        for cls, name, hook in _HOOKS:
            setattr(cls, name, hook)
        super().open()

    def close(self) -> None:
        super().close()
        _end_epoch()
        _snapshots.clear()
        _seals.clear()
        for cls, name, _ in _HOOKS:
            delattr(cls, name)


WATCH = _Watch()
"""For the ``memories`` of an optimization that uses this module."""
