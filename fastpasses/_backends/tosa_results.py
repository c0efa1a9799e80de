"""Let the fake results of TOSA's commonest operators be remembered.

Replaces nothing. After Arm's rewrite these are most of a graph's operators, and being custom ones
they run their fake kernels, validation included, in every later replay. The kernels read nothing
but their arguments and the lowering context, so this vouches for them to ``fake_results``, with the
whole specification and the ``ShapeEnv`` in the key.

Steps aside where that does, for TOSA's other operators, and outside a lowering context.
"""

from __future__ import annotations

import weakref
from typing import Any

from executorch.backends.arm.tosa.specification import TosaLoweringContext

from fastpasses._engine.optimization import Optimization
from fastpasses._rewrite.results.purity import Voucher

_TOSA = "executorch.backends.arm.tosa"
_KERNELS = {
    "activation": "CLAMP ERF SIGMOID TANH",
    "avg_pool2d": "AVG_POOL2D",
    "binary_elementwise": "ADD LOGICAL_AND LOGICAL_OR MAXIMUM MINIMUM MUL POW SUB",
    "comparison": "EQUAL GREATER GREATER_EQUAL",  # Before ExecuTorch 1.6 they are in the one above.
    "conv2d": "CONV2D",
    "conversion_ops": "RESCALE",
    "data_layout_ops": "CONCAT PAD RESHAPE SLICE TILE TRANSPOSE",
    "depthwise_conv2d": "DEPTHWISE_CONV2D",
    "matmul": "MATMUL",
    "max_pool2d": "MAX_POOL2D",
    "reduction_ops": "REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_SUM",
    "table": "TABLE",
    "ternary_elementwise": "SELECT",
    "unary_elementwise": "ABS EXP LOG LOGICAL_NOT NEGATE RECIPROCAL RSQRT",
}


def _context() -> tuple[object, ...] | None:
    if (spec := TosaLoweringContext.tosa_spec_var.get(None)) is None:
        return None
    shape_env = TosaLoweringContext.shape_env_var.get(None)
    return _describe_specification(spec), shape_env and weakref.ref(shape_env)


def _describe_specification(spec: Any) -> tuple[type, str]:
    """Specifications compare equal whatever their extensions."""
    key = (type(spec), repr(vars(spec)))
    return key


OPTIMIZATION = Optimization(
    summary="remember the fake results of TOSA's commonest operators",
    trigger=f"{_TOSA}.dialect",
    patches=[
        Voucher(
            f"{_TOSA}.dialect.ops.{module}:",
            *(f"tosa::{name}" for name in names.split()),
            context=_context,
            keys=("Meta", "CompositeExplicitAutograd"),
        )
        for module, names in _KERNELS.items()
    ],
    relies_on=[
        f"{_TOSA}.dialect.ops._common:",
        f"{_TOSA}.specification:get_context_shape_env",
        f"{_TOSA}.specification:get_context_spec",
    ],
)
