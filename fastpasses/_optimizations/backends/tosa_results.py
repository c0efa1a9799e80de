"""Remember what TOSA's commonest operators return on fake tensors.

Wraps ``EdgeOpOverload.__call__``. After Arm's rewrite these are most of a graph's operators, and
being custom ones they run their fake kernels, validation included, in every later replay. The
kernels read nothing but their arguments and the TOSA specification in force, so results are
remembered as in ``fake_results``, with the whole specification in the key.

Steps aside where ``fake_results`` does, for TOSA's other operators, and outside a lowering context.
"""

from __future__ import annotations

from typing import Any

from executorch.backends.arm.tosa.specification import TosaLoweringContext

from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch
from fastpasses._mechanisms.fake_cache import RELIES_ON, ResultCache, key_of, lone_fake_mode
from fastpasses._mechanisms.fake_history import Call

_TOSA = "executorch.backends.arm.tosa"
_call = Patch("executorch.exir.dialects.edge._ops:EdgeOpOverload.__call__")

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
_OPERATORS = {f"tosa::{name}" for names in _KERNELS.values() for name in names}
_cache = ResultCache(lambda op: op.name() in _OPERATORS)


@_call.stand_in
def _call_or_recall(self: Any, *args: Any, **kwargs: Any) -> Any:
    if not (
        _cache.accepts(self._op)
        and (mode := lone_fake_mode()) is not None
        and (spec := TosaLoweringContext.tosa_spec_var.get(None)) is not None
    ):
        return _call.fall_back(self, *args, **kwargs)
    call = Call(self._op, args, kwargs, mode, [])
    key = key_of(call, self._op, _describe_specification(spec))
    if (result := _cache.recall(key, call)) is None:
        result = _call.fall_back(self, *args, **kwargs)
        _cache.remember(key, call, result)
    return result


def _describe_specification(spec: Any) -> tuple[type, str]:
    """Specifications compare equal whatever their extensions."""
    key = (type(spec), repr(vars(spec)))
    return key


OPTIMIZATION = Optimization(
    summary="remember the fake results of TOSA's commonest operators",
    trigger=f"{_TOSA}.dialect",
    patches=[_call],
    relies_on=[
        *RELIES_ON,
        *(f"{_TOSA}.dialect.ops.{module}:" for module in (*_KERNELS, "_common")),
        f"{_TOSA}.specification:get_context_spec",
    ],
    memories=_cache.memories,
)
