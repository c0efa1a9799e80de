"""Run the garbage collector less often.

Replaces the collector's thresholds. Lowering allocates millions of graph objects, and by default
that makes Python walk the whole heap, torch's million objects included, several times. Garbage is
still collected, in larger batches, and no result depends on when.

The collector counts objects, not bytes, and a dropped model is a few objects in a cycle that hold
all its weights. So it is also run whenever programs have brought enough new weights.

Steps aside when the program has turned automatic collection off or made it as rare already.
"""

from __future__ import annotations

import gc
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch

from fastpasses._engine.optimization import Memory, Optimization
from fastpasses._engine.patch import Wrapper

_new_program = Wrapper("torch.export.exported_program:ExportedProgram.__init__")

_THRESHOLDS = 50_000, 10, 1
"""A full collection is considered after a million new objects, not after 90,000."""
_LEAST_BYTES = 48 * 2**20
"""Fewer weights than these are not worth a full collection."""


class _Weights(Memory):
    """The weights that programs have been given, and how many are new since the last collection."""

    def __init__(self) -> None:
        self._sizes: weakref.WeakKeyDictionary[object, int] = weakref.WeakKeyDictionary()
        self._new_bytes = self._surviving_bytes = 0

    def add(self, tensors: Iterable[torch.Tensor | torch.ScriptObject]) -> None:
        """Note one program's weights, and collect if others may be worth freeing by now."""
        held = {}
        for tensor in tensors:
            if isinstance(tensor, torch.Tensor) and torch._C._has_storage(tensor):
                storage = tensor.untyped_storage()
                held[storage] = 0 if storage.device.type == "meta" else storage.nbytes()
        self._new_bytes += sum(size for storage, size in held.items() if storage not in self._sizes)
        self._sizes.update(held)
        # The bar rises with what is alive, so one large model pays for only a few collections.
        is_due = self._new_bytes > max(_LEAST_BYTES, self._surviving_bytes // 2)
        if is_due and sum(self._sizes.values()) - sum(held.values()) > _LEAST_BYTES:
            gc.collect()
            self._new_bytes, self._surviving_bytes = 0, sum(self._sizes.values())

    def close(self) -> None:
        super().close()
        self._sizes.clear()
        self._new_bytes = self._surviving_bytes = 0


_weights = _Weights()


@_new_program.gate
def _weigh_new_program(self: torch.export.ExportedProgram, *args: object, **kwargs: object) -> None:
    _new_program.stock(self, *args, **kwargs)
    if gc.isenabled() and gc.get_threshold()[0] == _THRESHOLDS[0]:
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            _weights.add([*self.state_dict.values(), *self.constants.values()])


@contextmanager
def _raised_thresholds() -> Iterator[None]:
    before = gc.get_threshold()
    if 0 < before[0] < _THRESHOLDS[0]:
        gc.set_threshold(*_THRESHOLDS)
    ours = gc.get_threshold()
    try:
        yield
    finally:
        if gc.get_threshold() == ours:  # Otherwise the program has chosen its own since.
            gc.set_threshold(*before)


OPTIMIZATION = Optimization(
    summary="run the garbage collector less often",
    trigger="torch",
    patches=[],
    aids=[_new_program],
    memories=[_weights],
    while_on=_raised_thresholds,
)
