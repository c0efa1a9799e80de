"""Making sure that a report takes the place of nothing that matters."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path

from pytest_lowerbudget._errors import FileError
from pytest_lowerbudget._files import json_file
from pytest_lowerbudget._gate.locating import FILE_NAME

_SUFFIXES = {
    "json": (".json",),
    "trace": (".json",),
    "markdown": (".md", ".markdown"),
    "html": (".html", ".htm"),
}
_OURS = re.compile(
    rb'\{\s*"format": \d+,\s*"kind": "|\{"displayTimeUnit": |'
    rb"### lowerbudget: |<!doctype html>.*<title>lowerbudget: ",
    re.DOTALL,
)


def check(paths: Mapping[str, Path | None], *inputs: Path | None) -> None:
    """Refuse, before any work is done, a path at which a form of report would destroy something."""
    taken = {os.path.realpath(path) for path in inputs if path is not None}
    for form, path in paths.items():
        if path is None:
            continue
        real = os.path.realpath(path)
        if path.is_dir():
            raise FileError(f"{path} is a folder: give the report a file name")
        if FILE_NAME in (path.name, Path(real).name):
            raise FileError(f"{path} has the name of a baseline: give the report another")
        if real in taken:
            raise FileError(f"{path} is already in use in this run: give the report its own file")
        if what := _worth_keeping(Path(real), form):
            raise FileError(
                f"{path} is {what}, which the report would replace: give the report another name"
            )
        taken.add(real)


def _worth_keeping(path: Path, form: str) -> str:
    if path.suffix in (".py", ".pyi"):
        return "Python source"
    if not path.is_file() or str(path) == os.environ.get("GITHUB_STEP_SUMMARY"):
        return ""
    try:
        with path.open("rb") as file:
            start = file.read(1024)
    except OSError as error:
        raise FileError(f"{path}: cannot read the file: {error.strerror}") from None
    if not start or _OURS.match(start):
        return ""
    if path.suffix.lower() not in _SUFFIXES[form]:
        return "not a report, and not named like one"
    text = json_file.text_of(path)  # It may be damaged, so it is not parsed.
    is_report = re.search(r'"kind":\s*"report"', text)
    return "a baseline" if '"counters"' in text and not is_report else ""
