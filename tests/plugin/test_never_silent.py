"""However a function was loaded or wrapped, a budget counts it or says that it can't."""

import functools
import importlib
import importlib.util
import runpy
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import cloudpickle
import pytest

from pytest_lowerbudget import MeasurementError, count_calls, max_calls

SOURCE = """
def scan(): pass
def main():
    for _ in range(3): scan()
class Pass:
    def call(self): main()
class Derived(Pass): pass
def outer():
    def inner(): pass
    inner()
if __name__ == "__main__":
    main()
"""


@pytest.fixture
def unloaded(module, tmp_path, request):
    """The name and the file of a module that nothing has imported."""
    name = f"library_{abs(hash(request.node.name))}"
    module(name, SOURCE)
    return name, tmp_path / f"{name}.py"


def through_a_link(name, file):
    (file.parent / f"{name}_outer").symlink_to(file.parent)
    importlib.invalidate_caches()
    return vars(importlib.import_module(f"{name}_outer.{name}"))


def then_forgotten(name, file):
    with mock.patch.dict(sys.modules):
        return vars(importlib.import_module(name))


def by_path(name, file):
    spec = importlib.util.spec_from_file_location("anything", file)
    spec.loader.exec_module(loaded := importlib.util.module_from_spec(spec))
    return vars(loaded)


def reloaded(name, file):
    return vars(importlib.reload(importlib.import_module(name)))


LOADERS = [
    through_a_link,
    then_forgotten,
    by_path,
    reloaded,
    lambda name, _: runpy.run_module(name),
]


@pytest.mark.parametrize("load", LOADERS)
@pytest.mark.parametrize("early", [True, False], ids=["before", "during"])
@pytest.mark.parametrize("asked", ["path", "loaded path", "object"])
def test_a_function_is_its_source(unloaded, load, early, asked):
    counter = f"{unloaded[0]}:scan"
    if asked != "path":
        first = importlib.import_module(unloaded[0])
        counter = first.scan if asked == "object" else counter
    twin = early and load(*unloaded)
    with count_calls(counter) as calls:
        (twin or load(*unloaded))["main"]()
    assert calls[counter] == 3


@pytest.mark.parametrize("scope", ["main", "Pass"])
def test_so_is_a_scope(unloaded, scope):
    first, twin = importlib.import_module(unloaded[0]), by_path(*unloaded)
    with count_calls(first.scan, within=getattr(first, scope)) as calls:
        first.Pass().call(), twin["Pass"]().call()
    assert calls[first.scan] == 6


@pytest.mark.parametrize("load", LOADERS)
def test_so_is_a_nested_function(unloaded, load):
    twin, path = load(*unloaded), f"{unloaded[0]}:outer.<locals>.inner"
    with count_calls(path) as calls:
        twin["outer"]()
    assert calls[path] == 1


def test_so_is_all_that_a_copy_has_under_the_name(unloaded):
    name, file = unloaded
    source = "import functools\n@functools.singledispatch\ndef f(x): pass\n"
    file.write_text(source + "@f.register\ndef _(x: int): pass")
    twin = then_forgotten(name, file)
    with count_calls(f"{name}:f") as calls:
        twin["f"](1)
    assert calls[f"{name}:f"] == 1


def test_a_function_from_before_a_reload_counts_by_path(unloaded):
    early = importlib.import_module(unloaded[0]).scan
    unloaded[1].write_text("\n\n" + SOURCE)
    reloaded(*unloaded)
    with count_calls(path := f"{unloaded[0]}:scan") as calls:
        early()
    assert calls[path] == 1


@pytest.mark.parametrize(
    "run",
    [
        lambda file: runpy.run_path(str(file), run_name="__main__"),
        lambda file: by_path("", file),
        lambda file: exec(compile(file.read_text(), str(file), "exec"), kept := {}) or kept,
    ],
)
def test_a_script_that_calls_it_as_it_runs_is_an_error(unloaded, run):
    name, file = unloaded
    file.write_text(SOURCE + "class Early:\n    main()")
    with pytest.raises(MeasurementError, match="cannot watch scan"), count_calls(f"{name}:scan"):
        kept = run(file)  # noqa: F841


class Base:
    def visit(self):
        """Shared documentation."""

    @functools.singledispatchmethod
    def take(self, node):
        raise NotImplementedError

    @take.register
    def _(self, node: int):
        pass

    @property
    def graph(self):
        pass

    @graph.setter
    def graph(self, value):
        pass

    @graph.deleter
    def graph(self):
        pass


class Derived(Base):
    @functools.wraps(Base.visit)
    def visit(self, otherwise=Base.visit):
        pass


@pytest.mark.parametrize("by_name", [True, False])
@pytest.mark.parametrize(("name", "count"), [("visit", 1), ("take", 1), ("graph", 3)])
def test_every_body_behind_a_name_counts(name, count, by_name):
    counter, thing = f"{__name__}:Derived.{name}" if by_name else getattr(Derived, name), Derived()
    with count_calls(counter) as calls:
        Base().visit(), thing.visit(), thing.take(1)
        thing.graph = thing.graph
        del thing.graph
    assert calls[counter] == count


def test_a_body_that_is_registered_in_the_block_is_an_error():
    dispatcher = functools.singledispatch(lambda value: None)
    with pytest.raises(MeasurementError, match="registered"), count_calls(dispatcher):
        dispatcher.register(int, lambda value: 1)


