"""Record the installed torch, torchao and ExecuTorch as tested for the named optimizations.

Run it in each stack's environment, then run the tests there. A recording vouches for that
source, so read what changed upstream first: ``fastpasses.status()`` names the definitions.
"""

from __future__ import annotations

import argparse
import importlib
import json
import pkgutil
from importlib.metadata import version
from typing import Any

from fastpasses import _optimizations, _records


def definitions_of(modules: dict[str, Any]) -> set[tuple[str, str]]:
    return {(module, name) for module, entry in modules.items() for name in entry["definitions"]}


def record(name: str, stack: str) -> None:
    optimization = importlib.import_module(f"{_optimizations.__name__}.{name}").OPTIMIZATION
    importlib.import_module(optimization.trigger)
    modules = _records.describe_installed(optimization.trigger, optimization.definitions)
    path = _records.FOLDER / f"{name}.json"
    stacks = json.loads(path.read_bytes())["stacks"] if path.exists() else {}
    stacks[stack] = {"needed": optimization.needed(), "modules": modules}
    for other, entry in list(stacks.items()):
        if definitions_of(entry["modules"]) != definitions_of(modules):
            print(f"{name}: the definitions differ now, so record {other} again")
            del stacks[other]
    content = {"summary": optimization.summary, "trigger": optimization.trigger, "stacks": stacks}
    path.write_text(json.dumps(content, indent=1, sort_keys=True) + "\n", encoding="utf-8")


def main() -> None:
    known = [module.name for module in pkgutil.iter_modules(_optimizations.__path__)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="default: all")
    packages = ("torch", "executorch", "torchao")
    stack = ", ".join(f"{package} {version(package).partition('+')[0]}" for package in packages)
    for name in parser.parse_args().names or known:
        record(name, stack)


if __name__ == "__main__":
    main()
