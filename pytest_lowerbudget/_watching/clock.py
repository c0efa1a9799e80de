"""The running count of the process's steps: Python calls and loop turns."""

from __future__ import annotations

from collections import defaultdict


class Clock:
    """Asking for the thread would add half again to a step's cost, so it is done only on request.

    A thread that is in the plugin's own code, or in the garbage collector, takes no steps.
    """

    __slots__ = ("apart", "by_thread", "collecting", "shared")

    def __init__(self) -> None:
        self.shared = 0
        """The steps of any thread, taken while they were not told apart."""
        self.by_thread: defaultdict[int, int] = defaultdict(int)
        self.apart = 0
        """How many parties need threads told apart just now."""
        self.collecting = 0
        """The thread that is collecting garbage. Finalizers run at moments that nobody chose."""


CLOCK = Clock()
