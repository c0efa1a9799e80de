"""What a counter is, and the ways of saying which functions it watches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

RESERVED = (
    "at_least",
    "bounds",
    "build",
    "each",
    "limit",
    "nodes",
    "per_node",
    "plus",
    "sizes",
    "within",
)
"""Keyword arguments that stand beside counter names, as in ``max_calls(retrace=1, within=...)``."""


@dataclass(frozen=True)
class Counter:
    """A name for the calls of one or more Python functions.

    ``targets`` are functions or ``"package.module:Class.method"`` paths, and each must exist.
    ``work`` is called with the arguments of each call and returns its size; with it,
    ``"<name>.work"`` is a counter too. ``advice`` ends the failure message.
    """

    __module__ = "pytest_lowerbudget"

    name: str
    targets: Sequence[object]
    work: Callable[..., int] | None = field(default=None, kw_only=True)
    advice: str = field(default="", kw_only=True)

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name.isidentifier()) or self.name in RESERVED:
            raise ValueError(f"{self.name!r} cannot name a counter: use an identifier of your own")
        if not isinstance(self.targets, (list, tuple)) or not self.targets:
            raise TypeError(f"counter {self.name!r} needs a list of functions or paths to watch")
        if not (self.work is None or callable(self.work)):
            raise TypeError(f"work= of counter {self.name!r} must be a function")
        object.__setattr__(self, "targets", tuple(self.targets))


@dataclass(frozen=True, kw_only=True)
class Definition:
    """A counter as the recorder needs it. The built-in ones use more than ``Counter`` offers."""

    name: str
    targets: tuple[object, ...]
    meaning: str = ""
    advice: str = ""
    work: Callable[..., int] | None = None
    work_of_result: Callable[[Any], int] | None = None
    only_if: Callable[..., bool] | None = None
    """Takes the arguments of an ``outermost`` call, and decides whether it counts."""
    counts_if: Callable[..., Callable[[Any], bool]] | None = None
    """Takes a call's arguments, and returns a test of its result that decides whether it counts."""
    outermost: bool = False
    """Whether a call inside another, on the same object, is part of that one."""
    through: tuple[str, ...] = ()
    """Beginnings of the names of functions that only pass a call on: the caller is above them."""

    @property
    def names(self) -> tuple[str, ...]:
        has_work = self.work or self.work_of_result
        return (self.name, f"{self.name}.work") if has_work else (self.name,)

    @classmethod
    def of(cls, counter: Counter) -> Definition:
        targets = tuple(counter.targets)
        return cls(name=counter.name, targets=targets, work=counter.work, advice=counter.advice)


@dataclass(frozen=True)
class EveryCopy:
    """Each module-level function of this name, whichever module defines it."""

    name: str
    under: str = ""
    """Only in modules whose names begin with this."""

    def __str__(self) -> str:
        return f"{self.name} in {self.under or 'any module'}"


@dataclass(frozen=True)
class Overrides:
    """Methods of a class and of all its subclasses."""

    root: str
    methods: tuple[str, ...]

    def __str__(self) -> str:
        return f"{' and '.join(self.methods)} of {self.root} and its subclasses"
