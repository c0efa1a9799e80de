"""Plant each fault in a copy of fastpasses, and run tests on that until one fails.

A fault in a key meets test_keys first, and any other its optimization's trials. At the end, each
test that caught one must pass with no fault.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest
from executorch.exir import lowered_backend_module

from tools.planted_faults import ROOT, Fault, faults
from tools.planted_faults.edits import TESTS
from tools.planted_faults.runs import OUT_OF_TIME, Runs, warm_up


def _files(fault: Fault) -> list[str]:
    others = [name for name in TESTS.get(fault.optimization, "").split() if "." not in name]
    names = ["keys", "trials", *others] if fault.is_in_a_key else ["trials", *others, "keys"]
    return [f"tests/fastpasses/test_{name}.py" for name in names]


def _likeliest_first(
    fault: Fault, caught: dict[str, str], items: list[pytest.Item]
) -> list[pytest.Item]:
    """Of the trials, only its optimization's count. First go those that caught a neighbour."""
    own = {fault.optimization, *TESTS.get(fault.optimization, "").split()}
    proven = [test for title, test in caught.items() if title.startswith(f"{fault.path.stem}:")]

    def is_relevant(item: pytest.Item) -> bool:
        labels = item.name.partition("[")[2].rstrip("]").split("-")
        return item.path.stem != "test_trials" or not own.isdisjoint(labels)

    def rank(item: pytest.Item) -> tuple[bool, int, bool]:
        is_first = fault.is_in_a_key and item.path.stem == "test_keys"
        return not is_first, -proven.count(item.nodeid), fault.optimization not in item.name

    return sorted(filter(is_relevant, items), key=rank)


class Hunt:
    """What has been found out so far. It is kept in the log, if there is one."""

    def __init__(self, runs: Runs, log: Path | None) -> None:
        self._runs, self._log = runs, log
        earlier = json.loads(log.read_bytes()) if log and log.exists() else {}
        self.caught: dict[str, str] = earlier.get("caught", {})
        """By fault, the test that failed."""
        self._sound: set[str] = set(earlier.get("sound", ()))
        """The tests that have passed with no fault."""

    def plant(self, chosen: list[Fault], jobs: int) -> None:
        for fault in [fault for fault in chosen if str(fault) not in self.caught]:
            if len(self._runs) == jobs:
                self._report_next()
            self._runs.start(fault, _files(fault), partial(_likeliest_first, fault, self.caught))
        while self._runs:
            self._report_next()

    def _report_next(self) -> None:
        fault, ending = self._runs.wait()
        if ending.failed:
            self.caught[str(fault)] = ending.failed[0]
            self._save()
            verdict = f"caught: {fault}, by {ending.failed[0].partition('::')[2]}"
        elif ending.code == 0:
            verdict = f"SURVIVED: {fault}"
        elif ending.code == OUT_OF_TIME:
            verdict = f"NOT CAUGHT IN TIME: {fault}"
        else:
            verdict = f"NOT RUN: {fault}\n{ending.output}"
        print(f"{verdict} ({ending.seconds:.0f} s)", flush=True)

    def confirm(self, chosen: list[Fault]) -> None:
        """Take back each catch by a test that is not seen to pass with no fault."""
        tests = {self.caught[str(fault)] for fault in chosen if str(fault) in self.caught}
        tests -= self._sound
        if not tests:
            return
        self._runs.start(None, sorted(tests), list)
        _, ending = self._runs.wait()
        verdict = f"DON'T all pass:\n{ending.output}" if ending.code else "pass."
        print(f"With no fault, the {len(tests)} tests that caught them {verdict}")
        if ending.code in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            self._sound |= tests - set(ending.failed)
        unsound = tests - self._sound
        self.caught = {fault: test for fault, test in self.caught.items() if test not in unsound}
        self._save()

    def _save(self) -> None:
        if self._log:
            content = {"caught": self.caught, "sound": sorted(self._sound)}
            self._log.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.planted_faults", description=__doc__)
    parser.add_argument("names", nargs="*", help="optimizations; default: all")
    parser.add_argument(
        "--matching", nargs="+", default=[""], metavar="TEXT", help="only faults that have one"
    )
    parser.add_argument(
        "--log", type=Path, metavar="FILE", help="note each catch here, and skip those it has"
    )
    parser.add_argument(
        "--seconds",
        type=float,
        default=math.inf,
        help="of CPU time, after which a fault gets no more tests",
    )
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    index = json.loads((ROOT / "fastpasses/_engine/tested/index.json").read_bytes())
    if unknown := set(options.names) - index.keys():
        parser.error(f"there is no optimization {min(unknown)!r}")
    is_older = not hasattr(lowered_backend_module, "_stable_topological_sort_in_place")
    chosen = []
    for fault in faults():
        is_named = not options.names or fault.optimization in options.names
        if is_named and any(text in str(fault) for text in options.matching):
            if fault.is_before_1_6 in (None, is_older):
                chosen.append(fault)
            else:
                print(f"for another stack: {fault}", flush=True)
    if not chosen or options.jobs < 1:
        parser.error("that leaves nothing to run")
    warm_up([entry["trigger"] for entry in index.values()])
    with ExitStack() as stack:
        runs = Runs(Path(stack.enter_context(tempfile.TemporaryDirectory())), options.seconds)
        stack.callback(runs.stop)
        hunt = Hunt(runs, options.log)
        hunt.plant(chosen, options.jobs)
        hunt.confirm(chosen)
    left = [fault for fault in chosen if str(fault) not in hunt.caught]
    print(
        f"{len(chosen)} faults: {len(left)} NOT caught"
        if left
        else f"{len(chosen)} faults: all caught",
        *left,
        sep="\n",
    )
    return 1 if left else 0


if __name__ == "__main__":
    raise SystemExit(main())
