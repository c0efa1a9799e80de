"""Applying optimizations to the loaded libraries, and taking them out again."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from contextlib import ExitStack
from types import ModuleType
from typing import Any

from fastpasses._optimization import Optimization, Patch, function_of, look_up

_TRUSTED = {"torch", "torchao", "executorch", "fastpasses", "typing_extensions"}
_TRUSTED |= sys.stdlib_module_names - {"unittest"}


def replaced_by_others(optimization: Optimization) -> list[str]:
    """List the functions relied on that a mock or a monkeypatch has displaced.

    A function under a counter is still upstream's: only its code object differs.
    """
    return [path for path in optimization.definitions if _is_foreign(function_of(look_up(path)[2]))]


def _is_foreign(function: Any) -> bool:
    while callable(function) and not isinstance(function, type):
        home = getattr(function, "__globals__", {}).get("__name__", type(function).__module__)
        if home.partition(".")[0] not in _TRUSTED:
            return True
        function = getattr(function, "__wrapped__", None)
    return False


class Applied:
    """The optimizations that are in place now."""

    def __init__(self) -> None:
        self._entries: dict[str, tuple[Optimization, list[Patch], ExitStack]] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def add(self, optimizations: dict[str, Optimization]) -> None:
        """Install each optimization, under the names that modules imported its targets by too."""
        installed: list[Patch] = []
        for name, optimization in optimizations.items():
            stack = ExitStack()
            stack.enter_context(optimization.while_on())
            patches = [patch for patch in optimization.patches if patch.install()]
            self._entries[name] = optimization, patches, stack
            optimization.active = True
            installed += patches
        _rebind({id(patch.stock): patch.replacement for patch in _importable(installed)})

    def keep_only(self, names: frozenset[str]) -> None:
        """Remove every other optimization. All patches are out before any clean-up runs."""
        removed: list[Patch] = []
        with ExitStack() as clean_up:
            for name in [name for name in self._entries if name not in names]:
                optimization, patches, stack = self._entries.pop(name)
                clean_up.push(stack)
                optimization.active = False
                for patch in patches:
                    patch.remove()
                removed += patches
            _rebind({id(patch.replacement): patch.stock for patch in _importable(removed)})


def _importable(patches: Iterable[Patch]) -> list[Patch]:
    return [patch for patch in patches if "." not in patch.target.partition(":")[2]]


def _rebind(by_id: dict[int, Any]) -> None:
    """Redirect the globals that ``from module import function`` has made."""
    if not by_id:
        return
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType):
            namespace = object.__getattribute__(module, "__dict__")  # Wakes no lazy module.
            if not by_id.keys().isdisjoint(map(id, list(namespace.values()))):
                for name, value in list(namespace.items()):
                    if id(value) in by_id:
                        namespace[name] = by_id[id(value)]
