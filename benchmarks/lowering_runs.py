"""Running one case of the lowering benchmark in a process of its own."""

from __future__ import annotations

import gc
import hashlib
import multiprocessing
import resource
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import fastpasses
from benchmarks import lowering_cases
from benchmarks.lowering_cases import FLOOR

_T = TypeVar("_T")
Selection = dict[str, list[str]] | None
"""The arguments of ``enabled()``, or None for stock."""


@dataclass(frozen=True)
class Run:
    """One process's lowering of one case."""

    seconds: dict[str, float]
    peak_mb: float
    digest: str

    @property
    def total(self) -> float:
        return sum(seconds for stage, seconds in self.seconds.items() if stage != FLOOR)


def in_fresh_process(function: Callable[..., _T], *args: Any) -> _T:
    """Call ``function`` in a fork, which inherits the arguments, and return its result."""
    context = multiprocessing.get_context("fork")
    results, writer = context.Pipe(duplex=False)
    process = context.Process(target=lambda: writer.send(function(*args)))
    process.start()
    writer.close()
    try:
        return results.recv()
    except EOFError:
        sys.exit("A run failed.")
    finally:
        process.join()


def peak_mb() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 2**10)


def measure(case: str, program: Any, selection: Selection) -> Run:
    seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def stage(name: str) -> Iterator[None]:
        start = time.perf_counter()
        with (
            nullcontext() if selection is None or name == FLOOR else fastpasses.enabled(**selection)
        ):
            yield
        seconds[name] += time.perf_counter() - start

    gc.collect()  # Touches every object, so that the fork's page copying is not timed.
    pte = lowering_cases.lower(case, program, stage)
    return Run(dict(seconds), peak_mb(), hashlib.sha256(pte).hexdigest())


def median(runs: Sequence[Run]) -> Run:
    return sorted(runs, key=lambda run: run.total)[len(runs) // 2]


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells: str) -> None:
    print_row(*cells)
    print("|" + "---|" * len(cells))


def in_turn(
    case: str, sides: Sequence[Selection], repeats: int, once_over: float
) -> list[list[Run]]:
    """Run each side in turn, in several rounds, and return each side's runs."""
    program = lowering_cases.export(case)
    runs: list[list[Run]] = [[] for _ in sides]
    for _ in range(repeats):
        for selection, side in zip(sides, runs, strict=True):
            if not (side and side[0].total > once_over):
                side.append(in_fresh_process(measure, case, program, selection))
    return runs
