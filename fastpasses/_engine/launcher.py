"""Running a script or a module as the interpreter would."""

from __future__ import annotations

import builtins
import io
import os
import pkgutil
import runpy
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import SourceFileLoader
from types import ModuleType


def run(
    target: str, arguments: Sequence[str], *, is_module: bool, ready: Callable[[], object]
) -> None:
    """Call ``ready`` once ``sys.path`` is the script's. Raise ``SystemExit`` if it fails."""
    is_archive = not is_module and pkgutil.get_importer(target) is not None
    is_file, path = not (is_module or is_archive), os.path.join(os.getcwd(), target)
    try:
        source = SourceFileLoader("__main__", path).get_data(path) if is_file else b""
    except OSError as error:
        print(f"fastpasses: can't open {target}: {error.strerror}", file=sys.stderr)
        raise SystemExit(2) from None
    sys.argv = ["-m" if is_module else target, *arguments]
    if getattr(sys.flags, "safe_path", False):
        sys.path[:0] = [path] * is_archive
    elif not is_module:
        _look_first_in(path if is_archive else os.path.dirname(os.path.realpath(path)))
    namespace = vars(module := ModuleType("__main__"))
    sys.modules["__main__"], namespace["__builtins__"] = module, builtins
    ready()
    try:
        if is_file:
            loader = SourceFileLoader("__main__", path)
            namespace.update(__file__=path, __cached__=None, __loader__=loader)
            compiled = pkgutil.read_code(io.BytesIO(source))
            exec(compiled or compile(source, path, "exec", dont_inherit=True), namespace)
        else:
            name = target if is_module else "__main__"
            runpy._run_module_as_main(name, is_module)  # type: ignore[attr-defined]
    except Exception as error:
        scripts_own = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(scripts_own), scripts_own)
        raise SystemExit(1) from None


def _look_first_in(folder: str) -> None:
    """A module beside the script must also win over a namesake that is imported already."""
    sys.path[0] = folder
    beside = {found.name for found in pkgutil.iter_modules([folder])} - {"__main__", "fastpasses"}
    for name in [name for name in sys.modules if name.partition(".")[0] in beside]:
        if getattr(getattr(sys.modules[name], "__spec__", None), "has_location", False):
            del sys.modules[name]
