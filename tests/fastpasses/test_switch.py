"""Turning fastpasses on and off: nesting, errors, threads, forks, and untested upstream code."""

import importlib
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from unittest import mock

import executorch.exir
import pytest
import torch

import fastpasses
from fastpasses._optimization import look_up
from fastpasses._records import records
from pytest_lowerbudget import workloads


def on():
    return {name for name, status in fastpasses.status().items() if status.state == "on"}


def upstream_objects():
    for record in records().values():
        importlib.import_module(record.trigger)
    modules = [importlib.import_module(f"fastpasses._optimizations.{name}") for name in records()]
    targets = [patch.target for module in modules for patch in module.OPTIMIZATION.patches]
    return {target: look_up(target)[2] for target in targets}


def test_every_optimization_is_tested_on_this_stack_and_leaves_nothing_behind():
    before, finders = upstream_objects(), list(sys.meta_path)
    with pytest.raises(KeyError), fastpasses.enabled():
        assert [str(s) for s in fastpasses.status().values() if s.state == "off"] == []
        assert upstream_objects() != before
        raise KeyError
    assert (upstream_objects(), sys.meta_path, on()) == (before, finders, set())


def test_the_records_are_those_of_the_modules():
    folder = Path(fastpasses.__file__).with_name("_optimizations")
    assert set(records()) == {path.stem for path in folder.glob("[a-z]*.py")}
    for name, record in records().items():
        optimization = importlib.import_module(f"fastpasses._optimizations.{name}").OPTIMIZATION
        assert (record.summary, record.trigger) == (optimization.summary, optimization.trigger)
        for stack in record.stacks.values():
            recorded = [f"{m}:{d}" for m, e in stack["modules"].items() for d in e["definitions"]]
            assert {d.rstrip(":") for d in recorded} == {
                d.rstrip(":") for d in optimization.definitions
            }


def test_the_latest_open_block_holds():
    with fastpasses.enabled(skip=["replay"]):
        everything_else = on()
        assert fastpasses.status()["replay"].reason == "left out by only= or skip="
        with fastpasses.enabled(only=["replay"]):
            assert on() == {"replay"}
            with fastpasses.enabled(only=[]):
                assert on() == set()
        assert on() == everything_else != set()


def test_disable_undoes_enable_and_no_block():
    with fastpasses.enabled(only=["replay"]):
        fastpasses.enable(only=["lazy_code"])
        assert on() == {"lazy_code"}
        fastpasses.disable()
        fastpasses.disable()
        assert on() == {"replay"}


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"only": ["replya"]}, ValueError, "Did you mean 'replay'"),
        ({"skip": "replay"}, TypeError, "takes a list"),
    ],
)
def test_a_bad_selection_is_an_error(keywords, error, message):
    with pytest.raises(error, match=message), fastpasses.enabled(**keywords):
        pass
    assert on() == set()


def test_blocks_that_overlap_in_two_threads():
    before, entered, may_leave = upstream_objects(), threading.Event(), threading.Event()

    def other():
        with fastpasses.enabled():
            entered.set()
            may_leave.wait()

    thread = threading.Thread(target=other)
    with fastpasses.enabled():
        thread.start()
        entered.wait()
    still_on = on()
    may_leave.set()
    thread.join()
    assert still_on
    assert upstream_objects() == before


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_lowers_the_same_and_can_leave_the_block():
    lower = workloads.lowering(workloads.depth, "portable")
    expected, before = lower(1)(), upstream_objects()
    child, is_right = None, False
    try:
        with fastpasses.enabled():
            if (child := os.fork()) == 0:
                is_right = lower(1)() == expected
        is_right = is_right and upstream_objects() == before
    finally:
        if child == 0:
            os._exit(not is_right)
    assert os.waitpid(child, 0)[1] == 0


def test_a_mock_keeps_the_optimization_under_it_off():
    with mock.patch.object(torch.fx.GraphModule, "recompile") as patched, fastpasses.enabled():
        assert "recompile is replaced at run time" in fastpasses.status()["lazy_code"].reason
        assert torch.fx.GraphModule.recompile is patched


ALTERED = """
import sys
import fastpasses

with fastpasses.enabled():
    assert "torch" not in sys.modules
    from pytest_lowerbudget import workloads
    lower = workloads.lowering(workloads.depth, "portable")
    fast = lower(2)()
    print(*fastpasses.status().values(), sep="\\n")
assert fast == lower(2)()
"""


def test_altered_upstream_source_keeps_an_optimization_off(tmp_path):
    """Links stand for the installed package, except for one file that is a changed copy."""
    real = Path(executorch.exir.__file__).parent
    shutil.copytree(real, tmp_path / "executorch/exir", copy_function=os.symlink)
    for sibling in set(real.parent.iterdir()) - {real}:
        (tmp_path / "executorch" / sibling.name).symlink_to(sibling)
    altered = tmp_path / "executorch/exir/pass_base.py"
    line = "        args_data, kwargs_data = pytree.tree_map_only("
    source = altered.read_text()
    assert line in source
    altered.unlink()
    altered.write_text(source.replace(line, f"        self.last_target = target\n{line}"))
    path = os.pathsep.join([str(tmp_path), os.getenv("PYTHONPATH", "")])
    result = subprocess.run(
        [sys.executable, "-B", "-c", ALTERED],
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert "replay: off (the source of executorch.exir.pass_base:_ExportPassBase" in result.stdout
    assert "lazy_code: on" in result.stdout
