"""Where the survey says that a fault lies, and what it takes for one fault."""

import importlib
import inspect
import json

import pytest

from pytest_lowerbudget import BudgetExceeded, MeasurementError, assert_survey, survey

LIBRARY = """
    def generate(items):
        for _ in items: pass

    def check(items):
        return [None for _ in items]

    def recompile(items):
        generate(items)
        check(items)

    def sort(items):
        for _ in items: pass

    def tidy(items):
        for _ in items:
            sort(items)

    def each(items, action):
        for _ in items:
            action(items)
"""


@pytest.fixture
def shelf(tmp_path, monkeypatch, module):
    """A module that is installed, and so is not the user's own."""
    (tmp_path / "site-packages").mkdir()
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    module("site-packages/shelf", LIBRARY)
    module("shelf", "raise ImportError")

    return importlib.import_module("shelf")


def on_items(work):
    return lambda n: lambda: work(list(range(n)))


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(index for index, line in enumerate(lines) if text in line)


def test_one_call_that_makes_several_loops_grow_is_one_finding(shelf):
    def fuse(items):
        for _ in range(200):
            shelf.recompile(items)
        for _ in items:
            shelf.recompile(items)  # per node

    (finding,) = survey(on_items(fuse))
    assert finding.cause == "shelf:recompile"
    assert {finding.target, *finding.symptoms} == {"shelf:generate", "shelf:check"}
    assert (finding.caller, finding.location.split(":")[0]) == ("shelf:recompile", "shelf.py")
    assert finding.own_caller.endswith("fuse")
    assert finding.own_location.endswith(f"origins.py:{line_of(fuse, '# per node')}")
    assert str(finding).startswith("shelf:recompile: O(n^2)")
    assert finding.projected == pytest.approx(2 * 26_000**2, rel=0.05)
    for name in (finding.cause, finding.target):
        assert_survey(on_items(fuse), accept=[name])


def test_the_place_to_fix_is_the_line_that_drives_the_growth(shelf):
    def linear(items):
        for _ in range(200):
            shelf.sort(items)

    def quadratic(items):
        shelf.sort(items)
        shelf.each(items, shelf.sort)  # per node

    (finding,) = survey(on_items(lambda items: (linear(items), quadratic(items))))
    assert (finding.target, finding.caller) == ("shelf:sort", "shelf:each")
    assert finding.own_location.endswith(f"origins.py:{line_of(quadratic, '# per node')}")
    assert finding.location == f"shelf.py:{line_of(shelf.sort, 'for')}"


def test_a_package_keeps_to_its_own_faults(shelf, module):
    module("mine", "import shelf\ndef fuse(items): return [shelf.generate(items) for _ in items]")
    import mine

    build = on_items(lambda items: (shelf.tidy(items), mine.fuse(items)))
    assert len(survey(build)) == 2
    (finding,) = survey(build, package="mine")
    assert (finding.target, finding.own_caller) == ("shelf:generate", "mine:fuse")
    with pytest.raises(BudgetExceeded, match="found 1 function"):
        assert_survey(build, package=["mine"])
    with pytest.raises(MeasurementError, match=r"package 'mnie' ran.*Did you mean 'mine'"):
        assert_survey(build, package="mnie")


def test_the_pass_and_the_caller_are_a_pair_that_drives_the_growth(suite):
    source = """
        def scan(module):
            for _ in module.graph.nodes: pass

        def often(module): scan(module)
        def per_node(module): scan(module)

        class Busy(PassBase):
            def call(self, module):
                for _ in range(300): often(module)
                return PassResult(module, False)

        class Quadratic(PassBase):
            def call(self, module):
                for _ in range(50): often(module)
                for _ in module.graph.nodes: per_node(module)
                return PassResult(module, False)

        def build(n): return lambda: lower(Busy, Quadratic, n=n)
    """
    suite.write(source, "passes.py")
    assert suite.command("survey", "passes:build", "--package=passes", "--json=s.json").code == 0
    (finding,) = json.loads((suite.path / "s.json").read_text())["findings"]
    assert (finding["in_pass"], finding["caller"]) == ("Quadratic", "passes:per_node")


def test_the_location_is_the_loop_that_bends_and_not_the_busiest():
    def work(items):
        for _ in range(500 * len(items)):
            pass
        for _ in items:
            for _ in items:  # all pairs
                pass

    (finding,) = survey(on_items(work))
    assert finding.location.endswith(f":{line_of(work, '# all pairs')}")


def test_each_scan_in_a_callback_is_a_fault_of_its_own(shelf):
    def visit(items):
        shelf.sort(items)
        shelf.check(items)

    findings = survey(on_items(lambda items: shelf.each(items, visit)))
    assert {f.target: int(f.own_location.rpartition(":")[2]) for f in findings} == {
        "shelf:sort": line_of(visit, "sort"),
        "shelf:check": line_of(visit, "check"),
    }


def test_an_accepted_loop_does_not_hide_a_new_one_beside_it(module):
    source = """
        def old(items): return [None for _ in items * 2]
        def new(items): return [None for _ in items]
        def visit(items): old(items), new(items)
        def walk(items): return [visit(items) for _ in items]
    """
    module("mine", source)
    import mine

    (finding,) = survey(on_items(mine.walk), package=None)
    assert (finding.cause, finding.target) == ("mine:visit", "mine:old")
    with pytest.raises(BudgetExceeded, match="not accepted: mine:new"):
        assert_survey(on_items(mine.walk), accept=["mine:old"])
    assert_survey(on_items(mine.walk), accept=["mine:old", "mine:new"])


def test_a_package_answers_for_a_pass_that_it_inherits(suite):
    source = """
        class Pairs(PassBase):
            def call(self, module):
                [None for _ in module.graph.nodes for _ in module.graph.nodes]
                return PassResult(module, False)
    """
    suite.write(source, "theirs.py")
    suite.write("import theirs\nclass Mine(theirs.Pairs): pass", "mine.py")
    suite.write("import mine\ndef build(n): return lambda: lower(mine.Mine, n=n)", "passes.py")
    run = suite.command("survey", "passes:build", "--package=mine")
    assert (run.code, "theirs:Pairs.call: O(n^2)" in run.output) == (0, True)
