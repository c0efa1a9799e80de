"""What an optimization declares: the upstream objects it replaces and the code it relies on."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, TypeVar

_F = TypeVar("_F", bound=Callable[..., Any])


def look_up(path: str) -> tuple[Any, str, Any]:
    """Return the owner, name and raw attribute at ``"module:Class.name"``, or None for each."""
    module, _, qualname = path.partition(":")
    *parents, name = qualname.split(".")
    owner: Any = sys.modules.get(module)
    for parent in parents:
        owner = getattr(owner, parent, None)
    return owner, name, getattr(owner, "__dict__", {}).get(name)


def function_of(attribute: Any) -> Any:
    """Return the function under a property, a static method or a class method."""
    if isinstance(attribute, property):
        return attribute.fget
    if isinstance(attribute, (staticmethod, classmethod)):
        return attribute.__func__
    return attribute


def _dressed_like(attribute: Any, function: Callable[..., Any]) -> Any:
    if isinstance(attribute, property):
        return attribute.getter(function)
    if isinstance(attribute, (staticmethod, classmethod)):
        return type(attribute)(function)
    return function


def _path_of(function: Any) -> str:
    return f"{function.__globals__['__name__']}:{function.__code__.co_name}"


class Patch:
    """The replacement of one upstream function, method or property getter.

    ``target`` is ``"module:Class.name"``, where it is defined. On a version that lacks the target,
    or while its module is not loaded, the patch does nothing. A replacement must stay correct when
    it is called after the block has ended, as a caller may have kept a bound method.
    """

    stock: Callable[..., Any]
    """Upstream's function. A replacement that falls back calls it directly, from its own body."""

    def __init__(self, target: str) -> None:
        self.target = target
        self.stand_ins: tuple[str, ...] = ()
        self.replacement: Callable[..., Any]
        self._original: Any = None
        self._installed: Any = None

    def stand_in(self, function: _F) -> _F:
        """Install a module-level ``function`` that does the target's work: a call is one count."""
        self.replacement = function
        self.stand_ins += (_path_of(function),)
        return function

    def gate(self, function: _F) -> _F:
        """Install a ``function`` that only decides whether work is needed: a call is no count."""
        self.replacement = function
        return function

    def install(self) -> bool:
        """Put the replacement in place; return whether the target exists."""
        owner, name, current = look_up(self.target)
        if current is None:
            return False
        if current is not self._installed:
            self._original = current
            self.stock = function_of(current)
            functools.update_wrapper(self.replacement, self.stock)
            self._installed = _dressed_like(current, self.replacement)
            setattr(owner, name, self._installed)
        return True

    def remove(self) -> None:
        """Put upstream's object back, unless someone else has replaced ours in the meantime."""
        owner, name, current = look_up(self.target)
        if current is not None and current is self._installed:
            setattr(owner, name, self._original)


@dataclass(eq=False)
class Optimization:
    """One switchable optimization. Its name is that of its module.

    After changing ``trigger``, ``patches`` or ``relies_on``, run ``tools/record_upstream.py``.
    """

    summary: str
    """One line for ``status()``."""
    trigger: str
    """It is applied once this module is loaded. Its own module imports nothing beyond that one."""
    patches: Sequence[Patch]
    relies_on: Sequence[str] = ()
    """Upstream definitions, beside the patched ones, that the proof of sameness rests on."""
    needed: Callable[[], bool] = lambda: True
    """Whether the installed upstream has the fault. Asked when a stack is recorded."""
    while_on: Callable[[], AbstractContextManager[object]] = nullcontext
    """Open for as long as the patches are in. Leaving it frees caches and ends put-off work."""
    active: bool = field(default=False, init=False)

    @property
    def definitions(self) -> list[str]:
        """Every upstream definition whose source has to be one that was tested."""
        return sorted({*self.relies_on, *(patch.target for patch in self.patches)})
