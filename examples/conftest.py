"""A backend's own named counter, used by test_own_counter.py."""

from pytest_lowerbudget import Counter


def pytest_lowerbudget_counters():
    return [
        Counter(
            "lint",
            ["torch.fx.graph:Graph.lint"],
            work=lambda graph: len(graph.nodes),
            advice="Each call checks the whole graph. Lint once, after the last edit.",
        )
    ]
