"""Checking the promise on a user's own model."""

from __future__ import annotations

import textwrap
from bisect import bisect_left
from collections.abc import Callable, Iterable
from typing import Any

from fastpasses._engine.switch import enabled, status
from fastpasses._verify import outcome as outcomes
from fastpasses._verify.outcome import Outcome


class Mismatch(AssertionError):
    """A lowering gave another result under fastpasses."""

    def __init__(self, message: str, optimizations: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.optimizations = optimizations
        """The optimizations that make the difference. Where there are several, it takes all."""


def verify(
    lower: Callable[[], Any], *, only: Iterable[str] | None = None, skip: Iterable[str] = ()
) -> tuple[str, ...]:
    """Lower once on stock and once under fastpasses, and check that the results are the same.

    ``lower`` takes no arguments, exports afresh, and returns what ``to_executorch()`` returns or
    the bytes of a ``.pte``. Each call of it gets the same random numbers. The ``.pte``, external
    tensor data, debug handles, delegate map, ETRecord and warnings are compared.

    Returns the names of the optimizations that were on. If the results differ, it raises an
    ``AssertionError`` that names the one responsible, in its message and in ``.optimizations``;
    finding it takes a few more lowerings. Raises ``ValueError`` if stock differs from itself, and
    the lowering's own error if it fails alike both ways.
    """
    if not callable(lower):
        raise TypeError(
            f"verify() takes a function that exports and lowers, not a {type(lower).__name__}"
        )
    with enabled(only=only, skip=skip):  # Refuses a misspelt name before any lowering.
        chosen = [name for name, state in status().items() if "left out" not in state.reason]
    stock, _ = _run(lower, [])
    fast, names = _run(lower, chosen)
    if stock.differences(fast):
        stock = _settled_stock(lower, stock)
    if stock.differences(fast):
        culprits = fewest(names, lambda some: bool(stock.differences(_run(lower, some)[0])))
        raise Mismatch(_message(stock, fast, culprits), culprits) from fast.error
    if stock.error is not None:
        raise stock.error
    return tuple(names)


def _run(lower: Callable[[], Any], names: list[str]) -> tuple[Outcome, list[str]]:
    on: list[str] = []

    def lower_under_the_selection() -> Any:
        with enabled(only=names):
            try:
                return lower()
            finally:  # Only now has everything been imported that triggers an optimization.
                on.extend(name for name, state in status().items() if state.state == "on")

    with enabled(only=[]), outcomes.repeatably():
        return outcomes.run(lower_under_the_selection, outcomes.parts_of_program), on


def _settled_stock(lower: Callable[[], Any], first: Outcome) -> Outcome:
    """Return stock's outcome once it repeats: the first lowering has warnings of its own."""
    second, _ = _run(lower, [])
    if first.differences(second) and (unstable := second.differences(_run(lower, [])[0])):
        raise ValueError(
            f"the lowering is not repeatable: without fastpasses, two runs differ in "
            f"{', '.join(unstable)}. Build the model and export it inside the function."
        )
    return second


def fewest(names: list[str], differs: Callable[[list[str]], bool]) -> tuple[str, ...]:
    """Narrow down ``names``, which make a difference, to some that all take part in it."""
    needed: list[str] = []
    while names and not (needed and differs(needed)):
        last = bisect_left(range(1, len(names)), True, key=lambda n: differs(needed + names[:n]))
        needed.append(names[last])
        names = names[:last]
    return tuple(sorted(needed))


def _message(stock: Outcome, fast: Outcome, culprits: tuple[str, ...]) -> str:
    if not culprits:
        lines = ["the result changed from run to run, with no optimization on"]
    else:
        lines = [f"{' together with '.join(culprits)} changed the result"]
    for name in stock.differences(fast):
        lines.append(f"  {name}")
        for side, outcome in (("stock", stock), ("fast", fast)):
            value = textwrap.shorten(str(outcome.parts.get(name, "none")), 300)
            lines.append(f"    {side:5} {value}")
    if culprits:
        lines.append(f"  Lower with fastpasses.enabled(skip=[{culprits[0]!r}]), and report this.")
    return "\n".join(lines)
