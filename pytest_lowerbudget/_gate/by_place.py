"""The verdict on one test against the base branch's report: no pass or stage may get dearer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from pytest_lowerbudget._gate import findings, pipelines, shifts
from pytest_lowerbudget._gate.pipelines import ABSENT
from pytest_lowerbudget._gate.verdicts import Cause, PassEdit, Report, Shift, Status, Verdict
from pytest_lowerbudget._measurement import MANAGER, OUTSIDE, STEPS
from pytest_lowerbudget._results import ZERO, FindingResult, TestResult, has_counted

MARGIN = 0.10
LEAST_STEPS = 1000
"""The steps of a pass or stage may rise by the margin, or by this if it is more."""
SHARE = 0.05
"""What a new pass, or the work outside any pass, may add to a test's steps."""
LEAST_STEPS_OUTSIDE = 10_000
"""The test's own code is there too, and any library that it is the first to use."""

_BY_HASH_ORDER = "signature_scan.work"
"""Arm deletes inputs in the order of a set, and scans those that are left after each."""

_STEPS_PER_NODE = 1000
_CALLS_PER_NODE = 10
"""What each added node may cost a later pass before that pass is a cause by itself."""
_ONCE_A_RUN = ("retrace", "run_decompositions", "child_process")


def judge(
    base: Report, key: str, result: TestResult, counters: Collection[str], *, steps: bool
) -> Verdict:
    """Judge a result that has counts, on the counters that the run shares with the base.

    Steps and findings are compared only with ``steps``, as they differ from Python to Python.
    """
    old = base.results.get(key)
    if old is None or old.counts is None:
        why = "the base does not have it" if old is None else f"in the base: {old.reason}"
        return Verdict("not compared", why)
    if why := _difference(old, result):
        return Verdict("not compared", why)
    new = result.counts or {}
    if steps and base.has_steps and STEPS in old.counts and STEPS not in new:
        return Verdict("refused", "the base has its steps, and this run did not count them")
    shared = [c for c in counters if has_counted(old.counts, c) and has_counted(new, c)]
    if base.has_steps and not steps:
        shared = [counter for counter in shared if counter != STEPS]
    new_findings = findings.added(old.surveys, result.surveys) if steps else []
    comparison = _Comparison(old, result, shared, base.has_steps)
    if findings.stops(old.surveys) == findings.stops(result.surveys):
        return comparison.verdict(new_findings)
    causes = comparison.verdict(new_findings, only_new=True).causes
    why = "its survey reached the step limit at another point"
    return Verdict("regressed", causes=causes) if causes else Verdict("not compared", why)


def _difference(old: TestResult, new: TestResult) -> str:
    """Say why the two are not the same test."""
    if old.fastpasses != new.fastpasses:
        return "fastpasses is switched the other way for it"
    if [survey.sizes for survey in old.surveys] != [survey.sizes for survey in new.surveys]:
        return "its surveys changed"
    before, after = set(old.models), set(new.models)
    # The same test may export more, or less, because of what its backend does.
    is_nested = old.source == new.source and (before <= after or after <= before)
    if before and before != after and not is_nested:
        return "its model changed"
    if new.models and not old.models and old.source != new.source:
        return "it lowered no model in the base"
    return ""


