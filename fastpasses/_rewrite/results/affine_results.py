"""Let the fake results of torchao's affine quantization operators be remembered.

Replaces nothing. Each of the three is a composite that runs some twenty other operators whenever
it meets fake tensors, and a quantized language model has four for each linear layer. Their kernels
read nothing but their arguments and constant tables, so this vouches for them to ``fake_results``,
``delegate_results`` and ``decomposition_trace``.

Steps aside where those do, and for an operator that has been given another kernel.
"""

from __future__ import annotations

from fastpasses._engine.optimization import Optimization
from fastpasses._rewrite.results.purity import Voucher

_PRIMITIVES = "torchao.quantization.quant_primitives"
_OPERATORS = ("choose_qparams_affine", "quantize_affine", "dequantize_affine")
_HELPERS = (
    "_Round",
    "_dequantize_affine_no_dtype_check",
    "_get_and_check_qmin_qmax",
    "_get_reduction_params",
    "_quantize_affine_no_dtype_cast",
)

OPTIMIZATION = Optimization(
    summary="remember the fake results of torchao's affine quantization operators",
    trigger="executorch.exir",
    patches=[
        Voucher(f"{_PRIMITIVES}:_{name}", f"torchao::{name}", keys=["CompositeImplicitAutograd"])
        for name in _OPERATORS
    ],
    relies_on=[f"{_PRIMITIVES}:{name}" for name in _HELPERS],
)
