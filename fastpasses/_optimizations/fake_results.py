"""Remember what an operator returns on fake tensors.

Wraps ``FakeTensorMode.dispatch``, and ``Interpreter.call_function`` so that a replay also saves
the trip through the dispatcher. A pure operator's fake result follows from its arguments' metadata
and a few global settings, as torch's own, slower cache assumes too. The first call with a key runs
upstream's code, and is remembered only if a result made from the description equals the real one.
Later calls get new tensors. One that requires grad has a ``grad_fn`` of the right name that leads
nowhere.

Steps aside for symbolic shapes, constants, real tensors other than weights, subclasses, other
modes, autocast, operators that mutate, are random or depend on data, and custom operators, whose
fake kernels may read any state. An error is never remembered.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx import Interpreter
from torch.fx.immutable_collections import immutable_dict

from fastpasses._fake_cache import RELIES_ON, ResultCache, is_pure, lone_fake_mode
from fastpasses._operators import EDGE_OPERATORS
from fastpasses._optimization import Optimization, Patch

_dispatch = Patch("torch._subclasses.fake_tensor:FakeTensorMode.dispatch")
_call_function = Patch("torch.fx.interpreter:Interpreter.call_function")

_DEVICE = torch.ops.prim.device.default
_NO_KWARGS: Mapping[str, Any] = immutable_dict()
_cache = ResultCache(is_pure)


@_dispatch.stand_in
def _dispatch_or_recall(
    self: FakeTensorMode,
    func: Any,
    types: Sequence[type],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] = _NO_KWARGS,
) -> Any:
    call = None
    if func is _DEVICE:  # Autograd asks this several times for each operator.
        if type(args[0]) is FakeTensor and not args[0].fake_mode.in_kernel_invocation:
            return args[0].fake_device
    elif _cache.accepts(func) and not torch._C._len_torch_dispatch_stack():
        call = _cache.look_up(self, func, args, kwargs)
        if call is not None and call.recipe is not None:
            return call.recipe.make(self, call.inputs)
    result = _dispatch.stock(self, func, types, args, kwargs)
    if call is not None:
        _cache.remember(call, result, allow_views=True)
    return result


@_call_function.stand_in
def _call_or_recall(
    self: Interpreter, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    call = None
    if (mode := lone_fake_mode()) is not None:
        op = target._op if type(target) in EDGE_OPERATORS else target
        call = _cache.look_up(mode, op, args, kwargs) if _cache.accepts(op) else None
        if call is not None and call.recipe is not None:
            return call.recipe.make(mode, call.inputs)
    result = _call_function.stock(self, target, args, kwargs)
    if call is not None:
        _cache.remember(call, result)
    return result


OPTIMIZATION = Optimization(
    summary="remember each pure operator's fake result by its arguments' metadata",
    trigger="executorch.exir",
    patches=[_dispatch, _call_function],
    relies_on=[
        *RELIES_ON,
        "executorch.exir.dialects.edge._ops:EdgeOpOverload.__call__",
        "torch._subclasses.fake_tensor:_device_handler",
    ],
    while_on=_cache.opened,
)
