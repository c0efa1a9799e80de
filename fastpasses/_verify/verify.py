"""Checking the promise on a user's own function."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from fastpasses._engine import notices
from fastpasses._engine.switch import at_most, enabled, status
from fastpasses._verify import comparison, outcome
from fastpasses._verify.outcome import Outcome
from fastpasses._verify.pieces import INSTRUCTIONS, parts_and_pieces

if TYPE_CHECKING:
    from executorch.exir import ExecutorchProgramManager


def verify(
    lower: Callable[[], ExecutorchProgramManager | bytes],
    *,
    only: Iterable[str] | None = None,
    skip: Iterable[str] = (),
) -> tuple[str, ...]:
    """Lower once on stock and once under fastpasses, and check that the results are the same.

    ``lower`` takes no arguments, exports afresh, and returns what ``to_executorch()`` returns or
    the bytes of a ``.pte``. Each call of it gets the same random numbers, and a block of its own
    switches nothing on for the stock side. The ``.pte``, external tensor data, debug handles,
    delegate map, ETRecord and warnings are compared. A part in which stock differs from itself is
    left out, and the ``fastpasses`` logger names it.

    Returns the names of the optimizations that were on. If the results differ, it raises an
    ``AssertionError`` that names the one responsible, in its message and in ``.optimizations``;
    finding it takes a few more lowerings. Raises ``ValueError`` if the runs don't repeat or no
    optimization did any work, and the lowering's own error if it fails alike both ways.
    """
    if not callable(lower):
        raise TypeError(
            f"verify() takes a function that exports and lowers, not a {type(lower).__name__}"
        )
    with enabled(only=only, skip=skip):  # Refuses a misspelt name before any lowering.
        chosen = [name for name, state in status().items() if "left out" not in state.reason]
    stock, _ = _run(lower, [])
    served = _served()
    fast, names = _run(lower, chosen)
    was_idle = _served() == served
    unrepeatable = comparison.compare(stock, fast, names, lambda some: _run(lower, some)[0])
    if fast.error is not None:
        raise fast.error
    if was_idle and only is None and any(INSTRUCTIONS in part for part in fast.parts):
        raise ValueError(
            "nothing was verified, as no optimization did any work. The function must export and "
            "lower afresh, and `python -m fastpasses --status` says which optimizations are on."
        )
    if unrepeatable:
        notices.LOG.warning("fastpasses.verify: %s", comparison.left_out(unrepeatable))
    return tuple(names)


def _served() -> int:
    return sum(state.served for state in status().values())


def _run(
    lower: Callable[[], ExecutorchProgramManager | bytes], names: list[str]
) -> tuple[Outcome, list[str]]:
    on: list[str] = []

    def lower_under_the_selection() -> ExecutorchProgramManager | bytes:
        with at_most(names):
            try:
                return lower()
            finally:  # Only now has everything been imported that triggers an optimization.
                on.extend(name for name, state in status().items() if state.state == "on")

    with enabled(only=[]), outcome.repeatably():
        return outcome.run(lower_under_the_selection, parts_and_pieces), on
