"""Putting the causes of a regression into words, for one test and for a whole run."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from pytest_lowerbudget._gate import shifts
from pytest_lowerbudget._gate.verdicts import Cause, Report, Shift, Verdict
from pytest_lowerbudget._measurement import OUTSIDE, STEPS
from pytest_lowerbudget._results import FindingResult
from pytest_lowerbudget._verdict.explain import blamed, plural

_SHOWN = 3


class Summary(NamedTuple):
    """One cause over all the tests that it touched."""

    worst: Cause
    worst_test: str
    tests: int
    accept: str


def summaries(report: Report, *, accepted: bool) -> list[Summary]:
    """List the causes, the one that touched most tests first."""
    found: dict[str, list[tuple[str, Cause]]] = {}
    for key in report.results:
        for cause in report.verdicts[key].causes:
            if cause.is_accepted == accepted:
                found.setdefault(cause.place, []).append((key, cause))
    told = []
    for touched in found.values():
        key, worst = max(touched, key=lambda pair: _weight(pair[1]))
        findings = {f.target: f for _, cause in [(key, worst), *touched] for f in cause.findings}
        worst = replace(worst, findings=tuple(findings.values()))
        told.append(Summary(worst, key, len(touched), accepting(worst, report.accept_with)))
    return sorted(told, key=lambda s: (-s.tests, [-n for n in _weight(s.worst)], s.worst.place))


def _weight(cause: Cause) -> tuple[int, int]:
    return sum(r.by for r in cause.rises if r.name == STEPS), sum(r.by for r in cause.rises)


def accepting(cause: Cause, flag: str) -> str:
    return flag if flag.endswith("update") else shlex.quote(f"{flag}={cause.place}")


def name(cause: Cause) -> str:
    return "The code outside any pass" if cause.place == OUTSIDE else cause.place


def what(cause: Cause) -> str:
    by = f" by {plural(cause.nodes, 'node')}" if cause.nodes else ""
    retraces = any(rise.name == "retrace" for rise in cause.rises)
    return {
        "added": "is a new pass" + " that retraces" * retraces,
        "dearer": "got dearer",
        "given more": f"is given a graph that is larger{by}",
        "grew": f"makes the graph larger{by}",
        "removed": f"no longer runs, which leaves the graph larger{by}",
        "superlinear": "has new work that grows faster than the graph",
    }[cause.kind]


def added(cause: Cause, most: int = _SHOWN) -> str:
    """Leave out a ``.work`` whose calls rose too."""
    names = {rise.name for rise in cause.rises}
    rises = [
        r for r in cause.rises if r.name == shifts.calls_of(r.name) or r.name[:-5] not in names
    ]
    return listed(list(map(_rose, sorted(rises, key=lambda r: shifts.rank(r.name)))), most)


def _rose(rise: Shift) -> str:
    return f"{rise.name} rose from {rise.old:,} to {rise.new:,}"


def details(cause: Cause) -> Iterator[str]:
    if cause.caller:
        yield f"called from {cause.caller}"
    for finding in cause.findings[:_SHOWN]:
        growth = "reached the step limit" if finding.stopped else f"is {finding.growth}"
        drives = f", and drives {listed(finding.helpers, 2)}" if finding.helpers else ""
        caller = f", called from {finding.caller}" if finding.caller else ""
        under = f", under {finding.cause}" * (finding.cause != finding.target)
        yield f"{finding.target} {growth}{under}{caller}{drives}"
        if finding.location:
            yield f"see {finding.location}"
    if rest := [finding.target for finding in cause.findings[_SHOWN:]]:
        yield f"also growing too fast: {listed(rest)}"
    if cause.others:
        yield f"that includes what it adds to {plural(len(cause.others), 'other place')}"


def listed(names: Sequence[str], most: int = _SHOWN) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def _grows(finding: FindingResult) -> str:
    """What reaches the step limit is often only a helper of the function at fault."""
    caller = f", called from {finding.caller}," if finding.stopped and finding.caller else ""
    return f"{finding.target}{caller} grows faster than the graph"


def failure(verdict: Verdict, base: str | None) -> str:
    """Return one line for a test that the gate fails. The summary tells the rest."""
    if verdict.status == "refused":
        return f"MeasurementError: this test can't be gated: {verdict.reason.rstrip('.')}."
    if verdict.status == "new":
        return f"--lowerbudget-strict: {verdict.reason or 'this test has no entry'} in {base}."

    def brief(cause: Cause) -> str:
        found = [_grows(finding) for finding in cause.findings[:1]]
        facts = ", ".join(filter(None, [*found, added(cause, 1).split(" and ")[0]]))
        if cause.kind in ("dearer", "added", "superlinear"):
            return f"{facts} {blamed(cause.place)}"
        return f"{name(cause)} {what(cause)}"

    told = [brief(cause) for cause in verdict.causes if not cause.is_accepted]
    more = f"; and {len(told) - _SHOWN} more" if told[_SHOWN:] else ""
    return f"BudgetExceeded: {'; '.join(told[:_SHOWN])}{more}, against {base}."
