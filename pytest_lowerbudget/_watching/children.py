"""Noticing child processes, where no counter can follow the work."""

from __future__ import annotations

import sys
from collections.abc import Callable
from threading import get_ident
from types import FrameType
from typing import TYPE_CHECKING, Any

from pytest_lowerbudget._catalogue import pipeline
from pytest_lowerbudget._watching import audit, frames
from pytest_lowerbudget._watching.hooks import OnCall
from pytest_lowerbudget._watching.names import code_name
from pytest_lowerbudget._watching.own_work import BUSY, own_work

if TYPE_CHECKING:
    from pytest_lowerbudget._watching.finder import Finder

_CHILD = "a child process"
_POOLS = (
    "concurrent.futures.process:ProcessPoolExecutor.submit",
    "multiprocessing.pool:Pool._check_running",
)
_PROCESS = "multiprocessing.process:BaseProcess.start"
_POPEN = "subprocess.Popen"
_EVENTS = frozenset(
    {_POPEN, "os.fork", "os.forkpty", "os.posix_spawn", "os.spawn", "os.startfile", "os.system"}
)
_HEARD_ALREADY = ("subprocess:", "multiprocessing.")

_open: list[Callable[[FrameType, str], None]] = []


def watch(
    finder: Finder, started: Callable[[FrameType], None], unseen: Callable[[str], None]
) -> None:
    """Tell ``started`` who starts each process, and ``unseen`` in a few words where work goes.

    Nothing shows what a child will run, so only those that upstream is known to start are trusted.
    """
    watcher = finder.watcher

    def on_start(frame: FrameType, what: str = _CHILD) -> None:
        if watcher.is_awake:
            started(frame)
            if not _is_trusted(frame):
                unseen(what)

    def on_hand_over(frame: FrameType) -> None:
        if type(frames.arguments(frame)[0]).__name__ != "ThreadPool":
            unseen("a process pool")

    def listen(path: str, on_call: OnCall) -> None:
        finder.find(path, lambda t: watcher.attach(t, on_call, exits=False), required=False)

    for path in _POOLS:
        listen(path, on_hand_over)
    listen(_PROCESS, on_start)
    audit.begin()
    _open.append(on_start)
    watcher.on_close(lambda: _open.remove(on_start))


def _on_event(event: str, arguments: tuple[Any, ...], frame: FrameType) -> None:
    if get_ident() not in BUSY:
        _announce(event, arguments, frame)


audit.LISTENERS.update(dict.fromkeys(_EVENTS, _on_event))


@own_work
def _announce(event: str, arguments: tuple[Any, ...], frame: FrameType) -> None:
    if event == _POPEN or not code_name(frame.f_code, frame.f_globals).startswith(_HEARD_ALREADY):
        is_python = event == _POPEN and arguments[0] == sys.executable
        for on_start in list(_open):
            on_start(frame, "a Python subprocess" if is_python else _CHILD)


def _is_trusted(frame: FrameType | None) -> bool:
    while frame is not None:
        if code_name(frame.f_code, frame.f_globals) in pipeline.TOOL_RUNNERS:
            return True
        frame = frame.f_back
    return False
