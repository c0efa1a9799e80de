"""Watching targets that may not exist yet: modules load and classes are made in mid-test."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import FrameType, FunctionType, ModuleType
from typing import Any

from pytest_lowerbudget import _source
from pytest_lowerbudget._errors import MeasurementError
from pytest_lowerbudget._watching import hooks, targets
from pytest_lowerbudget._watching.sites import Listener, OnCall, OnExit
from pytest_lowerbudget._watching.targets import Target

IMPORTERS = ("importlib._bootstrap:_load_unlocked", "importlib._bootstrap:_exec")
"""The functions that run a module's body, for an import and for a reload."""

Found = Callable[[Target], None]


class Watcher:
    """Owns the listeners of one measurement, and imports nothing to place them."""

    def __init__(self) -> None:
        self.errors: list[Exception] = []
        self._undo = ExitStack()
        self._closed = False
        self._attached: dict[tuple[int, int, object], list[Target]] = {}
        self._by_module: dict[str, list[Callable[[], None]]] = {}
        self._on_any_module: list[Callable[[str], None]] = []
        self._awaited: dict[str, tuple[str, bool]] = {}
        self._final_checks: list[Callable[[], None]] = []

    def start(self) -> None:
        for path in IMPORTERS:
            self.attach(targets.of_function(targets.look_up(path)), self._importing, exits=True)

    def close(self) -> None:
        """Remove every listener, and add to ``errors`` whatever may have run unwatched."""
        try:
            for check in self._final_checks:
                check()
            for path, (module, exists) in self._awaited.items():
                if module in sys.modules:
                    self._missed(f"{module} was loaded behind the import system's back", path)
                elif not exists:
                    self._missed(
                        f"{module} was never loaded and its source has no def for it", path
                    )
        finally:
            self._closed = True
            self._undo.close()
            for held in (self._attached, self._by_module, self._on_any_module, self._final_checks):
                held.clear()

    def on_close(self, undo: Callable[[], object]) -> None:
        self._undo.callback(undo)

    def _missed(self, why: str, what: str) -> None:
        self.errors.append(MeasurementError(f"cannot watch {what}: {why}. Import it first."))

    def attach(self, target: Target, on_call: OnCall, *, exits: bool, key: object = None) -> None:
        """Listen to a target, once for each ``key``, which is the listener unless given."""
        identity = id(target.code), id(target.closure), key or on_call
        known = self._attached.setdefault(identity, [])
        if self._closed or any(target.functions == other.functions for other in known):
            return
        if exits and target.suspends:
            raise MeasurementError(
                f"{target.name} is a generator or coroutine, so it has no inside"
            )

        def if_owned(frame: FrameType) -> OnExit | None:
            return on_call(frame) if target.owns(frame) else None

        heard = on_call if target.closure is None else if_owned
        # A class made twice has new functions with old code: they need probes, but no second ear.
        listener = Listener(
            (lambda _: None) if known else heard, self._failed, exits, target.functions
        )
        known.append(target)
        hooks.attach(target.code, listener)
        self._undo.callback(hooks.detach, target.code, listener)

    def _failed(self, error: Exception) -> None:
        if not self.errors:
            self.errors.append(error)

    def when_loaded(self, path: str, action: Callable[[str], None], *, required: bool) -> None:
        """Call ``action`` with the path once its module is loaded, and after every reload.

        What is ``required`` must exist, loaded or not. Anything else is passed over if it doesn't.
        """
        statement = None
        if required:
            path, statement = _source.follow(path)
        module = path.partition(":")[0]

        def act() -> None:
            self._awaited.pop(path, None)
            with suppress(*(() if required else (MeasurementError,))):
                action(path)

        self._by_module.setdefault(module, []).append(act)
        if sys.modules.get(module) is not None:
            act()
        elif required:
            self._awaited[path] = module, statement is not None

    def function(self, target: object, found: Found, *, required: bool = True) -> None:
        """Report the code of a path or an object, as soon as there is any."""

        def resolve(what: object) -> None:
            for one in targets.of_path(what) if isinstance(what, str) else targets.of_object(what):
                found(one)

        if not isinstance(target, str):
            resolve(target)
            return
        self.when_loaded(target, resolve, required=required)

    def every_import(self, action: Callable[[str], None]) -> None:
        """Call ``action`` with the name of each module that loads from now on."""
        self._on_any_module.append(action)

    def everywhere(self, name: str, action: Callable[[str], None]) -> None:
        """Call ``action`` with the path of each module-level ``name``, now or later."""

        def look(modules: Iterable[tuple[str, object]]) -> None:
            for module, loaded in modules:
                if type(loaded) is ModuleType:
                    if name in loaded.__dict__:
                        action(f"{module}:{name}")
                elif issubclass(type(loaded), ModuleType) and name in _namespace(loaded):
                    action(f"{module}:{name}")

        self.every_import(lambda module: look([(module, sys.modules[module])]))
        look(list(sys.modules.items()))

    def methods(
        self, root: type, names: Collection[str] | None, found: Found, *, required: bool = False
    ) -> None:
        """Report the named methods, or all, of a class and of every subclass, now or later."""
        seen: dict[int, object] = {}

        def scan(cls: type, report: Found = found) -> None:
            for base in cls.__mro__:
                members = vars(base)
                for name in ("__init_subclass__", *(members if names is None else names)):
                    member = members.get(name)
                    if member is not None and id(member) not in seen:
                        seen[id(member)] = member
                        if isinstance(inner := [*targets.layers_of(member)][-1], FunctionType):
                            if name == "__init_subclass__":
                                self.attach(targets.of_function(inner), subclassed, exits=True)
                            else:
                                report(targets.of_object(member)[0])

        def subclassed(frame: FrameType) -> OnExit | None:
            cls = targets.arguments(frame)[0]
            return (lambda _: scan(cls)) if type.__subclasscheck__(root, cls) else None

        def scan_all(report: Found = found) -> None:
            for cls in family(root):
                scan(cls, report)

        def scan_module(module: str) -> None:
            for cls in _classes_in(module, root):
                scan(cls)

        def late(target: Target) -> None:
            self._missed("it was added to its class during the measurement", target.name)

        self._undo.enter_context(_announcing_subclasses(root))
        scan_all()
        if required:
            # Class decorators add methods after the class is announced.
            self.every_import(scan_module)
            self._final_checks.append(lambda: scan_all(late))

    def _importing(self, frame: FrameType) -> OnExit:
        module = frame.f_locals["spec"].name

        def loaded(_: object) -> None:
            if sys.modules.get(module) is not None and not self._closed:
                for action in list(self._by_module.get(module, ())):
                    action()
                for general in list(self._on_any_module):
                    general(module)

        return loaded


