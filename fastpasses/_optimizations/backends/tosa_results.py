"""Let the fake results of TOSA's commonest operators be remembered.

Replaces nothing. After Arm's rewrite these are most of a graph's operators, and being custom ones
they run their fake kernels, validation included, in every later replay. The kernels read nothing
but their arguments and the TOSA specification in force, so this vouches for them to
``fake_results``, with the whole specification in the key.

Steps aside where that does, for TOSA's other operators, and outside a lowering context.
"""

from __future__ import annotations

from typing import Any

from executorch.backends.arm.tosa.specification import TosaLoweringContext

from fastpasses._engine.optimization import Optimization
from fastpasses._mechanisms.purity import Voucher

_TOSA = "executorch.backends.arm.tosa"
_KERNELS = {
    "binary_elementwise": ("ADD", "MUL", "SUB"),
    "conv2d": ("CONV2D",),
    "conversion_ops": ("RESCALE",),
    "data_layout_ops": ("RESHAPE", "TRANSPOSE"),
    "depthwise_conv2d": ("DEPTHWISE_CONV2D",),
    "matmul": ("MATMUL",),
    "reduction_ops": ("REDUCE_SUM",),
    "table": ("TABLE",),
}


def _specification() -> tuple[type, str] | None:
    spec = TosaLoweringContext.tosa_spec_var.get(None)
    return None if spec is None else _describe_specification(spec)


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
            *(f"tosa::{name}" for name in names),
            context=_specification,
            keys=("Meta", "CompositeExplicitAutograd"),
        )
        for module, names in _KERNELS.items()
    ],
    relies_on=[f"{_TOSA}.dialect.ops._common:", f"{_TOSA}.specification:get_context_spec"],
)
