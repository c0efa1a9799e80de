"""Writing a report to files."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path

from pytest_lowerbudget._files import json_file, report_file
from pytest_lowerbudget._gate.verdicts import Report
from pytest_lowerbudget._report import html, markdown

Paths = Mapping[str, Path | None]

FORMS: dict[str, Callable[[Report], str]] = {
    "json": report_file.text,
    "markdown": markdown.render,
    "html": html.render,
}


def write(report: Report, paths: Paths) -> None:
    for form, path in paths.items():
        if path is not None:
            json_file.replace(path, FORMS[form](report))
