"""The marker in each of its forms. An inner test's name ends with the outcome that it must have."""

import pytest


def test_forms_of_a_budget(suite):
    suite.write("""
        mark = pytest.mark.max_calls

        @pytest.fixture
        def lowered():
            lower(Noop)
            yield
            lower(Noop)

        @mark("retrace", 2)
        def test_at_the_limit_passes(): lower(Noop, Noop)

        @mark("retrace", 1)
        def test_over_fails(): lower(Noop, Double)

        @mark("retrace", 0)
        def test_fixture_passes(lowered): pass

        @mark(is_param_node=3, retrace=0)
        def test_several_fails(): lower(Scan, Noop)

        @mark("retrace.work", 11)
        def test_work_fails(): lower(Double, Noop)

        @mark("is_param_node", per_node=1)
        def test_per_node_passes(): lower(Scan)

        @mark("is_param_node", per_node=1, plus=3)
        def test_bloated_graph_fails(): lower(Double, Scan)

        @mark("is_param_node", per_node=1)
        def test_declared_size_passes(lowerbudget):
            lower(Double, Scan)
            assert lowerbudget.size(chain(8)) == 8

        @mark("is_param_node", per_node=1)
        def test_no_graph_fails(): pass

        @mark("retrace", 3, at_least=1)
        def test_at_least_fails(): lower(Scan)

        @mark(is_param_node, 3)
        def test_object_fails(): lower(Scan)

        @mark("toy:chain", 0)
        def test_path_fails(): lower()

        @mark("retrace", 0)
        def test_own_failure_fails():
            lower(Noop)
            assert 1 == 2

        @mark("retrace", 0)
        def test_skip_skips():
            lower(Noop)
            pytest.skip()

        def test_budget_never_entered_fails(lowerbudget):
            lowerbudget.max_calls("retrace", 0)

        def test_late_marker_fails(request):
            request.applymarker(mark("retrace", 0))
    """)
    run = suite.run("--strict-markers")
    run.assert_as_named()
    assert run.messages["test_several_fails"].splitlines()[:5] == [
        "BudgetExceeded: is_param_node was called 4 times; the budget is 3 (4 nodes)",
        "  4  in Scan",
        "     from toy.py:21 call",
        "  Each call rescans the graph signature. "
        "Build fastpasses.ParamIndex(program) once per call().",
        "retrace was called 1 time; the budget is 0 (4 nodes)",
    ]
    assert "retrace.work came to 12" in run.messages["test_work_fails"]
    assert "(4 nodes in the first graph seen)" in run.messages["test_bloated_graph_fails"]
    assert run.messages["test_no_graph_fails"].startswith("MeasurementError: per_node=")
    assert "assert 1 == 2" in run.messages["test_own_failure_fails"]
    assert "BudgetExceeded" not in run.messages["test_own_failure_fails"]
    assert "= lowerbudget =" not in run.output


