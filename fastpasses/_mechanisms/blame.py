"""Keeping our frames out of torch's errors and of the stack traces that it gives to nodes.

Torch passes over its own plumbing by the names of the files, to find the line that is to blame.
"""

from __future__ import annotations

from pathlib import Path

from torch.fx.experimental import symbolic_shapes

from fastpasses._engine.optimization import Memory

_PARTS = ("_engine", "_mechanisms", "_optimizations")
_FILES = {str(file) for part in _PARTS for file in (Path(__file__).parents[1] / part).rglob("*.py")}


class _Plumbing(Memory):
    def open(self) -> None:
        super().open()
        self._files = symbolic_shapes.uninteresting_files()  # The one set that it caches.
        self._files |= _FILES

    def close(self) -> None:
        super().close()
        self._files -= _FILES


PLUMBING = _Plumbing()
