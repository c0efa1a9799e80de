"""Answer questions about a static shape without the machinery for symbolic ones.

Wraps three helpers that run for every tensor of every traced or emitted graph: the search for
unbacked symbols, which a static tensor can't have, and the memory format and the dim order, which
follow from sizes and strides. Upstream works out each distinct answer once. The dim order of
symbolic strides is kept too, once working it out teaches the ``ShapeEnv`` nothing.

Steps aside for other symbolic shapes, real, sparse and quantized tensors, and subclasses.
"""

from __future__ import annotations

from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor

from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch
from fastpasses._engine.table import Table
from fastpasses._rewrite.blame import PLUMBING
from fastpasses._rewrite.results import symbols

_unbacked = Patch("torch.fx.experimental.symbolic_shapes:_free_unbacked_symbols_with_path")
_metadata = Patch("torch.fx.passes.shape_prop:_extract_tensor_metadata")
_dim_order = Patch("executorch.exir.tensor:dim_order_from_stride")

_SEQUENCES = (tuple, list, torch.Size)
_answers: Table[tuple[Any, ...], Any] = Table()


def _is_static(value: Any) -> bool:
    return (
        type(value) is FakeTensor
        and not value._has_symbolic_sizes_strides
        and not torch._C._is_torch_function_mode_enabled()
        and value.layout is torch.strided
    )


@_unbacked.stand_in
def _unbacked_symbols(a: Any, *args: Any, **kwargs: Any) -> dict[Any, Any]:
    return {} if _is_static(a) else _unbacked.fall_back(a, *args, **kwargs)


@_metadata.stand_in
def _tensor_metadata(result: Any, include_contiguity: bool = True) -> Any:
    if not _is_static(result) or result.is_quantized:
        return _metadata.fall_back(result, include_contiguity)
    key = (result.shape, result.stride(), result.dtype, result.requires_grad, include_contiguity)
    known = _answers.get(key) or _answers.keep(key, _metadata.stock(result, include_contiguity))
    return known._replace(qparams={})


def _key_of(sequences: tuple[Any, ...]) -> tuple[Any, ...] | None:
    if any(type(numbers) not in _SEQUENCES for numbers in sequences):
        return None
    return symbols.key_of(sequences)


@_dim_order.stand_in
def _dim_order_of(*args: Any, **kwargs: Any) -> Any:
    if kwargs or (key := _key_of(args)) is None:
        return _dim_order.fall_back(*args, **kwargs)
    if (order := _answers.get(key)) is None:
        order = _dim_order.stock(*args)
        if key == _key_of(args):
            _answers.keep(key, order)
    return order


OPTIMIZATION = Optimization(
    summary="work out each memory format and dim order once, and seek no symbols in static shapes",
    trigger="executorch.exir",
    patches=[_unbacked, _metadata, _dim_order],
    relies_on=symbols.RELIES_ON,
    memories=[_answers, symbols.SYMBOLS, PLUMBING],
)
