"""Digests of upstream source, read from disk without importing it.

A definition's digest ignores comments, docstrings, layout and the annotations of plain functions,
and is the same on every Python.
"""

from __future__ import annotations

import ast
import functools
import hashlib
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

ABSENT = "absent"
PARAMETERS = "()"
"""Ends a pin that covers only a function's parameters."""

_PLAIN_DECORATORS = {"property", "staticmethod", "classmethod", "contextmanager", "compatibility"}
"""Any other may read the annotations, as ``custom_op`` does."""


def source_file(module: str) -> Path | None:
    """Return the file that ``module`` is, or would be, loaded from."""
    if loaded := getattr(sys.modules.get(module), "__dict__", {}).get("__file__"):
        return Path(loaded)
    top, *rest = module.split(".")
    try:
        spec = importlib.util.find_spec(top)
    except ValueError:  # In sys.modules without a spec: a stub.
        return None
    if spec is None:
        return None
    if not rest:
        return Path(spec.origin) if spec.origin else None
    return file_under(spec.submodule_search_locations or (), rest)


def file_under(roots: Iterable[str | Path], parts: list[str]) -> Path | None:
    """Return the file of a module or package in the first of these folders that has it."""
    for root in roots:
        stem = Path(root, *parts)
        for candidate in (stem / "__init__.py", stem.with_suffix(".py")):
            if candidate.is_file():
                return candidate
    return None


def whereabouts(*modules: str) -> tuple[object, ...]:
    """Return a value that changes when one of these is loaded, perhaps from another folder."""
    return tuple(
        getattr(sys.modules.get(name), "__dict__", {}).get("__file__", name in sys.modules)
        for name in modules
    )


@functools.cache
def file_digest(path: Path | None) -> str:
    """Digest the bytes of a file: the quick way to recognise a released one."""
    return digest(source) if (source := read(path)) is not None else ABSENT


@functools.cache
def pin_digest(path: Path | None, name: str) -> str:
    """Digest a definition, or only its parameters. The empty name stands for the whole file."""
    try:
        found = statements(path, name.removesuffix(PARAMETERS))
    except (SyntaxError, ValueError):
        return "unreadable"
    pinned = list(map(_parameters, found)) if name.endswith(PARAMETERS) else found
    return digest(repr(_shape(pinned)).encode()) if found else ABSENT


def read(path: Path | None) -> bytes | None:
    try:
        return path.read_bytes() if path else None
    except OSError:
        return None


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


@functools.lru_cache(maxsize=1)
def _parsed(path: Path | None) -> list[ast.stmt]:
    return ast.parse(read(path) or b"").body


def statements(path: Path | None, qualname: str) -> list[ast.stmt]:
    """Return the statements of a file that define ``qualname``."""
    found = body = _parsed(path)
    for name in filter(None, qualname.split(".")):
        found = list(_bindings(body, name))
        body = [inner for node in found if isinstance(node, ast.ClassDef) for inner in node.body]
    return found


def _parameters(node: ast.stmt) -> object:
    """Reduce a function to the names, kinds and defaults of its parameters."""
    if not isinstance(node, ast.FunctionDef):
        return node
    given = node.args
    kinds = given.posonlyargs, given.args, [given.vararg], given.kwonlyargs, [given.kwarg]
    names = [[parameter.arg for parameter in kind if parameter] for kind in kinds]
    return [names, given.defaults, given.kw_defaults]


def _bindings(body: Iterable[ast.AST], name: str) -> Iterator[ast.stmt]:
    """Yield the statements of one scope that define ``name``, under ``if`` and ``try`` too."""
    for node in body:
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            if node.name == name:
                yield node
        elif isinstance(node, (ast.Assign, ast.AnnAssign, ast.AugAssign)):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            if any(isinstance(target, ast.Name) and target.id == name for target in targets):
                yield node
        elif not isinstance(node, ast.expr):
            yield from _bindings(ast.iter_child_nodes(node), name)


def _shape(value: object, ignored: tuple[str, ...] = ()) -> object:
    if isinstance(value, ast.Constant):
        return ascii(value.value)
    if isinstance(value, ast.FunctionDef):
        decorators = {ast.unparse(each).partition("(")[0] for each in value.decorator_list}
        ignored = ("annotation", "returns") if decorators <= _PLAIN_DECORATORS else ()
    elif isinstance(value, ast.stmt):
        ignored = ()
    if isinstance(value, ast.AST):
        kept = (pair for pair in ast.iter_fields(value) if pair[0] not in ignored)
        fields = ((name, _shape(field, ignored)) for name, field in kept)
        return type(value).__name__, [pair for pair in fields if pair[1] not in (None, [])]
    if isinstance(value, list):
        return [_shape(item, ignored) for item in value if not _is_docstring(item)]
    return value


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
