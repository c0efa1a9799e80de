"""Telling that nothing in a list was replaced, without asking a tensor or a node for equality."""

from __future__ import annotations

import operator
from collections.abc import Sequence


def are_identical(these: Sequence[object], those: Sequence[object]) -> bool:
    return len(these) == len(those) and all(map(operator.is_, these, those))
