"""Which pass or stage each thread is in."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from threading import get_ident
from types import FrameType, FunctionType
from typing import Generic, NamedTuple, TypeVar

from pytest_lowerbudget._catalogue import graphs, pipeline
from pytest_lowerbudget._measurement import OUTSIDE
from pytest_lowerbudget._watching import targets
from pytest_lowerbudget._watching.lookout import Lookout
from pytest_lowerbudget._watching.one_time import Setup
from pytest_lowerbudget._watching.sites import OnCall, OnExit
from pytest_lowerbudget._watching.targets import Target

_T = TypeVar("_T")


class ByThread(Generic[_T]):
    """The innermost open scope of each thread.

    A thread with none of its own is taken to be working for the latest thread that has one.
    """

    def __init__(self) -> None:
        self.own: dict[int, _T] = {}

    def current(self) -> _T | None:
        own = self.own.get(get_ident())
        return own if own is not None or not self.own else [None, *self.own.values()][-1]

    def enter(self, scope: _T) -> Callable[[], None]:
        """Open a scope in this thread, and return what closes it."""
        thread = get_ident()
        outer = self.own.get(thread)
        self.own[thread] = scope

        def leave() -> None:
            if outer is None:
                self.own.pop(thread, None)
            else:
                self.own[thread] = outer

        return leave


class Label(NamedTuple):
    """A pass or a stage."""

    name: str
    path: str = ""
    """Where a pass is defined. A stage has none."""


NOWHERE = Label(OUTSIDE)


def label_of(cls: type) -> Label:
    return Label(cls.__name__, f"{cls.__module__}:{cls.__qualname__}")


class Blame:
    """Blames the innermost pass, or else the innermost stage. Notes the first graph it meets."""

    def __init__(
        self, lookout: Lookout, setup: Setup, on_change: Callable[[], None] = lambda: None
    ) -> None:
        self.first_graph: int | None = None
        self._lookout = lookout
        self._setup = setup
        self._on_change = on_change
        self._open: ByThread[Label] = ByThread()
        self._entered: set[Label] = set()

    def start(self) -> None:
        for source in pipeline.PASSES:
            self._listen(source, self._object_called)
        for source in pipeline.PASS_MANAGERS:
            self._listen(source, self._manager_called)
        for stage, sources in pipeline.STAGES.items():
            on_call = self._entering(Label(stage))
            for stage_source in sources:
                self._listen(stage_source, on_call)

    def current(self) -> Label:
        return self._open.current() or NOWHERE

    def names(self) -> dict[Label, str]:
        """Give each label its short name, or its path where two share the name."""
        labels = [NOWHERE, *self._entered]
        uses = Counter(label.name for label in labels)
        return {x: x.name if uses[x.name] == 1 else x.path or x.name for x in labels}

    def _listen(self, source: object, on_call: OnCall) -> None:
        self._lookout.find(source, lambda target: self._attach(target, on_call), required=False)

    def _attach(self, target: Target, on_call: OnCall, key: object = None) -> None:
        if not target.suspends:
            self._lookout.attach(target, on_call, exits=True, key=key)

    def _entering(self, label: Label) -> OnCall:
        return lambda frame: self._enter(label, targets.arguments(frame))

    def _object_called(self, frame: FrameType) -> OnExit | None:
        arguments = targets.arguments(frame)
        if not arguments or frame.f_code.co_varnames[0] not in ("self", "args"):
            return None
        return self._enter(label_of(type(arguments[0])), arguments[1:])

    def _manager_called(self, frame: FrameType) -> None:
        passes = getattr(targets.arguments(frame)[0], "passes", None)
        for listed in passes if isinstance(passes, list) else ():
            inner = [*targets.layers_of(listed)][-1]
            if isinstance(inner, FunctionType):
                target = targets.of_function(inner)
                label = Label(inner.__name__, target.name)
                self._attach(target, self._entering(label), key=(self, label))
            elif isinstance(call := type(inner).__call__, FunctionType):
                self._attach(targets.of_object(call)[0], self._object_called)

    def _enter(self, label: Label, arguments: Iterable[object]) -> OnExit | None:
        if get_ident() in self._setup.threads:
            return None
        outer = self.current()
        exporting = label == (pipeline.EXPORT, "")
        if self.first_graph is None and not exporting:
            self.first_graph = graphs.first_size(arguments)
        if label == outer or (not label.path and outer.path) or (exporting and outer != NOWHERE):
            return None
        self._entered.add(label)
        leave = self._open.enter(label)
        self._on_change()

        def left(result: object) -> None:
            leave()
            self._on_change()
            if exporting and self.first_graph is None:
                self.first_graph = graphs.size(result)

        return left
