"""``survey`` and ``assert_survey``."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase

from pytest_lowerbudget import _context
from pytest_lowerbudget._api import runs
from pytest_lowerbudget._api.budgets import finished
from pytest_lowerbudget._api.calls import warn, warn_of_unseen
from pytest_lowerbudget._errors import BudgetExceeded, MeasurementError
from pytest_lowerbudget._results import FindingResult, SurveyResult
from pytest_lowerbudget._survey.findings import CallGraph, Finding
from pytest_lowerbudget._survey.profile import Profile, profile
from pytest_lowerbudget._verdict import growth
from pytest_lowerbudget._verdict.explain import plural
from pytest_lowerbudget._verdict.sampling import SIZES, Samples
from pytest_lowerbudget._watching.own_work import own_work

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

    Without ``sizes``, it measures up to 15 further sizes where the usual four leave a function
    open. With ``sizes`` it builds no other, and warns of what they leave open.
    """
    __tracebackhide__ = True
    return _recorded(build, sizes, step_limit, accepted=[])


def _recorded(
    build: Callable[[int], runs.Run],
    sizes: Iterable[int] | None,
    step_limit: int,
    accepted: list[str],
) -> list[Finding]:
    __tracebackhide__ = True
    rising = growth.check_sizes(
        default_sizes(build) if sizes is None else sizes, growth.LINEAR.fewest_sizes
    )
    if type(step_limit) is not int or step_limit < 1:
        raise MeasurementError(f"step_limit= must be a whole number above 0, not {step_limit!r}")

    samples: Samples[Profile] = Samples(rising, are_given=sizes is not None)
    findings, doubtful = _findings(build, samples, step_limit)
    warn_of_unseen(found.unseen for found in samples.values)
    reported = {name for finding in findings for name in (finding.target, *finding.helpers)}
    if unknown := [n for n in doubtful if n not in reported and not _is_among(n, accepted)]:
        warn(_doubt(unknown, samples))
    found = tuple(_result(finding, rising) for finding in findings)
    _context.current().surveys.append(SurveyResult(rising, found))
    return findings


def _is_among(target: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(target, pattern) for pattern in patterns)


def _result(f: Finding, asked: tuple[int, ...]) -> FindingResult:
    """Two runs are compared at the sizes that were asked for, as each may have added others."""
    counts = tuple(count for size, count in zip(f.sizes, f.counts, strict=True) if size in asked)
    return FindingResult(f.target, f.in_pass, f.caller, f.growth, counts, f.helpers, f.stopped)


def _findings(
    build: Callable[[int], runs.Run], samples: Samples[Profile], step_limit: int
) -> tuple[list[Finding], list[str]]:
    """Fill in the samples. Returns the findings, and the functions that stay in doubt."""
    __tracebackhide__ = True
    first, profiles = samples.first, samples.by_size

    def watched(size: int) -> Profile:
        found, result = profile(runs.built(build, size), step_limit)
        finished(result)
        return found

    def further(size: int) -> Profile:
        with runs.as_an_extra():
            found = watched(size)
        if found.stopped_in:
            raise MeasurementError(f"{found.stopped_in} reached the step limit")
        return found

    if (warm_up := watched(first[0])).stopped_in:
        return _up_to_the_stop({first[0]: warm_up}), []
    for size in first:
        profiles[size] = watched(size)
        if profiles[size].stopped_in:
            return _up_to_the_stop(profiles), []
    if (total := profiles[first[0]].total) == profiles[first[-1]].total:
        raise MeasurementError(
            f"the same {plural(total, 'step')} ran at n = {first[0]} and at "
            f"n = {first[-1]}, so there is no growth to judge. Check that build uses n, and "
            "that the work is Python code in the function that it returns."
        )
    samples.extend(further, lambda: CallGraph(samples).is_open())
    graph = CallGraph(samples)
    return graph.findings(), graph.doubtful()


def _doubt(targets: list[str], samples: Samples[Profile]) -> str:
    more = f" and {len(targets) - _SHOWN} more" if len(targets) > _SHOWN else ""
    return (
        f"the survey at n = {', '.join(map(str, samples.sizes))} does not rule out that these grow "
        f"faster than the graph: {', '.join(targets[:_SHOWN])}{more}. {samples.way_out()}"
    )


def _up_to_the_stop(profiles: dict[int, Profile]) -> list[Finding]:
    def graph(sizes: list[int]) -> CallGraph:
        return CallGraph(Samples(tuple(sizes), True, {size: profiles[size] for size in sizes}))

    *whole, last = profiles
    stopped = graph([*whole, last]).stopped()
    others = graph(whole).findings() if len(whole) >= growth.LINEAR.fewest_sizes else []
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
    findings = _recorded(build, sizes, step_limit, patterns)
    new = [f for f in findings if not _is_among(f.target, patterns)]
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
