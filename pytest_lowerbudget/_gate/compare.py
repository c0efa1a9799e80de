"""The gate's verdict on one test, and its message."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from pytest_lowerbudget._gate.baseline import Baseline
from pytest_lowerbudget._records import ZERO_IF_ABSENT, Change, Detail, Facts, TestRecord

_SHOWN = 5


def on_or_off(fastpasses: bool) -> str:
    return "on" if fastpasses else "off"


def judge(baseline: Baseline, key: str, record: TestRecord) -> None:
    """Fill in the gate, the reason and the changes of a record that has counts."""
    old, new = baseline.tests.get(key), record["counts"] or {}
    record["reason"], record["changes"] = "", []
    if old is None:
        record["gate"] = "new"
    elif baseline.mode_of(key) != record["fastpasses"]:
        record["gate"] = "refused"
        record["reason"] = (
            f"it was recorded with fastpasses {on_or_off(baseline.mode_of(key))} and ran with it "
            f"{on_or_off(record['fastpasses'])}, and counts are never compared across the two"
        )
    elif old == new:
        record["gate"] = "same"
    elif lost := [name for name in _compared(baseline, old) if not _has(new, name)]:
        record["gate"] = "refused"
        record["reason"] = f"its entry has the counter {lost[0]!r}, which is no longer defined"
    else:
        changed = [
            name for name in _compared(baseline, old) if old.get(name, 0) != new.get(name, 0)
        ]
        changes = record["changes"] = [_change(baseline, name, old, new) for name in changed]
        if any(change["fails"] for change in changes):
            record["gate"] = "regressed"
        elif any(change["new"] > change["old"] for change in changes):
            record["gate"] = "tolerated"
        else:
            record["gate"] = "improved" if changes else "same"


def _has(facts: Facts, counter: str) -> bool:
    return counter in facts or counter in ZERO_IF_ABSENT


def _compared(baseline: Baseline, entry: Facts) -> list[str]:
    return [name for name in baseline.counters if _has(entry, name)]


def unmeasured(baseline: Baseline, unwatchable: Mapping[str, str]) -> str:
    """Say which gated counter could not be watched, if any: its silence is not a zero."""
    for name in baseline.counters:
        if name in unwatchable:
            why = unwatchable[name].rstrip(".")
            return f'{why}. To go on without it, take it out of "counters" in the baseline'
    return ""


def _change(baseline: Baseline, counter: str, old: Facts, new: Facts) -> Change:
    prefix = counter + " "
    rising = new.get(counter, 0) > old.get(counter, 0)
    details = [
        Detail(where=fact.removeprefix(prefix), old=old.get(fact, 0), new=new.get(fact, 0))
        for fact in old.keys() | new.keys()
        if fact.startswith(prefix) and old.get(fact, 0) != new.get(fact, 0)
    ]
    details = [detail for detail in details if (detail["new"] > detail["old"]) == rising]
    details.sort(
        key=lambda d: (d["where"].startswith("from"), -abs(d["new"] - d["old"]), d["where"])
    )
    before, after = old.get(counter, 0), new.get(counter, 0)
    fails = after > baseline.ceiling(counter, before)
    return Change(counter=counter, old=before, new=after, fails=fails, details=details)


def increases(record: TestRecord) -> list[Change]:
    """List the counters that fail the test, or else those that rose. Calls come before work."""
    rising = [change for change in record["changes"] if change["new"] > change["old"]]
    rising = [change for change in rising if change["fails"]] or rising
    return sorted(rising, key=lambda c: (c["counter"].endswith(".work"), c["counter"] != "retrace"))


def shown(change: Change) -> list[Detail]:
    """Return the passes and the callers that moved most."""
    kinds = ([d for d in change["details"] if d["where"].startswith(k)] for k in ("in", "from"))
    return [detail for details in kinds for detail in details[:_SHOWN]]


def describe(record: TestRecord) -> Iterator[str]:
    """Yield old and new for each counter that rose, with the passes and callers that grew."""
    rising = increases(record)
    names = {change["counter"] for change in rising}
    for change in rising:
        counter = change["counter"]
        yield f"{counter} rose from {change['old']} to {change['new']}"
        if not (counter.endswith(".work") and counter.removesuffix(".work") in names):
            yield from (f"  +{d['new'] - d['old']}  {d['where']}" for d in shown(change))
