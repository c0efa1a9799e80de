"""Taking a file with git's conflict markers apart into its sides."""

from __future__ import annotations

import re
from pathlib import Path

from pytest_lowerbudget._errors import FileError
from pytest_lowerbudget._files import json_file
from pytest_lowerbudget._files.json_file import Document

_CONFLICT = re.compile(
    r"^<{7,}.*\n(?P<ours>(?s:.*?))(?:^\|{7,}.*\n(?P<base>(?s:.*?)))?"
    r"^={7,}\r?\n(?P<theirs>(?s:.*?))^>{7,}.*\n?",
    re.MULTILINE,
)
_SPARE_COMMA = re.compile(r",(?=\s*\n\s*[]}])")
_MISSING_COMMA = re.compile(r'(?<=[\d}"])(?=\r?\n\s*")')


def sides(path: Path) -> tuple[Document | None, Document, Document]:
    """Return the base, if the conflicts show it, and the two branches. Each has all clean edits."""
    text = json_file.text_of(path)
    conflicts = list(_CONFLICT.finditer(text))

    def side(name: str) -> Document:
        # Which line of an object is its last may differ from side to side.
        own = _MISSING_COMMA.sub(",", _SPARE_COMMA.sub("", _CONFLICT.sub(lambda m: m[name], text)))
        try:
            return json_file.parse(path, own)
        except FileError as error:
            raise FileError(
                f"{error}, on the side called {name}. Take one branch's file with "
                "`git checkout --ours`, and run pytest --lowerbudget-update"
            ) from None

    if not conflicts:
        whole = json_file.parse(path, text)
        return None, whole, whole
    has_base = all(conflict["base"] is not None for conflict in conflicts)
    return side("base") if has_base else None, side("ours"), side("theirs")
