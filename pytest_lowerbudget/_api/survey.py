"""``survey`` and ``assert_survey``."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase

from pytest_lowerbudget import _context
from pytest_lowerbudget._api import runs
from pytest_lowerbudget._api.budgets import finished
from pytest_lowerbudget._api.calls import warn_of_unseen
from pytest_lowerbudget._errors import BudgetExceeded, MeasurementError
from pytest_lowerbudget._results import FindingResult, SurveyResult
from pytest_lowerbudget._survey.findings import CallGraph, Finding
from pytest_lowerbudget._survey.profile import Profile, profile
from pytest_lowerbudget._verdict import growth
from pytest_lowerbudget._verdict.explain import plural
from pytest_lowerbudget._watching.own_work import own_work

SIZES = (4, 8, 16, 32)
STEP_LIMIT = 10_000_000
_SHOWN = 10


def default_sizes(build: object) -> Iterable[int]:
    """A ready-made ``build`` of a heavy workload carries smaller ones."""
    return getattr(build, "survey_sizes", SIZES)


@own_work
def survey(
    build: Callable[[int], runs.Run],
    *,
    sizes: Iterable[int] | None = None,
    step_limit: int = STEP_LIMIT,
) -> list[Finding]:
    """List the Python functions whose calls or loop steps grow faster than n, worst first.

    ``build(n)`` is not measured, and returns the function that is: once to warm up, then once at
    each size. A function that takes more than ``step_limit`` steps in one run ends the survey,
    and comes first, marked as ``stopped``.
    """
    __tracebackhide__ = True
    rising = growth.check_sizes(
        default_sizes(build) if sizes is None else sizes, growth.LINEAR.fewest_sizes
    )
    if type(step_limit) is not int or step_limit < 1:
        raise MeasurementError(f"step_limit= must be a whole number above 0, not {step_limit!r}")

    findings = _findings(build, rising, step_limit)
    found = tuple(
        FindingResult(f.target, f.in_pass, f.growth, f.counts, f.helpers, f.stopped)
        for f in findings
    )
    _context.current().surveys.append(SurveyResult(rising, found))
    return findings


def _findings(
    build: Callable[[int], runs.Run], rising: tuple[int, ...], step_limit: int
) -> list[Finding]:
    __tracebackhide__ = True

    def watched(size: int) -> Profile:
        found, result = profile(runs.built(build, size), step_limit)
        finished(result)
        return found

    if (warm_up := watched(rising[0])).stopped_in:
        return [CallGraph(rising[:1], [warm_up]).stopped()]
    profiles: list[Profile] = []
    for size in rising:
        profiles.append(watched(size))
        if profiles[-1].stopped_in:
            return _up_to_the_stop(rising[: len(profiles)], profiles)
    warn_of_unseen(found.unseen for found in profiles)
    if profiles[0].total == profiles[-1].total:
        raise MeasurementError(
            f"the same {plural(profiles[0].total, 'step')} ran at n = {rising[0]} and at "
            f"n = {rising[-1]}, so there is no growth to judge. Check that build uses n, and "
            "that the work is Python code in the function that it returns."
        )
    return CallGraph(rising, profiles).findings()


def _up_to_the_stop(sizes: tuple[int, ...], profiles: list[Profile]) -> list[Finding]:
    stopped = CallGraph(sizes, profiles).stopped()
    enough = len(sizes) > growth.LINEAR.fewest_sizes
    others = CallGraph(sizes[:-1], profiles[:-1]).findings() if enough else []
    return [stopped, *(finding for finding in others if finding.target != stopped.target)]


@own_work
def assert_survey(
    build: Callable[[int], runs.Run],
    *,
    accept: Iterable[str] = (),
    sizes: Iterable[int] | None = None,
    step_limit: int = STEP_LIMIT,
) -> None:
    """Assert that the survey finds nothing beyond what is accepted.

    ``accept`` holds targets, in which ``*`` matches anything. A dict keeps a reason beside each.
    """
    __tracebackhide__ = True
    if _context.current().off:
        return
    if isinstance(accept, str):
        raise MeasurementError(f"accept= takes a list or a dict: write accept=[{accept!r}]")
    patterns = list(accept)
    findings = survey(build, sizes=sizes, step_limit=step_limit)
    new = [f for f in findings if not any(fnmatchcase(f.target, p) for p in patterns)]
    if new:
        lines = [f"the survey found {plural(len(new), 'function')} growing faster than the graph"]
        lines += [textwrap.indent(str(finding), "  ") for finding in new[:_SHOWN]]
        lines += [f"  {finding.target}" for finding in new[_SHOWN:]]
        lines.append("  Fix each, or add its target to accept= with the reason.")
        raise BudgetExceeded("\n".join(lines))
    if findings and findings[0].stopped:
        raise MeasurementError(
            f"{findings[0].target} reached the step limit, so the rest was not surveyed: "
            "use smaller sizes, or a higher step_limit="
        )
