"""A function is its source, however often and under whatever name its file was loaded.

Its twins are the other functions made from that source. No module need hold them, so they are
looked for on the heap.
"""

from __future__ import annotations

import dis
import gc
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from types import CodeType, FrameType, FunctionType

from pytest_lowerbudget._watching import frames, targets
from pytest_lowerbudget._watching.core import CORE
from pytest_lowerbudget._watching.hooks import OnExit
from pytest_lowerbudget._watching.names import inside, is_written_once, qualname
from pytest_lowerbudget._watching.targets import Target
from pytest_lowerbudget._watching.watcher import Watcher

RUNNERS = ("importlib._bootstrap:_call_with_frames_removed", "runpy:_run_code")
"""The functions that are handed a file's code to run, with or without an import."""


@dataclass(eq=False)
class _Source:
    file: str
    """A real path, or nothing for any file."""
    name: str
    line: int | None
    """Tells it from others of that name in the file, where only one is meant."""
    module: str
    """The module whose import brings it to ``found`` by other means, if any."""
    found: Callable[[Target], None]


class Twins:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._sources: dict[object, _Source] = {}

    def follow(
        self, file: str, name: str, found: Callable[[Target], None], module: str = ""
    ) -> None:
        """Have later sweeps report all that a file defines under a qualified name."""
        self._add(_Source(file and os.path.realpath(file), name, None, module, found))

    def follow_target(self, target: Target, found: Callable[[Target], None], module: str) -> None:
        code = target.code
        if (target.closure is None or "<locals>" not in target.name) and os.path.isfile(
            code.co_filename
        ):
            file, line = os.path.realpath(code.co_filename), code.co_firstlineno
            self._add(_Source(file, qualname(code), line, module, found))

    def _add(self, source: _Source) -> None:
        self._sources.setdefault((source.file, source.name, source.line, source.found), source)

    def sweep(self) -> None:
        """Report the twins that exist now."""
        self._report(self._sources.values())

    def unwatched(self, watched: Callable[[CodeType], bool]) -> Iterator[str]:
        """Name the functions that have a twin which was made unnoticed, as by a bare ``exec``."""
        for source, function in _on_the_heap(self._sources.values()):
            if not watched(CORE.original(function.__code__)):
                yield source.name

    def imported(self, module: str, origin: str | None) -> None:
        if origin and self._sources:
            file = os.path.realpath(origin)
            self._report(
                [s for s in self._sources.values() if s.file == file and s.module != module]
            )

    def running_a_file(self, frame: FrameType) -> OnExit | None:
        """Listen to one of the ``RUNNERS``."""
        code = next((a for a in frames.arguments(frame)[:2] if isinstance(a, CodeType)), None)
        importer = frame.f_back and frame.f_back.f_back
        if code is None or (importer and importer.f_code.co_name in ("_load_unlocked", "_exec")):
            return None
        file, defined = os.path.realpath(code.co_filename), set(map(qualname, inside(code)))
        sources = [s for s in self._sources.values() if s.file in ("", file) and s.name in defined]
        if sources and _may_call_itself(code):
            why = f"{code.co_filename} was run as a script, and may have called it as it ran"
            self._watcher.missed(sources[0].name, why)
        return lambda _: self._report(sources)

    def _report(self, sources: Iterable[_Source]) -> None:
        for source, function in list(_on_the_heap(sources)):
            source.found(replace(targets.of_function(function), closure=None))


def _may_call_itself(module: CodeType) -> bool:
    own = {const.co_name for const in module.co_consts if isinstance(const, CodeType)}
    return any(i.opname == "LOAD_NAME" and i.argval in own for i in dis.get_instructions(module))


def _on_the_heap(sources: Iterable[_Source]) -> Iterator[tuple[_Source, FunctionType]]:
    by_name: defaultdict[str, list[_Source]] = defaultdict(list)
    for source in sources:
        by_name[source.name.rpartition(".")[2]].append(source)
    if not by_name:
        return
    for function in [value for value in gc.get_objects() if type(value) is FunctionType]:
        if (code := function.__code__).co_name in by_name:
            for source in by_name[code.co_name]:
                if _is_from(code, source):
                    yield source, function


def _is_from(code: CodeType, source: _Source) -> bool:
    return (
        qualname(code) == source.name
        and source.file in ("", os.path.realpath(code.co_filename))
        and (
            source.line in (None, code.co_firstlineno) or is_written_once(source.file, source.name)
        )
    )
