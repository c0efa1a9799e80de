"""The one place where the plugin reaches ``fastpasses``, by its public names."""

from __future__ import annotations

import sys
from contextlib import AbstractContextManager
from typing import Any

PACKAGE = "fastpasses"


def _statuses() -> list[Any]:
    status = getattr(sys.modules.get(PACKAGE), "status", None)
    return list(status().values()) if status else []


def stand_ins() -> list[tuple[str, str]]:
    """List the upstream functions whose work one of fastpasses' may do, each with that one."""
    return [pair for status in _statuses() for pair in status.stand_ins]


def is_on() -> bool:
    return any(status.state == "on" for status in _statuses())


def switched(on: bool) -> AbstractContextManager[None]:
    """Run a block with every optimization, or with none, whatever is enabled around it."""
    import fastpasses

    return fastpasses.enabled() if on else fastpasses.enabled(only=[])
