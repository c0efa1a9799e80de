"""Running a script or a module as Python itself would, and living to tell how it ended."""

from __future__ import annotations

import builtins
import os
import pkgutil
import runpy
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType, TracebackType

from pytest_lowerbudget._catalogue import owners
from pytest_lowerbudget._errors import FileError


class Terminated(BaseException):
    """The process was sent SIGTERM."""


class CannotStart(Exception):
    """There turned out to be nothing to profile."""


_SIGNALLED: dict[type, int] = {
    KeyboardInterrupt: 128 + signal.SIGINT,
    Terminated: 128 + signal.SIGTERM,
}


def of_file(path: str, arguments: Sequence[str]) -> Callable[[], None]:
    if pkgutil.get_importer(path) is not None:  # A folder or a zip file.
        return of_module("__main__", arguments, path)
    try:
        source = Path(path).read_bytes()
    except OSError as error:
        raise FileError(f"{path}: cannot read the script: {error.strerror}") from None
    file = os.path.join(os.getcwd(), path)

    def run() -> None:
        main = _become([path, *arguments], os.path.dirname(os.path.realpath(file)))
        loader = SourceFileLoader("__main__", file)
        vars(main).update(__file__=file, __cached__=None, __loader__=loader)
        exec(compile(source, file, "exec", dont_inherit=True), vars(main))

    return run


def of_module(name: str, arguments: Sequence[str], archive: str = "") -> Callable[[], None]:
    def run() -> None:
        _become([archive or "-m", *arguments], os.path.abspath(archive))
        try:
            # What the interpreter calls. run_module() would take __main__ away again at the end.
            runpy._run_module_as_main(name, alter_argv=not archive)  # type: ignore[attr-defined]
        except SystemExit as stop:
            if isinstance(stop.__context__, runpy._Error):  # type: ignore[attr-defined]
                raise CannotStart(str(stop.__context__)) from None
            raise

    return run


def _become(argv: list[str], folder: str) -> ModuleType:
    sys.argv = argv
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = folder
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    return main


def exit_code_of(run: Callable[[], object]) -> int:
    """Run it, print any traceback, and wait for its threads, as Python does before it exits."""
    if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _terminated)
        os.register_at_fork(after_in_child=_forget_sigterm)
    code = _ending_of(run)
    if code not in _SIGNALLED.values():
        # This ends idle pools too, which joining each thread would wait on for ever.
        code = _ending_of(threading._shutdown) or code  # type: ignore[attr-defined]
    _forget_sigterm()
    return code


def _ending_of(run: Callable[[], object]) -> int:
    try:
        run()
    except CannotStart:
        raise
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return (stop.code or 0) % 256
        print(stop.code, file=sys.stderr)
        return 1
    except BaseException as error:
        trace = _scripts_part(error.__traceback__)
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        return _SIGNALLED.get(type(error), 1)
    return 0


def _terminated(number: int, frame: object) -> None:
    raise Terminated


def _forget_sigterm() -> None:
    if signal.getsignal(signal.SIGTERM) is _terminated:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _scripts_part(trace: TracebackType | None) -> TracebackType | None:
    while trace and str(trace.tb_frame.f_globals.get("__name__")).startswith(owners.OURS):
        trace = trace.tb_next
    return trace
