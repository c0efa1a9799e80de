"""One watched run, summed up by function name."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from pytest_lowerbudget._errors import MeasurementError
from pytest_lowerbudget._garbage import without_collection
from pytest_lowerbudget._watching import children
from pytest_lowerbudget._watching.blame import NOWHERE, Blame
from pytest_lowerbudget._watching.call_log import CallLog, Sheet, StepLimit
from pytest_lowerbudget._watching.core import CORE
from pytest_lowerbudget._watching.finder import Finder
from pytest_lowerbudget._watching.one_time import Setup
from pytest_lowerbudget._watching.own_work import measurable, own_work
from pytest_lowerbudget._watching.passes import Label
from pytest_lowerbudget._watching.watcher import Watcher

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


@own_work
def profile(run: Callable[[], object], step_limit: int) -> tuple[Profile, object]:
    """Run a function under the step counter, with set-up left out. Also returns its result."""
    sheets: defaultdict[Label, Sheet] = defaultdict(Sheet)
    log, watcher = CallLog(step_limit, sheets[NOWHERE]), Watcher()

    def turn_page() -> None:
        log.turn_to(Sheet() if setup.is_excused() else sheets[blame.current()])

    finder = Finder(watcher)
    setup = Setup(finder, turn_page)
    blame = Blame(finder, setup, turn_page)
    unseen: set[str] = set()
    returned = None
    try:
        for part in (finder, setup, blame):
            part.open()
        children.watch(finder, lambda frame: None, unseen.add)
        watcher.wake()
        with without_collection():
            returned = CORE.log_calls(log, functools.partial(measurable, run))
    except (Exception, StepLimit):
        if log.stopped_in is None:  # Otherwise it is the stop, or some clean-up that it has upset.
            raise
    finally:
        watcher.close()
    if watcher.errors and log.stopped_in is None:
        raise MeasurementError(f"the survey failed: {watcher.errors[0]!r}") from watcher.errors[0]

    result = Profile(nodes=blame.route.first_graph, unseen=tuple(unseen))
    if log.stopped_in is not None:
        result.stopped_in = log.codes[log.stopped_in][1]
    names = blame.names()
    for label, sheet in sheets.items():
        _add(result, names[label], sheet, log)
    return result, returned


def _add(result: Profile, blame: str, sheet: Sheet, log: CallLog) -> None:
    for address, count in sheet.loops.items():
        name = log.codes[address][1]
        if not name.startswith(_OURS):
            result.loops[name] += count
            result.by_pass[name][blame] += count
    for (caller, callee), count in sheet.calls.items():
        code, name = log.codes[callee]
        if name.startswith(_OURS) or code.co_name in _INLINE:
            continue
        if code.co_name == "<lambda>" and not name.endswith("<lambda>"):
            result.loops[name] += count
        else:
            caller_name = log.codes[caller][1]
            result.calls["" if caller_name.startswith(_OURS) else caller_name, name] += count
        result.by_pass[name][blame] += count
