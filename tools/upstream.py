"""Upstream's source, beside what the optimizations were tested against."""

from __future__ import annotations

import argparse
import ast
import difflib
import functools
import importlib
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from importlib.metadata import distributions
from operator import attrgetter
from pathlib import Path
from types import ModuleType

import fastpasses
from fastpasses._engine import records, sources
from fastpasses._engine.optimization import Optimization
from fastpasses._engine.records import Record, Stack

PACKAGES = ("torch", "executorch", "torchao")
ROOT = Path(fastpasses.__file__).parents[1]
MODULES = {
    path.stem: ".".join(path.with_suffix("").relative_to(ROOT).parts)
    for path in sorted(ROOT.glob("fastpasses/**/*.py"), key=lambda path: path.name)
    if b"\nOPTIMIZATION = " in path.read_bytes()
}


def optimization(name: str) -> Optimization:
    declared = importlib.import_module(MODULES[name]).OPTIMIZATION
    importlib.import_module(declared.trigger)
    return declared


def declared_record(name: str) -> Record:
    """Return what the index should say of an optimization. Each of its names must exist."""
    declared = optimization(name)
    names, imports = set(declared.bypasses), set()
    for home in _with_helpers(MODULES[name], set()):
        for node in _references(home):
            if isinstance(node, ast.Attribute):
                owner = _module_at(node.value, sys.modules[home])
                if owner and owner.__name__.partition(".")[0] in PACKAGES:
                    names.add(f"{owner.__name__}:{node.attr}")
            elif str(node.module).partition(".")[0] in PACKAGES:
                imports |= {f"{node.module}:{alias.name}" for alias in node.names}
    for path in names:
        module, _, attribute = path.partition(":")
        attrgetter(attribute)(importlib.import_module(module))
    basics = MODULES[name], declared.summary, declared.trigger, declared.pins
    return Record(*basics, sorted(names), sorted(imports))


@functools.cache
def _references(module: str) -> list[ast.Attribute | ast.ImportFrom]:
    tree = ast.parse(Path(str(sys.modules[module].__file__)).read_bytes())
    return [node for node in ast.walk(tree) if isinstance(node, (ast.Attribute, ast.ImportFrom))]


def _with_helpers(module: str, seen: set[str]) -> set[str]:
    """Add to ``seen`` this module, and those of ours that it imports at any depth."""
    seen.add(module)
    for node in _references(module):
        if isinstance(node, ast.ImportFrom) and str(node.module).startswith("fastpasses."):
            for name in {str(node.module), *(f"{node.module}.{a.name}" for a in node.names)}:
                if name in sys.modules and name not in seen:
                    _with_helpers(name, seen)
    return seen


def _module_at(node: ast.expr, home: ModuleType) -> ModuleType | None:
    value = None
    if isinstance(node, ast.Name):
        value = vars(home).get(node.id)
    elif isinstance(node, ast.Attribute):
        value = getattr(_module_at(node.value, home), node.attr, None)
    is_loaded = isinstance(value, ModuleType) and sys.modules.get(value.__name__) is value
    return value if is_loaded else None


def stack_name(folders: list[str]) -> str:
    """Name the stack that is installed in these folders by its versions."""
    found = {name: next(iter(distributions(name=name, path=folders))) for name in PACKAGES}
    return "-".join(f"{name}-{each.version.partition('+')[0]}" for name, each in found.items())


def _finder(packages: Path) -> Callable[[str], Path | None]:
    return functools.cache(lambda module: sources.file_under([packages], module.split(".")))


def _write(name: str, content: object) -> None:
    text = json.dumps(content, indent=1, sort_keys=True) + "\n"
    (records.FOLDER / f"{name}.json").write_text(text, encoding="utf-8")


def write_index() -> dict[str, Record]:
    index = {name: declared_record(name) for name in MODULES}
    entries = {name: asdict(record) for name, record in index.items()}
    for entry in entries.values():
        del entry["_fits"]
    _write("index", entries)
    return index


def write_table(
    stack: str,
    index: dict[str, Record],
    needed: dict[str, bool],
    file_of: Callable[[str], Path | None],
) -> None:
    """Vouch for the optimizations in ``needed``, and for no others, on the source found."""
    pins = sorted({pin for name in needed for pin in index[name].pins})
    modules = {pin.partition(":")[0] for pin in pins} | {index[name].trigger for name in needed}
    files = {module: sources.file_digest(file_of(module)) for module in modules}
    _write(stack, asdict(Stack(needed, records.digests(pins, file_of), files)))


