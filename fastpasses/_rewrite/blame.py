"""Keeping our frames out of torch's errors and of the stack traces that it gives to nodes.

Torch passes over its own plumbing by the names of the files, to find the line that is to blame.
"""

from __future__ import annotations

from pathlib import Path

from torch.fx.experimental import symbolic_shapes

from fastpasses._engine.optimization import Memory

_PARTS = ("_engine", "_rewrite", "_scaling", "_weights", "_backends")
_FILES = {str(file) for part in _PARTS for file in (Path(__file__).parents[1] / part).rglob("*.py")}

# Its first call imports modules, which must not happen while optimizations are being applied.
symbolic_shapes.uninteresting_files()


class _Plumbing(Memory):
    def open(self) -> None:
        super().open()
        symbolic_shapes.uninteresting_files().update(_FILES)  # The one set that it caches.

    def close(self) -> None:
        super().close()
        symbolic_shapes.uninteresting_files().difference_update(_FILES)


PLUMBING = _Plumbing()
