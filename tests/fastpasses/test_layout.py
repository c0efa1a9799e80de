"""The rules of the package's shape, and that its records are whole."""

import ast
import re
import sys
from pathlib import Path

import pytest

import fastpasses
from fastpasses._engine import sources
from fastpasses._engine.attributes import look_up
from fastpasses._engine.records import Fit, records, stacks
from fastpasses._engine.switch import import_triggers
from tools import upstream
from tools.planted_faults import faults

PACKAGE = Path(fastpasses.__file__).parent
RELEASED = """
    arm_decompositions arm_permute_constants attribute_names batch_norm_folding
    capability_partitioner constant_placeholders dead_code decomposition_setup decomposition_trace
    delegate_results delegation device_lookup fake_results garbage_collection graph_building
    group_partitioner histogram_search lazy_code memory_planning permute_regions plain_tensors
    provenance quantizer_patterns replay sibling_modules signature_lookups
    tosa_results unused_parameters xnnpack_patterns
"""
LAYERS = ["_rewrite", "_scaling", "_weights", "_backends", "_verify"]
MAY_IMPORT = {"_blocks": set(), "_engine": {"_engine"}} | {
    part: {"_blocks", "_engine", *LAYERS[: index + 1]} for index, part in enumerate(LAYERS)
}


def imports(part):
    for path in (PACKAGE / part).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, (ast.Import, ast.ImportFrom)):
                assert not getattr(node, "level", 0)
                prefix = node.module.split(".") if isinstance(node, ast.ImportFrom) else []
                yield from ((path, [*prefix, *alias.name.split(".")]) for alias in node.names)


def test_the_root_has_only_the_parts():
    names = {path.relative_to(PACKAGE).parts[0] for path in PACKAGE.rglob("*.py")}
    assert names == {"__init__.py", "__main__.py", *MAY_IMPORT}


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_a_part_imports_only_those_below_it(part):
    assert {name[1] for _, name in imports(part) if name[0] == "fastpasses"} <= MAY_IMPORT[part]


def test_the_engine_imports_only_the_standard_library():
    assert {name[0] for _, name in imports("_engine")} <= {"fastpasses", *sys.stdlib_module_names}


def test_an_optimization_imports_no_other_and_never_the_switch():
    barred = {*upstream.MODULES.values(), "fastpasses._engine.switch"}
    barred.remove(upstream.MODULES["dead_code"])  # batch_norm_folding uses its patch as an aid.
    for part in LAYERS[:-1]:
        for path, name in imports(part):
            assert barred.isdisjoint([".".join(name), ".".join(name[:-1])]), path


def test_the_released_names_are_all_accepted():
    names = RELEASED.split()
    assert len(names) == 29
    with fastpasses.enabled(only=names, skip=names):
        assert set(names) <= fastpasses.status().keys()


def test_every_record_is_its_modules_and_covers_every_stack():
    pins = [path.read_text() for path in PACKAGE.with_name("requirements").glob("*.txt")]
    pins = [dict(re.findall(r"^(\w+)==(.+)$", text, re.MULTILINE)) for text in pins]
    names = {"-".join(f"{p}-{v[p]}" for p in upstream.PACKAGES) for v in pins if "torch" in v}
    assert len(names) == 4
    assert names == stacks().keys()
    assert records().keys() == upstream.MODULES.keys()
    import_triggers()
    for name, record in records().items():
        assert record == upstream.declared_record(name)
        assert len(record.stacks) == 4, name
        assert record.fit == Fit("tested", upstream.optimization(name).needed()), name


def test_no_pinned_name_is_misspelt():
    import_triggers()
    for pin in {pin for record in records().values() for pin in record.pins}:
        if {stack.pins[pin] for stack in stacks().values()} == {sources.ABSENT}:
            owner, name, _ = look_up(pin.removesuffix(sources.PARAMETERS))
            assert hasattr(owner, name), pin  # It is inherited.


def test_the_table_has_the_digests_of_the_source_and_no_large_class_whole():
    for pin, digest in stacks()[upstream.stack_name(sys.path)].pins.items():
        module, _, name = pin.partition(":")
        path = sources.source_file(module)
        assert sources.pin_digest(path, name) == digest, pin
        for found in name and sources.statements(path, name):
            if isinstance(found, ast.ClassDef):
                assert found.end_lineno - found.lineno < 80, pin


def test_a_fault_can_be_planted_in_every_optimization():
    assert {fault.optimization for fault in faults()} == records().keys()