def record(names: Iterable[str]) -> None:
    """Vouch for these on the installed stack. Another stays in its table if it is unchanged."""
    index, stack = write_index(), stack_name(sys.path)
    before = records.stacks().get(stack, Stack({}, {}, {}))
    needed = {
        name: before.needed[name]
        for name, entry in index.items()
        if name in before.needed and not before.changed(records.digests(entry.pins))
    }
    needed |= {name: optimization(name).needed() for name in names}
    write_table(stack, index, needed, sources.source_file)
    for other, table in records.stacks().items():
        stale = [name for name, entry in index.items() if not table.vouches_for(entry)]
        if stale and other != stack:
            print(f"{other} does not vouch for {', '.join(stale)}: record it too")


def record_all(environments: Iterable[Path]) -> None:
    """Vouch for every optimization on the source in each of these folders, without running it.

    Only a stack's own Python can answer an optimization's ``needed``, so the last answer is kept.
    """
    index = write_index()
    for packages in environments:
        stack, needed = stack_name([str(packages)]), {}
        before = records.stacks().get(stack, Stack({}, {}, {}))
        for name in index:
            if optimization(name).needed is Optimization.needed:
                needed[name] = True
            elif name in before.needed:
                needed[name] = before.needed[name]
            else:
                print(f"{stack} must say itself whether it needs {name}: record that one there")
        write_table(stack, index, needed, _finder(packages))


def _lines(path: Path | None, name: str) -> list[str]:
    lines, shown = (sources.read(path) or b"").decode().split("\n"), []
    for found in sources.statements(path, name.removesuffix(sources.PARAMETERS)):
        start = min(node.lineno for node in (found, *getattr(found, "decorator_list", ())))
        shown += lines[start - 1 : found.end_lineno]
    return shown


def differences(names: list[str], packages: Path) -> Iterator[str]:
    """Yield the lines of a diff from the source in ``packages`` to the installed one."""
    index, file_of = records.records(), _finder(packages)
    for pin in sorted({pin for name in names for pin in index[name].pins}):
        module, _, name = pin.partition(":")
        old, new = file_of(module), sources.source_file(module)
        if sources.pin_digest(old, name) != sources.pin_digest(new, name):
            yield f"\n# {', '.join(user for user in names if pin in index[user].pins)}"
            yield from difflib.unified_diff(
                _lines(old, name), _lines(new, name), pin, pin, "tested", "installed", lineterm=""
            )


def summary() -> Iterator[str]:
    """Count the pins, and say what each upgrade would have switched off before it was recorded."""
    index, stacks = records.records(), records.stacks()
    pins = {pin for entry in index.values() for pin in entry.pins}
    by_source = {pin for pin in pins if not pin.endswith(sources.PARAMETERS)}
    wrapped = {pin.removesuffix(sources.PARAMETERS) for pin in pins} - by_source
    yield f"{len(index)} optimizations"
    yield f"{len(by_source)} definitions pinned by source"
    yield f"{len(wrapped)} more checked by their parameters"
    for count, (stack, table) in list(enumerate(stacks.items()))[1:]:
        off = []
        for name, entry in index.items():
            earlier = [s for s in list(stacks.values())[:count] if s.vouches_for(entry)]
            if earlier and table.vouches_for(entry) and table.needed[name]:
                changed = entry.untested({pin: table.pins[pin] for pin in entry.pins}, earlier)
                if changed:
                    off.append(f"  {name}: {', '.join(p.partition(':')[2] or p for p in changed)}")
        yield f"\nThe upgrade to {stack} would have switched off {len(off)}"
        yield from off


def _packages(environment: str) -> Path:
    for torch in Path(environment).glob("lib/python*/site-packages/torch"):
        return torch.parent
    raise argparse.ArgumentTypeError(f"{environment} is no virtual environment that has torch")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    diff = commands.add_parser("diff", help="show what changed behind each untested optimization")
    diff.add_argument("--against", type=_packages, metavar="VENV", required=True)
    one = commands.add_parser("record", help="vouch for this stack: read the diff, and then test")
    for command in diff, one:
        command.add_argument("names", nargs="*", help="only these optimizations")
    every = commands.add_parser("record-all", help="vouch for the stack in each environment")
    every.add_argument("environments", nargs="+", type=_packages, metavar="VENV")
    commands.add_parser("summary", help="count the pins, and what each upgrade switched off")
    options = parser.parse_args()
    if unknown := set(getattr(options, "names", ())) - MODULES.keys():
        parser.error(f"there is no optimization {min(unknown)!r}")
    if options.command == "record":
        record(options.names or MODULES)
    elif options.command == "record-all":
        record_all(options.environments)
    elif options.command == "summary":
        print(*summary(), sep="\n")
    else:
        untested = [name for name, each in records.records().items() if each.fit.basis != "tested"]
        lines = list(differences(options.names or untested, options.against))
        print(*lines or ["No definition differs."], sep="\n")


if __name__ == "__main__":
    main()
