"""What an optimization declares: what it replaces, what it relies on and what it remembers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from fastpasses._engine.guard import Guard
from fastpasses._engine.patch import Patch, Wrapper
from fastpasses._engine.sources import PARAMETERS


class Memory:
    """Something that optimizations keep. It is open for as long as one that lists it is on."""

    is_open = False

    def open(self) -> None:
        self.is_open = True

    def close(self) -> None:
        """Free everything, and finish any work that was put off. The patches are out by now."""
        self.is_open = False

    def interrupt(self) -> None:
        """Hear that calls are going past the replacements, as a mock has come between."""


@dataclass(eq=False)
class Optimization:
    """One switchable optimization. Its name is that of its module.

    After changing it, run ``make record``.
    """

    summary: str
    """One line for ``status()``."""
    trigger: str
    """It is applied once this module is loaded. Applying it must import nothing."""
    patches: Sequence[Patch]
    """Those that save the work. Their calls and fall-backs are the optimization's."""
    aids: Sequence[Patch] = ()
    """Those that only serve them. Several optimizations may share one."""
    relies_on: Sequence[str] = ()
    """Upstream definitions, beside the patched ones, that the proof of sameness rests on."""
    bypasses: Sequence[str] = ()
    """Functions whose calls it saves or puts off, whatever their bodies. A mock is noticed."""
    memories: Sequence[Memory] = ()
    needed: Callable[[], bool] = lambda: True
    """Whether the installed upstream has the fault. Asked when a stack is recorded or qualified."""
    obstacle: Callable[[], str] = lambda: ""
    """Why it can't work on this system, if it can't. It then stays off, with no notice."""
    while_on: Callable[[], AbstractContextManager[object]] = nullcontext
    """A setting that holds for as long as the patches are in."""
    guard: Guard = field(init=False)
    """Made by the engine each time that it is applied."""

    @property
    def all_patches(self) -> list[Patch]:
        return [*self.patches, *self.aids]

    @property
    def definitions(self) -> list[str]:
        """Every upstream definition that it replaces or relies on."""
        return sorted({*self.relies_on, *(patch.target for patch in self.all_patches)})

    @property
    def pins(self) -> list[str]:
        """Each definition that has to be a tested one. Of a wrapped one, only the parameters."""
        replaced = [patch.target for patch in self.all_patches if not isinstance(patch, Wrapper)]
        by_source = {*self.relies_on, *replaced}
        return [path if path in by_source else path + PARAMETERS for path in self.definitions]

    def interrupt(self) -> None:
        for memory in self.memories:
            memory.interrupt()
