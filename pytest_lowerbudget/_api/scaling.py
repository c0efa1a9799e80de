"""``assert_scaling``."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pytest_lowerbudget import _context
from pytest_lowerbudget._api import runs
from pytest_lowerbudget._api.calls import warn_of_unseen
from pytest_lowerbudget._errors import BudgetExceeded, MeasurementError
from pytest_lowerbudget._results import Judged, ScalingResult
from pytest_lowerbudget._verdict import growth, scaling
from pytest_lowerbudget._watching.own_work import own_work
from pytest_lowerbudget._watching.resolving import Resolver


@own_work
def assert_scaling(
    build: Callable[[int], runs.Run],
    bounds: Mapping[Any, str] | None = None,
    *,
    sizes: Iterable[int] = (4, 8, 16, 32),
    within: object = None,
    **named_bounds: str,
) -> None:
    """Assert that each counter grows no faster than its bound.

    ``build(n)`` is not measured, and returns the function that is. It is called afresh for a
    warm-up and for two or three runs at each size. Bounds are ``"O(1)"``, ``"O(n)"``,
    ``"O(n log n)"`` and ``"O(n^2)"``, given by keyword or in a mapping from any counter.
    """
    __tracebackhide__ = True
    test = _context.current()
    if test.off:
        return
    if not (bounds is None or isinstance(bounds, Mapping)) or not (bounds or named_bounds):
        raise MeasurementError(
            "assert_scaling needs counters and their bounds: "
            "write retrace='O(1)', or {'retrace.work': 'O(n)'}"
        )
    resolver = Resolver(test.registry())
    asked = [*(bounds or {}).items(), *named_bounds.items()]
    claims = [(resolver.resolve(counter), growth.parse_bound(bound)) for counter, bound in asked]
    rising = growth.check_sizes(sizes, max(bound.fewest_sizes for _, bound in claims))
    counters = [resolved for resolved, _ in claims]

    runs.warm_up(build, rising[0])
    found = [
        runs.repeats(functools.partial(runs.built, build, n), counters, within) for n in rising
    ]
    if not any(run.charges for repeats in found for run in repeats):
        raise runs.nothing_counted(counters, "at any size")

    failures, doubts = [], []
    for resolved, bound in claims:
        verdict: Judged = "not judged"
        try:
            failure = scaling.failure(resolved.name, bound, rising, found, resolved.advice)
        except MeasurementError as doubt:
            doubts.append(str(doubt))
        else:
            verdict = "broken" if failure else "met"
            failures += [failure] if failure else []
        counts = tuple(repeats[-1].total(resolved.name) for repeats in found)
        test.scaling.append(ScalingResult(resolved.name, bound.name, rising, counts, verdict))
    if failures or doubts:
        raise (BudgetExceeded if failures else MeasurementError)("\n".join(failures + doubts))
    warn_of_unseen(run.unseen for repeats in found for run in repeats)
