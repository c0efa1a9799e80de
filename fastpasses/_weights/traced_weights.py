"""Keep on disk the copy of a large model that a strict ``torch.export`` makes.

Dynamo copies each tensor that it meets, in case a function marked as constant needs its value. It
does so twice: ``_wrap_fx_preexisting_tensor`` calls ``cache_real_value_when_export``, and then
stores a second copy over the first. The first is left out. The second is upstream's own, and is
spilled as soon as it is made (see ``spilling``).

The model's size is not known yet, so copies stay in memory until they add up to a large one.
Steps aside for a tensor that is small or not plain CPU memory, and when there is no room on a disk.
"""

from __future__ import annotations

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import torch

from fastpasses._engine.optimization import Memory, Optimization
from fastpasses._engine.patch import Patch
from fastpasses._engine.scope import Scope
from fastpasses._weights import large_models, pages, spilling

if TYPE_CHECKING:
    from torch._dynamo.symbolic_convert import InstructionTranslatorBase

_BUILDER = "torch._dynamo.variables.builder"

_wrap_tensor = Patch(f"{_BUILDER}:_wrap_fx_preexisting_tensor")
_copy_first = Patch(f"{_BUILDER}:cache_real_value_when_export")
_scope = Scope()
"""Its key is the id of the proxy whose tensor is being wrapped."""


class _Copied(Memory):
    """How many bytes each tracer has copied."""

    def __init__(self) -> None:
        self._totals: WeakKeyDictionary[object, int] = WeakKeyDictionary()

    def add(self, tracer: object, size: int) -> int:
        self._totals[tracer] = self._totals.get(tracer, 0) + size
        return self._totals[tracer]

    def close(self) -> None:
        super().close()
        self._totals.clear()


_copied = _Copied()


@_wrap_tensor.gate
def _wrap_and_spill(
    target_cls: type,
    tx: InstructionTranslatorBase,
    proxy: torch.fx.Proxy,
    tensor: torch.Tensor,
    *args: object,
    **kwargs: object,
) -> object:
    if not (tx.export and spilling.is_worth_it(tensor)):
        return _wrap_tensor.fall_back(target_cls, tx, proxy, tensor, *args, **kwargs)
    with _scope.holding({id(proxy): True}):
        variable = _wrap_tensor.stock(target_cls, tx, proxy, tensor, *args, **kwargs)
    copy = proxy.tracer.real_value_cache.get(proxy.node)
    room = large_models.room_for(_copied.add(proxy.tracer, tensor.nbytes))
    if room and spilling.is_worth_it(copy) and not copy.is_pinned():
        storage = copy.untyped_storage()
        if storage.data_ptr() != tensor.untyped_storage().data_ptr():  # Never the user's own.
            spilling.spill_storage(storage, room)
        spilling.release()
    return variable


@_copy_first.gate
def _copy_unless_overwritten(
    tx: InstructionTranslatorBase, proxy: torch.fx.Proxy, example_value: torch.Tensor
) -> None:
    if id(proxy) not in (_scope.memory or ()):
        _copy_first.stock(tx, proxy, example_value)


OPTIMIZATION = Optimization(
    summary="keep on disk the copy of a large model that a strict export makes",
    trigger=_BUILDER,
    patches=[_wrap_tensor],
    aids=[_copy_first],
    memories=[_scope, _copied],
    obstacle=pages.obstacle,
)
