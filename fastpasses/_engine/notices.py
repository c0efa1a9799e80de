"""Telling the user, through ``logging`` and once in a process, what they are missing."""

from __future__ import annotations

import logging
from collections.abc import Iterable

LOG = logging.getLogger("fastpasses")

_told: set[str] = set()


def tell(message: str, error: BaseException | None = None) -> None:
    if message not in _told:
        _told.add(message)
        LOG.warning("fastpasses: %s", message, exc_info=error)


def tell_of_untested(names: Iterable[str]) -> None:
    if new := sorted(set(names) - _told):
        _told.update(new)
        these = "1 optimization stays" if len(new) == 1 else f"{len(new)} optimizations stay"
        tell(
            f"{these} off, as the installed libraries have source that was not tested: "
            f"{', '.join(new)}. To try them on this install and switch on those that match stock, "
            "run: python -m fastpasses --qualify"
        )
