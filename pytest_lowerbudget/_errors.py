"""The ways in which a budget does not pass."""

import difflib
from collections.abc import Iterable


class BudgetExceeded(AssertionError):
    """The code was measured, and did more than its budget allows."""

    __module__ = "pytest_lowerbudget"


class MeasurementError(Exception):
    """The code could not be measured, so there is no verdict. Not an ``AssertionError``."""

    __module__ = "pytest_lowerbudget"


class FileError(Exception):
    """A baseline or a report can't be read, written or combined. The message names the file."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known name, or nothing if none is near."""
    nearest = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
