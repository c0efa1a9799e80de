"""Recording results in the baseline file."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from pytest_lowerbudget._errors import FileError
from pytest_lowerbudget._gate import baseline as baselines
from pytest_lowerbudget._gate import files
from pytest_lowerbudget._gate.baseline import Baseline
from pytest_lowerbudget._gate.compare import on_or_off
from pytest_lowerbudget._records import Facts, TestRecord
from pytest_lowerbudget._verdict.explain import plural


def check_mode(path: Path, baseline: Baseline, fastpasses: bool) -> None:
    if baseline.fastpasses != fastpasses:
        raise FileError(
            f"{path} was recorded with fastpasses {on_or_off(baseline.fastpasses)}, and these "
            f"counts are with it {on_or_off(fastpasses)}. fastpasses hides work, so the two are "
            "never mixed: keep one file for each, and name it with --lowerbudget-baseline=PATH"
        )


def record(
    path: Path,
    run: Baseline,
    tests: Mapping[str, TestRecord],
    *,
    gone: Iterable[str] = (),
    tighten: bool = False,
) -> str:
    """Enter the tests that have counts into the file as it is now, and say what was done.

    ``run`` gives the mode, the versions and the counters that they were measured with.
    """
    with files.locked(path):
        exists = os.path.lexists(path)
        baseline = baselines.load(path) if exists else Baseline(run.fastpasses)
        check_mode(path, baseline, run.fastpasses)
        header = baseline.versions, baseline.counters
        changed = removed = 0
        for key, test in tests.items():
            facts, mode = test["counts"], test["fastpasses"]
            if facts is not None and tighten:
                comparable = key in baseline.tests and baseline.mode_of(key) == mode
                facts = _lowered(baseline.tests[key], facts, run.counters) if comparable else None
            elif facts is not None:
                baseline.versions = run.versions
            if facts is not None and (baseline.tests.get(key), baseline.mode_of(key)) != (
                facts,
                mode,
            ):
                changed += 1
                baseline.tests[key] = facts
                baseline.pinned.pop(key, None)
                if mode != baseline.fastpasses:
                    baseline.pinned[key] = mode
        if not tighten:
            baseline.counters = sorted({*baseline.counters, *run.counters})
            for key in baseline.tests.keys() & set(gone):
                removed += 1
                del baseline.tests[key]
                baseline.pinned.pop(key, None)
        if not (
            changed or removed or (exists and header != (baseline.versions, baseline.counters))
        ):
            return "is up to date" if exists else "was not written, as no test passed"
        files.replace(path, baselines.text(baseline))
    done = f"was {'tightened' if tighten else 'updated'}: {plural(changed, 'test')} recorded"
    return done + (f", {removed} removed" if removed else "")


def _lowered(old: Facts, new: Facts, measured: Collection[str]) -> Facts:
    lower = {name for name in measured if new.get(name, 0) < old.get(name, 0)}
    kept = {fact: n for fact, n in old.items() if fact.partition(" ")[0] not in lower}
    return kept | {fact: n for fact, n in new.items() if fact.partition(" ")[0] in lower}
