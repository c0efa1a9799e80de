"""What profiling adds to an export script: ``python -m benchmarks.profile_cost``."""

from __future__ import annotations

import argparse
import hashlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks import exports


class Run(NamedTuple):
    seconds: float
    megabytes: float
    digest: str


def _run(arguments: list[str], folder: Path) -> Run:
    start = time.perf_counter()
    with (folder / "log").open("w") as log:
        command, environment = [sys.executable, *arguments], os.environ | {"PYTHONHASHSEED": "0"}
        child = subprocess.Popen(command, stdout=log, stderr=log, env=environment)
        _, child.returncode, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - start
    if child.returncode:
        raise SystemExit((folder / "log").read_text())
    digest = hashlib.sha256((folder / "model.pte").read_bytes()).hexdigest()
    (folder / "model.pte").unlink()
    return Run(seconds, usage.ru_maxrss * 1024 / 1e6, digest)


def _measure(case: str, rounds: int, folder: Path) -> bool:
    script = exports.arguments(case, folder)
    outputs = [f"--{form}={folder / form}.{form}" for form in ("html", "json", "trace")]
    commands = [script, ["-m", "pytest_lowerbudget", "profile", *outputs, *script]]
    plain: list[Run] = []
    profiled: list[Run] = []
    for turn in range(rounds):
        for runs, command in [*zip((plain, profiled), commands, strict=True)][:: (-1) ** turn]:
            runs.append(_run(command, folder))
    pairs = list(zip(plain, profiled, strict=True))
    ratios = sorted(b.seconds / a.seconds for a, b in pairs)
    is_same = len({run.digest for run in plain + profiled}) == 1
    cells = [
        case,
        *(f"{statistics.median(run.seconds for run in runs):.1f}" for runs in (plain, profiled)),
        f"{statistics.median(ratios):.2f}",
        f"{ratios[0]:.2f}, {ratios[-1]:.2f}",
        f"{statistics.median(b.megabytes - a.megabytes for a, b in pairs):+.0f}",
        "same" if is_same else "DIFFERS",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    return is_same


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=exports.USUAL, help=exports.HELP)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print("| export | plain s | profiled s | ratio | lowest and highest | peak MB | `.pte` |")
    print("|---|--:|--:|--:|--:|--:|---|")
    differs = False
    for case in options.cases:
        with tempfile.TemporaryDirectory() as folder:
            differs |= not _measure(case, options.rounds, Path(folder))
    return int(differs)


if __name__ == "__main__":
    raise SystemExit(main())