class _Comparison:
    def __init__(
        self, old: TestResult, new: TestResult, counters: Sequence[str], cost: bool
    ) -> None:
        self._counters = sorted(counters, key=shifts.rank)
        self._steps = STEPS if cost and STEPS in counters else None
        """The one counter that is compared with a margin."""
        self._old, self._new = old.counts or {}, new.counts or {}
        self._before, self._after = old.places, new.places
        self._is_rewritten = old.source != new.source
        self._whole = self._old.get(STEPS, ZERO).total if self._steps else 0

        self._names = pipelines.renames(
            self._before, self._after, self._is_alike, self._is_no_dearer, self._is_dear_alone
        )
        self._old = shifts.renamed(self._old, self._names)
        self._before = pipelines.renamed(self._before, self._names)
        self._added = pipelines.only_in(self._after, self._before)
        self._removed = pipelines.only_in(self._before, self._after)
        self._moved = pipelines.moved(self._before, self._after)
        self._rises = self._find_rises()
        self._growers: dict[str, pipelines.Growth] = {}
        if self._rises:
            self._growers = pipelines.growers(self._before, self._after, bool(self._moved))

    def verdict(self, new_findings: Sequence[FindingResult], *, only_new: bool = False) -> Verdict:
        causes = {n: c for n, c in self._causes().items() if n in self._added or not only_new}
        for finding in new_findings:
            place = self._owner(finding.in_pass) or finding.in_pass
            cause = causes.get(place, Cause(place, "superlinear"))
            causes[place] = replace(cause, findings=(*cause.findings, finding))
        edits = (
            *(PassEdit("renamed", name, was) for was, name in self._names.items()),
            *(PassEdit("added", name) for name in self._added if self._owner(name) not in causes),
            *(PassEdit("removed", name) for name in self._removed if name not in causes),
            *(PassEdit("moved", name) for name in self._moved),
        )
        failing = {rise.name for cause in causes.values() for rise in cause.rises}
        changes = tuple(
            shifts.change(name, old, new, fails=name in failing)
            for name in self._counters
            for old, new in [(self._old.get(name, ZERO), self._new.get(name, ZERO))]
            if abs(new.total - old.total) > self._margin(name, old.total, SHARE)
        )
        status: Status = "same"
        if causes:
            status = "regressed"
        elif changes:
            status = "tolerated" if any(c.total.by > 0 for c in changes) else "improved"
        return Verdict(status, "", changes, tuple(causes.values()), edits)

    def _margin(self, counter: str, old: float, share: float = MARGIN) -> float:
        if counter == self._steps:
            return max(LEAST_STEPS, share * old)
        return MARGIN * old if counter == _BY_HASH_ORDER else 0

    def _is_alike(self, was: str, name: str) -> bool:
        old = shifts.in_place(self._old, was, self._counters)
        new = shifts.in_place(self._new, name, self._counters)
        return self._before[was].runs == self._after[name].runs and all(
            abs(shift.by) <= self._margin(shift.name, shift.old)
            for shift in shifts.between(old, new)
            if shifts.calls_of(shift.name) == shift.name and shift.name != "unchanged_retrace"
        )

    def _is_no_dearer(self, was: str, name: str) -> bool:
        old = shifts.in_place(self._old, was, self._counters)
        return not self._is_dear(
            shifts.between(old, shifts.in_place(self._new, name, self._counters))
        )

    def _is_dear_alone(self, name: str) -> bool:
        return self._is_dear(shifts.between({}, shifts.in_place(self._new, name, self._counters)))

    def _is_dear(self, rises: Sequence[Shift]) -> bool:
        """Whether this is too much for a new pass."""
        return any(
            rise.by > self._margin(rise.name, self._whole, SHARE)
            for rise in rises
            if rise.name in (*shifts.DEAR, self._steps)
        )

    def _find_rises(self) -> dict[str, list[Shift]]:
        is_rearranged = bool(self._added or self._removed or self._moved)
        rises: defaultdict[str, list[Shift]] = defaultdict(list)
        for counter in self._counters:
            old, new = (side.get(counter, ZERO).by_place for side in (self._old, self._new))
            # With one pass left, a manager's own work becomes that pass's.
            handed_down = max(old.get(MANAGER, 0) - new.get(MANAGER, 0), 0) * is_rearranged
            for place, count in new.items() if old != new else ():
                if (before := old.get(place, 0)) >= count:
                    continue
                rise = Shift(counter, before, count)
                if place in self._added:
                    rises[place].append(rise)
                elif place == OUTSIDE:
                    rises[place] += [rise] * self._matters_outside(rise)
                elif counter.startswith("unchanged_retrace") and is_rearranged:
                    continue  # Another pass got there first. Any added retrace shows by itself.
                elif rise.by > self._margin(counter, before) + handed_down:
                    rises[place].append(rise)
        return {place: own for place, own in rises.items() if own}

    def _matters_outside(self, rise: Shift) -> bool:
        """Outside any pass is the test's own code too, which is not lowering."""
        if self._is_rewritten:
            return shifts.calls_of(rise.name) in shifts.DEAR
        if rise.name != self._steps:
            return True
        lowers = bool(self._after) or any(c.total for n, c in self._new.items() if n != STEPS)
        margins = self._margin(STEPS, rise.old), self._margin(STEPS, self._whole, SHARE)
        return lowers and rise.by > max(*margins, LEAST_STEPS_OUTSIDE)

    def _causes(self) -> dict[str, Cause]:
        owned: defaultdict[str, list[str]] = defaultdict(list)
        for place in self._rises:
            if (owner := self._owner(place)) is not None:
                owned[owner].append(place)
        causes = {}
        for owner, places in owned.items():
            rises = shifts.summed(rise for place in places for rise in self._rises[place])
            others = tuple(place for place in places if place != owner)
            cause = Cause(owner, "dearer", rises, others=others)
            if (growth := self._growers.get(owner)) and (others or owner not in self._added):
                cause = replace(cause, kind=growth.kind, nodes=growth.nodes)
            elif owner in self._added:
                if not self._is_dear(rises):
                    continue
                cause = replace(cause, kind="added")
            if cause.kind == "dearer":
                runner = "" if owner in self._before else shifts.runner_of(owner, self._after)
                caller = runner or shifts.caller_behind(rises, self._old, self._new)
                cause = replace(cause, caller=caller)
            causes[owner] = cause
        return causes

    def _owner(self, name: str, below: frozenset[str] = frozenset()) -> str | None:
        """Return the place that made this one dearer, or None if it is for a harmless edit."""
        old, new = self._before.get(name, ABSENT), self._after.get(name, ABSENT)
        if name in self._growers:
            return name
        if name == MANAGER and self._added and new.runs > old.runs:
            return name if self._is_dear(self._rises.get(name, ())) else None
        if name in self._before and not self._follows_its_input(name):
            return name
        for by, runs in new.run_by.items():
            is_more = runs > old.run_by.get(by, 0) or name not in self._before
            if is_more and by not in below and self._answers_for(by, name):
                return self._owner(by, below | {name})
        if name not in self._before and name != OUTSIDE:
            return name
        has_more = pipelines.has_more(old, new) or self._delegates_growth(name) > 1
        if self._growers and (name == OUTSIDE or has_more):
            return self._grower_before(name) if self._follows_its_input(name) else name
        is_moved = new.runs == old.runs and (name in self._moved or pipelines.has_more(old, new))
        if is_moved and self._follows_its_input(name, are_nodes_new=False):
            return None  # No pass adds more than it did, so only the order has changed.
        return name

    def _grower_before(self, name: str) -> str:
        order = list(self._after)
        later = order[order.index(name) :] if name in order else []
        earlier = [grower for grower in self._growers if grower not in later] or self._growers
        return max(earlier, key=lambda grower: self._growers[grower].nodes)

    def _answers_for(self, by: str, name: str) -> bool:
        """Whether a place's added runs are the doing of what ran it. A stage only lists passes."""
        old, new = self._before.get(by, ABSENT), self._after.get(by, ABSENT)
        if by in (OUTSIDE, MANAGER):
            return by == MANAGER and by in self._before and new.runs > old.runs and not self._added
        if by not in self._before or new.runs > old.runs:
            return True
        if self._after[name].is_pass:
            return new.is_pass and name not in self._added
        return by in self._rises or (bool(self._growers) and pipelines.has_more(old, new))

    def _delegates_growth(self, name: str) -> float:
        """A larger graph inside a delegate is still one node, but a copy of it recompiles more."""
        rises = {rise.name: rise for rise in self._rises.get(name, ())}
        work = rises.get("recompile.work")
        if self._growers and work is not None and "recompile" not in rises:
            return max(work.new / max(work.old, 1), 1)
        return 1

    def _follows_its_input(self, name: str, *, are_nodes_new: bool = True) -> bool:
        """Whether more runs and larger graphs can account for all that rose in a place."""
        pairs = [(self._before.get(name, ABSENT), self._after.get(name, ABSENT))]
        if name == OUTSIDE:
            pairs = [(self._before[n], p) for n, p in self._after.items() if n in self._before]
        sizes = [(a.nodes_in + a.nodes_out, b.nodes_in + b.nodes_out) for a, b in pairs]
        runs = max((b.runs / max(a.runs, 1) for a, b in pairs), default=1)
        ratio = max([self._delegates_growth(name), runs, *(b / max(a, 1) for a, b in sizes)])
        nodes = max([0, *(b - a for a, b in sizes)])
        rises = {rise.name: rise for rise in self._rises.get(name, ())}
        if ratio == 1:
            return not rises
        if "retrace" in rises and "unchanged_retrace" not in rises and nodes:  # noqa: SIM102
            if rises["retrace"].new <= pairs[0][1].runs:
                return True  # It skips graphs that have nothing for it, and now one has.

        def most(counter: str, old: int) -> float:
            if counter in _ONCE_A_RUN:
                return old * max(runs, 1)
            each = _STEPS_PER_NODE if counter == self._steps else _CALLS_PER_NODE
            return old * ratio**2 + self._margin(counter, old) + each * nodes / 2 * are_nodes_new

        return all(
            rise.new <= most(counter, rise.old)
            for counter, rise in rises.items()
            if shifts.calls_of(counter) == counter
        )
