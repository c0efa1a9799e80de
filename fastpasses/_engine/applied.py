"""Applying optimizations to the loaded libraries, and taking them out again."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from types import FunctionType, ModuleType

from fastpasses._engine.guard import Guard
from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch


class Applied:
    """The optimizations that are in place now."""

    def __init__(self) -> None:
        self._entries: dict[str, tuple[Optimization, ExitStack]] = {}
        self._older_modules: set[str] = set()
        self._covered: set[Patch] = set()
        """Off, but under a mock which will put ours back when it is undone."""

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def add(self, optimizations: dict[str, Optimization]) -> dict[str, list[str]]:
        """Install each optimization; return those that can't be, with the paths that mocks hold."""
        refused, installed = {}, []
        if optimizations and not self._entries:
            self._older_modules = sys.modules.keys() - {"__main__"}
        for name, optimization in optimizations.items():
            guard = Guard(
                [*optimization.definitions, *optimization.bypasses], optimization.interrupt
            )
            if guard.displaced:
                refused[name] = guard.displaced
                continue
            optimization.guard, stack = guard, ExitStack()
            stack.enter_context(optimization.while_on())
            for memory in optimization.memories:
                if not memory.is_open:
                    memory.open()
            for patch in optimization.all_patches:
                patch.guards += (guard,)
                if patch.install():
                    installed.append(patch)
            self._entries[name] = optimization, stack
        _redirect(installed)
        for optimization, _ in self._entries.values() if installed else ():
            optimization.guard.look()
        return refused

    def keep_only(self, names: frozenset[str]) -> None:
        """Remove every other optimization. All patches are out before any clean-up runs."""
        going = [self._entries.pop(name) for name in list(self._entries) if name not in names]
        kept = {id(m) for optimization, _ in self._entries.values() for m in optimization.memories}
        memories = {id(m): m for optimization, _ in going for m in optimization.memories}
        removed = []
        with ExitStack() as clean_up:
            for identity, memory in memories.items():
                if identity not in kept:
                    clean_up.callback(memory.close)
            for optimization, stack in going:
                clean_up.push(stack)
                for patch in optimization.all_patches:
                    patch.guards = tuple(g for g in patch.guards if g is not optimization.guard)
                    if not patch.guards and patch.installed is not None:
                        removed.append(patch)
            self._covered.update(removed)
            self.tidy()
            _restore(removed, self._older_modules)

    def tidy(self) -> None:
        """Take out what a mock has handed back since its optimization went off."""
        self._covered = {p for p in self._covered if not p.guards and not p.remove()}


def _importable(patches: Iterable[Patch]) -> list[Patch]:
    return [patch for patch in patches if patch.target.endswith(f":{patch.name}")]


def _modules() -> Iterator[tuple[str, ModuleType, dict[str, object]]]:
    for name, module in sys.modules.copy().items():
        if issubclass(type(module), ModuleType):
            yield name, module, object.__getattribute__(module, "__dict__")  # Wakes no lazy module.


def _redirect(patches: list[Patch]) -> None:
    """Update the globals that ``from module import function`` has made. An alias stays stock."""
    if importable := _importable(patches):
        usual = {patch.name for patch in importable}
        for _, module, namespace in _modules():
            for patch in () if namespace.keys().isdisjoint(usual) else importable:
                if namespace.get(patch.name) is patch.original:
                    patch.install_in(module)


def _restore(patches: list[Patch], older_modules: set[str]) -> None:
    """Modules that ran while the patches were in may hold a replacement under any name."""
    if importable := _importable(patches):
        originals = {patch.installed: patch.original for patch in importable}
        usual = {patch.name for patch in importable}
        for module, _, namespace in _modules():
            for name in namespace.keys() & usual if module in older_modules else list(namespace):
                if type(value := namespace.get(name)) is FunctionType and value in originals:
                    namespace[name] = originals[value]
