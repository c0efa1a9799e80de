"""The gain that is left on a release that fastpasses has not been tested on.

The installed stack stands for that release: in a fork, its table and all later ones are taken
away. The optimizations that stay on there are then timed with ``only=``.
"""

from __future__ import annotations

import math
import os
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

import fastpasses
from benchmarks.lowering_runs import (
    Selection,
    in_fresh_process,
    in_turn,
    median,
    print_header,
    print_row,
)
from fastpasses._engine import qualified, records
from fastpasses._engine.switch import import_triggers
from tools.upstream import stack_name


def _on() -> list[str]:
    import_triggers()
    with fastpasses.enabled():
        return [name for name, each in fastpasses.status().items() if each.state == "on"]


def _on_without_the_table(file: Path, qualifies: bool) -> list[str]:
    """It changes what the process knows, so call it in a fork."""
    stacks = records.stacks()
    while stack_name(sys.path) in stacks:
        stacks.popitem()
    qualified.write(file, [])
    os.environ[qualified.VARIABLE] = str(file)
    if qualifies:
        from fastpasses._verify.qualify import qualify

        _judge_again()
        with redirect_stdout(sys.stderr):
            qualify(file, [])
    _judge_again()
    return _on()


def _judge_again() -> None:
    records.records.cache_clear()
    qualified.in_force.cache_clear()


def report(cases: Sequence[str], repeats: int, qualifies: bool) -> bool:
    """Print what stays on, and each case's speed-ups; return whether all bytes matched."""
    everything = in_fresh_process(_on)
    sides: dict[str, Selection] = {"stock": None, "tested": {}}
    for title in ["untested", "qualified"] if qualifies else ["untested"]:
        start = time.perf_counter()
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, qualified.NAME)
            names = in_fresh_process(_on_without_the_table, file, title == "qualified")
        sides[title] = {"only": names}
        seconds = time.perf_counter() - start
        print(f"{title}: {len(names)} of {len(everything)} stay on (found in {seconds:.0f} s)")
        print(f"  on: {', '.join(names) or 'none'}")
        print(f"  off: {', '.join(name for name in everything if name not in names) or 'none'}\n")
    print_header("case", *sides, "bytes")
    matched = []
    for case in cases:
        runs = in_fresh_process(in_turn, case, list(sides.values()), repeats, math.inf)
        stock, *others = (median(side).total for side in runs)
        matched.append(len({run.digest for side in runs for run in side}) == 1)
        gains = (f"{each:.1f} s, {stock / each:.2f}x" for each in others)
        print_row(case, f"{stock:.1f} s", *gains, "same" if matched[-1] else "DIFFERENT")
    return all(matched)
