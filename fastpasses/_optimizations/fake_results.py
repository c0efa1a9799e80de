"""Remember what an operator returns on fake tensors.

Wraps ``FakeTensorMode.dispatch``, and ``Interpreter.call_function`` so that a replay also saves
the trip through the dispatcher. A pure operator's fake result follows from its arguments' metadata
and a few global settings, as torch's own, slower cache assumes too. The first call with a key runs
upstream's code, and is remembered only if a result made from the description equals the real one.
Later calls get new tensors. One that requires grad has a ``grad_fn`` of the right name that leads
nowhere.

Steps aside for symbolic shapes, constants, real tensors, tensor subclasses, other modes, autocast,
operators that mutate, are random or depend on data, and custom operators, whose fake kernels may
read any state. An error is never remembered.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import _C
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx import Interpreter
from torch.fx.immutable_collections import immutable_dict

from fastpasses._fake_recipes import Indescribable, Recipe, describe, forget_histories
from fastpasses._operators import EDGE_OPERATORS, OPERATORS
from fastpasses._optimization import Optimization, Patch

_dispatch = Patch("torch._subclasses.fake_tensor:FakeTensorMode.dispatch")
_call_function = Patch("torch.fx.interpreter:Interpreter.call_function")

_PURE_NAMESPACES = ("aten", "prims", "quantized_decomposed", "dim_order_ops")
_IMPURE_TAGS = (
    torch.Tag.data_dependent_output,
    torch.Tag.dynamic_output_shape,
    torch.Tag.inplace_view,
    torch.Tag.nondeterministic_seeded,
)
_FAKE = _C._TorchDispatchModeKey.FAKE
_DEVICE = torch.ops.prim.device.default
_NO_KWARGS: Mapping[str, Any] = immutable_dict()
_MAX_RECIPES = 20_000

_Key = tuple[Any, ...]
_recipes: dict[_Key, Recipe | None] = {}
# By id, as operators hash in Python. Holding the operator keeps its id its own.
_purity: dict[int, tuple[bool, OpOverload]] = {}


def _is_pure(op: Any) -> bool:
    if type(op) is not OpOverload:
        return False
    pure = (
        op.namespace in _PURE_NAMESPACES
        and not op._schema.is_mutable
        and not any(tag in op.tags for tag in _IMPURE_TAGS)
        and op not in FakeTensorMode.lift_fns
        and op is not torch.ops.prims.as_strided.default
    )
    _purity[id(op)] = pure, op
    return pure


def _key(
    mode: FakeTensorMode,
    op: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    inputs: list[FakeTensor],
) -> _Key | None:
    """Return all that the call's result depends on, or None. Adds its tensors to ``inputs``."""
    if (
        not OPTIMIZATION.active
        or not (known[0] if (known := _purity.get(id(op))) else _is_pure(op))
        or type(mode) is not FakeTensorMode
        or not mode.cache_enabled
        or mode.cache_crosscheck_enabled
        or mode.propagate_real_tensors
        or mode.in_kernel_invocation
        or _C._is_torch_function_mode_enabled()
        or _C._is_any_autocast_enabled()
    ):
        return None
    key = [
        id(op),
        len(op.py_kernels),  # Export overrides composite operators for a while.
        _C._len_torch_dispatch_stack(),
        _C._dispatch_tls_local_include_set().raw_repr(),
        _C._dispatch_tls_local_exclude_set().raw_repr(),
        torch.is_grad_enabled(),
        torch.get_default_dtype(),
        _C._get_default_device(),
        mode.allow_fallback_kernels,
    ]
    try:
        describe(args, mode, key, inputs)
        if kwargs:
            key += kwargs
            describe(kwargs.values(), mode, key, inputs)
    except Indescribable:
        return None
    return tuple(key)


def _remember(
    key: _Key, result: Any, mode: FakeTensorMode, inputs: list[FakeTensor], allow_views: bool
) -> None:
    if key in _recipes:
        return
    if len(_recipes) >= _MAX_RECIPES:
        _recipes.clear()
    try:
        _recipes[key] = Recipe(result, mode, inputs, allow_views)
    except Indescribable:
        _recipes[key] = None


@_dispatch.stand_in
def _dispatch_or_recall(
    self: FakeTensorMode,
    func: Any,
    types: Sequence[type],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] = _NO_KWARGS,
) -> Any:
    if func is _DEVICE and type(args[0]) is FakeTensor:
        if not args[0].fake_mode.in_kernel_invocation:
            return args[0].fake_device
        return _dispatch.stock(self, func, types, args, kwargs)
    inputs: list[FakeTensor] = []
    key = None if _C._len_torch_dispatch_stack() else _key(self, func, args, kwargs, inputs)
    if key is not None and (recipe := _recipes.get(key)) is not None:
        return recipe.make(self, inputs)
    result = _dispatch.stock(self, func, types, args, kwargs)
    if key is not None:
        _remember(key, result, self, inputs, allow_views=True)
    return result


@_call_function.stand_in
def _call_or_recall(
    self: Interpreter, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    if (
        torch.compiler.is_dynamo_compiling()
        or type(target) not in OPERATORS
        or _C._len_torch_dispatch_stack() != 1
        or (mode := _C._get_dispatch_mode(_FAKE)) is None
        or _C._dispatch_tls_is_dispatch_key_included(_C.DispatchKey.PreDispatch)
        or _C._are_functorch_transforms_active()
        or _C._is_tracing()
    ):
        return _call_function.stock(self, target, args, kwargs)
    inputs: list[FakeTensor] = []
    key = _key(mode, target._op if type(target) in EDGE_OPERATORS else target, args, kwargs, inputs)
    if key is not None and (recipe := _recipes.get(key)) is not None:
        return recipe.make(mode, inputs)
    result = _call_function.stock(self, target, args, kwargs)
    if key is not None:
        # Up here a view also needs autograd's record of its base, which a recipe can't make.
        _remember(key, result, mode, inputs, allow_views=False)
    return result


@contextmanager
def _forgetting() -> Iterator[None]:
    try:
        yield
    finally:
        _recipes.clear()
        _purity.clear()
        forget_histories()


OPTIMIZATION = Optimization(
    summary="remember each pure operator's fake result by its arguments' metadata",
    trigger="executorch.exir",
    patches=[_dispatch, _call_function],
    relies_on=[
        "executorch.exir.dialects.backend._ops:BackendOpOverload",
        "executorch.exir.dialects.edge._ops:EdgeOpOverload.__call__",
        "torch._subclasses.fake_tensor:FakeTensor",
        "torch._subclasses.fake_tensor:FakeTensorMode.__torch_dispatch__",
        "torch._subclasses.fake_tensor:FakeTensorMode._cache_key",
        "torch._subclasses.fake_tensor:FakeTensorMode._dispatch_impl",
        "torch._subclasses.fake_tensor:FakeTensorMode._validate_cache_key",
        "torch._subclasses.fake_tensor:_device_handler",
    ],
    while_on=_forgetting,
)
