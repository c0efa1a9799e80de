"""Values computed from a signature's list of specs, kept for exactly as long as they are right.

Upstream renames specs, changes their kind, and edits lists that several signatures share, all in
place. While ``WATCH`` is open, each such write is noticed:

- Assigning to a field of any spec or argument goes through ``__setattr__``, and ends the epoch
  that every remembered value belongs to.
- A plain list can't report edits, so it is compared with a copy, pointer by pointer. That is left
  out while the list is *sealed*: nothing but its signature refers to it, and nobody has read it
  from the signature since, so nobody can have edited it.

Both need upstream's classes to be plain data classes. If one is not, nothing is remembered.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from types import SimpleNamespace
from typing import Any, TypeAlias, TypeVar

from torch.export import graph_signature as upstream
from torch.export.graph_signature import ExportGraphSignature, InputSpec, OutputSpec

from fastpasses._engine.optimization import Memory

_T = TypeVar("_T")
Spec: TypeAlias = InputSpec | OutputSpec
Views: TypeAlias = dict[object, Any]
"""By a name or a function, what it gives for one list of specs."""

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
_SPECS = (InputSpec, OutputSpec)
_SIDES = ("input_specs", "output_specs")

_SIGNATURE = f"{_MODULE}:ExportGraphSignature"
CONSTANT_MAPPINGS = [
    f"{_SIGNATURE}.inputs_to_{kind}"
    for kind in ("parameters", "buffers", "lifted_tensor_constants")
]

_FIELDS = {"name", "value", "class_fqn", "fake_val", "kind", "arg", "target", "persistent", *_SIDES}
"""Another field might hold something that is edited in place."""

BYPASSES = [
    *(f"{_MODULE}:{cls.__name__}" for cls in (*_ARGUMENTS, *_SPECS)),
    f"{_SIGNATURE}.__setattr__",
]
"""For the ``bypasses`` of an optimization that uses this module."""

_epoch = object()
_snapshots: dict[tuple[int, str], _Snapshot] = {}
"""By id of the signature, and side."""
_seals: dict[int, object] = {}
"""By id of the list. Reading the list from a signature breaks its seal."""


def _references(holder: _Snapshot | SimpleNamespace) -> int:
    return sys.getrefcount(holder.live)


_UNSHARED = _references(SimpleNamespace(live=[])) + 1  # One snapshot and one signature.


class _Snapshot:
    """One list of specs as it was, and what has been computed from it."""

    def __init__(
        self, signature: ExportGraphSignature, side: str, unusual: list[tuple[int, Spec]] | None
    ) -> None:
        key = id(signature), side
        self.epoch = _epoch
        self.owner = weakref.ref(signature, lambda _: _forget(key))
        self.live: list[Spec] = signature.__dict__[side]
        self.copy = self.live.copy()
        self.unusual = _unusual(self.copy) if unusual is None else unusual
        self.seal = object()
        self.views: Views = {}

    def is_current(self, signature: ExportGraphSignature, side: str) -> bool:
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


def _unusual(specs: list[Spec]) -> list[tuple[int, Spec]]:
    return [(i, s) for i, s in enumerate(specs) if type(s.arg) is not upstream.TensorArgument]


def _forget(key: tuple[int, str]) -> None:
    if snapshot := _snapshots.pop(key, None):
        _seals.pop(id(snapshot.live), None)


def _can_watch(signature: ExportGraphSignature, side: str) -> bool:
    specs = signature.__dict__.get(side)
    return (
        type(signature) is ExportGraphSignature
        and type(specs) is list
        and all(type(spec) in _SPECS and type(spec.arg) in _ARGUMENTS for spec in specs)
    )


def views(signature: ExportGraphSignature, side: str) -> Views | None:
    """Return what is known about the specs as they are now; None if writes would go unnoticed."""
    key = id(signature), side
    snapshot = _snapshots.get(key)
    if snapshot is None or not snapshot.is_current(signature, side):
        _forget(key)
        if not WATCH.is_watching or not _can_watch(signature, side):
            return None
        snapshot = _snapshots[key] = _Snapshot(signature, side, None)
    return snapshot.views


def view(
    signature: ExportGraphSignature, side: str, compute: Callable[[ExportGraphSignature], _T]
) -> _T:
    """Return ``compute(signature)``, which reads only that side's specs and holds none of them."""
    known = views(signature, side)
    if known is None:
        return compute(signature)
    if compute not in known:
        known[compute] = compute(signature)
    return known[compute]


def hand_over(
    old: ExportGraphSignature, new: ExportGraphSignature, at: int, step: int, known: Views
) -> None:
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


def _set_field(self: object, name: str, value: object) -> None:
    changed = self.__dict__.get(name, value) is not value  # A first assignment is __init__'s.
    object.__setattr__(self, name, value)
    if changed:
        _end_epoch()


def _delete_field(self: object, name: str) -> None:
    object.__delattr__(self, name)
    _end_epoch()


def _list_attribute(side: str) -> property:
    def read(self: ExportGraphSignature) -> list[Spec]:
        try:
            specs = self.__dict__[side]
        except KeyError:
            raise AttributeError(side) from None
        _seals.pop(id(specs), None)
        return specs

    def write(self: ExportGraphSignature, specs: list[Spec]) -> None:
        self.__dict__[side] = specs

    return property(read, write, lambda self: self.__dict__.pop(side))


_HOOKS: list[tuple[type, str, object]] = [
    *((cls, "__setattr__", _set_field) for cls in (*_ARGUMENTS, *_SPECS)),
    *((cls, "__delattr__", _delete_field) for cls in (*_ARGUMENTS, *_SPECS)),
    *((ExportGraphSignature, side, _list_attribute(side)) for side in _SIDES),
]


def _is_plain(cls: type) -> bool:
    """Whether it stores its fields in ``__dict__`` as they are given, and compares all of them."""
    members = vars(cls)
    return (
        is_dataclass(cls)
        and cls.__bases__ == (object,)
        and members.keys().isdisjoint({"__setattr__", "__delattr__", "__getattribute__"})
        and "__eq__" in members
        and members["__eq__"].__code__.co_filename == "<string>"  # It was generated.
        and all(field.name in _FIELDS and field.compare for field in fields(cls))
        and not any(hasattr(members.get(field.name), "__get__") for field in fields(cls))
    )


class _Watch(Memory):
    is_watching = False

    def open(self) -> None:
        super().open()
        _end_epoch()
        if all(map(_is_plain, (*_ARGUMENTS, *_SPECS, ExportGraphSignature))):
            for cls, name, hook in _HOOKS:
                setattr(cls, name, hook)
            self.is_watching = True

    def close(self) -> None:
        super().close()
        was_watching, self.is_watching = self.is_watching, False
        _end_epoch()
        _snapshots.clear()
        _seals.clear()
        if was_watching:
            for cls, name, _ in _HOOKS:
                delattr(cls, name)


WATCH = _Watch()
"""For the ``memories`` of an optimization that uses this module."""
