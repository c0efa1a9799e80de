"""What counting costs: ``python -m benchmarks.overhead``.

Times one real lowering unwatched, under every named counter, under cProfile and under mock spies,
in turn. Then times pytest's start with and without the plugin.
"""

from __future__ import annotations

import argparse
import cProfile
import gc
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from unittest import mock

from benchmarks import lowering_cases
from pytest_lowerbudget import count_calls
from pytest_lowerbudget._catalogue.counters import BUILT_IN
from pytest_lowerbudget._watching import hooks, monitoring, rewriting, sites, targets


@contextmanager
def spies() -> Iterator[None]:
    """Spy on the counters' functions by name, which misses those that were imported earlier."""
    paths = {path for counter in BUILT_IN for path in counter.targets if isinstance(path, str)}
    with ExitStack() as stack:
        for path in sorted(path for path in paths if path.partition(":")[0] in sys.modules):
            real = targets.look_up(path)
            function = real.fget if isinstance(real, property) else real
            spy = mock.create_autospec(
                getattr(function, "__wrapped__", function), side_effect=function
            )
            new = property(spy) if isinstance(real, property) else spy
            stack.enter_context(mock.patch(path.replace(":", "."), new))
        yield


WATCHERS: dict[str, Callable[[], AbstractContextManager[object]]] = {
    "unwatched": nullcontext,
    "every counter": count_calls,
    "mock spies": spies,
    "cProfile": cProfile.Profile,
}


def own_share(run: Callable[[], object]) -> float:
    """Time the plugin's own code during one run, which the noise between runs can't blur."""
    spent = 0.0

    def timed(function: Callable[..., object]) -> Callable[..., object]:
        def call(*arguments: object) -> object:
            nonlocal spent
            start = time.thread_time()
            result = function(*arguments)
            spent += time.thread_time() - start
            return result

        return call

    events = rewriting if hooks.REWRITES else monitoring
    block, start = count_calls(), time.thread_time()
    with mock.patch.multiple(events, started=timed(sites.started), ended=timed(sites.ended)):
        timed(block.__enter__)()
        run()
        timed(block.__exit__)(None, None, None)
    return spent / (time.thread_time() - start - spent)


def lowering(case: str, rounds: int) -> None:
    def build() -> Callable[[], object]:
        program = lowering_cases.export(case)
        return lambda: lowering_cases.lower(case, program, lambda stage: nullcontext())

    with count_calls():
        build()()
    gc.freeze()
    times: dict[str, list[float]] = {name: [] for name in WATCHERS}
    for turn in range(rounds):
        for name in list(WATCHERS)[:: 1 if turn % 2 else -1]:
            if turn == 0 or name in ("unwatched", "every counter"):
                run = build()
                gc.collect()
                start = time.process_time()
                with WATCHERS[name]():
                    run()
                times[name].append(time.process_time() - start)
    print("| watched by | median s | added |\n|---|--:|--:|")
    for name, own in times.items():
        added = statistics.median(a / b - 1 for a, b in zip(own, times["unwatched"], strict=False))
        print(f"| {name} | {statistics.median(own):.2f} | {added:.1%} |")
    share = statistics.median(own_share(build()) for _ in range(3))
    print(f"\nin the plugin's own code, under every counter: {share:.1%}")


def start_up(rounds: int) -> None:
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    times: list[list[float]] = [[], []]
    with tempfile.TemporaryDirectory() as folder:
        test = "import sys\ndef test_it(): assert 'torch' not in sys.modules"
        Path(folder, "test_it.py").write_text(test)
        for _ in range(rounds):
            for own, flags in zip(times, ([], ["-p", "pytest_lowerbudget._plugin"]), strict=True):
                start = time.perf_counter()
                command = [sys.executable, "-m", "pytest", *flags]
                subprocess.run(
                    command, cwd=folder, env=environment, capture_output=True, check=True
                )
                own.append(1000 * (time.perf_counter() - start))
    without, loaded = map(statistics.median, times)
    print(f"\npytest on one test: {without:.0f} ms, and {loaded - without:+.0f} ms with the plugin")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--case", choices=lowering_cases.CASES, default="resnet18-xnnpack")
    options = parser.parse_args()
    lowering(options.case, options.rounds)
    start_up(3 * options.rounds)


if __name__ == "__main__":
    main()
