"""The baseline file: its format, reading it and writing it."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any, TypedDict

from pytest_lowerbudget._errors import suggestion
from pytest_lowerbudget._gate import files, shapes
from pytest_lowerbudget._records import Facts

FORMAT = 1
EVERY_COUNTER = "*"

_Allowance = int | str
_ALLOWANCE = re.compile(r"any|\d{1,9}(\.\d{1,9})?%", re.ASCII)


class _Required(TypedDict):
    format: int
    fastpasses: bool
    versions: dict[str, str]
    counters: list[str]
    tests: dict[str, Facts]


class _File(_Required, total=False):
    tolerance: _Allowance | dict[str, _Allowance]
    pinned: dict[str, bool]


@dataclass
class Baseline:
    fastpasses: bool
    versions: dict[str, str] = field(default_factory=dict)
    counters: list[str] = field(default_factory=list)
    """Those that are gated."""
    tolerance: _Allowance | dict[str, _Allowance] = field(default_factory=dict)
    pinned: dict[str, bool] = field(default_factory=dict)
    """The tests that ran in the other mode than ``fastpasses`` says."""
    tests: dict[str, Facts] = field(default_factory=dict)

    def mode_of(self, key: str) -> bool:
        return self.pinned.get(key, self.fastpasses)

    def ceiling(self, counter: str, old: int) -> float:
        """Return the highest count that the tolerance lets pass."""
        allowance = self.tolerance
        if isinstance(allowance, dict):
            allowance = allowance.get(counter, allowance.get(EVERY_COUNTER, 0))
        if isinstance(allowance, int):
            return old + allowance
        if allowance == "any":
            return math.inf
        return old + math.floor(old * Fraction(allowance.rstrip("%")) / 100)


def load(path: Path) -> Baseline:
    return parse(files.read(path))


def parse(document: files.Document) -> Baseline:
    if isinstance(document.data, dict) and document.data.get("kind") == "report":
        raise document.error(["kind"], "says that this is a report, not a baseline")
    shapes.check(document, _File, FORMAT)
    baseline = Baseline(**{key: value for key, value in document.data.items() if key != "format"})
    tolerance = baseline.tolerance
    by_counter = tolerance if isinstance(tolerance, dict) else {EVERY_COUNTER: tolerance}
    for counter, allowance in by_counter.items():
        place = ["tolerance", counter] if isinstance(tolerance, dict) else ["tolerance"]
        if counter not in (EVERY_COUNTER, *baseline.counters):
            hint = suggestion(counter, baseline.counters)
            raise document.error(place, f'is not among the "counters".{hint}')
        if isinstance(allowance, str) and not _ALLOWANCE.fullmatch(allowance):
            raise document.error(place, 'must be a whole number, a share like "5%", or "any"')
    return baseline


def text(baseline: Baseline) -> str:
    """Return the file: sorted, one fact a line, and the same bytes for the same facts."""
    head: dict[str, Any] = {
        "format": FORMAT,
        "fastpasses": baseline.fastpasses,
        "versions": _sorted(baseline.versions),
        "counters": sorted(baseline.counters),
        "tolerance": _sorted(baseline.tolerance),
        "pinned": _sorted(baseline.pinned),
    }
    # With indent=, json leaves its C encoder. Line breaks in the separator keep it.
    flat = json.JSONEncoder(separators=(",\n      ", ": "), sort_keys=True).encode
    parts = [json.dumps(head, indent=2).removesuffix("\n}"), ',\n  "tests": {']
    comma = ""
    for key in sorted(baseline.tests):
        facts = flat(baseline.tests[key])[1:-1]
        body = f"{{\n      {facts}\n    }}" if facts else "{}"
        parts.append(f"{comma}\n    {flat(key)}: {body}")
        comma = ","
    return "".join([*parts, "\n  }\n}\n"])


def _sorted(value: object) -> object:
    return dict(sorted(value.items())) if isinstance(value, Mapping) else value
