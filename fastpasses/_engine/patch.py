"""The replacement of one upstream function, which falls through to it while it is off."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from fastpasses._engine.attributes import function_of, look_up
from fastpasses._engine.guard import Guard

_F = TypeVar("_F", bound=Callable[..., object])


def _dressed_like(attribute: object, function: Callable[..., object]) -> object:
    if isinstance(attribute, property):
        return attribute.getter(function)
    if isinstance(attribute, (staticmethod, classmethod)):
        return type(attribute)(function)
    return function


class Patch:
    """The replacement of one upstream function, method or property getter.

    ``target`` is ``"module:Class.name"``, where it is defined. On a version that lacks the target,
    or while its module is not loaded, the patch does nothing.

    The replacement is reached only while an optimization that has this patch is on, nobody has
    displaced what that one relies on, and Dynamo is not tracing. It may be switched off before it
    returns.
    """

    stock: Callable[..., Any]
    """Upstream's function, for a replacement that has it do a part of the work."""

    def __init__(self, target: str) -> None:
        self.target = target
        self.stand_ins: tuple[str, ...] = ()
        self.guards: tuple[Guard, ...] = ()
        """Those of the optimizations that are on and have this patch."""
        self.calls = self.fall_backs = 0
        self.installed: object = None
        """What stands in upstream's place."""
        self.original: object = None
        self._replacement: Callable[..., object]
        self._places: list[object] = []
        """The classes and modules that hold it, or that a mock may yet hand it back to."""

    @property
    def name(self) -> str:
        return self.target.partition(":")[2].rpartition(".")[2]

    @property
    def fall_back(self) -> Callable[..., Any]:
        """Upstream's function, for a call that is left to it whole. Each reading is counted.

        Call either one from the replacement's own body: counters tell by that frame.
        """
        self.fall_backs += 1
        return self.stock

    def stand_in(self, function: _F) -> _F:
        """Install a module-level ``function`` that does the target's work: a call is one count."""
        self._replacement = function
        self.stand_ins += (f"{function.__globals__['__name__']}:{function.__code__.co_name}",)
        return function

    def gate(self, function: _F) -> _F:
        """Install a ``function`` that only decides whether work is needed: a call is no count."""
        self._replacement = function
        return function

    def install(self) -> bool:
        """Put the replacement in place; return whether the target exists."""
        owner, _, current = look_up(self.target)
        if current is None:
            return False
        if current is not self.installed and current is not self.original:
            self.original, self.stock = current, function_of(current)
            self.installed = _dressed_like(current, self._switchable())
        self.install_in(owner)
        return True

    def install_in(self, owner: object) -> None:
        setattr(owner, self.name, self.installed)
        if not any(owner is place for place in self._places):
            self._places.append(owner)

    def remove(self) -> bool:
        """Put upstream's object back; return False while someone else's stands in a place."""
        covered = []
        for owner in self._places:
            if (current := vars(owner).get(self.name)) is self.installed:
                setattr(owner, self.name, self.original)
            elif current is not self.original:
                covered.append(owner)
        self._places = covered
        return not covered

    def _switchable(self) -> Callable[..., object]:
        stock, replacement = self.stock, self._replacement
        is_traced = sys.modules["torch"].compiler.is_dynamo_compiling

        @functools.wraps(stock)
        def switchable(*args: object, **kwargs: object) -> object:
            if not is_traced():
                for guard in self.guards:
                    if guard.holds():
                        self.calls += 1
                        return replacement(*args, **kwargs)
                if self.guards:
                    self.calls += 1
                    self.fall_backs += 1
                else:
                    self.remove()
            return stock(*args, **kwargs)

        vars(switchable).update(vars(replacement), __wrapped__=stock)
        return switchable


class Wrapper(Patch):
    """A replacement that takes upstream's function as it comes, and assumes nothing of its body.

    Only its parameters have to be the tested ones.
    """
