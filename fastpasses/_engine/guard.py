"""Noticing that a mock or a monkeypatch has displaced upstream code, whenever it is made."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from types import BuiltinFunctionType, CodeType, FunctionType

from fastpasses._engine.attributes import function_of, look_up

_PACKAGES = {"torch", "torchao", "executorch", "fastpasses"}
_DECORATORS = _PACKAGES | {"typing_extensions"} | (sys.stdlib_module_names - {"unittest"})
_CACHE = type(functools.cache(print))


def _is_code(value: object) -> bool:
    if type(value).__module__ == "typing":  # An alias, such as ``Argument``, is callable.
        return False
    return callable(value) or hasattr(type(value), "__get__")


def _package(module: object) -> str:
    return str(module).partition(".")[0]


def _is_upstreams(attribute: object, name: str | None) -> bool:
    """Each layer must be of a kind that upstream makes, round a function of that name if given.

    A function under a counter still is: only its code object differs.
    """
    layer = function_of(attribute)
    if isinstance(layer, type):
        return _package(layer.__module__) in _DECORATORS
    while type(layer) in (FunctionType, _CACHE):
        if type(layer) is FunctionType:
            if _package(layer.__globals__.get("__name__")) not in _DECORATORS:
                return False
            if "__wrapped__" not in vars(layer):
                return name in (None, layer.__code__.co_name)
        layer = layer.__wrapped__
    return (
        not _is_code(layer)
        or _package(type(layer).__module__) in _PACKAGES
        or (isinstance(layer, BuiltinFunctionType) and name in (None, layer.__name__))
        or hasattr(type(layer), "__objclass__")  # A method or a slot that is written in C.
    )


def _places(definitions: Iterable[str]) -> Iterator[tuple[str, object, str, str | None]]:
    """Yield each path, owner and attribute that is loaded, and the name its function must have."""
    for path in definitions:
        owner, name, _ = look_up(path)
        if owner is not None and (found := inspect.getattr_static(owner, name, None)) is not None:
            yield path, owner, name, None if isinstance(found, property) else name
            if isinstance(found, type):
                for member, value in list(vars(found).items()):
                    if _is_code(value) and member not in ("__dict__", "__weakref__"):
                        yield f"{path}.{member}", found, member, None


def mocked(paths: Iterable[str]) -> list[str]:
    """List those of these attributes of modules that are someone else's code just now."""
    return [path for path in paths if not _is_upstreams(look_up(path)[2], None)]


@functools.cache
def _compiled(expression: str) -> CodeType:
    return compile(f"lambda: {expression}", __file__, "eval")


def _comparison(places: list[tuple[object, str]]) -> Callable[[], bool]:
    """Return a test that each attribute is what it is now.

    It is written out as one expression, for which Python keeps each look-up's answer in line.
    """
    scope: dict[str, object] = {"__name__": __name__}
    terms = ["True"]
    for index, (owner, name) in enumerate(places):
        if (value := getattr(owner, name, None)) is not None:
            scope |= {f"owner{index}": owner, f"value{index}": value}
            same = "is" if value is getattr(owner, name) else "=="  # A class method is bound anew.
            terms.append(f"owner{index}.{name} {same} value{index}")
    return eval(_compiled(f"True if {' and '.join(terms)} else False"), scope)


class Guard:
    """Stands before each call of one optimization's replacements."""

    def __init__(self, definitions: Iterable[str], on_gap: Callable[[], object]) -> None:
        self._definitions = list(definitions)
        self._on_gap = on_gap
        self._upstreams: dict[str, object] = {}
        self._covered: list[tuple[str, object, str]] = []
        self._is_unchanged: Callable[[], bool]
        self.displaced: list[str] = []
        """The paths at which someone else's code stood when it last looked."""
        self.look()

    def holds(self) -> bool:
        """Whether all is upstream's. A class can't report a write, so each pointer is compared."""
        try:
            if self._is_unchanged():
                return not self.displaced
        except AttributeError:
            pass
        self.look()
        return not self.displaced

    def look(self) -> None:
        seen, covered = [], []
        for path, owner, name, expected in _places(self._definitions):
            seen.append((owner, name))
            if _is_upstreams(attribute := inspect.getattr_static(owner, name), expected):
                self._upstreams[path] = attribute
            else:
                covered.append((path, owner, name))
        self._covered, self.displaced = covered, [path for path, _, _ in covered]
        self._is_unchanged = _comparison(seen)
        if covered:
            self._on_gap()

    @contextmanager
    def undisplaced(self) -> Iterator[None]:
        """Put upstream's code back for a moment, for work that stock did before the mock came."""
        with ExitStack() as stack:
            for path, owner, name in () if self.holds() else self._covered:
                if path in self._upstreams and name in vars(owner):
                    stack.callback(setattr, owner, name, vars(owner)[name])
                    setattr(owner, name, self._upstreams[path])
            yield
