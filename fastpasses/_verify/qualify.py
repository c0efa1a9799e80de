"""Trying the untested optimizations on an install: ``python -m fastpasses --qualify``."""

from __future__ import annotations

import logging
import textwrap
from collections.abc import Callable
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from fastpasses._engine import qualified
from fastpasses._engine.records import records
from fastpasses._engine.switch import (
    enabled,
    if_loaded,
    import_triggers,
    obstacle,
    on_trial,
    status,
)
from fastpasses._verify import oracle, trials
from fastpasses._verify.comparison import fewest
from fastpasses._verify.trials import Trial

_NEEDED = {"lowerings": "whole lowering", "database": "operator of PyTorch's database"}
"""Nothing qualifies unless a trial from each of these modules shows something."""


class Qualification:
    """An optimization must do its work in each of its own trials, and differ in no trial.

    Those whose source is tested are not tried, but are on beside the others, as they will be.
    """

    def __init__(self, untested: set[str]) -> None:
        self._untested = untested
        self.refused = import_triggers()
        """By name, why not."""
        self.unneeded: set[str] = set()
        self.differed: set[str] = set()
        with on_trial(records().keys() - self.refused.keys()):
            for name, state in status().items():
                if name in self.refused:
                    continue
                if state.state != "on" or (optimization := if_loaded(name)) is None:
                    self.refused[name] = state.reason
                elif not optimization.needed():
                    self.unneeded.add(name)
                elif vanished := records()[name].vanished():
                    self.refused[name] = f"upstream no longer has {', '.join(vanished)}"

    @property
    def standing(self) -> list[str]:
        return [name for name in records() if name not in self.refused.keys() | self.unneeded]

    def run(self, progress: Callable[[str], object]) -> None:
        everything, unusable = trials.load()
        for name in self._untested.intersection(self.standing):
            if not any(name in trial.names for trial in everything):
                why = "; ".join(sorted(set(unusable.values())))
                self.refused[name] = f"its trials can't be loaded: {why}"
        compared = set()
        for trial in sorted(everything, key=lambda trial: not trial.names):
            names = [name for name in self.standing if name in trial.names or not trial.names]
            if not self._untested.isdisjoint(names):
                progress(f"trying {trial.title}")
                if problem := self._try(trial, names):
                    progress(f"  it shows nothing, as {problem}")
                else:
                    compared.add(trial.title.partition(".")[0])
        for module, what in _NEEDED.items():
            if module not in compared:
                why = ": ".join(
                    filter(None, [f"no {what} could be compared", unusable.get(module)])
                )
                self.refused |= dict.fromkeys(self._untested.intersection(self.standing), why)

    def _try(self, trial: Trial, names: list[str]) -> str:
        """Refuse whichever of these fail it. Return why it is no evidence for the rest, if so."""

        def under(some: list[str]) -> oracle.Side:
            return oracle.sides(trial.run, some, switch=on_trial, prepare=prepare)[0]

        def differences(side: oracle.Side) -> list[str]:
            return [part for part in stock.differences(side) if part not in unstable]

        stock, fast = oracle.sides(trial.run, [], names, switch=on_trial, prepare=prepare)
        unstable = stock.differences(under([])) if stock.differences(fast) else []
        while parts := differences(fast):
            culprits = fewest(names, lambda some: bool(differences(under(some)))) or names
            diff = textwrap.indent(stock.diff(fast, parts[0]), "    ").lstrip()
            self.refused |= dict.fromkeys(culprits, f"in {trial.title}, {diff}")
            self.differed.update(culprits)
            names = [name for name in names if name not in self.refused]
            fast = under(names) if names else stock
        problem = stock.error and f"it fails on stock: {stock.error.strip().splitlines()[-1]}"
        problem = f"two runs on stock differ in {unstable[0]}" if unstable else problem
        for name in set(names) & set(trial.names):
            optimization = if_loaded(name)
            if problem:
                self.refused[name] = f"{trial.title} shows nothing, as {problem}"
            elif optimization and optimization.patches and not fast.served[name]:
                self.refused[name] = f"it left all of {trial.title} to stock"
        return problem


def prepare() -> None:
    """Load all that the trials use, so that no side of one does it while it is compared."""
    logging.root.addHandler(logging.NullHandler())  # The trials make upstream warn, on purpose.
    with enabled(only=[]):
        with on_trial(records().keys() - import_triggers().keys()):
            status()
        trials.load()
        trials.warm_up()


def _versions() -> str:
    def of(package: str) -> str:
        try:
            return f"{package} {version(package).partition('+')[0]}"
        except PackageNotFoundError:  # A checkout on the path.
            return package

    return ", ".join(map(of, ("torch", "executorch", "torchao")))


def qualify(path: Path, earlier: list[qualified.Entry]) -> bool:
    """Write what passes to the file, beside the entries for other source; return if all did."""
    untested = {name for name, record in records().items() if record.fit.basis != "tested"}
    if not untested:
        qualified.write(path, earlier)
        print(f"All {len(records())} optimizations are tested on {_versions()}: none needs trying.")
        return True
    prepare()
    for name in sorted(filter(obstacle, untested)):
        print(f"{name}: not tried, as {obstacle(name)}")
        untested.remove(name)
    with enabled(only=[]):
        qualification = Qualification(untested)
        qualification.run(lambda line: print(line, flush=True))
    own, versions = qualified.own_digest(), _versions()
    installed = {name: records()[name].installed_digest() for name in untested}
    passed = untested - qualification.refused.keys()
    decided = passed | (untested & qualification.differed)
    outdated = {(name, installed[name], own) for name in decided}
    entries = [e for e in earlier if (e.name, e.source, e.fastpasses) not in outdated]
    print()
    for name in sorted(untested | qualification.differed):
        if name in passed:
            needed = name not in qualification.unneeded
            entries.append(qualified.Entry(versions, name, installed[name], own, needed))
            print(f"{name}: {'qualified' if needed else 'not needed'}")
            continue
        print(f"{name}: refused: {qualification.refused[name]}")
        if name not in untested:
            print(f"    It is tested, so it stays on. Use enabled(skip=[{name!r}]), and report it.")
    qualified.write(path, entries)
    print(f"\n{len(passed)} of {len(untested)} untested optimizations passed on {versions}.")
    print(f"Wrote {path}: commit it.")
    return passed == untested and not qualification.differed
