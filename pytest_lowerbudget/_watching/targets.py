"""From a path or an object to the code that runs when it is called."""

from __future__ import annotations

import ast
import functools
import gc
import inspect
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from pytest_lowerbudget import _source
from pytest_lowerbudget._errors import MeasurementError, suggestion
from pytest_lowerbudget._watching import hooks
from pytest_lowerbudget._watching.names import function_name, qualname
from pytest_lowerbudget._watching.rewriting import original

_PATH = re.compile(r"[\w-]+(\.[\w-]+)*:\w+(\.(\w+|<locals>))*")
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


@dataclass(frozen=True, eq=False)
class Target:
    """One piece of Python code to watch."""

    name: str
    code: CodeType
    functions: tuple[FunctionType, ...]
    wrappers: frozenset[str] = frozenset()
    """The names of the decorators' functions around it, which are never its real caller."""
    closure: FunctionType | None = None
    """The one function that is meant, where others may share its code."""

    @property
    def suspends(self) -> bool:
        return bool(self.code.co_flags & _SUSPENDS)

    def owns(self, frame: FrameType) -> bool:
        """Whether a frame of this code belongs to the closure that is meant, by its cells."""
        if self.closure is None:
            return True
        values = frame.f_locals
        for name, cell in zip(self.code.co_freevars, self.closure.__closure__ or (), strict=True):
            if name in values and (cell == type(cell)() or values[name] is not cell.cell_contents):
                return False
        return True


def check_path(path: str) -> None:
    """Raise unless ``path`` has the form ``package.module:qualname``."""
    if not _PATH.fullmatch(path):
        raise MeasurementError(f"{path!r} is not of the form 'package.module:Class.method'")


def checked(path: str) -> str:
    """Return the path at which a function is written. Raises if there can be none there."""
    check_path(path)
    written, statement = _source.follow(path)
    if isinstance(statement, ast.ClassDef):
        raise MeasurementError(f"cannot watch {path}: it is a class: name one of its methods")
    if sys.modules.get(written.partition(":")[0]) is not None:
        of_path(written)
    return written


def of_function(function: FunctionType, wrappers: frozenset[str] = frozenset()) -> Target:
    """The target for exactly this function, undecorated or not."""
    code = original(function.__code__)
    closure = function if set(code.co_freevars) - {"__class__"} else None
    return Target(function_name(function), code, (function,), wrappers, closure)


def of_object(value: object, name: str | None = None) -> list[Target]:
    """Return the code under a function, method, property or decorated function.

    That is the innermost function, unless one of the layers is written at the path ``name``.
    """
    layers = list(layers_of(value))
    functions = [layer for layer in layers if isinstance(layer, FunctionType)]
    chosen = next((f for f in functions if function_name(f) == name), layers[-1])
    if not isinstance(chosen, FunctionType):
        what = "a class: name one of its methods" if isinstance(chosen, type) else "not Python code"
        raise MeasurementError(f"cannot watch {name or repr(value)}: it is {what}")
    wrappers = frozenset(map(function_name, functions[: functions.index(chosen)]))
    for layer in functions:
        if "dispatch" in vars(layer) and "registry" in vars(layer):  # functools.singledispatch
            bodies = {list(layers_of(body))[-1]: None for body in vars(layer)["registry"].values()}
            return [
                of_function(body, wrappers) for body in bodies if isinstance(body, FunctionType)
            ]
    return [of_function(chosen, wrappers)]


def layers_of(value: Any) -> Iterator[Any]:
    """Yield ``value`` and each thing that it wraps, outermost first."""
    for _ in range(100):
        yield value
        if isinstance(value, property):
            value = value.fget
        elif isinstance(value, (MethodType, staticmethod, classmethod)):
            value = value.__func__
        elif isinstance(
            value, (functools.partial, functools.partialmethod, functools.cached_property)
        ):
            value = value.func
        elif not isinstance(value, type) and "__wrapped__" in getattr(value, "__dict__", ()):
            value = value.__wrapped__
        else:
            return


def look_up(path: str) -> Any:
    """Return the object at a path whose module is loaded, running no descriptor."""
    module, _, dotted = path.partition(":")
    value: Any = sys.modules[module]
    for name in dotted.split("."):
        try:
            value = inspect.getattr_static(value, name)
        except AttributeError:
            if not (isinstance(value, ModuleType) and hasattr(value, name)):
                hint = suggestion(name, dir(value))
                raise MeasurementError(
                    f"cannot watch {path}: there is no {name!r}.{hint}"
                ) from None
            value = getattr(value, name)
    return value


