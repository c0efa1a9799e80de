"""The ``lowerbudget`` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from pytest_lowerbudget._cli import counters, reports, survey
from pytest_lowerbudget._errors import FileError, MeasurementError


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit with 0, with 1 on a regression or a counter that can't be watched, or 2 on an error."""
    parser = argparse.ArgumentParser(
        prog="lowerbudget", description="Call budgets for ExecuTorch lowering."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (counters, survey, reports):
        module.add(commands)
    options = parser.parse_args(arguments)
    try:
        return options.run(options)
    except (FileError, MeasurementError) as error:
        print(f"lowerbudget: error: {error}", file=sys.stderr)
        return 2
