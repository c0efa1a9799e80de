"""The upstream code that each optimization was tested against, and whether it is what is installed.

``make record`` writes the folder ``tested``: a table of digests for each stack, and an index that
repeats what the optimizations declare, so that ``status()`` can answer without importing torch.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from fastpasses._engine import qualified, sources
from fastpasses._engine.status import Basis

FOLDER = Path(__file__).with_name("tested")


@dataclass(frozen=True)
class Fit:
    """How the installed source compares with what was tested or qualified."""

    basis: Basis
    needed: bool = True
    problem: str = ""
    """Why it is untested."""
    is_installed: bool = True


@dataclass(frozen=True)
class Stack:
    """The table of one tested set of versions."""

    needed: dict[str, bool]
    """For each optimization that was tested on it, whether it has the fault."""
    pins: dict[str, str]
    """The digest of each of their pins."""
    files: dict[str, str]
    """The digest of each module's bytes, by which a released file is known without parsing it."""

    def vouches_for(self, record: Record) -> bool:
        """Whether it was recorded with all that the optimization pins today."""
        return record.name in self.needed and self.pins.keys() >= set(record.pins)

    def changed(self, digests: dict[str, str]) -> list[str]:
        return [pin for pin, digest in digests.items() if self.pins.get(pin) != digest]


@dataclass(frozen=True)
class Record:
    """One optimization's entry in the index."""

    module: str
    summary: str
    trigger: str
    pins: list[str]
    names: list[str]
    """The attributes of upstream's modules that it bypasses, or that its code reads as it runs."""
    imports: list[str]
    """Those that it takes once, as it loads."""
    _fits: dict[object, Fit] = field(default_factory=dict, compare=False)

    @functools.cached_property
    def name(self) -> str:
        return self.module.rpartition(".")[2]

    @property
    def stacks(self) -> list[Stack]:
        return [stack for stack in stacks().values() if stack.vouches_for(self)]

    def installed_digest(self) -> str:
        return sources.digest(json.dumps(digests(self.pins), sort_keys=True).encode())

    @property
    def fit(self) -> Fit:
        """Judged again as each library loads: ``sys.path`` may lead to another copy by then."""
        loaded = sources.whereabouts("torch", "torchao", "executorch.exir", self.trigger)
        return self._fits.get(loaded) or self._fits.setdefault(loaded, self._fit())

    def vanished(self) -> list[str]:
        """List the definitions that every tested stack has, and this install has not."""
        absent = [pin for pin, digest in digests(self.pins).items() if digest == sources.ABSENT]
        tested = self.stacks
        return [p for p in absent if tested and all(s.pins[p] != sources.ABSENT for s in tested)]

    def untested(self, found: dict[str, str], tested: list[Stack]) -> list[str]:
        """List the pins that keep it off. Each package must match one of these stacks whole."""
        return [
            pin
            for package in sorted({_package(pin) for pin in self.pins})
            for pin in min((s.changed(_within(package, found)) for s in tested[::-1]), key=len)
        ]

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
        tested, found = self.stacks, digests(self.pins)
        if not tested:
            return Fit("untested", problem="it was not tested against any source")
        if changed := self.untested(found, tested):
            names = ", ".join(pin.rstrip(":") for pin in changed)
            return Fit(
                "untested", problem=f"the source of {names} is not one it was tested against"
            )
        alike = [s for s in tested if not s.changed(_within(_package(self.trigger), found))]
        file = sources.file_digest(sources.source_file(self.trigger))
        nearest = [stack for stack in alike if stack.files.get(self.trigger) == file] or alike
        return Fit("tested", any(stack.needed[self.name] for stack in nearest))


@functools.cache
def records() -> dict[str, Record]:
    """Return every optimization's record, by name."""
    index = json.loads((FOLDER / "index.json").read_bytes())
    return {name: Record(**entry) for name, entry in index.items()}


@functools.cache
def stacks() -> dict[str, Stack]:
    """Return every tested stack by its versions, oldest first."""
    paths = sorted(FOLDER.glob("torch-*.json"))
    return {path.stem: Stack(**json.loads(path.read_bytes())) for path in paths}


def digests(
    pins: Iterable[str], file_of: Callable[[str], Path | None] = sources.source_file
) -> dict[str, str]:
    """Digest each pin's source, as installed unless ``file_of`` finds modules elsewhere."""
    found = {}
    for pin in pins:
        module, _, name = pin.partition(":")
        path = file_of(module)
        file = sources.file_digest(path)
        known = [s for s in stacks().values() if s.files.get(module) == file and pin in s.pins]
        found[pin] = known[0].pins[pin] if known else sources.pin_digest(path, name)
    return found


def _package(path: str) -> str:
    return path.partition(":")[0].partition(".")[0]


def _within(package: str, found: dict[str, str]) -> dict[str, str]:
    return {pin: digest for pin, digest in found.items() if _package(pin) == package}
