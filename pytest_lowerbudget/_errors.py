"""The two ways in which a budget does not pass."""


class BudgetExceeded(AssertionError):
    """The code was measured, and did more than its budget allows."""

    __module__ = "pytest_lowerbudget"


class MeasurementError(Exception):
    """The code could not be measured, so there is no verdict. Not an ``AssertionError``."""

    __module__ = "pytest_lowerbudget"
