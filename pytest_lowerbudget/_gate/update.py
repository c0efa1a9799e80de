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
        counted = {key: test for key, test in tests.items() if test["counts"] is not None}
        changed = sum(_enter(baseline, key, test, tighten) for key, test in counted.items())
        removed = set() if tighten else baseline.tests.keys() & set(gone)
        for key in removed:
            del baseline.tests[key]
            baseline.pinned.pop(key, None)
        if not tighten:
            baseline.counters = sorted({*baseline.counters, *run.counters})
            if 2 * len(counted) > len(baseline.tests):  # They are those of most entries.
                baseline.versions = run.versions
        new_header = exists and header != (baseline.versions, baseline.counters)
        if not (changed or removed or new_header):
            return "is up to date" if exists else "was not written, as no test passed"
        files.replace(path, baselines.text(baseline))
    done = f"was {'tightened' if tighten else 'updated'}: {plural(changed, 'test')} recorded"
    return done + (f", {len(removed)} removed" if removed else "")


def _enter(baseline: Baseline, key: str, test: TestRecord, tighten: bool) -> bool:
    """Write one entry, and return whether it is different now."""
    facts, mode = test["counts"] or {}, test["fastpasses"]
    old = baseline.tests.get(key), baseline.mode_of(key)
    if tighten:
        if old[0] is None or old[1] != mode or test["gate"] not in ("improved", "tolerated"):
            return False
        facts = _lowered(old[0], facts, baseline.counters)
    baseline.tests[key] = facts
    baseline.pinned.pop(key, None)
    if mode != baseline.fastpasses:
        baseline.pinned[key] = mode
    return old != (facts, mode)


def _lowered(old: Facts, new: Facts, gated: Collection[str]) -> Facts:
    lower = {name for name in gated if new.get(name, 0) < old.get(name, 0)}
    kept = {fact: n for fact, n in old.items() if fact.partition(" ")[0] not in lower}
    return kept | {fact: n for fact, n in new.items() if fact.partition(" ")[0] in lower}