def family(root: type) -> list[type]:
    """List a class and all that derive from it."""
    classes = {id(root): root}
    waiting = [root]
    while waiting:
        cls: type
        for cls in type.__subclasses__(waiting.pop()):
            if id(cls) not in classes:
                classes[id(cls)] = cls
                waiting.append(cls)
    return list(classes.values())


def _namespace(module: object) -> dict[str, Any]:
    return object.__getattribute__(module, "__dict__")  # Wakes no lazy module.


def _classes_in(module: str, root: type) -> list[type]:
    values = list(_namespace(sys.modules[module]).values())
    return [v for v in values if issubclass(type(v), type) and type.__subclasscheck__(root, v)]


_announcers: Counter[type] = Counter()


@contextmanager
def _announcing_subclasses(root: Any) -> Iterator[None]:
    """Make sure that ``root`` has an ``__init_subclass__`` in Python, which can then be watched."""
    if root not in _announcers and "__init_subclass__" in vars(root):
        yield
        return

    def announce(cls: Any, /, **keywords: object) -> None:
        super(root, cls).__init_subclass__(**keywords)

    if root not in _announcers:
        try:
            root.__init_subclass__ = classmethod(announce)
        except TypeError:
            raise MeasurementError(f"cannot watch {root.__name__}: it is not Python code") from None
    _announcers[root] += 1
    try:
        yield
    finally:
        _announcers[root] -= 1
        if not _announcers[root]:
            del _announcers[root], root.__init_subclass__
