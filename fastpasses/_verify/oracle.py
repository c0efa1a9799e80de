"""The one differential oracle, of ``--qualify`` and of the tests.

Each side runs once, in a fork of this process. So both start from the same state, what happens on
first use is compared too, and a difference is never explained away by trying again. Where a
fork is unsafe or missing, as on macOS and Windows, both start from a new Python instead.
"""

from __future__ import annotations

import difflib
import gc
import hashlib
import logging
import os
import pprint
import random
import sys
import traceback
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from logging.handlers import BufferingHandler
from multiprocessing import get_context
from multiprocessing.connection import Connection
from typing import TypeVar

import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from fastpasses._engine import notices
from fastpasses._engine.status import Status
from fastpasses._engine.switch import enabled, status
from fastpasses._verify import description, outcome
from fastpasses._verify.outcome import Description, Parts

_T = TypeVar("_T")
Switch = Callable[[Collection[str]], AbstractContextManager[None]]

_FORKS = hasattr(os, "fork") and sys.platform != "darwin"


@dataclass
class Side(Description):
    """One run, in a process of its own."""

    error: str = ""
    """The traceback, if it raised."""
    value: object = None
    """What it returned, if that is plain data."""
    states: dict[str, Status] = field(default_factory=dict)
    """As they were at the end of the block."""
    served: dict[str, int] = field(default_factory=dict)
    fall_backs: dict[str, int] = field(default_factory=dict)

    def diff(self, fast: Side, name: str) -> str:
        sides = [pprint.pformat(s.parts.get(name), width=200).splitlines() for s in (self, fast)]
        lines = difflib.unified_diff(sides[0], sides[1], "stock", "fast", n=2, lineterm="")
        return "\n".join([f"{name} differs", *(line[:400] for line in list(lines)[:30])])


def where_vouched_for(names: Collection[str]) -> AbstractContextManager[None]:
    return enabled(only=names)


def sides(
    run: Callable[[], _T],
    *selections: Collection[str],
    switch: Switch,
    parts_of: Callable[[_T], Parts] = description.parts_of,
    prepare: Callable[[], object] | None = None,
) -> list[Side]:
    """Run it under each selection of optimizations at once. An empty one is stock.

    ``prepare`` brings a new Python to the state that a fork would have inherited.
    """
    context = get_context("fork") if _FORKS else get_context("spawn")
    if _FORKS:
        prepare = None
    elif not os.environ.get("PYTHONHASHSEED", "").isdigit():  # Both must order their sets alike.
        os.environ["PYTHONHASHSEED"] = "0"
    children = []
    for names in selections:
        ours, theirs = context.Pipe(duplex=False)
        arguments = run, names, switch, parts_of, prepare, theirs
        process = context.Process(target=_report, args=arguments, daemon=True)
        process.start()
        theirs.close()
        children.append((process, ours))
    results = []
    for process, pipe in children:
        with pipe:
            try:
                results.append(pipe.recv())
            except EOFError:
                process.join()
                death = f"the process ended with exit code {process.exitcode}"
                results.append(Side({"the error": death}, death))
        process.join()
    return results


def _report(
    run: Callable[[], _T],
    names: Collection[str],
    switch: Switch,
    parts_of: Callable[[_T], Parts],
    prepare: Callable[[], object] | None,
    to: Connection,
) -> None:
    if prepare is not None:
        prepare()
    gc.freeze()  # A collection would otherwise copy each of the parent's pages.
    torch.set_num_threads(1)  # A pool of threads does not survive a fork.
    torch.manual_seed(0)
    random.seed(0)
    FakeTensorMode.cache_clear()
    log, side, before = BufferingHandler(capacity=1_000), Side({}), status()
    notices.LOG.handlers, notices.LOG.propagate = [log], False
    notices.LOG.setLevel(logging.WARNING)

    def switched() -> _T:
        with switch(names):
            try:
                result = run()
            finally:
                side.states = status()
        side.value = result if description.is_plain(result) else None
        return result

    with enabled(only=[]):
        ended = outcome.run(switched, parts_of)
    generators = bytes(torch.get_rng_state().tolist()) + repr(random.getstate()).encode()
    side.parts = ended.parts | {
        "the random numbers that follow": hashlib.sha256(generators).hexdigest()[:16],
        "the failures that it hid": [log.format(r) for r in log.buffer if r.exc_info],
    }
    side.error = "".join(traceback.format_exception(ended.error)) if ended.error else ""
    for name, after in side.states.items():
        side.served[name] = after.served - before[name].served
        side.fall_backs[name] = after.fall_backs - before[name].fall_backs
    to.send(side)
