"""The names that a run was told to let regress."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from pytest_lowerbudget._errors import MeasurementError, suggestion
from pytest_lowerbudget._gate.verdicts import Cause, Report, Verdict


def _spellings(name: str) -> set[str]:
    """A function, or a pass that goes by its path, may be named without its module or class."""
    qualname = name.rpartition(":")[2]
    return {name, qualname, qualname.rpartition(".")[2]}


def applied(verdict: Verdict, accepted: Collection[str]) -> Verdict:
    """Return the verdict with the accepted causes marked, and passing if that is all of them."""
    if not (accepted and verdict.causes):
        return verdict

    def is_named(name: str) -> bool:
        return not _spellings(name).isdisjoint(accepted)

    def is_accepted(cause: Cause) -> bool:
        functions = [finding.target for finding in cause.findings] or [cause.caller]
        return is_named(cause.place) or all(map(is_named, functions))

    causes = tuple(replace(cause, is_accepted=is_accepted(cause)) for cause in verdict.causes)
    passes = verdict.status == "regressed" and all(cause.is_accepted for cause in causes)
    return replace(verdict, status="accepted" if passes else verdict.status, causes=causes)


def check_names(report: Report, accepted: Iterable[str]) -> None:
    """Raise for a name that nothing in the run has: a typo, or one left from another change."""
    if not accepted:
        return
    known = {spelling for name in set(_names_in(report)) for spelling in _spellings(name)}
    for name in accepted:
        if name not in known:
            raise MeasurementError(
                f"cannot accept {name!r}: no pass, stage or function in this run has that name."
                f"{suggestion(name, known)}"
            )


def _names_in(report: Report) -> Iterator[str]:
    for result in report.results.values():
        yield from result.places
        for count in (result.counts or {}).values():
            yield from count.by_place
            yield from count.by_caller
        yield from (finding.target for survey in result.surveys for finding in survey.findings)
    yield from (cause.place for verdict in report.verdicts.values() for cause in verdict.causes)
