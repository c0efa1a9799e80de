"""max_calls and assert_no_worse, on plain Python functions."""

import asyncio
import threading

import pytest

from pytest_lowerbudget import (
    BudgetExceeded,
    MeasurementError,
    assert_no_worse,
    count_calls,
    max_calls,
)


def step():
    pass


def other():
    pass


def steps(count):
    for _ in range(count):
        step()


def test_the_limit_itself_passes_and_one_more_fails_after_the_block():
    with max_calls(step, 3):
        steps(3)
    finished = []
    with pytest.raises(BudgetExceeded) as caught, max_calls(step, 3):
        steps(4)
        finished.append(True)
    assert finished
    assert isinstance(caught.value, AssertionError)
    assert str(caught.value).splitlines() == [
        f"{__name__}:step was called 4 times; the budget is 3",
        "  4  outside any pass",
        f"     from test_functions.py:{steps.__code__.co_firstlineno + 2} steps",
        "  Move the call out of its loop, or raise the budget.",
    ]


def test_an_exception_passes_through_a_budget_that_is_met():
    with pytest.raises(KeyError), max_calls(step, 1):
        step()
        raise KeyError


def test_a_decorator_judges_each_call():
    @max_calls(step, 2)
    def run(count):
        steps(count)
        return count

    @max_calls(step, 2)
    async def wait(count):
        await asyncio.sleep(0)
        steps(count)

    assert (run(2), run(2), asyncio.run(wait(2))) == (2, 2, None)
    with pytest.raises(BudgetExceeded):
        run(3)
    with pytest.raises(BudgetExceeded):
        asyncio.run(wait(3))


def test_a_decorator_refuses_what_it_would_not_measure():
    @max_calls(step, 0)
    def generator():
        yield step()

    with pytest.raises(MeasurementError, match="before doing its work"):
        generator()
    with pytest.raises(MeasurementError, match="not the class"):
        max_calls(step, 0)(type("Tests", (), {}))


@pytest.mark.parametrize(("per_node", "plus", "limit"), [(2, 10, 30), (0.7, 0, 7), (0.25, 1, 3)])
def test_a_limit_per_node(per_node, plus, limit):
    budget = max_calls(step, per_node=per_node, plus=plus, nodes=10)
    with budget:
        steps(limit)
    with pytest.raises(BudgetExceeded, match=rf"is {limit} = .*\(10 nodes as declared\)"), budget:
        steps(limit + 1)


def test_a_limit_per_node_with_no_graph_is_an_error():
    with pytest.raises(MeasurementError, match="needs a graph"), max_calls(step, per_node=1):
        pass


def test_at_least():
    with pytest.raises(BudgetExceeded, match="at least 2"), max_calls(step, 3, at_least=2):
        step()


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((), {}, "needs a counter and a limit"),
        ((step,), {}, r"write max_calls\(step, 3\)"),
        ((step,), {"most": 3}, "most= is not its limit"),
        ((step,), {"limit": -3}, "0 or more, not -3"),
        ((step,), {"at_least": 1}, "needs a counter and a limit"),
        ((step, -1), {}, "0 or more, not -1"),
        ((step, "3"), {}, "whole number"),
        ((step, 1.5), {}, "whole number"),
        ((step, True), {}, "whole number"),
        ((step, 1, 2), {}, "one counter and its limit"),
        ((step, 1), {"per_node": 1}, "no other limit"),
        ((), {"retrace": 1, "recompile": 1, "per_node": 1}, "takes one counter"),
        ((step,), {"per_node": -1}, "per_node= must be"),
        ((step,), {"per_node": float("nan")}, "per_node= must be"),
        ((step,), {"per_node": 1, "nodes": "big"}, "a size is a graph"),
        ((step, 1), {"plus": 1}, "needs per_node="),
        ((step, 1), {"at_least": 2}, "above the limit"),
        ((step, 1), {"each": True}, "needs within="),
        ((step, 1), {"eahc": True}, "Did you mean 'each'"),
        ((step, 1), {"withn": steps}, "Did you mean 'within'"),
        ((step, 1), {"colour": 1}, "no counter named 'colour'"),
        ((step, 1), {"within": 3}, "within= takes a class"),
        ((step, 1), {"within": "two words"}, "neither a name"),
        ((step, 1), {"within": "json:Nothing"}, "there is no 'Nothing'"),
    ],
)
def test_bad_arguments_are_errors(arguments, keywords, message):
    with pytest.raises(MeasurementError, match=message), max_calls(*arguments, **keywords):
        pytest.fail("the block must not run")


class Base:
    def run(self, count):
        steps(count)


class Tool(Base):
    def __init__(self):
        step()

    @staticmethod
    def static():
        step()


@pytest.mark.parametrize("scope", [steps, "steps", f"{__name__}:steps"])
def test_within_a_function(scope):
    with count_calls(step, within=scope) as calls:
        step(), steps(2), steps(3)
    assert calls[step] == 5


@pytest.mark.parametrize("scope", [Tool, "Tool", f"{__name__}:Tool"])
def test_within_a_class_covers_its_methods_and_later_subclasses(scope):
    with count_calls(step, within=scope) as calls:

        class Later(Tool):
            def extra(self):
                steps(100)

        Base().run(1000), Tool().run(10), Tool.static(), Later().extra()
    assert calls[step] == 111
    assert "__init_subclass__" not in vars(Tool)


def test_within_a_class_passes_on_no_code_that_is_not_its_own():
    class Lazy(Tool):
        def produce(self):
            yield step()

    with pytest.raises(MeasurementError, match="never entered"), max_calls(step, 5, within=Lazy):
        Tool.static()
    with pytest.raises(MeasurementError, match="generator"), max_calls(step, 0, within=Lazy):
        Lazy().run(0), list(Lazy().produce())


def test_within_covers_a_helper_thread():
    def scope():
        thread = threading.Thread(target=steps, args=(3,))
        thread.start()
        thread.join()

    with count_calls(step, within=scope) as calls:
        scope()
    assert calls[step] == 3


def test_a_scope_that_never_ran_is_an_error():
    with pytest.raises(MeasurementError, match="Tool was never entered"):  # noqa: SIM117
        with max_calls(step, 5, within=Tool):
            Tool(), Base().run(1)


def test_each_judges_every_run_by_itself():
    with max_calls(step, 3, within=steps, each=True):
        steps(3), steps(3)
    with pytest.raises(BudgetExceeded, match="4 times in one run of steps"):  # noqa: SIM117
        with max_calls(step, 3, within=steps, each=True):
            steps(1), steps(4), steps(2)


def test_no_worse_than_another_build():
    def taking(count):
        return lambda: lambda: steps(count)

    assert_no_worse(taking(3), step, other, than=taking(3))
    assert_no_worse(taking(0), step, than=taking(3))
    with pytest.raises(BudgetExceeded, match=r"4 times; in the reference it is 3\n  \+1  outside"):
        assert_no_worse(taking(4), step, than=taking(3))
    with pytest.raises(MeasurementError, match="nothing was counted on either side"):
        assert_no_worse(taking(4), other, than=taking(3))
    with pytest.raises(MeasurementError, match="needs a counter"):
        assert_no_worse(taking(4), than=taking(3))
