"""Applying optimizations to the loaded libraries, and taking them out again."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from contextlib import ExitStack
from types import FunctionType, ModuleType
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
        self._older_modules: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def add(self, optimizations: dict[str, Optimization]) -> None:
        """Install each optimization, under the names that modules imported its targets by too."""
        installed: list[Patch] = []
        if optimizations and not self._entries:
            self._older_modules = sys.modules.keys() - {"__main__"}
        for name, optimization in optimizations.items():
            stack = ExitStack()
            stack.enter_context(optimization.while_on())
            patches = [patch for patch in optimization.patches if patch.install()]
            self._entries[name] = optimization, patches, stack
            optimization.active = True
            installed += patches
        _redirect(installed)

    def keep_only(self, names: frozenset[str]) -> None:
        """Remove every other optimization. All patches are out before any clean-up runs."""
        removed: list[Patch] = []
        shared = {p for name in names & self._entries.keys() for p in self._entries[name][1]}
        with ExitStack() as clean_up:
            for name in [name for name in self._entries if name not in names]:
                optimization, patches, stack = self._entries.pop(name)
                clean_up.push(stack)
                optimization.active = False
                patches = [patch for patch in patches if patch not in shared]
                for patch in patches:
                    patch.remove()
                removed += patches
            _restore(removed, self._older_modules)


def _importable(patches: Iterable[Patch]) -> list[tuple[str, Patch]]:
    named = ((patch.target.partition(":")[2], patch) for patch in patches)
    return [(name, patch) for name, patch in named if "." not in name]


def _namespaces() -> dict[str, dict[str, Any]]:
    return {
        name: object.__getattribute__(module, "__dict__")  # Wakes no lazy module.
        for name, module in list(sys.modules.items())
        if issubclass(type(module), ModuleType)
    }


def _redirect(patches: list[Patch]) -> None:
    """Update the globals that ``from module import function`` has made. An alias stays stock."""
    if importable := _importable(patches):
        for namespace in _namespaces().values():
            for name, patch in importable:
                if name in namespace and namespace[name] is patch.stock:
                    namespace[name] = patch.replacement


def _restore(patches: list[Patch], older_modules: set[str]) -> None:
    """Undo ``_redirect``. Modules that ran meanwhile may hold a replacement under any name."""
    if importable := _importable(patches):
        stock = {patch.replacement: patch.stock for _, patch in importable}
        usual = [name for name, _ in importable]
        for module, namespace in _namespaces().items():
            for name in usual if module in older_modules else list(namespace):
                if type(value := namespace.get(name)) is FunctionType and value in stock:
                    namespace[name] = stock[value]
