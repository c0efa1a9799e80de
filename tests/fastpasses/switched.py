"""Running the same code on stock and with some optimizations, to compare what comes out."""

from contextlib import contextmanager
from itertools import zip_longest

import fastpasses


@contextmanager
def only(*names):
    """Enable these optimizations, and fail if one of them stays off."""
    with fastpasses.enabled(only=names):
        yield
        assert [str(s) for s in map(fastpasses.status().get, names) if s.state == "off"] == []


def outcome(run):
    """Return what ``run()`` returns, or the type and text of what it raises."""
    try:
        return run()
    except Exception as error:
        return type(error), str(error)


def same_as_stock(run, *names):
    """Return the outcome of ``run()``, which must be the same with the optimizations."""
    expected = outcome(run)
    with only(*names):
        found = outcome(run)
    if found != expected:
        raise AssertionError(_first_difference(repr(expected), repr(found)))
    return expected


def _first_difference(stock, fast):
    at = next((i for i, (a, b) in enumerate(zip_longest(stock, fast)) if a != b), 0)
    start = max(0, at - 100)
    return f"\nstock: {stock[start : start + 250]}\nfast:  {fast[start : start + 250]}"


def wiring(graph):
    """Describe each node in order, with its users in order."""
    return [(node.format_node(), [user.name for user in node.users]) for node in graph.nodes]
