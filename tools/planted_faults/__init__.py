"""Faults to plant in fastpasses, one at a time. The tests must catch every one."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tools.planted_faults.edits import EDITS, IS_BEFORE_1_6, OWNERS

ROOT = Path(__file__).parents[2]

_MARKS = ("list", "float", "Node", "SymInt")
"""In a key, these only say what follows."""


@dataclass(frozen=True)
class Fault:
    path: Path
    """From the root of the checkout."""
    title: str
    source: str
    """The whole file, with the fault."""
    is_in_a_key: bool = False
    is_before_1_6: bool | None = None

    def __str__(self) -> str:
        return f"{self.path.stem}: {' '.join(self.title.split())}"

    @property
    def optimization(self) -> str:
        return OWNERS.get(self.path.stem, self.path.stem)


def faults() -> Iterator[Fault]:
    """Yield the listed edits, and a fault for each field of each variable called ``key``."""
    parts = ("_rewrite", "_scaling", "_weights", "_backends")
    paths = [path for part in parts for path in sorted((ROOT / "fastpasses" / part).rglob("*.py"))]
    if unknown := EDITS.keys() - {path.stem for path in paths}:
        raise ValueError(f"there are edits for {min(unknown)}.py, and no such file")
    for path in paths:
        source, relative = path.read_text(encoding="utf-8"), path.relative_to(ROOT)
        for old, new in EDITS.get(path.stem, ()):
            if source.count(old) != 1:
                raise ValueError(f"{relative} must have {old!r} exactly once")
            ast.parse(edited := source.replace(old, new))
            yield Fault(relative, f"{old} -> {new}", edited, is_before_1_6=IS_BEFORE_1_6.get(old))
        for node in ast.walk(ast.parse(source)):
            for field, blank in _fields(node):
                lacking = node.args[0] if isinstance(node, ast.Call) and _is_key(field) else field
                title = f"line {field.lineno}: the key lacks {ast.unparse(lacking)}"
                yield Fault(relative, title, _blanked(source, field, blank), is_in_a_key=True)


def _is_key(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and node.id == "key"


def _fields(node: ast.AST) -> Iterator[tuple[ast.expr, str]]:
    """Yield what this statement or call puts into a key, with the text that would leave it out."""
    match node:
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
            for target, value in zip(targets, values, strict=False):
                yield from _items(value, "None") if _is_key(target) else ()
        case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value) if _is_key(
            target
        ):
            yield from _items(value, "None")
        case ast.AugAssign(target, _, value) if _is_key(target):
            yield from _items(value, "()")
        case ast.Call(ast.Attribute(owner, "append" | "extend"), [value]) if _is_key(owner):
            yield from _items(value, "()")
        case ast.Call(ast.Name(name), arguments) if "describe" in name:
            yield from ((argument, "[]") for argument in arguments if _is_key(argument))


def _items(value: ast.expr, blank: str) -> Iterator[tuple[ast.expr, str]]:
    if isinstance(value, (ast.Tuple, ast.List)):
        yield from ((item, "None") for item in value.elts if ast.unparse(item) not in _MARKS)
    elif not ast.unparse(value).startswith(("None", "key_of(")):
        yield value, blank


def _blanked(source: str, field: ast.expr, blank: str) -> str:
    lines = source.splitlines(keepends=True)
    last = field.end_lineno or field.lineno
    before, after = (
        lines[field.lineno - 1][: field.col_offset],
        lines[last - 1][field.end_col_offset :],
    )
    return "".join([*lines[: field.lineno - 1], before, blank, after, *lines[last:]])
