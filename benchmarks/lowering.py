"""Time real lowerings on stock and under fastpasses, and check that the bytes match.

Every run is a fresh process, forked from one that has imported the libraries and exported the
model, so each pays for its own first-use set-up. Stock and fast runs take turns. Entering and
leaving ``enabled()`` is timed; building the model, ``torch.export`` and calibration are not.
A language model's time is the whole of ``export_llama``, and its part in ``torch.export`` is shown.

A later lowering in one process gains less on XNNPACK, where stock has built its patterns by then.
The spread is the slowest run less the fastest, as a share of the median. Where it is over 30%,
trust only the first digit of the speed-up.
"""

from __future__ import annotations

import argparse
import gc
import json
import logging
import math
import platform
import statistics
import sys
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import torch

import fastpasses
from benchmarks import after_release, contributions, language_model, lowering_cases, models
from benchmarks.lowering_cases import FLOOR, GROUPS
from benchmarks.lowering_runs import (
    Run,
    Selection,
    in_fresh_process,
    in_turn,
    median,
    peak_mb,
    print_header,
    print_row,
)
from pytest_lowerbudget import workloads

QUICK = ["resnet18-xnnpack", "conformer-tosa", "resnet18-xnnpack-int8"]
STAGES = ["prepare", "convert", "lower", "emit", FLOOR]
WARM_UP = 5


def _spread(runs: Sequence[Run]) -> float:
    totals = [run.total for run in runs]
    return (max(totals) - min(totals)) / median(runs).total


def compare(cases: Sequence[str], repeats: int, once_over: float, output: Path | None) -> bool:
    """Print stock beside fast for each case; return whether all bytes matched."""
    print_header("case", "runs", "seconds", "speed-up", "spread", *STAGES, "peak MB", "bytes")
    speedups, memory, matched, everything = {}, [], [], {}
    for case in cases:
        rounds = 1 if case in GROUPS["long"] else repeats
        sides = in_fresh_process(in_turn, case, [None, {}], rounds, once_over)
        stock, fast = map(median, sides)
        speedups[case] = stock.total / fast.total
        memory.append(fast.peak_mb / stock.peak_mb)
        matched.append(len({run.digest for side in sides for run in side}) == 1)
        print_row(
            case,
            " / ".join(str(len(side)) for side in sides),
            f"{stock.total:.1f} / {fast.total:.1f}",
            f"{speedups[case]:.2f}x",
            " / ".join(f"{_spread(side):.0%}" for side in sides),
            *(
                f"{stock.seconds[s]:.1f} / {fast.seconds[s]:.1f}" if s in stock.seconds else ""
                for s in STAGES
            ),
            f"{stock.peak_mb:.0f} / {fast.peak_mb:.0f}",
            "same" if matched[-1] else "DIFFERENT",
        )
        if output is not None:
            everything[case] = {
                name: list(map(asdict, side))
                for name, side in zip(("stock", "fast"), sides, strict=True)
            }
            output.write_text(json.dumps(everything, indent=1) + "\n", encoding="utf-8")
    print(f"\nPairs are stock / fast. Peak memory is at most {max(memory):.2f} times stock.")
    for group, members in GROUPS.items():
        if gains := [speedups[case] for case in members if case in speedups]:
            print(
                f"{group}, {len(gains)} of {len(members)} cases: geometric mean "
                f"{statistics.geometric_mean(gains):.2f}x, least {min(gains):.2f}x"
            )
    return all(matched)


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
    known = list(dict.fromkeys([*GROUPS, *lowering_cases.CASES, *language_model.SHAPES]))
    parser.add_argument(
        "cases", nargs="*", metavar="case", help=f"{', '.join(known)} (default: all but long)"
    )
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
        help="instead, leave out each of these optimizations in turn (default: all), and count "
        "the steps; with --repeats, the seconds",
    )
    parser.add_argument(
        "--after-release",
        action="store_true",
        help="instead, show the gain that would be left if this stack had not been tested",
    )
    parser.add_argument("--qualify", action="store_true", help="and the gain after qualifying it")
    options = parser.parse_args()
    if options.qualify and not options.after_release:
        parser.error("--qualify goes with --after-release")
    if unknown := set(options.cases) - set(known):
        parser.error(f"no case {min(unknown)!r}; there are {', '.join(known)}")
    if options.repeats is not None and options.repeats < 1:
        parser.error("--repeats must be at least 1")
    if options.growth is not None and options.growth <= WARM_UP:
        parser.error(f"--growth must be more than the {WARM_UP} lowerings that warm up")
    named = options.cases or (QUICK if options.quick else [g for g in GROUPS if g != "long"])
    cases = [case for name in named for case in GROUPS.get(name, [name])]
    repeats = options.repeats or (1 if options.quick else 3)
    set_up()
    if options.growth is not None:
        matched = growth(options.growth)
    elif options.after_release:
        matched = after_release.report(cases, repeats, options.qualify)
    elif options.contributions is None:
        matched = compare(cases, repeats, options.once_over, options.json)
    else:
        names = options.contributions or list(fastpasses.status())
        matched = contributions.report(cases, names, options.repeats)
    if not matched:
        sys.exit("The .pte bytes differ between runs.")


if __name__ == "__main__":
    main()
