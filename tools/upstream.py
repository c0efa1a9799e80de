"""Upstream's source, beside what the optimizations were tested against.

``diff`` shows what changed in each definition that keeps an optimization off. ``record`` vouches
for the installed source, so read that first, and run the tests afterwards.
"""

from __future__ import annotations

import argparse
import ast
import difflib
import importlib
import json
import sys
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from types import ModuleType

from fastpasses._engine import records, sources

PACKAGES = ("torch", "executorch", "torchao")
PATHS = {
    path.stem: path
    for path in sorted(records.FOLDER.rglob("*.py"))
    if b"\nOPTIMIZATION = " in path.read_bytes()
}


def _nodes(module: ModuleType, seen: set[str]) -> Iterator[tuple[ModuleType, ast.AST]]:
    """Walk the source of this module and of its helpers."""
    seen.add(module.__name__)
    for node in ast.walk(ast.parse(Path(str(module.__file__)).read_bytes())):
        yield module, node
        if isinstance(node, ast.ImportFrom) and str(node.module).startswith("fastpasses."):
            for name in {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}:
                if name in sys.modules and name not in seen:
                    yield from _nodes(sys.modules[name], seen)


def names_read(module: ModuleType) -> list[str]:
    """List the attributes of upstream's modules that it names, each of which must exist."""
    found = set()
    for home, node in _nodes(module, set()):
        if isinstance(node, ast.Attribute):
            owner = _module_at(node.value, home)
            if owner and owner.__name__.partition(".")[0] in PACKAGES:
                getattr(owner, node.attr)
                found.add(f"{owner.__name__}:{node.attr}")
    return sorted(found)


def names_imported(module: ModuleType) -> list[str]:
    return sorted(
        {
            f"{node.module}:{alias.name}"
            for _, node in _nodes(module, set())
            if isinstance(node, ast.ImportFrom) and str(node.module).partition(".")[0] in PACKAGES
            for alias in node.names
        }
    )


def _module_at(node: ast.expr, home: ModuleType) -> ModuleType | None:
    value = None
    if isinstance(node, ast.Name):
        value = vars(home).get(node.id)
    elif isinstance(node, ast.Attribute):
        value = getattr(_module_at(node.value, home), node.attr, None)
    is_loaded = isinstance(value, ModuleType) and sys.modules.get(value.__name__) is value
    return value if is_loaded else None


def record(name: str, stack: str) -> None:
    """Write this stack's entry. Every other stays, and counts again once it is recorded anew."""
    parts = PATHS[name].with_suffix("").relative_to(records.FOLDER.parent).parts
    module = importlib.import_module(".".join(parts))
    optimization, path = module.OPTIMIZATION, PATHS[name].with_suffix(".json")
    importlib.import_module(optimization.trigger)
    stacks = json.loads(path.read_bytes())["stacks"] if path.exists() else {}
    stacks[stack] = {
        "needed": optimization.needed(),
        "modules": records.describe_installed(optimization.trigger, optimization.definitions),
    }
    content = {
        "summary": optimization.summary,
        "trigger": optimization.trigger,
        "definitions": optimization.definitions,
        "names": names_read(module),
        "imports": names_imported(module),
        "stacks": stacks,
    }
    path.write_text(json.dumps(content, indent=1, sort_keys=True) + "\n", encoding="utf-8")
    for other in stacks.keys() - records.Record(path, **content).current_stacks.keys():
        print(f"{name}: it relies on more now, so record {other} again")


def _definition(source: bytes, qualname: str) -> tuple[str, list[str]]:
    found, lines = sources.statements(ast.parse(source).body, qualname), source.decode().split("\n")
    starts = [min(n.lineno for n in (s, *getattr(s, "decorator_list", ()))) for s in found]
    spans = [lines[start - 1 : s.end_lineno] for start, s in zip(starts, found, strict=True)]
    return sources.digest_of(found), [line for span in spans for line in span]


def _source_in(packages: Path, module: str) -> bytes:
    stem = packages.joinpath(*module.split("."))
    paths = [path for path in (stem / "__init__.py", stem.with_suffix(".py")) if path.is_file()]
    return paths[0].read_bytes() if paths else b""


def differences(names: list[str], packages: Path) -> Iterator[str]:
    """Yield the lines of a diff from the source in ``packages`` to the installed one."""
    users: dict[str, list[str]] = {}
    for name in names:
        for path in records.records()[name].definitions:
            users.setdefault(path, []).append(name)
    for path, relying in sorted(users.items()):
        module, _, qualname = path.partition(":")
        old, before = _definition(_source_in(packages, module), qualname)
        new, after = _definition(sources.read(sources.source_file(module)) or b"", qualname)
        if old != new:
            yield f"\n# {', '.join(relying)}"
            yield from difflib.unified_diff(
                before, after, path, path, "tested", "installed", lineterm=""
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["diff", "record"])
    parser.add_argument("names", nargs="*", help="default: all to record, the untested to diff")
    parser.add_argument("--against", type=Path, metavar="VENV", help="a tested stack's environment")
    options = parser.parse_intermixed_args()
    if unknown := set(options.names) - PATHS.keys():
        parser.error(f"there is no optimization {min(unknown)!r}")
    if options.command == "record":
        stack = ", ".join(f"{package} {version(package).partition('+')[0]}" for package in PACKAGES)
        for name in options.names or PATHS:
            record(name, stack)
        return
    found = list(options.against.glob("lib/python*/site-packages/torch")) if options.against else []
    if not found:
        parser.error("--against must name a virtual environment that has torch")
    untested = [name for name, each in records.records().items() if each.fit.basis != "tested"]
    lines = list(differences(options.names or untested, found[0].parent))
    print(*lines or ["No definition differs."], sep="\n")


if __name__ == "__main__":
    main()
