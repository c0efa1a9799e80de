"""Remember what an operator returns on fake tensors.

Wraps ``FakeTensorMode.dispatch``, and ``Interpreter.call_function`` so that a replay also saves
the trip through the dispatcher. A fake result follows from its arguments' metadata
and a few global settings, as torch's own, slower cache assumes too. The first call with a key runs
upstream's code. It is remembered only if it was seen to do nothing but return (see ``effects``),
and a result made from the description equals the real one. Later calls get new tensors (see
``history`` for their ``grad_fn``). A view that the schema does not declare is not remembered,
as torch's cache answers otherwise than its kernel.

A call on symbolic sizes is remembered once it is settled (see ``symbols``). Between ExecuTorch's
own passes, a node that is unchanged needs no new tensors at all (see ``carrying``).

Steps aside for results that are constants, real tensors of one element, subclasses, other modes,
autocast, forward-mode AD and hooks on saved tensors. So it does for a custom operator, whose
fake kernel may read any state, unless another optimization vouches for it. An error is never
remembered.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx import Interpreter
from torch.fx.immutable_collections import immutable_dict
from torch.fx.node import Argument, Target

from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Wrapper
from fastpasses._rewrite.operators import EDGE_OPERATORS
from fastpasses._rewrite.results import carrying
from fastpasses._rewrite.results.cache import (
    BYPASSES,
    RELIES_ON,
    ResultCache,
    key_of,
    lone_fake_mode,
)
from fastpasses._rewrite.results.history import Call
from fastpasses._rewrite.results.purity import context_of

_dispatch = Wrapper("torch._subclasses.fake_tensor:FakeTensorMode.dispatch")
_call_function = Wrapper("torch.fx.interpreter:Interpreter.call_function")

_DEVICE = torch.ops.prim.device.default
_NO_KWARGS: Mapping[str, Argument] = immutable_dict()
_cache = ResultCache()


@_dispatch.stand_in
def _dispatch_or_recall(
    self: FakeTensorMode,
    func: OpOverload,
    types: Sequence[type],
    args: Sequence[Argument] = (),
    kwargs: Mapping[str, Argument] = _NO_KWARGS,
) -> Argument:
    if func is _DEVICE:  # Autograd asks this several times for each operator.
        if type(args[0]) is FakeTensor and not args[0].fake_mode.in_kernel_invocation:
            return args[0].fake_device
    elif not torch._C._len_torch_dispatch_stack() and (context := context_of(func)) is not None:
        key = key_of(call := Call(func, args, kwargs, self, []), func, context)
        if (result := _cache.recall(key, call)) is None:
            result = _dispatch.fall_back(self, func, types, args, kwargs)
            _cache.remember(key, call, result, may_view=func.is_view)
        return result
    return _dispatch.fall_back(self, func, types, args, kwargs)


@_call_function.stand_in
def _call_or_recall(
    self: Interpreter, target: Target, args: tuple[Argument, ...], kwargs: dict[str, Argument]
) -> Argument:
    op = target._op if type(target) in EDGE_OPERATORS else target
    if (mode := lone_fake_mode()) is None or (context := context_of(op)) is None:
        return _call_function.fall_back(self, target, args, kwargs)
    key = key_of(call := Call(op, args, kwargs, mode, []), op, context)
    if key is None:
        return _call_function.fall_back(self, target, args, kwargs)
    replay = carrying.current_replay()
    if replay is not None and (result := replay.carry(key, call)) is not None:
        return result
    if (result := _cache.recall(key, call)) is None:
        result = _call_function.fall_back(self, target, args, kwargs)
        _cache.remember(key, call, result)
    if replay is not None and call.is_repeatable:
        replay.offer(key, call, result)
    return result


OPTIMIZATION = Optimization(
    summary="remember each pure operator's fake result by its arguments' metadata",
    trigger="executorch.exir",
    patches=[_dispatch, _call_function],
    aids=carrying.PATCHES,
    relies_on=[*RELIES_ON, "torch._subclasses.fake_tensor:_device_handler"],
    bypasses=BYPASSES,
    memories=[*_cache.memories, carrying.SCOPE],
)
