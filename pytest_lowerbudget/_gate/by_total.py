"""The baseline's verdict on one test: no counter's total may rise. Places only explain."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from difflib import get_close_matches

from pytest_lowerbudget._catalogue.pipeline import STAGES
from pytest_lowerbudget._gate import shifts
from pytest_lowerbudget._gate.baseline import Baseline
from pytest_lowerbudget._gate.environments import on_or_off
from pytest_lowerbudget._gate.verdicts import Cause, Change, PassEdit, Shift, Status, Verdict
from pytest_lowerbudget._measurement import MANAGER, OUTSIDE, Place
from pytest_lowerbudget._results import ZERO, Counts, TestResult, has_counted

UNPLACED = "(the whole test)"
_NO_PASSES = {OUTSIDE, MANAGER, *STAGES}


def judge(baseline: Baseline, key: str, result: TestResult) -> Verdict:
    """Judge a result that has counts."""
    old, new = baseline.tests.get(key), result.counts or {}
    if old is None:
        return Verdict("new")
    if baseline.mode_of(key) != result.fastpasses:
        return Verdict(
            "refused",
            f"it was recorded with fastpasses {on_or_off(baseline.mode_of(key))} and ran with it "
            f"{on_or_off(result.fastpasses)}, and counts are never compared across the two",
        )
    if old == new:
        return Verdict("same")
    compared = sorted((c for c in baseline.counters if has_counted(old, c)), key=shifts.rank)
    if lost := [name for name in compared if not has_counted(new, name)]:
        return Verdict(
            "refused", f"its entry has the counter {lost[0]!r}, which is no longer defined"
        )

    names = _renames(old, new, compared, result.places)
    old = shifts.renamed(old, names)
    changes = tuple(
        shifts.change(name, before, after, fails=after.total > baseline.ceiling(name, before.total))
        for name in compared
        if (before := old.get(name, ZERO)).total != (after := new.get(name, ZERO)).total
    )
    edits = tuple(PassEdit("renamed", name, was) for was, name in names.items())
    if failing := [change for change in changes if change.fails]:
        return Verdict("regressed", "", changes, _causes(failing, old, new, result.places), edits)
    if lacked := [c for c in baseline.counters if c not in compared and new.get(c, ZERO).total]:
        return Verdict("new", f"its entry lacks the counter {lacked[0]!r}", changes, (), edits)
    status: Status = "improved" if changes else "same"
    if any(change.total.by > 0 for change in changes):
        status = "tolerated"
    return Verdict(status, "", changes, (), edits)


def _places_in(counts: Counts, counters: Sequence[str]) -> set[str]:
    return {place for counter in counters for place in counts.get(counter, ZERO).by_place}


def _renames(
    old: Counts, new: Counts, counters: Sequence[str], places: Mapping[str, Place]
) -> dict[str, str]:
    """Pair each pass that is gone with a new one that counts the same, or makes the same calls."""
    before, after = _places_in(old, counters), _places_in(new, counters)
    before, after = before - _NO_PASSES, after - _NO_PASSES
    gone = sorted(before - after - places.keys())
    come = sorted(p for p in after - before if p not in places or places[p].is_pass)
    names: dict[str, str] = {}
    for telling in (counters, [c for c in counters if shifts.calls_of(c) == c]):
        for was in (name for name in gone if name not in names):
            own = shifts.in_place(old, was, telling)
            alike = [p for p in come if shifts.in_place(new, p, telling) == own]
            if own and alike:
                names[was] = get_close_matches(was, alike, n=1, cutoff=0)[0]
                come.remove(names[was])
    return names


def _causes(
    failing: Sequence[Change], old: Counts, new: Counts, places: Mapping[str, Place]
) -> tuple[Cause, ...]:
    """Name as few places as account for each rise: work that only moved is no cause."""
    known = _places_in(old, list(old))
    added = {name for name, place in places.items() if place.is_pass and name not in known}
    rises: defaultdict[str, list[Shift]] = defaultdict(list)
    for change in failing:
        counter, left = change.total.name, change.total.by
        calling = {part for c in change.callers for part in c.name.partition(":")[2].split(".")}
        likely = (set(rises), calling, added)
        for shift in sorted(change.places, key=lambda s: [s.name not in own for own in likely]):
            if left > 0:
                rises[shift.name].append(Shift(counter, shift.old, shift.new))
                left -= shift.by
        if left > 0:  # The total was lowered by hand.
            rises[UNPLACED].append(Shift(counter, change.total.new - left, change.total.new))

    grower, followers = _growth(rises, old, new, places)
    causes = []
    if followers:
        total = shifts.summed(r for name in {grower, *followers} for r in rises.pop(name, ()))
        causes.append(Cause(grower, "grew", total, others=tuple(followers)))
    for name, own in rises.items():
        runner = "" if name in known else shifts.runner_of(name, places)
        caller = runner or shifts.caller_behind(own, old, new)
        causes.append(
            Cause(name, "added" if name in added else "dearer", tuple(own), caller=caller)
        )
    return tuple(causes)


def _growth(
    rises: Mapping[str, Sequence[Shift]], old: Counts, new: Counts, places: Mapping[str, Place]
) -> tuple[str, list[str]]:
    """Return the place that made the graph larger, and those that are dearer only for that.

    A baseline has no sizes, but a larger graph shows as more nodes in as many calls.
    """

    def sees_more(place: str) -> bool:
        def by(counter: str) -> int:
            before, after = (side.get(counter, ZERO).by_place.get(place, 0) for side in (old, new))
            return after - before

        return any(not by(calls) and by(f"{calls}.work") > 0 for calls in ("retrace", "recompile"))

    order = list(places)
    first = next((i for i, place in enumerate(order) if sees_more(place)), None)
    growers = [p for p in order[: (first or 0) + 1] if places[p].nodes_added > 0]
    if first is None or not growers:
        return "", []
    later = [*order[order.index(growers[-1]) + 1 :], *(p for p in rises if p not in places)]
    followers = [
        p
        for p in later
        if p in rises and not any(r.name in (*shifts.DEAR, "recompile") for r in rises[p])
    ]
    return growers[-1], followers
