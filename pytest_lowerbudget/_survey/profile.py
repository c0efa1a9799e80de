"""One watched run, summed up by function name."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from threading import get_ident

from pytest_lowerbudget._catalogue import dynamo
from pytest_lowerbudget._errors import MeasurementError
from pytest_lowerbudget._garbage import without_collection
from pytest_lowerbudget._survey.steps import ENTRY_POINTS, Sheet, Steps
from pytest_lowerbudget._watching import children
from pytest_lowerbudget._watching.blame import Blame, Label
from pytest_lowerbudget._watching.lookout import Lookout
from pytest_lowerbudget._watching.one_time import Setup
from pytest_lowerbudget._watching.own_work import measurable
from pytest_lowerbudget._watching.sites import unheard

_OURS = tuple(f"pytest_lowerbudget.{part}" for part in ("_watching", "_catalogue", "_survey"))
_INLINE = ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")


@dataclass
class Profile:
    """Comprehensions and lambdas count as loops of the function that they are written in."""

    calls: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By caller and callee."""
    loops: Counter[str] = field(default_factory=Counter)
    by_pass: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """By function, its calls and loop steps in each pass or stage."""
    nodes: int | None = None
    unseen: tuple[str, ...] = ()
    stopped_in: str = ""
    """The function that reached the step limit, if one did."""

    @property
    def total(self) -> int:
        return self.calls.total() + self.loops.total()


def profile(run: Callable[[], object], step_limit: int) -> tuple[Profile, object]:
    """Run a function under the step counter, with set-up left out. Also returns its result."""
    steps, lookout = Steps(step_limit), Lookout()
    sheets: defaultdict[Label, Sheet] = defaultdict(Sheet)

    def turn_page() -> None:
        steps.turn_to(Sheet() if get_ident() in setup.threads else sheets[blame.current()])

    setup = Setup(lookout, turn_page)
    blame = Blame(lookout, setup, turn_page)
    unseen: set[str] = set()
    try:
        with unheard():
            lookout.start()
            lookout.when_loaded(dynamo.LOADED, _hide_from_dynamo, required=False)
            setup.start()
            blame.start()
            children.watch(lookout, unseen.add)
        with without_collection():
            returned = steps.run(functools.partial(measurable, run), sheets[blame.current()])
    finally:
        lookout.close()
    if lookout.errors and steps.stopped_in is None:
        raise MeasurementError(f"the survey failed: {lookout.errors[0]!r}") from lookout.errors[0]

    result = Profile(nodes=blame.first_graph, unseen=tuple(unseen))
    if steps.stopped_in is not None:
        result.stopped_in = steps.codes[steps.stopped_in][1]
    names = blame.names()
    for label, sheet in sheets.items():
        _add(result, names[label], sheet, steps)
    return result, returned


def _hide_from_dynamo(_: str) -> None:
    dynamo.hide(ENTRY_POINTS)


def _add(result: Profile, blame: str, sheet: Sheet, steps: Steps) -> None:
    for address, count in sheet.loops.items():
        name = steps.codes[address][1]
        if not name.startswith(_OURS):
            result.loops[name] += count
            result.by_pass[name][blame] += count
    for (caller, callee), count in sheet.calls.items():
        code, name = steps.codes[callee]
        if name.startswith(_OURS) or code.co_name in _INLINE:
            continue
        if code.co_name == "<lambda>" and not name.endswith("<lambda>"):
            result.loops[name] += count
        else:
            caller_name = steps.codes[caller][1]
            result.calls["" if caller_name.startswith(_OURS) else caller_name, name] += count
        result.by_pass[name][blame] += count
