"""One run of a script for ``--verify``, which describes each program as it is emitted.

Its arguments are the file for those, the most that may be switched on, and the script's command.
"""

from __future__ import annotations

import functools
import json
import pickle
import sys
from collections.abc import Callable
from contextlib import ExitStack
from types import ModuleType

from fastpasses._engine import launcher
from fastpasses._engine.import_hook import ImportHook
from fastpasses._engine.switch import at_most, status
from fastpasses._verify.pieces import parts_and_pieces


def _record_results(owner: type, name: str, log: str) -> None:
    emit = getattr(owner, name)

    @functools.wraps(emit)
    def recording(*args: object, **kwargs: object) -> object:
        program = emit(*args, **kwargs)
        states = status().values()
        has_worked = any(state.served for state in states)
        were_on = [s.name for s in states if has_worked and (s.served or s.state == "on")]
        with open(log, "ab") as file:
            file.write(pickle.dumps((parts_and_pieces(program), were_on)))
        return program

    setattr(owner, name, recording)


def _when_loaded(log: str) -> dict[str, Callable[[ModuleType], object]]:
    """A script that seeds nothing must still build the same model each time."""
    return {
        "random": lambda module: module.seed(0),
        "numpy.random": lambda module: module.seed(0),
        "torch": lambda module: module.manual_seed(0),
        "executorch.exir.program._program": lambda module: _record_results(
            module.EdgeProgramManager, "to_executorch", log
        ),
        "executorch.exir.lowered_backend_module": lambda module: _record_results(
            module.LoweredBackendModule, "buffer", log
        ),
    }


def main(log: str, names: str, *command: str) -> None:
    waiting = _when_loaded(log)

    def on_load(module: str) -> None:
        if module in waiting:
            waiting.pop(module)(sys.modules[module])

    def ready() -> None:
        for module in waiting.keys() & sys.modules.keys():
            on_load(module)
        ImportHook(on_load).wait_for(frozenset(waiting))
        stack.enter_context(at_most(json.loads(names)))

    is_module = command[0] == "-m"
    target, *arguments = command[1:] if is_module else command
    with ExitStack() as stack:
        launcher.run(target, arguments, is_module=is_module, ready=ready)


if __name__ == "__main__":
    main(*sys.argv[1:])
