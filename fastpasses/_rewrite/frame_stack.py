"""Give each stage of lowering one large block of memory for its Python frames.

Wraps a capture, a decomposition and a replay. CPython keeps frames in blocks of 16 kB. It maps a
new one when a call does not fit, and unmaps it when that call returns. Tracing runs a hundred
frames deep, so its busiest calls cross the end of a block: a language model's export does so
450,000 times. A frame that is too large for a block gets one of the next power of two, and the
frames below it use the rest. So each stage is called from such a frame. Only the pages that are
used are resident.
"""

from __future__ import annotations

from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Wrapper
from fastpasses._rewrite.blame import PLUMBING

_STAGES = (
    "torch.export._trace:_export_for_training",
    "torch.export.exported_program:_decompose_exported_program",
    "torch.fx.interpreter:Interpreter.run",
)
_WORDS = 2**15
"""The size of the frame, and so of the room that is left: enough for a thousand ordinary ones."""


def _with_room(target: str) -> Wrapper:
    patch = Wrapper(target)

    @patch.gate
    def stage(*args: object, **kwargs: object) -> object:
        return patch.stock(*args, **kwargs)

    stage.__code__ = stage.__code__.replace(co_stacksize=_WORDS)
    return patch


OPTIMIZATION = Optimization(
    summary="keep each stage's Python frames in one block of memory",
    trigger="executorch.exir",
    patches=[*map(_with_room, _STAGES)],
    memories=[PLUMBING],
)
