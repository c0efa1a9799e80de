"""One measurement, from placing its listeners to its frozen result."""

from __future__ import annotations

import operator
import sys
from collections.abc import Iterable
from threading import get_ident
from types import FrameType

from pytest_lowerbudget._catalogue.counters import DEVICE_CACHES
from pytest_lowerbudget._catalogue.model import Definition
from pytest_lowerbudget._catalogue.registry import ResolvedCounter
from pytest_lowerbudget._errors import MeasurementError
from pytest_lowerbudget._measurement import Measurement
from pytest_lowerbudget._watching import children, targets
from pytest_lowerbudget._watching.blame import Blame
from pytest_lowerbudget._watching.lookout import Lookout
from pytest_lowerbudget._watching.one_time import Setup
from pytest_lowerbudget._watching.sites import OnExit, unheard
from pytest_lowerbudget._watching.tally import Callers, CallSite, Tally
from pytest_lowerbudget._watching.targets import Target
from pytest_lowerbudget._watching.within import Within


class Recorder:
    """Counts from ``start()`` to ``stop()``, in every thread. Any number may be open at once."""

    def __init__(self, counters: Iterable[ResolvedCounter], within: object = None) -> None:
        self._wanted: dict[int, tuple[Definition, set[str]]] = {}
        for resolved in counters:
            for definition in resolved.definitions:
                self._wanted.setdefault(id(definition), (definition, set()))[1].add(resolved.name)
        self._lookout = Lookout()
        self._setup = Setup(self._lookout)
        self._blame = Blame(self._lookout, self._setup)
        self._within = None if within is None else Within(within, self._lookout, self._setup)
        self._charged = Tally()
        self._apart = Tally()
        self._unseen: set[str] = set()

    def start(self) -> None:
        """Raises ``MeasurementError``, with nothing left in place, if a target can't be watched."""
        try:
            with unheard():
                self._start()
        except BaseException:
            self.stop()
            raise

    def _start(self) -> None:
        _empty_device_caches()
        self._lookout.start()
        self._setup.start()
        self._blame.start()
        if self._within is not None:
            self._within.start()
        children.watch(self._lookout, self._note_unseen)
        for definition, names in self._wanted.values():
            self._count(definition, names)

    def stop(self) -> None:
        with unheard():
            self._lookout.close()

    def so_far(self) -> Measurement:
        """Return the counts up to now. Raises if any of them may be wrong."""
        for error in self._lookout.errors:
            if isinstance(error, MeasurementError):
                raise error
            raise MeasurementError(f"counting failed: {type(error).__name__}: {error}") from error
        with unheard():
            names = self._blame.names()
            runs = self._within.runs() if self._within else []
            return Measurement(
                charges=self._charged.freeze(names).charges,
                nodes=self._blame.first_graph,
                setup=self._apart.totals(),
                runs=tuple(run.freeze(names) for run in runs),
                unseen=tuple(sorted(self._unseen)),
            )

    def result(self) -> Measurement:
        """Return the final counts. Also raises if the ``within`` scope never ran."""
        measurement = self.so_far()
        if self._within is not None:
            self._within.check(list(self._blame.names().values()))
        return measurement

    def _note_unseen(self, what: str) -> None:
        if get_ident() not in self._setup.threads:
            self._unseen.add(what)

    def _add(self, counter: str, site: CallSite, amount: int) -> None:
        label = self._blame.current()
        run = None if self._within is None else self._within.current()
        if self._within is not None and run is None:
            return
        if get_ident() in self._setup.threads:
            self._apart.add(counter, label, site, amount)
            return
        self._charged.add(counter, label, site, amount)
        if run is not None:
            run.add(counter, label, site, amount)

    def _count(self, definition: Definition, names: set[str]) -> None:
        calls, work = (
            n if n in names else "" for n in (definition.name, f"{definition.name}.work")
        )
        sized = definition.work if work else None
        sized_later = definition.work_of_result if work else None
        waits = bool(definition.outermost or definition.counts_if or sized_later)
        running: set[tuple[int, int]] = set()

        def add(site: CallSite, amount: int) -> None:
            if calls:
                self._add(calls, site, 1)
            if work:
                if operator.index(amount) < 0:
                    raise MeasurementError(f"the work of {definition.name} came out as {amount}")
                self._add(work, site, operator.index(amount))

        def found(target: Target) -> None:
            callers = Callers(definition.through, target.wrappers)

            def on_call(frame: FrameType) -> None:
                size = sized(*targets.arguments(frame), **targets.keywords(frame)) if sized else 0
                add(callers.of(frame), size)

            def on_call_and_exit(frame: FrameType) -> OnExit | None:
                arguments = targets.arguments(frame)
                key = get_ident(), id(arguments[0])
                if definition.outermost and key in running:
                    return None
                site, size = callers.of(frame), sized(*arguments) if sized else 0
                counts = definition.counts_if and definition.counts_if(*arguments)
                running.add(key)

                def on_exit(result: object) -> None:
                    running.discard(key)
                    if counts is None or counts(result):
                        add(site, sized_later(result) if sized_later else size)

                return on_exit

            listener = on_call_and_exit if waits else on_call
            self._lookout.attach(target, listener, exits=waits, key=id(definition))

        for source in definition.targets:
            self._lookout.find(source, found, required=True)


def _empty_device_caches() -> None:
    for path in DEVICE_CACHES:
        module, _, name = path.partition(":")
        function = getattr(sys.modules.get(module), name, None)
        if type(function).__module__ in ("functools", "builtins"):  # Never a test's mock.
            getattr(function, "cache_clear", lambda: None)()
