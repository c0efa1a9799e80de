"""A table from calls on fake tensors to the recipes of their results."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import _C
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, fake_tensor_tls
from torch.fx import traceback as fx_traceback

from fastpasses._fake_recipes import Indescribable, Recipe, describe, forget_histories

RELIES_ON = [
    "executorch.exir.dialects.backend._ops:BackendOpOverload",
    "executorch.exir.dialects.edge._ops:EdgeOpOverload.__init__",
    "torch._subclasses.fake_tensor:FakeTensor",
    "torch._subclasses.fake_tensor:FakeTensorMode.__torch_dispatch__",
    "torch._subclasses.fake_tensor:FakeTensorMode._cache_key",
    "torch._subclasses.fake_tensor:FakeTensorMode._dispatch_impl",
    "torch._subclasses.fake_tensor:FakeTensorMode._validate_cache_key",
    "torch._subclasses.fake_tensor:FakeTensorMode.validate_and_convert_non_fake_tensors",
]

PURE_NAMESPACES = ("aten", "prims", "quantized_decomposed", "dim_order_ops")
_IMPURE_TAGS = (
    torch.Tag.data_dependent_output,
    torch.Tag.dynamic_output_shape,
    torch.Tag.inplace_view,
    torch.Tag.nondeterministic_seeded,
)
_FAKE = _C._TorchDispatchModeKey.FAKE
_PRE_DISPATCH = _C.DispatchKey.PreDispatch
# Operators that take weights, and whose results are never views of them.
_ON_WEIGHTS = frozenset(
    f"aten::{name}"
    for name in (
        *("conv1d", "conv2d", "convolution", "linear", "layer_norm", "native_layer_norm"),
        *("_native_batch_norm_legit_no_training", "add.Tensor", "mul.Tensor"),
    )
)
_ONLY_FAKE = {FakeTensor}


def is_pure(op: OpOverload, namespaces: Sequence[str] = PURE_NAMESPACES) -> bool:
    """Whether the operator's fake result follows from its arguments' metadata."""
    return (
        op.namespace in namespaces
        and not op._schema.is_mutable
        and not any(tag in op.tags for tag in _IMPURE_TAGS)
        and op not in FakeTensorMode.lift_fns
        and op is not torch.ops.prims.as_strided.default
    )


def lone_fake_mode() -> FakeTensorMode | None:
    """Return the active fake mode, if nothing else would see a call on its way there."""
    if (
        torch.compiler.is_dynamo_compiling()
        or _C._len_torch_dispatch_stack() != 1
        or _C._dispatch_tls_is_dispatch_key_included(_PRE_DISPATCH)
        or _C._are_functorch_transforms_active()
        or _C._is_tracing()
    ):
        return None
    return _C._get_dispatch_mode(_FAKE)


def _converts(mode: FakeTensorMode, op: OpOverload | None, inputs: list[torch.Tensor]) -> bool:
    """Whether the mode would do no more with the real ones among ``inputs`` than describe them."""
    return (
        op is not None
        and mode.allow_non_fake_inputs
        and fake_tensor_tls.allow_non_fake_inputs_override is None
        and type(inputs[0]) is FakeTensor
        and op.name() in _ON_WEIGHTS
    )


class Call:
    """One call that the cache can answer, now or next time."""

    __slots__ = ("inputs", "key", "mode", "recipe")

    key: tuple[Any, ...]
    mode: FakeTensorMode
    inputs: list[FakeTensor]
    recipe: Recipe | None


class ResultCache:
    """Remembers results of the operators that ``is_pure`` accepts, while it is open."""

    def __init__(self, is_pure: Callable[[OpOverload], bool], capacity: int = 20_000) -> None:
        self._is_pure = is_pure
        self._capacity = capacity
        self._is_open = False
        self._recipes: dict[tuple[Any, ...], Recipe | None] = {}
        self._verdicts: dict[OpOverload, bool] = {}

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Use the cache inside the block, and empty it afterwards."""
        self._is_open = True
        try:
            yield
        finally:
            self._is_open = False
            self._recipes.clear()
            self._verdicts.clear()
            forget_histories()

    def accepts(self, op: Any) -> bool:
        """Whether calls of ``op`` may be remembered."""
        if not self._is_open or type(op) is not OpOverload:
            return False
        if (verdict := self._verdicts.get(op)) is None:
            verdict = self._verdicts[op] = self._is_pure(op)
        return verdict

    def look_up(
        self,
        mode: FakeTensorMode,
        op: OpOverload | None,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        context: object = None,
    ) -> Call | None:
        """Describe a call of an accepted operator; None if a key can't hold all it depends on."""
        if (
            type(mode) is not FakeTensorMode
            or not mode.cache_enabled
            or mode.cache_crosscheck_enabled
            or mode.propagate_real_tensors
            or mode.in_kernel_invocation
            or _C._is_torch_function_mode_enabled()
            or _C._is_any_autocast_enabled()
            # During an export, some kernels leave their name in the current node's annotations.
            or ("custom" in fx_traceback.current_meta and torch.compiler.is_exporting())
        ):
            return None
        key = [
            op,
            context,
            op and len(op.py_kernels),  # Export overrides composite operators for a while.
            _C._len_torch_dispatch_stack(),
            _C._dispatch_tls_local_include_set().raw_repr(),
            _C._dispatch_tls_local_exclude_set().raw_repr(),
            torch.is_grad_enabled(),
            torch.get_default_dtype(),
            _C._get_default_device(),
            # A convolution's strides follow from the backend that these three select.
            _C._get_mkldnn_enabled(),
            _C._get_nnpack_enabled(),
            torch.get_num_threads(),
            mode.allow_fallback_kernels,
            mode.shape_env and mode.shape_env.settings,
        ]
        call = Call()
        call.mode, call.inputs = mode, []
        try:
            describe(args, mode, key, call.inputs)
            if kwargs:
                key += kwargs
                describe(kwargs.values(), mode, key, call.inputs)
        except Indescribable:
            return None
        if not set(map(type, call.inputs)) <= _ONLY_FAKE and not _converts(mode, op, call.inputs):
            return None
        call.key = tuple(key)
        call.recipe = self._recipes.get(call.key)
        return call

    def remember(self, call: Call, result: Any, allow_views: bool = False) -> None:
        """Keep a recipe for ``result``, if one makes exactly that.

        Above the dispatcher a view also needs autograd's record of its base, which no recipe makes.
        """
        if call.key in self._recipes or not self._is_open:
            return
        if len(self._recipes) >= self._capacity:
            self._recipes.clear()
        try:
            self._recipes[call.key] = Recipe(result, call.mode, call.inputs, allow_views)
        except Indescribable:
            self._recipes[call.key] = None
