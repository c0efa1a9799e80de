"""What a module defines, read from its source without importing it."""

from __future__ import annotations

import ast
import contextlib
import functools
import importlib.util
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from pkgutil import get_importer
from typing import Any

from pytest_lowerbudget._errors import MeasurementError, suggestion

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def follow(path: str) -> tuple[str, ast.stmt | None]:
    """Follow ``"module:qualname"`` through re-exports to where it is written.

    Returns that path and its ``def`` or ``class``. There is no statement when the path leads into a
    loaded module, or when only running the module can tell. Raises if it cannot exist.
    """
    seen = set()
    while path not in seen:
        seen.add(path)
        module, _, qualname = path.partition(":")
        if module in sys.modules:
            break
        spec = _find_spec(module)
        if spec is None:
            raise MeasurementError(f"cannot watch {path}: there is no module {module!r}")
        tree = parse(spec.origin) if spec.origin else None
        if tree is None:
            break
        name, dot, rest = qualname.partition(".")
        statement = bindings(tree.body).get(name)
        if not isinstance(statement, ast.ImportFrom):
            return path, _descend(tree, path)
        origin = "." * statement.level + (statement.module or "")
        alias = next(alias for alias in statement.names if (alias.asname or alias.name) == name)
        origin = importlib.util.resolve_name(origin, spec.parent)
        if rest and _find_spec(f"{origin}.{alias.name}"):
            path = f"{origin}.{alias.name}:{rest}"
        else:
            path = f"{origin}:{alias.name}{dot}{rest}"
    return path, None


def location(path: str) -> str:
    """Return the file in which a path is written, with the line where the source shows one."""
    written, statement = follow(path)
    origin = file_of(written.partition(":")[0]) or "no file"
    if statement is None and (tree := parse(origin)) is not None:
        with contextlib.suppress(MeasurementError):
            statement = _descend(tree, written)
    return origin if statement is None else f"{origin}:{statement.lineno}"


def file_of(module: str) -> str | None:
    return getattr(_find_spec(module), "origin", None)


def defines(filename: str | None, names: Iterable[str]) -> bool:
    """Whether a file has a ``def`` or ``class`` at the nested ``names``."""
    node: ast.AST | None = parse(filename) if filename else None
    for name in names:
        node = bindings(getattr(node, "body", ())).get(name)
    return isinstance(node, _DEFINITIONS)


def may_call_itself(filename: str, *, is_main: bool) -> bool:
    """Whether running a file uses anything that it defines, other than as a base class."""
    if (tree := parse(filename)) is None:
        return True
    own = {node.name for node in ast.walk(tree) if isinstance(node, _DEFINITIONS)}
    running: list[ast.AST] = [tree]
    for node in running:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id in own:
            return True
        if isinstance(node, ast.ClassDef):
            running += [*node.decorator_list, *node.body]
        elif isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            running += [*node.decorator_list, *node.args.defaults]
        elif isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'":
            running += node.body if is_main else node.orelse
        else:
            running += ast.iter_child_nodes(node)
    return False


def parse(filename: str) -> ast.Module | None:
    """Parse a Python file; None for anything else."""
    try:
        stat = os.stat(filename)
    except OSError:
        return None
    return _parse(filename, stat.st_mtime_ns, stat.st_size) if filename.endswith(".py") else None


@functools.lru_cache(maxsize=128)
def _parse(filename: str, *version: int) -> ast.Module | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(Path(filename).read_bytes())
    except (OSError, SyntaxError, ValueError):
        return None


def bindings(body: Iterable[ast.AST]) -> dict[str, ast.stmt]:
    """Map each name that a scope binds to the last statement that does, under ``if`` too."""
    return dict(_bindings(body))


def _bindings(body: Iterable[ast.AST]) -> Iterator[tuple[str, ast.stmt]]:
    for node in body:
        if isinstance(node, _DEFINITIONS):
            yield node.name, node
        elif isinstance(node, (ast.Import, ast.ImportFrom)):
            yield from (
                (alias.asname or alias.name.partition(".")[0], node) for alias in node.names
            )
        elif isinstance(node, (ast.Assign, ast.AnnAssign)):
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                yield from ((n.id, node) for n in ast.walk(target) if isinstance(n, ast.Name))
        elif not isinstance(node, ast.expr):
            yield from _bindings(ast.iter_child_nodes(node))


def _descend(tree: ast.Module, path: str) -> ast.stmt | None:
    scope: ast.AST = tree
    found = None
    for name in path.partition(":")[2].replace(".<locals>", "").split("."):
        bound = bindings(getattr(scope, "body", ()))
        if name not in bound:
            if bound.keys() & {"*", "__getattr__"} or getattr(scope, "bases", None):
                return None
            raise MeasurementError(
                f"cannot watch {path}: there is no {name!r}.{suggestion(name, bound)}"
            )
        scope = found = bound[name]
        if not isinstance(found, _DEFINITIONS):
            return None
    return found


def _find_spec(module: str) -> ModuleSpec | None:
    """Like ``importlib.util.find_spec``, which would import the parent packages."""
    parent = module.rpartition(".")[0]
    if module in sys.modules:
        return getattr(sys.modules[module], "__spec__", None)
    if not parent:
        return importlib.util.find_spec(module)
    folders = getattr(sys.modules.get(parent), "__path__", None)
    if folders is None:
        folders = getattr(_find_spec(parent), "submodule_search_locations", None) or ()
    if spec := _on_paths(module, folders):
        return spec
    # An editable install maps a package to its folder in a finder of its own.
    others = (finder for finder in sys.meta_path if finder is not PathFinder)
    return next(filter(None, (_asked(finder, module, list(folders)) for finder in others)), None)


def _asked(finder: Any, module: str, folders: list[str]) -> ModuleSpec | None:
    """A finder may expect the parent package to be loaded."""
    with contextlib.suppress(AttributeError, ImportError, KeyError):
        return finder.find_spec(module, folders)
    return None


def _on_paths(module: str, folders: Iterable[str]) -> ModuleSpec | None:
    portions: list[str] = []
    for folder in folders:
        finder = get_importer(folder)
        if spec := finder and finder.find_spec(module):
            if spec.loader is not None:
                return spec
            portions += spec.submodule_search_locations or ()
    if not portions:
        return None
    namespace = ModuleSpec(module, None)
    namespace.submodule_search_locations = portions
    return namespace