def test_a_closure_that_rebinds_a_variable_loses_no_count_to_threads():
    total = 0

    def add():
        nonlocal total
        total += 1

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with count_calls(add) as calls, ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: [add() for _ in range(5000)], range(8)))
    finally:
        sys.setswitchinterval(interval)
    assert calls[add] == 40_000


def test_a_scope_does_not_keep_a_deleted_argument_alive():
    def scope(thing):
        reference = weakref.ref(thing)
        del thing
        return reference()

    with count_calls(scope, within=scope):
        kept = scope(threading.Event())
    assert kept is None or sys.version_info < (3, 11)  # There the caller holds it too.


def test_a_watched_function_can_be_sent_to_another_process():
    def double(x):
        return 2 * x

    with count_calls(double, within=double):
        sent = cloudpickle.dumps(double)
        double(1)
    child = "import pickle, sys; f = pickle.load(sys.stdin.buffer); assert f(2) + f(3) == 10"
    subprocess.run([sys.executable, "-c", child], input=sent, check=True)


def test_a_package_that_only_a_finder_of_its_own_knows_is_found(module, tmp_path, monkeypatch):
    """setuptools installs one for an editable project with a package-dir."""
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/__init__.py").write_text("raise SystemExit\ndef scan(): pass")
    (tmp_path / "mapped").mkdir()

    class Finder:
        def find_spec(name, path=None, target=None):
            if name == "mapped.inner":
                return importlib.util.spec_from_file_location(
                    name, tmp_path / "elsewhere/__init__.py"
                )

    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, Finder])
    with count_calls("mapped.inner:scan") as calls:
        pass
    assert calls["mapped.inner:scan"] == 0
    with (
        pytest.raises(MeasurementError, match="Did you mean 'scan'"),
        count_calls("mapped.inner:scna"),
    ):
        pass


def test_a_path_is_not_taken_for_a_misspelt_argument(module):
    module("helper", "def get_node(): pass")
    with max_calls("helper:get_node", 1, at_least=1):
        importlib.import_module("helper").get_node()


def test_a_test_does_not_pass_with_a_budget_unjudged(suite):
    suite.write("""
        def refuse():
            lower(Noop)
            raise ValueError("own")

        @pytest.fixture
        def dropped(): max_calls(retrace=0)

        @pytest.fixture
        def budget(): return max_calls(retrace=0)

        @pytest.fixture(scope="module")
        def shared(): return max_calls(retrace=0)

        @pytest.fixture(scope="module")
        def dropped_once(): max_calls(retrace=0)

        def test_inside_raises_fails():
            with pytest.raises(ValueError), max_calls(retrace=0): refuse()

        def test_decorated_fails():
            with pytest.raises(ValueError): max_calls(retrace=0)(refuse)()

        def test_scope_not_reached_fails():
            with pytest.raises(ValueError), max_calls(retrace=9, within=Scan): refuse()

        class Cases(unittest.TestCase):
            def test_assert_raises_fails(self):
                with self.assertRaises(ValueError), max_calls(retrace=0): refuse()

        def test_within_the_budget_passes():
            with pytest.raises(ValueError), max_calls(retrace=1): refuse()

        def test_own_fails():
            with max_calls(retrace=0): refuse()

        def test_skip_skips():
            with max_calls(retrace=0): lower(Noop), pytest.skip()

        def test_dropped_fails(dropped): pass
        def test_dropped_once_fails(dropped_once): pass
        def test_not_used_fails(budget): pass
        def test_left_for_later_passes(shared): pass

        def test_used_passes(budget, shared):
            with budget, shared: pass
    """)
    run = suite.run()
    run.assert_as_named()
    assert "BudgetExceeded" in run.messages["test_inside_raises_fails"]
    assert "BudgetExceeded" not in run.messages["test_own_fails"]


@pytest.mark.parametrize(
    ("scope", "fixture", "body", "message"),
    [
        ("function", "pass", "max_calls(retrace=0).__enter__()", "never left"),
        ("function", "max_calls(retrace=0).__enter__()", "pass", "never left"),
        ("function", "yield; max_calls(retrace=0)", "pass", "never used"),
        ("module", "return max_calls(retrace=0)", "pass", "never used"),
        ("module", "max_calls(retrace=0).__enter__()", "pass", "never left"),
    ],
)
def test_nor_does_a_fixture_end_with_one(suite, scope, fixture, body, message):
    suite.write(f"@pytest.fixture(scope={scope!r})\ndef own(): {fixture}\ndef test_it(own): {body}")
    run = suite.run()
    assert (run.code, message in run.output) == (1, True)


def test_without_pytest_the_verdict_comes_at_once(suite):
    source = """
        import unittest
        from pytest_lowerbudget import max_calls
        from toy import *

        class Cases(unittest.TestCase):
            def test_raises(self):
                with self.assertRaises(ValueError), max_calls(retrace=0):
                    lower(Noop), int("x")

            def test_skips(self):
                with max_calls(retrace=0): lower(Noop), self.skipTest("no")
    """
    suite.write(source, prelude="")
    assert "FAILED (failures=1, skipped=1)" in suite.python("-m", "unittest").output
