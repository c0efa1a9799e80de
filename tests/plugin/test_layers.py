"""The rules of the architecture that a stray import would break."""

import ast
from pathlib import Path

import pytest

import pytest_lowerbudget

PLUGIN = Path(pytest_lowerbudget.__file__).parent
HEAVY = {"torch", "torchao", "executorch"}


def importers_of(packages, folder):
    found = set()
    for path in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            names = [a.name for a in node.names] if isinstance(node, ast.Import) else []
            names += [node.module] if isinstance(node, ast.ImportFrom) else []
            if packages & {name.partition(".")[0] for name in names}:
                found.add(path.relative_to(folder).as_posix())
    return found


def test_only_the_workloads_import_torch():
    assert importers_of(HEAVY, PLUGIN) == {"workloads.py", "_backends.py", "_profile/saved.py"}


def test_only_the_pytest_layer_imports_pytest():
    outside = {path for path in importers_of({"pytest"}, PLUGIN) if not path.startswith("_pytest/")}
    assert outside == {"_plugin.py", "_cli/counters.py"}


def test_the_two_packages_meet_in_one_place():
    assert importers_of({"fastpasses"}, PLUGIN) == {"_catalogue/fast.py"}
    assert not importers_of({"pytest", "pytest_lowerbudget"}, PLUGIN.with_name("fastpasses"))


@pytest.mark.parametrize("name", pytest_lowerbudget.__all__)
def test_every_public_name_loads_and_is_documented(name):
    assert getattr(pytest_lowerbudget, name).__doc__
