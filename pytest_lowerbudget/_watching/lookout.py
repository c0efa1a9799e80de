"""A watcher that understands the catalogue, and follows work into fastpasses' stand-ins."""

from __future__ import annotations

from collections import defaultdict
from types import FrameType

from pytest_lowerbudget._catalogue import dynamo, fast
from pytest_lowerbudget._catalogue.model import EveryCopy, Overrides
from pytest_lowerbudget._watching import hooks, rewriting, targets
from pytest_lowerbudget._watching.sites import OnCall, OnExit
from pytest_lowerbudget._watching.targets import Target
from pytest_lowerbudget._watching.watcher import Found, Watcher


class Lookout(Watcher):
    """Whatever listens to an upstream function also listens to the one that does its work."""

    def __init__(self) -> None:
        super().__init__()
        self._stand_ins: defaultdict[str, dict[int, Target]] = defaultdict(dict)
        self._listening: defaultdict[str, list[tuple[OnCall, bool, object]]] = defaultdict(list)
        self._known: set[tuple[str, str]] = set()

    def start(self) -> None:
        super().start()
        self.when_loaded(dynamo.LOADED, _hide_from_dynamo, required=False)
        self.every_import(self._find_stand_ins)
        self._find_stand_ins(fast.PACKAGE)

    def close(self) -> None:
        super().close()
        self._listening.clear()

    def find(self, source: object, found: Found, *, required: bool) -> None:
        """Report the code of a function, a path, or any other kind of target in the catalogue."""
        if isinstance(source, EveryCopy):
            self._copies(source, found)
        elif isinstance(source, Overrides):
            methods = source.methods
            self.when_loaded(
                source.root,
                lambda path: self.methods(targets.look_up(path), methods, found, required=required),
                required=required,
            )
        else:
            self.function(source, found, required=required)

    def _copies(self, source: EveryCopy, found: Found) -> None:
        def if_function(path: str) -> None:
            if path.startswith(source.under):
                self.function(path, found, required=False)

        self.everywhere(source.name, if_function)

    def attach(self, target: Target, on_call: OnCall, *, exits: bool, key: object = None) -> None:
        key = key or on_call
        ours = self._stand_ins[target.name]

        def unless_falling_back(frame: FrameType) -> OnExit | None:
            if ours and frame.f_back and id(rewriting.original(frame.f_back.f_code)) in ours:
                return None
            return on_call(frame)

        super().attach(target, unless_falling_back, exits=exits, key=key)
        if (on_call, exits, key) not in self._listening[target.name]:
            self._listening[target.name].append((on_call, exits, key))
            for stand_in in ours.values():
                super().attach(stand_in, on_call, exits=exits, key=key)

    def _find_stand_ins(self, loaded: str) -> None:
        if loaded.partition(".")[0] != fast.PACKAGE:
            return
        for upstream, ours in set(fast.stand_ins()) - self._known:
            self._known.add((upstream, ours))
            for stand_in in targets.of_path(ours):
                self._stand_ins[upstream][id(stand_in.code)] = stand_in
                for on_call, exits, key in self._listening[upstream]:
                    super().attach(stand_in, on_call, exits=exits, key=key)


def _hide_from_dynamo(_: str) -> None:
    rewriting.is_being_traced = dynamo.hide(hooks.ENTRY_POINTS)
