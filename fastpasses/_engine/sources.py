"""Digests of upstream source, read from disk without importing it.

A definition's digest ignores comments, docstrings and layout, and is the same on every Python.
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
    for root in spec.submodule_search_locations or ():
        stem = Path(root, *rest)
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


def file_digest(module: str) -> str:
    """Digest the bytes of a module's file: the quick way to recognise a released one."""
    return _file_digest(source_file(module))


@functools.cache
def _file_digest(path: Path | None) -> str:
    return digest(source) if (source := read(path)) is not None else ABSENT


def definition_digests(module: str, qualnames: Iterable[str]) -> dict[str, str]:
    """Digest each named definition of a module; the empty name stands for all of it."""
    return _definition_digests(source_file(module), tuple(qualnames))


@functools.cache
def _definition_digests(path: Path | None, qualnames: tuple[str, ...]) -> dict[str, str]:
    try:
        body = ast.parse(read(path) or b"").body
    except (SyntaxError, ValueError):
        return dict.fromkeys(qualnames, "unreadable")
    return {qualname: digest_of(statements(body, qualname)) for qualname in qualnames}


def read(path: Path | None) -> bytes | None:
    try:
        return path.read_bytes() if path else None
    except OSError:
        return None


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def statements(body: list[ast.stmt], qualname: str) -> list[ast.stmt]:
    """Return the statements of a module that define ``qualname``."""
    found = body
    for name in filter(None, qualname.split(".")):
        found = list(_bindings(body, name))
        body = [inner for node in found if isinstance(node, ast.ClassDef) for inner in node.body]
    return found


def digest_of(found: list[ast.stmt]) -> str:
    return digest(repr(_shape(found)).encode()) if found else ABSENT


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


def _shape(value: object) -> object:
    if isinstance(value, ast.Constant):
        return ascii(value.value)
    if isinstance(value, ast.AST):
        fields = ((name, _shape(field)) for name, field in ast.iter_fields(value))
        return type(value).__name__, [pair for pair in fields if pair[1] not in (None, [])]
    if isinstance(value, list):
        return [_shape(item) for item in value if not _is_docstring(item)]
    return value


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
