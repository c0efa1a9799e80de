"""Let the fake results of torchao's affine quantization operators be remembered.

Each of the three is a composite that runs some twenty other operators whenever it meets fake
tensors, and a quantized language model has four for each linear layer. Their kernels read nothing
but their arguments and constant tables, so this vouches for them to ``fake_results``,
``delegate_results`` and ``decomposition_trace``.

A strict export reaches the kernels past all of those. So the helpers that do the arithmetic of two
are wrapped, and remembered in the same way. Each ends by viewing its blocks in the input's shape.
The model can tell a view from its base, so that last call is made every time.

Steps aside where ``fake_results`` does, and for an operator that has been given another kernel.
"""

from __future__ import annotations

from typing import Any

from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch
from fastpasses._mechanisms.fake_cache import RELIES_ON, ResultCache, key_of, lone_fake_mode
from fastpasses._mechanisms.fake_history import Call
from fastpasses._mechanisms.purity import Voucher

_PRIMITIVES = "torchao.quantization.quant_primitives"
_OPERATORS = ("choose_qparams_affine", "quantize_affine", "dequantize_affine")
_ARITHMETIC = ("_quantize_affine_no_dtype_cast", "_dequantize_affine_no_dtype_check")
_HELPERS = ("_Round", "_get_and_check_qmin_qmax", "_get_reduction_params")

_cache = ResultCache()


def _remembered(name: str) -> Patch:
    patch = Patch(f"{_PRIMITIVES}:{name}")

    def unviewed(result: Any) -> Any:
        """A view is remembered as its base, in a tuple."""
        return (result._base,) if result._is_view() else result

    def work_out(*args: Any) -> Any:
        return unviewed(patch.stock(*args))

    @patch.gate
    def recall(*args: Any, **kwargs: Any) -> Any:
        if kwargs or (mode := lone_fake_mode()) is None:
            return patch.fall_back(*args, **kwargs)
        key = key_of(call := Call(work_out, args, {}, mode, []), None, name)
        if (known := _cache.recall(key, call)) is not None:
            return known[0].view(args[0].shape) if type(known) is tuple else known
        result = patch.fall_back(*args)
        _cache.remember(key, call, unviewed(result))
        return result

    return patch


OPTIMIZATION = Optimization(
    summary="remember the fake results of torchao's affine quantization operators",
    trigger="executorch.exir",
    patches=[
        *(
            Voucher(f"{_PRIMITIVES}:_{op}", f"torchao::{op}", keys=["CompositeImplicitAutograd"])
            for op in _OPERATORS
        ),
        *map(_remembered, _ARITHMETIC),
    ],
    relies_on=[*RELIES_ON, *(f"{_PRIMITIVES}:{name}" for name in _HELPERS)],
    memories=_cache.memories,
)