def test_scopes(suite):
    suite.write("class Noop(ExportPass): pass", name="other.py")
    suite.write("""
        import other
        mark = pytest.mark.max_calls

        class Outer(PassBase):
            def call(self, module):
                return Noop()(module)

        class Skipping(ExportPass):
            def call(self, module):
                return PassResult(module, False)

        def plain(module):
            return Scan().call(module) and PassResult(module.recompile() or module, False)

        @mark("retrace", 1, within=Double)
        def test_only_inside_passes(): lower(Noop, Double, Noop)

        @mark("retrace", 0, within=Outer)
        def test_nested_pass_fails(): lower(Outer)

        @mark("retrace", 0, within="Double")
        def test_subclass_and_direct_call_fails():
            type("Sub", (Double,), {})().call(chain(2))

        @mark("retrace", 0, within="Local")
        def test_local_class_fails():
            class Local(ExportPass): pass
            lower(Local)

        @mark("retrace", 0, within=Skipping)
        def test_entered_and_skipped_passes(): lower(Skipping, Noop)

        @mark("retrace", 9, within="Doubel")
        def test_never_entered_fails(): lower(Double)

        @mark("retrace", 9, within="Noop")
        def test_shared_name_fails(): lower(Noop, other.Noop)

        @mark("retrace", 1, within="other:Noop")
        def test_path_passes(): lower(Noop, other.Noop)

        @mark("is_param_node", per_node=1, within=Scan, each=True)
        def test_each_against_its_own_graph_passes(): lower(Scan, Double, Scan)

        @mark("is_param_node", 4, within=Scan, each=True)
        def test_each_fails(): lower(Scan, Double, Scan)

        @mark("recompile", 1, within="to_edge", at_least=1)
        def test_stage_passes(): lower(Noop, Noop)

        def test_blame_passes():
            with count_calls("retrace", "unchanged_retrace", "recompile") as calls:
                PassManager([plain, Outer(), other.Noop(), Double()])(to_edge(chain(3)))
            assert calls.by_pass("retrace") == {"Double": 1, "other:Noop": 1, "toy:Noop": 1}
            assert calls["unchanged_retrace"] == 2
            assert calls.by_pass("recompile") == {
                "(no pass)": 1, "to_edge": 1, "plain": 1,
                "Double": 1, "other:Noop": 1, "toy:Noop": 1,
            }
            assert calls.by_caller("retrace")["test_it:Outer.call"] == 1

        def test_survey_names_the_pass_passes(lowerbudget):
            class Pairs(PassBase):
                def call(self, module):
                    nodes = module.graph.nodes
                    return PassResult(module, [a for a in nodes for b in nodes])
            (finding,) = lowerbudget.survey(lambda n: lambda: lower(Noop, Pairs, Scan, n=n))
            assert finding.in_pass == "Pairs"
    """)
    run = suite.run()
    run.assert_as_named()
    assert "never entered" in run.messages["test_never_entered_fails"]
    assert "Did you mean 'Double'" in run.messages["test_never_entered_fails"]
    assert "other:Noop and toy:Noop both ran" in run.messages["test_shared_name_fails"]
    assert "8 times in one run of Scan" in run.messages["test_each_fails"]


def test_the_closest_marker_wins(suite):
    suite.write("""
        mark = pytest.mark.max_calls
        pytestmark = mark(retrace=0, is_param_node=0)

        def test_module_fails(): lower(Noop)

        @mark("retrace", None)
        def test_exempt_passes(): lower(Noop)

        @mark("retrace", None)
        def test_other_counter_still_holds_fails(): lower(Noop, Scan)

        @mark(is_param_node, 9)
        def test_one_copy_is_another_counter_fails(): lower(Scan)

        @mark("retrace", 5, within=Noop)
        def test_other_scope_still_holds_fails(): lower(Noop)

        @mark("retrace", 5)
        @mark("retrace", 1)
        def test_both_on_one_function_hold_fails(): lower(Noop, Noop)

        @mark("retrace", 1)
        @pytest.mark.parametrize("n", [1, pytest.param(2, marks=mark("retrace", 2))])
        def test_param_passes(n): lower(*[Noop] * n)

        @mark("retrace", 1, within=Noop)
        @mark("retrace", None)
        class TestBase:
            def test_class_passes(self): lower(Noop)

            @mark("retrace", 2, within="Noop")
            def test_function_passes(self): lower(Noop, Noop)

        @mark("retrace", 3, within=Noop)
        class TestDerived(TestBase):
            def test_derived_passes(self): lower(Noop, Noop, Noop)
    """)
    suite.run().assert_as_named()


@pytest.mark.parametrize(
    ("marker", "message"),
    [
        ('max_calls("retrase", 1)', "Did you mean 'retrace'"),
        ('max_calls("retrace")', "needs a counter and a limit"),
        ("max_calls", "needs a counter and a limit"),
        ("max_calls(is_param_node)", "write max_calls(is_param_node, 3)"),
        ('max_calls("retrace", -1)', "0 or more"),
        ('max_calls("retrace", 1, withn=Noop)', "Did you mean 'within'"),
        ('max_calls("toy:chian", 1)', "Did you mean 'chain'"),
        ('max_calls("run_decompositions", 1)', "can't be measured"),
        ('fastpasses("yes")', "takes nothing, True or False"),
    ],
)
def test_a_bad_marker_is_a_collection_error_even_under_xfail(suite, marker, message):
    suite.write(f"@pytest.mark.xfail\n@pytest.mark.{marker}\ndef test_it(): pass")
    run = suite.run()
    assert (run.code, set(run.outcomes.values())) == (pytest.ExitCode.INTERRUPTED, {"error"})
    assert message in run.output


