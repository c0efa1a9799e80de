"""What ``status()`` says of one optimization."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

State = Literal["on", "not needed", "off"]
Basis = Literal["tested", "qualified", "untested"]


@dataclass(frozen=True)
class Status:
    """The state of one optimization at the time of asking."""

    name: str
    summary: str
    state: State
    reason: str
    """Why it is not on; empty when it is."""
    stand_ins: tuple[tuple[str, str], ...]
    """Pairs of an upstream function and ours that does its work, as ``"module:qualname"``."""
    basis: Basis = "tested"
    """What vouches for the installed source: this project's tests, ``--qualify``, or nothing."""
    served: int = field(default=0, compare=False)
    """The calls in this process so far in which it did its work."""
    fall_backs: int = field(default=0, compare=False)
    """The calls that it left to stock code while it was on."""

    def __str__(self) -> str:
        notes = [self.reason] if self.reason else []
        if self.basis == "qualified":
            notes.append("qualified, not tested")
        if self.fall_backs:
            notes.append(
                f"left {self.fall_backs:,} of {self.served + self.fall_backs:,} calls to stock"
            )
        return f"{self.name}: {self.state}" + (f" ({'; '.join(notes)})" if notes else "")
