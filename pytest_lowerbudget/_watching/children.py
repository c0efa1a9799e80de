"""Noticing that work goes to another Python process, where no counter can follow it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from types import FrameType

from pytest_lowerbudget._watching.lookout import Lookout
from pytest_lowerbudget._watching.sites import OnCall

_HAND_OVERS = {
    "concurrent.futures.process:ProcessPoolExecutor.submit": "a process pool",
    "multiprocessing.pool:Pool._check_running": "a process pool",
    "multiprocessing.process:BaseProcess.start": "a child process",
}
_PYTHON = re.compile(r"""(^|[\s/\\'"])(python[\d.]*|pytest)(\.exe)?($|[\s'"])""")

_open: list[Callable[[str], None]] = []


def watch(lookout: Lookout, note: Callable[[str], None]) -> None:
    """Call ``note`` with a few words for each hand-over, until the lookout closes."""

    def listen(path: str, on_call: OnCall) -> None:
        lookout.function(path, lambda t: lookout.attach(t, on_call, exits=False), required=False)

    def handing_over(what: str) -> OnCall:
        def on_call(frame: FrameType) -> None:
            if type(frame.f_locals["self"]).__name__ != "ThreadPool":
                note(what)

        return on_call

    def spawning(frame: FrameType) -> None:
        command = frame.f_locals["args"]
        program = command[0] if isinstance(command, (list, tuple)) and command else command
        if _PYTHON.search(str(program)):
            note("a Python subprocess")

    for path, what in _HAND_OVERS.items():
        listen(path, handing_over(what))
    listen("subprocess:Popen._execute_child", spawning)
    _open.append(note)
    lookout.on_close(lambda: _open.remove(note))


def _forking() -> None:
    for note in list(_open):
        note("a child process")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_forking)
