"""A call back when one of a few named modules has finished loading."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from itertools import dropwhile
from types import ModuleType


class ImportHook:
    """A finder that is on ``sys.meta_path`` only while there is a module to wait for."""

    def __init__(self, loaded: Callable[[str], None]) -> None:
        self._loaded = loaded
        self._awaited: frozenset[str] = frozenset()

    def wait_for(self, modules: frozenset[str]) -> None:
        """Replace the set of awaited modules."""
        self._awaited = modules
        if modules and self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        elif not modules and self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._awaited:
            return None
        # Those before this one have been asked, and one of them may be asking it now.
        for finder in dropwhile(lambda other: other is not self, list(sys.meta_path)):
            if finder is not self and (spec := finder.find_spec(name, path, target)):
                if spec.loader is not None:
                    spec.loader = _ReportingLoader(spec.loader, self._loaded)
                return spec
        return None


class _ReportingLoader(Loader):
    """Hands the module to its real loader, which is the only one that the module ever sees."""

    def __init__(self, loader: Loader, loaded: Callable[[str], None]) -> None:
        self._loader = loader
        self._loaded = loaded

    def __getattr__(self, name: str) -> object:
        return getattr(self._loader, name)

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._loaded(module.__spec__.name)
