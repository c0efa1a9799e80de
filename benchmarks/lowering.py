"""Time real lowerings on stock and under fastpasses, and check that the bytes match.

Every run is a fresh process, forked from one that has imported the libraries and exported the
model, so each pays for its own first-use set-up. Stock and fast runs take turns. Entering and
leaving ``enabled()`` is timed; building the model, ``torch.export`` and calibration are not.
"""

from __future__ import annotations

import argparse
import gc
import hashlib
import json
import logging
import math
import multiprocessing
import platform
import resource
import statistics
import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import torch

import fastpasses
from benchmarks import lowering_cases, models
from pytest_lowerbudget import count_calls, workloads

_T = TypeVar("_T")
Selection = dict[str, list[str]] | None
"""The arguments of ``enabled()``, or None for stock."""

QUICK = ["resnet18-xnnpack", "conformer-tosa", "resnet18-xnnpack-int8"]
STAGES = ["prepare", "convert", "lower", "emit"]
WARM_UP = 5
COUNTERS = ["retrace", "recompile", "run_decompositions", "signature_scan"]


@dataclass(frozen=True)
class Run:
    """One process's lowering of one case."""

    seconds: dict[str, float]
    peak_mb: float
    counts: dict[str, int]
    digest: str

    @property
    def total(self) -> float:
        return sum(self.seconds.values())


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
    seconds: dict[str, float] = {}
    counts: Counter[str] = Counter()

    @contextmanager
    def stage(name: str) -> Iterator[None]:
        with count_calls(*COUNTERS) as calls:
            start = time.perf_counter()
            with ExitStack() as stack:
                if selection is not None:
                    stack.enter_context(fastpasses.enabled(**selection))
                yield
            seconds[name] = time.perf_counter() - start
        counts.update({counter: calls[counter] for counter in COUNTERS})

    gc.collect()  # Touches every object, so that the fork's page copying is not timed.
    pte = lowering_cases.lower(case, program, stage)
    return Run(seconds, peak_mb(), dict(counts), hashlib.sha256(pte).hexdigest())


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


def compare(cases: Sequence[str], repeats: int, once_over: float, output: Path | None) -> bool:
    """Print stock beside fast for each case; return whether all bytes matched."""
    print_header(
        "case", "runs", "stock s", "fast s", "speed-up", *STAGES, "peak MB", *COUNTERS, "bytes"
    )
    speedups, memory, matched, everything = [], [], [], {}
    for case in cases:
        sides = in_fresh_process(in_turn, case, [None, {}], repeats, once_over)
        stock, fast = map(median, sides)
        speedups.append(stock.total / fast.total)
        memory.append(fast.peak_mb / stock.peak_mb)
        matched.append(len({run.digest for side in sides for run in side}) == 1)
        print_row(
            case,
            " / ".join(str(len(side)) for side in sides),
            f"{stock.total:.1f}",
            f"{fast.total:.1f}",
            f"{speedups[-1]:.2f}x",
            *(
                f"{stock.seconds[s]:.2f} / {fast.seconds[s]:.2f}" if s in stock.seconds else ""
                for s in STAGES
            ),
            f"{stock.peak_mb:.0f} / {fast.peak_mb:.0f}",
            *(f"{stock.counts[counter]} / {fast.counts[counter]}" for counter in COUNTERS),
            "same" if matched[-1] else "DIFFERENT",
        )
        if output is not None:
            everything[case] = {
                name: list(map(asdict, side))
                for name, side in zip(("stock", "fast"), sides, strict=True)
            }
            output.write_text(json.dumps(everything, indent=1) + "\n", encoding="utf-8")
    print(
        f"\nPairs are stock / fast. Geometric mean {statistics.geometric_mean(speedups):.2f}x, "
        f"least {min(speedups):.2f}x; peak memory at most {max(memory):.2f} times stock."
    )
    return all(matched)


