"""Let the fake results of TOSA's commonest operators be remembered.

Replaces nothing. After Arm's rewrite these are most of a graph's operators, and being custom ones
they run their fake kernels, validation included, in every later replay. The TOSA standard gives
each one's result by its arguments and the specification in force. So this vouches for them to
``fake_results``, with the whole specification and the ``ShapeEnv`` in the key.

Steps aside where that does, for TOSA's other operators, and outside a lowering context.
"""

from __future__ import annotations

import weakref

from executorch.backends.arm.tosa.specification import TosaLoweringContext, TosaSpecification

from fastpasses._engine.optimization import Optimization
from fastpasses._rewrite.results.purity import Voucher

_TOSA = "executorch.backends.arm.tosa"
_OPERATORS = """
    ABS ADD AVG_POOL2D CLAMP CONCAT CONV2D DEPTHWISE_CONV2D EQUAL ERF EXP GREATER GREATER_EQUAL LOG
    LOGICAL_AND LOGICAL_NOT LOGICAL_OR MATMUL MAXIMUM MAX_POOL2D MINIMUM MUL NEGATE PAD POW
    RECIPROCAL REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_SUM RESCALE RESHAPE RSQRT SELECT
    SIGMOID SLICE SUB TABLE TANH TILE TRANSPOSE
"""


def _context() -> tuple[object, ...] | None:
    if (spec := TosaLoweringContext.tosa_spec_var.get(None)) is None:
        return None
    shape_env = TosaLoweringContext.shape_env_var.get(None)
    return _describe_specification(spec), shape_env and weakref.ref(shape_env)


def _describe_specification(spec: TosaSpecification) -> tuple[type, str]:
    """Specifications compare equal whatever their extensions."""
    key = (type(spec), repr(vars(spec)))
    return key


OPTIMIZATION = Optimization(
    summary="remember the fake results of TOSA's commonest operators",
    trigger=f"{_TOSA}.dialect",
    patches=[
        Voucher(
            f"{_TOSA}.specification:get_context_spec",
            *(f"tosa::{name}" for name in _OPERATORS.split()),
            context=_context,
            keys=("Meta", "CompositeExplicitAutograd"),
        )
    ],
    relies_on=[f"{_TOSA}.specification:get_context_shape_env"],
)
