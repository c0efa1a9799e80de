"""The upstream code that each optimization was tested against, and whether it is what is installed.

The ``.json`` beside each optimization is written by ``make record``. It repeats what the module
declares, so that ``status()`` can answer without importing torch.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fastpasses._engine import qualified, sources
from fastpasses._engine.status import Basis

FOLDER = Path(__file__).parents[1]


@dataclass(frozen=True)
class Fit:
    """How the installed source compares with what was tested or qualified."""

    basis: Basis
    needed: bool = True
    problem: str = ""
    """Why it is untested."""
    is_installed: bool = True


@dataclass(frozen=True)
class Record:
    """One optimization's entry."""

    path: Path
    summary: str
    trigger: str
    definitions: list[str]
    names: list[str]
    """The attributes of upstream's modules that its code reads as it runs."""
    imports: list[str]
    """Those that it takes once, as it loads."""
    stacks: dict[str, Any]
    """By stack: ``needed``, and by module the digest of its ``file`` and its ``definitions``."""
    _fits: dict[object, Fit] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.path.stem

    @functools.cached_property
    def module(self) -> str:
        return ".".join(self.path.with_suffix("").relative_to(FOLDER.parent).parts)

    @property
    def current_stacks(self) -> dict[str, Any]:
        """Those recorded with all of today's definitions. The others vouch for nothing."""
        return {
            name: stack
            for name, stack in self.stacks.items()
            if definitions_in(stack["modules"]).keys() >= set(self.definitions)
        }

    def installed_digest(self) -> str:
        found = definitions_in(describe_installed(self.trigger, self.definitions))
        return sources.digest(json.dumps(found, sort_keys=True).encode())

    @property
    def fit(self) -> Fit:
        """Judged again as each library loads: ``sys.path`` may lead to another copy by then."""
        loaded = sources.whereabouts("torch", "torchao", "executorch.exir", self.trigger)
        return self._fits.get(loaded) or self._fits.setdefault(loaded, self._fit())

    def vanished(self) -> list[str]:
        """List the definitions that every tested stack has, and this install has not."""
        tested = [definitions_in(stack["modules"]) for stack in self.current_stacks.values()]
        found = definitions_in(describe_installed(self.trigger, self.definitions))
        absent = [path for path, digest in found.items() if digest == sources.ABSENT]
        return [p for p in absent if tested and all(each[p] != sources.ABSENT for each in tested)]

    def _fit(self) -> Fit:
        if sources.source_file(self.trigger) is None:
            return Fit("untested", problem=f"{self.trigger} is not installed", is_installed=False)
        entries, damage = qualified.in_force()
        if (tested := self._tested_fit()).basis == "tested":
            return tested
        problem = "; ".join(filter(None, (tested.problem, damage)))
        if entries := [entry for entry in entries if entry.name == self.name]:
            installed = self.installed_digest(), qualified.own_digest()
            for entry in entries:
                if (entry.source, entry.fastpasses) == installed:
                    return Fit("qualified", entry.needed)
            problem += "; it was qualified on other source, or by another release"
        return Fit("untested", problem=problem)

    def _tested_fit(self) -> Fit:
        """Each upstream package must match one tested stack in every definition relied on."""
        if not (stacks := list(self.current_stacks.values())):
            return Fit("untested", problem="it was not tested against any source")
        needed, changed = False, list[str]()
        for package in sorted({_package(module) for module in stacks[0]["modules"]}):
            matching = [stack for stack in stacks if _same_files(stack, package)]
            if not matching:
                changes = [_changed_definitions(stack, package) for stack in stacks]
                changed = changed + min(changes[::-1], key=len)
                matching = [s for s, change in zip(stacks, changes, strict=True) if not change]
            if package == _package(self.trigger):
                needed = any(stack["needed"] for stack in matching)
        if changed:
            problem = f"the source of {', '.join(changed)} is not one it was tested against"
            return Fit("untested", problem=problem)
        return Fit("tested", needed)


@functools.cache
def records() -> dict[str, Record]:
    """Return every optimization's record, by name."""
    paths = sorted(FOLDER.rglob("*.json"), key=lambda path: path.name)
    return {path.stem: Record(path, **json.loads(path.read_bytes())) for path in paths}


def definitions_in(modules: dict[str, Any]) -> dict[str, str]:
    """Return the digests in a stack's ``modules``, by path."""
    return {
        f"{module}:{qualname}": digest
        for module, entry in modules.items()
        for qualname, digest in entry["definitions"].items()
    }


def describe_installed(trigger: str, definitions: Iterable[str]) -> dict[str, Any]:
    """Digest the installed source of ``definitions``, as a stack's ``modules``."""
    by_module: dict[str, list[str]] = {trigger: []}
    for definition in definitions:
        module, _, qualname = definition.partition(":")
        by_module.setdefault(module, []).append(qualname)
    return {
        module: {
            "file": sources.file_digest(module),
            "definitions": sources.definition_digests(module, tuple(qualnames)),
        }
        for module, qualnames in by_module.items()
    }


def _package(module: str) -> str:
    return module.partition(".")[0]


def _modules(stack: dict[str, Any], package: str) -> list[tuple[str, Any]]:
    return [item for item in stack["modules"].items() if _package(item[0]) == package]


def _same_files(stack: dict[str, Any], package: str) -> bool:
    return all(sources.file_digest(m) == tested["file"] for m, tested in _modules(stack, package))


def _changed_definitions(stack: dict[str, Any], package: str) -> list[str]:
    return [
        f"{module}:{qualname}".rstrip(":")
        for module, tested in _modules(stack, package)
        if sources.file_digest(module) != tested["file"]
        for qualname, digest in sources.definition_digests(
            module, tuple(tested["definitions"])
        ).items()
        if digest != tested["definitions"][qualname]
    ]