def contributions(cases: Sequence[str], repeats: int, names: Sequence[str]) -> bool:
    """Print the seconds that leaving out each optimization adds; return whether bytes matched."""
    sides: list[Selection] = [{}, *({"skip": [name]} for name in names)]
    by_case = [in_fresh_process(in_turn, case, sides, repeats, math.inf) for case in cases]
    seconds = [[median(side).total for side in runs] for runs in by_case]
    print_header("left out", *cases)
    print_row("nothing", *(f"{totals[0]:.2f} s" for totals in seconds))
    for index, name in enumerate(names, 1):
        print_row(name, *(f"{totals[index] - totals[0]:+.2f}" for totals in seconds))
    return all(len({run.digest for side in runs for run in side}) == 1 for runs in by_case)


def grow(lowerings: int, selection: Selection) -> tuple[float, int, set[bytes]]:
    """Return the MB and the objects that are added after the warm-up, all in one block."""
    program, results, marks = workloads.parameters(2), set(), []
    with nullcontext() if selection is None else fastpasses.enabled(**selection):
        for done in range(1, lowerings + 1):
            results.add(lowering_cases.lower("small-xnnpack", program, lambda _: nullcontext()))
            if done in (WARM_UP, lowerings):
                gc.collect()
                marks.append((peak_mb(), len(gc.get_objects())))
    return marks[1][0] - marks[0][0], marks[1][1] - marks[0][1], results


def growth(lowerings: int) -> bool:
    """Print how memory grows over many lowerings; return whether all bytes matched."""
    print_header(f"lowerings {WARM_UP} to {lowerings}", "peak MB", "live objects")
    results: set[bytes] = set()
    sides: dict[str, Selection] = {"stock": None, "fast": {}}
    for name, selection in sides.items():
        megabytes, objects, ptes = in_fresh_process(grow, lowerings, selection)
        print_row(name, f"{megabytes:+.1f}", f"{objects:+}")
        results |= ptes
    return len(results) == 1


def set_up() -> None:
    """Import all that a run would, quieten the libraries, and say what is being measured."""
    torch.set_num_threads(1)  # A thread pool doesn't survive a fork.
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    models.import_all()
    with fastpasses.enabled():
        off = [str(state) for state in fastpasses.status().values() if "tested" in state.reason]
    packages = ", ".join(f"{name} {version(name)}" for name in ("torch", "executorch", "torchao"))
    print(f"Python {platform.python_version()}, {packages}", *off, "", sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="case", help=", ".join(lowering_cases.CASES))
    parser.add_argument("--quick", action="store_true", help="one repeat of three small cases")
    parser.add_argument("--repeats", type=int, help="runs per side, of which the median counts")
    parser.add_argument(
        "--once-over",
        type=float,
        default=math.inf,
        metavar="seconds",
        help="don't repeat a run that took longer than this",
    )
    parser.add_argument(
        "--growth",
        type=int,
        metavar="n",
        help="instead, lower a small model n times in one process and report its memory",
    )
    parser.add_argument("--json", type=Path, help="write every run's figures here")
    parser.add_argument(
        "--contributions",
        nargs="*",
        metavar="name",
        choices=list(fastpasses.status()),
        help="instead, leave out each of these optimizations in turn (default: all)",
    )
    options = parser.parse_args()
    if unknown := set(options.cases) - set(lowering_cases.CASES):
        parser.error(f"no case {min(unknown)!r}; there are {', '.join(lowering_cases.CASES)}")
    if options.repeats is not None and options.repeats < 1:
        parser.error("--repeats must be at least 1")
    if options.growth is not None and options.growth <= WARM_UP:
        parser.error(f"--growth must be more than the {WARM_UP} lowerings that warm up")
    cases = options.cases or (QUICK if options.quick else lowering_cases.CASES)
    repeats = options.repeats or (1 if options.quick else 3)
    set_up()
    if options.growth is not None:
        matched = growth(options.growth)
    elif options.contributions is None:
        matched = compare(cases, repeats, options.once_over, options.json)
    else:
        matched = contributions(cases, repeats, options.contributions or list(fastpasses.status()))
    if not matched:
        sys.exit("The .pte bytes differ between runs.")


if __name__ == "__main__":
    main()