def of_path(path: str) -> list[Target]:
    """Return the code at a path whose module is loaded."""
    if ".<locals>." in path:
        return _nested(path)
    value = look_up(path)
    if not any(isinstance(f, FunctionType) and function_name(f) == path for f in layers_of(value)):
        # A mock, or a decorator that hides what it wraps, may stand where the source has a def.
        module, _, dotted = path.partition(":")
        filename = getattr(sys.modules[module], "__file__", None)
        if not isinstance(value, type) and _source.defines(filename, dotted.split(".")):
            hidden = _in_closures(value, path) or [
                f for f in _functions_of(module) if function_name(f) == path
            ]
            if hidden:
                return [of_function(function, _names(value)) for function in hidden]
    return of_object(value, path)


def _names(value: object) -> frozenset[str]:
    return frozenset(function_name(f) for f in layers_of(value) if isinstance(f, FunctionType))


def _in_closures(value: object, path: str, depth: int = 3) -> list[FunctionType]:
    """Look where a decorator usually keeps its function, before searching the whole heap."""
    for layer in layers_of(value):
        if isinstance(layer, FunctionType):
            if function_name(layer) == path:
                return [layer]
            for held in gc.get_referents(*layer.__closure__ or ()) if depth else ():
                if type(held) is FunctionType and (found := _in_closures(held, path, depth - 1)):
                    return found
    return []


def _functions_of(module: str) -> list[FunctionType]:
    namespace = vars(sys.modules[module])
    referrers = gc.get_referrers(namespace)
    return [f for f in referrers if type(f) is FunctionType and f.__globals__ is namespace]


def _inside(code: CodeType) -> Iterator[CodeType]:
    yield code
    for const in code.co_consts:
        if isinstance(const, CodeType):
            yield from _inside(const)


def _nested(path: str) -> list[Target]:
    """Return the code of a function that is written inside another, for all of its closures."""
    outer = of_path(path.partition(".<locals>.")[0])[0]
    module, _, outer_name = outer.name.partition(":")
    wanted = outer_name + path[path.index(".<locals>.") :]
    codes = [code for code in _inside(outer.code) if qualname(code) == wanted]
    if not codes:
        hint = suggestion(wanted, map(qualname, _inside(outer.code)))
        raise MeasurementError(f"cannot watch {path}: there is no such nested function.{hint}")
    functions: tuple[FunctionType, ...] = ()
    if hooks.REWRITES:
        makers = {id(c) for c in _inside(outer.code) if any(i in codes for i in _inside(c))}
        functions = tuple(f for f in _functions_of(module) if id(original(f.__code__)) in makers)
        if _is_running(makers - set(map(id, codes))):
            raise MeasurementError(
                f"cannot watch {path} by name before Python 3.12 while {outer_name} is running: "
                "pass the function itself"
            )
    return [Target(f"{module}:{wanted}", code, functions) for code in codes]


def _is_running(codes: set[int]) -> bool:
    frame: FrameType | None
    for frame in sys._current_frames().values():
        while frame is not None:
            if id(original(frame.f_code)) in codes:
                return True
            frame = frame.f_back
    return False


def arguments(frame: FrameType) -> list[Any]:
    """Return the positional arguments of a frame that has just started, defaults included."""
    code, values = frame.f_code, frame.f_locals
    result = [values[name] for name in code.co_varnames[: code.co_argcount]]
    if code.co_flags & inspect.CO_VARARGS:
        result += values[code.co_varnames[code.co_argcount + code.co_kwonlyargcount]]
    return result


def keywords(frame: FrameType) -> dict[str, Any]:
    """Return the rest of its arguments."""
    code = frame.f_code
    end = code.co_argcount + code.co_kwonlyargcount
    result = {name: frame.f_locals[name] for name in code.co_varnames[code.co_argcount : end]}
    if code.co_flags & inspect.CO_VARKEYWORDS:
        result.update(
            frame.f_locals[code.co_varnames[end + bool(code.co_flags & inspect.CO_VARARGS)]]
        )
    return result
