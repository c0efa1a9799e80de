"""The upstream code that each optimization was tested against, and whether it is what is installed.

``_tested/<name>.json`` is written by ``tools/record_upstream.py``. It repeats the optimization's
summary and trigger, so that ``status()`` can answer without importing torch.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastpasses import _sources

FOLDER = Path(__file__).with_name("_tested")


@dataclass(frozen=True)
class Fit:
    """How the installed source compares with the tested stacks."""

    needed: bool = True
    untested: str | None = None
    """Why the optimization must stay off, if it must."""


@dataclass(frozen=True)
class Record:
    """One optimization's entry."""

    name: str
    summary: str
    trigger: str
    stacks: dict[str, Any]
    """By stack: ``needed``, and by module the digest of its ``file`` and its ``definitions``."""

    @functools.cached_property
    def fit(self) -> Fit:
        """Each upstream package must match one tested stack in every definition relied on."""
        if _sources.source_file(self.trigger) is None:
            return Fit(untested=f"{self.trigger} is not installed")
        stacks = list(self.stacks.values())
        needed = False
        for package in sorted({_package(module) for module in stacks[0]["modules"]}):
            matching = [stack for stack in stacks if _same_files(stack, package)]
            if not matching:
                changes = [_changed_definitions(stack, package) for stack in stacks]
                if all(changes):
                    fewest = min(changes, key=len)
                    changed = ", ".join(fewest)
                    return Fit(untested=f"the source of {changed} is not one it was tested against")
                matching = [s for s, change in zip(stacks, changes, strict=True) if not change]
            if package == _package(self.trigger):
                needed = any(stack["needed"] for stack in matching)
        return Fit(needed=needed)


@functools.cache
def records() -> dict[str, Record]:
    """Return every optimization's record, by name."""
    return {
        path.stem: Record(path.stem, **json.loads(path.read_bytes()))
        for path in sorted(FOLDER.glob("*.json"))
    }


def describe_installed(trigger: str, definitions: Iterable[str]) -> dict[str, Any]:
    """Digest the installed source of ``definitions``, as a stack's ``modules``."""
    by_module: dict[str, list[str]] = {trigger: []}
    for definition in definitions:
        module, _, qualname = definition.partition(":")
        by_module.setdefault(module, []).append(qualname)
    return {
        module: {
            "file": _sources.file_digest(module),
            "definitions": _sources.definition_digests(module, qualnames),
        }
        for module, qualnames in by_module.items()
    }


def _package(module: str) -> str:
    return module.partition(".")[0]


def _modules(stack: dict[str, Any], package: str) -> list[tuple[str, Any]]:
    return [item for item in stack["modules"].items() if _package(item[0]) == package]


def _same_files(stack: dict[str, Any], package: str) -> bool:
    return all(_sources.file_digest(m) == tested["file"] for m, tested in _modules(stack, package))


def _changed_definitions(stack: dict[str, Any], package: str) -> list[str]:
    return [
        f"{module}:{qualname}".rstrip(":")
        for module, tested in _modules(stack, package)
        if _sources.file_digest(module) != tested["file"]
        for qualname, digest in _installed(module, tuple(tested["definitions"])).items()
        if digest != tested["definitions"][qualname]
    ]


_installed = functools.cache(_sources.definition_digests)
