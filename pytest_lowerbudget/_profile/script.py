"""Running a script or a module as Python itself would, and living to tell how it ended."""

from __future__ import annotations

import atexit
import builtins
import os
import pkgutil
import runpy
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from itertools import takewhile
from pathlib import Path
from types import FrameType, ModuleType, TracebackType

from pytest_lowerbudget._catalogue import owners
from pytest_lowerbudget._errors import FileError


class CannotStart(Exception):
    """There turned out to be nothing to profile."""


_INTERRUPTED = 128 + signal.SIGINT
_FATAL = (signal.SIGTERM, signal.SIGHUP)


def of_file(path: str, arguments: Sequence[str]) -> Callable[[], None]:
    if pkgutil.get_importer(path) is not None:  # A folder or a zip file.
        return of_module("__main__", arguments, path)
    try:
        source = Path(path).read_bytes()
    except OSError as error:
        raise FileError(f"{path}: cannot read the script: {error.strerror}") from None
    if b"\0" in source:
        raise FileError(f"{path} is not Python source: name a script, or a .pt2 file")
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
        _forget_shadowed(folder)
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    return main


def _forget_shadowed(folder: str) -> None:
    """The script's own ``signal.py``, say, must not give way to a module that we have imported."""
    local = {module.name for module in pkgutil.iter_modules([folder])} - {"__main__", owners.OURS}
    for name, module in list(sys.modules.items()):
        spec = getattr(module, "__spec__", None)
        if name.partition(".")[0] in local and spec is not None and spec.has_location:
            del sys.modules[name]


def exit_code_of(run: Callable[[], object], before_dying: Callable[[int], object]) -> int:
    """Run it, print any traceback, and then do what Python does before it exits.

    A signal that would kill Python at once still does, as the script could swallow an exception.
    """

    def die(number: int, frame: FrameType | None) -> None:
        signal.signal(number, signal.SIG_DFL)
        try:
            with suppress(Exception):
                print(f"{signal.Signals(number).name} came at:", file=sys.stderr)
                frames = takewhile(lambda each: not is_entry(each[0]), traceback.walk_stack(frame))
                traceback.print_list(traceback.StackSummary.extract(frames)[-2::-1])
            before_dying(128 + number)
        finally:
            os._exit(128 + number)

    def let_go() -> None:
        for number in _FATAL:
            if signal.getsignal(number) is die:
                signal.signal(number, signal.SIG_DFL)

    for number in _FATAL:
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, die)
    os.register_at_fork(after_in_child=let_go)
    code = _ending_of(run)
    if code != _INTERRUPTED:
        # This ends idle pools too, which joining each thread would wait on for ever.
        code = _ending_of(threading._shutdown) or code  # type: ignore[attr-defined]
        _ending_of(atexit._run_exitfuncs)
    let_go()
    return code


def is_entry(frame: FrameType) -> bool:
    """Whether this frame, and all that called it, are the command's and not the script's."""
    return frame.f_code is _ending_of.__code__


def _ending_of(run: Callable[[], object]) -> int:
    try:
        run()
    except CannotStart:
        raise
    except SystemExit as stop:
        return _code_of(stop)
    except BaseException as error:
        trace = _scripts_part(error.__traceback__)
        try:
            sys.excepthook(type(error), error.with_traceback(trace), trace)
        except SystemExit as stop:
            return _code_of(stop)
        except BaseException:
            sys.__excepthook__(type(error), error, trace)
        return _INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
    return 0


def _code_of(stop: SystemExit) -> int:
    if stop.code is None or isinstance(stop.code, int):
        return (stop.code or 0) % 256
    with suppress(OSError, ValueError):
        print(stop.code, file=sys.stderr)
    return 1


def _scripts_part(trace: TracebackType | None) -> TracebackType | None:
    while trace and str(trace.tb_frame.f_globals.get("__name__")).startswith(owners.OURS):
        trace = trace.tb_next
    return trace
