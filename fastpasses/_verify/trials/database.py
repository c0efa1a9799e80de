"""A slice of PyTorch's operator database, with every optimization on. ``make sweep`` has it all."""

from __future__ import annotations

import random

from fastpasses._verify.sweep.calls import FINISHED, Parts, lower_all
from fastpasses._verify.trials import trial


def _slice(count: int, is_dynamic: bool) -> Parts:
    from fastpasses._verify.sweep import databases  # Its import is for a fork only.

    names = random.Random(count).sample(sorted(databases.OPERATORS), count)
    samples = [sample for name in names for sample in databases.of_operator(name, seed="slice")]
    parts = lower_all(samples, is_dynamic, "portable")
    assert parts[FINISHED]
    return parts


@trial()
def some_operators() -> object:
    return _slice(12, is_dynamic=False), _slice(4, is_dynamic=True)
