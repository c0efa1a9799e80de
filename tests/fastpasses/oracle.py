"""The package's oracle, as an assertion."""

from contextlib import contextmanager
from unittest import mock

from torch._logging._internal import trace_log

import fastpasses
from fastpasses._engine.switch import import_triggers
from fastpasses._verify import oracle, trials

EVERYTHING = ("replay", "lazy_code", "fake_results", "graph_building")
"""With all optimizations on, these at least must do their work."""
WITHOUT_PATCHES = ("garbage_collection", "arm_stack_traces")


def assert_same(run, *names, raises=None, steps_aside=False):
    """Check that `run()` comes to the same on stock and with these optimizations, or with all.

    Each must do its work, or with `steps_aside` leave a call to stock. An error is a failure, even
    on both sides, unless it holds the text `raises`. Returns the side that had them on.
    """
    with fastpasses.enabled(only=[]), no_trace_log():
        assert import_triggers() == {}
        trials.warm_up()
        selection = names or fastpasses.status()
        stock, fast = oracle.sides(run, [], selection, switch=oracle.where_vouched_for)
    for side in (stock, fast):
        assert not side.error if raises is None else raises in side.error, side.error or "no error"
    differences = [stock.diff(fast, name) for name in stock.differences(fast)]
    assert not differences, "\n".join(differences[:3])
    assert [str(fast.states[name]) for name in selection if fast.states[name].state == "off"] == []
    counts = fast.fall_backs if steps_aside else fast.served
    on = [name for name in names or EVERYTHING if fast.states[name].state == "on"]
    idle = [name for name in on if not counts[name] and name not in WITHOUT_PATCHES]
    assert not idle, f"{idle} never {'stepped aside' if steps_aside else 'did its work'}"
    return fast


@contextmanager
def only(*names):
    """Enable these optimizations, and fail if one of them stays off."""
    with fastpasses.enabled(only=names):
        yield
        assert [str(s) for s in map(fastpasses.status().get, names) if s.state == "off"] == []


def no_trace_log():
    """Torch renders every graph for its trace log once that has a handler, which pytest adds."""
    return mock.patch.object(trace_log, "handlers", [])
