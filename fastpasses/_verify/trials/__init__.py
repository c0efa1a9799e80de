"""The differential programs of ``--qualify``, which the tests run on every stack too.

A trial builds all that it needs, and returns what the oracle is to compare. Each stage's module has
the trials of that stage's optimizations. An ``assert`` in one shows that it met its subject.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

_F = TypeVar("_F", bound=Callable[[], object])

_MODULES = (
    "fx",
    "tracing",
    "program",
    "partition",
    "quantize",
    "emit",
    "backends",
    "weights",
    "lowerings",
    "database",
)


@dataclass(frozen=True)
class Trial:
    title: str
    names: tuple[str, ...]
    """The optimizations that are on, each of which must do its work. With none, all are on."""
    run: Callable[[], object]


_trials: list[Trial] = []


def trial(*names: str) -> Callable[[_F], _F]:
    def register(run: _F) -> _F:
        _trials.append(Trial(f"{run.__module__.rpartition('.')[2]}.{run.__name__}", names, run))
        return run

    return register


def load() -> tuple[list[Trial], dict[str, str]]:
    """Return the trials, and by stage the error of each module that this install can't import."""
    unusable = {}
    for stage in _MODULES:
        try:
            importlib.import_module(f"{__name__}.{stage}")
        except Exception as error:
            unusable[stage] = f"{type(error).__name__}: {error}"
    return sorted(_trials, key=lambda each: _MODULES.index(each.title.partition(".")[0])), unusable


@functools.cache
def warm_up() -> None:
    """Make the imports of a first lowering, or every fork would. No backend's set-up is run."""
    import torch
    from executorch.exir import to_edge

    for strict in (False, True):
        program = torch.export.export(torch.nn.Linear(1, 1), (torch.ones(1),), strict=strict)
    to_edge(program).to_executorch()
