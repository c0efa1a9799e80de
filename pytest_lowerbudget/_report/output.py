"""Writing a report to files."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path

from pytest_lowerbudget._errors import FileError
from pytest_lowerbudget._gate import files, places
from pytest_lowerbudget._records import Report
from pytest_lowerbudget._report import html, markdown

Paths = Mapping[str, Path | None]

FORMS: dict[str, Callable[[Report], str]] = {
    "json": lambda report: json.dumps(report) + "\n",
    "markdown": markdown.render,
    "html": html.render,
}


def check_paths(paths: Paths, *inputs: Path | None) -> None:
    """Refuse, before any work is done, a path at which a report would destroy something."""
    taken = {os.path.realpath(path) for path in inputs if path is not None}
    for path in filter(None, paths.values()):
        if path.is_dir():
            raise FileError(f"{path} is a folder: give the report a file name")
        if path.name == places.FILE_NAME:
            raise FileError(f"{path} has the name of a baseline: give the report another")
        if os.path.realpath(path) in taken:
            raise FileError(f"{path} is already in use in this run: give the report its own file")
        taken.add(os.path.realpath(path))


def write(report: Report, paths: Paths) -> None:
    for form, path in paths.items():
        if path is not None:
            files.replace(path, FORMS[form](report))