def test_a_skipped_test_may_name_what_is_not_installed(suite):
    suite.write("""
        @pytest.mark.skipif(True, reason="no backend")
        @pytest.mark.max_calls("backend.utils:helper", 1)
        def test_it_skips(): pass

        @pytest.mark.skipif(False, reason="no backend")
        @pytest.mark.max_calls("backend.utils:helper", 1)
        def test_it_fails(): pass
    """)
    suite.run().assert_as_named()


def test_a_conftest_adds_counters_for_the_tests_below_it(suite):
    hook = """
        def pytest_lowerbudget_counters():
            return [Counter("chains", ["toy:chain"], work=lambda n: n, advice="Reuse the chain.")]
    """
    suite.write(hook, name="backend/conftest.py")
    tests = """
        @pytest.mark.max_calls("chains.work", 6)
        def test_work_fails(): chain(3), chain(4)

        @max_calls(chains=1)
        def test_decorator_passes(): chain(3)
    """
    suite.write(tests, name="backend/test_backend.py")
    suite.write("def test_elsewhere_fails():\n    with count_calls('chains'): pass")
    run = suite.run("--lowerbudget-json=report.json")
    run.assert_as_named()
    assert "Reuse the chain." in run.messages["test_work_fails"]
    tests = suite.json("report.json")["tests"]
    assert tests["backend/test_backend.py::test_decorator_passes"]["counts"]["chains.work"] == 3


@pytest.mark.parametrize(
    ("counter", "message"),
    [
        ("'retrace', ['toy:chain']", "two counters are named 'retrace'"),
        ("'chains', 'toy:chain'", "needs a list of functions"),
    ],
)
def test_a_bad_counter_is_a_collection_error(suite, counter, message):
    hook = f"def pytest_lowerbudget_counters(): return [Counter({counter})]"
    suite.write(hook, name="conftest.py")
    suite.write("@pytest.mark.max_calls('retrace', 1)\ndef test_it(): pass")
    run = suite.run()
    assert run.code == pytest.ExitCode.INTERRUPTED
    assert message in run.output


def test_off_enforces_nothing_and_says_so(suite):
    suite.write("""
        @pytest.mark.max_calls("retrace", 0)
        def test_it_passes():
            with max_calls("retrace", 0), count_calls("retrace") as calls:
                lower(Noop)
            assert calls["retrace"] == 1
            assert_scaling(lambda n: lambda: lower(Scan, n=n), is_param_node="O(1)")
    """)
    run = suite.run("--lowerbudget-off", "-o", "lowerbudget=true")
    run.assert_as_named()
    assert "turned off by --lowerbudget-off" in run.output


@pytest.mark.parametrize("flag", ["update", "tighten", "off"])
def test_no_committed_setting_opens_the_gate(suite, flag):
    suite.pytester.makeini(f"[pytest]\naddopts = --lowerbudget-{flag}")
    run = suite.run()
    assert run.code == pytest.ExitCode.USAGE_ERROR
    assert "command line only" in run.output


def test_the_summary_stays_short_and_tells_what_was_not_judged(suite):
    suite.write("""
        pytestmark = pytest.mark.max_calls("is_param_node", 5)

        @pytest.mark.parametrize("n", range(150))
        def test_many(n): lower(type(f"Pass{n}", (Noop,), {}))

        @pytest.mark.skip
        def test_skipped(): pass

        @pytest.mark.xfail
        def test_xfailed(): assert False
    """)
    run = suite.run("--lowerbudget", "-q")
    assert run.code == 0
    assert len(run.output.splitlines()) < 45
    assert "Budgets: 150 met, 0 broken, 2 not judged." in run.output
    assert "Budgets above zero that counted nothing" in run.output
    assert "nothing was gated" in run.output
    assert "some retrace on purpose" in run.output


def test_loading_the_plugin_imports_neither_torch_nor_the_engine(suite):
    source = """
        import sys
        def test_it_passes():
            assert not {"torch", "fastpasses", "pytest_lowerbudget._watching"} & set(sys.modules)
    """
    suite.write(source, prelude="")
    suite.run().assert_as_named()
    suite.write("import sys\ndef test_it_passes(): assert 'torch' not in sys.modules", prelude="")
    suite.run("--lowerbudget").assert_as_named()
