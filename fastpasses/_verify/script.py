"""Checking the promise on an unedited script: ``python -m fastpasses --verify``."""

from __future__ import annotations

import json
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from fastpasses._engine.records import records
from fastpasses._verify import comparison
from fastpasses._verify.outcome import Outcome, Parts

SAME, DIFFERENT, NOT_COMPARED = 0, 1, 2
_EXIT_CODE = "the exit code"


class _Run:
    """One run of the script, in a process of its own."""

    def __init__(self, command: Sequence[str], names: list[str], *, is_shown: bool) -> None:
        with tempfile.TemporaryDirectory() as folder:
            log = Path(folder, "programs")
            log.touch()
            recorder = [sys.executable, "-m", "fastpasses._verify.recorder"]
            process = subprocess.run(
                [*recorder, log, json.dumps(names), *command],
                env={"PYTHONHASHSEED": "0"} | dict(os.environ),
                stdin=subprocess.DEVNULL,
                stdout=None if is_shown else subprocess.PIPE,
                stderr=None if is_shown else subprocess.STDOUT,
            )
            programs = []
            with log.open("rb") as file:
                while file.peek(1):
                    programs.append(pickle.load(file))
        self.exit_code, self.output = process.returncode, process.stdout
        self.count = len(programs)
        self.were_on = sorted({name for _, names_on in programs for name in names_on})
        parts: Parts = {_EXIT_CODE: self.exit_code}
        for number, (described, _) in enumerate(programs, 1):
            parts |= {f"program {number}: {name}": part for name, part in described.items()}
        self.outcome = Outcome(parts)


def _say(text: str) -> None:
    print(f"fastpasses: {text}", file=sys.stderr, flush=True)


def verify_script(command: Sequence[str]) -> int:
    """Run ``[SCRIPT, *ARGS]`` or ``["-m", MODULE, *ARGS]`` both ways, and return the exit code.

    The last run is always stock's, so the files that the script leaves are never a trial's.
    """

    def again(names: list[str]) -> Outcome:
        _say(f"running it again, with {len(names) or 'no'} of the optimizations")
        return _Run(command, names, is_shown=False).outcome

    _say("running it under fastpasses")
    fast = _Run(command, list(records()), is_shown=True)
    _say("running it on stock")
    stock = _Run(command, [], is_shown=False)
    if problem := _why_nothing_is_shown(stock, fast):
        sys.stderr.buffer.write(stock.output if stock.exit_code != fast.exit_code else b"")
        _say(f"nothing was verified, as {problem}")
        return NOT_COMPARED
    try:
        suspects = fast.were_on or list(records())
        unrepeatable = comparison.compare(stock.outcome, fast.outcome, suspects, again)
    except ValueError as error:
        _say(f"nothing was verified, as {error}")
        return NOT_COMPARED
    except comparison.Mismatch as mismatch:
        again([])
        print(mismatch)
        return DIFFERENT
    programs = "1 program" if stock.count == 1 else f"{stock.count} programs"
    print(f"Same as stock: {programs}, with {len(fast.were_on)} optimizations on.")
    if unrepeatable:
        print(comparison.left_out(unrepeatable))
    return SAME


def _why_nothing_is_shown(stock: _Run, fast: _Run) -> str:
    if stock.exit_code != 0:
        return f"it ended with exit code {stock.exit_code} on stock"
    if fast.count and not stock.count:
        return "it emitted no program the second time. Does it reuse the file of the first?"
    if not stock.count:
        return "it emitted no program. One that a child process emits is not seen: verify that."
    if fast.count and not fast.were_on:
        return "no optimization did any work. `python -m fastpasses --status` says which are on."
    return ""
