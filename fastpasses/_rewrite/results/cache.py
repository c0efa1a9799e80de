"""A table from calls on fake tensors to the recipes of their results."""

from __future__ import annotations

from enum import Enum, auto

import torch
from torch import _C
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, fake_tensor_tls
from torch.autograd import forward_ad
from torch.fx import traceback as fx_traceback
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.node import Argument

from fastpasses._engine.table import Table
from fastpasses._rewrite.blame import PLUMBING
from fastpasses._rewrite.results import effects, history, lazy_facts, purity, symbols
from fastpasses._rewrite.results.history import Call
from fastpasses._rewrite.results.recipes import Indescribable, Key, Recipe, describe

_FAKES = "torch._subclasses.fake_tensor"
RELIES_ON = [
    *purity.RELIES_ON,
    f"{_FAKES}:FakeTensor.__new__",  # What a recipe does in its place.
    f"{_FAKES}:FakeTensorMode._cache_key",  # Torch's own list of what a result may depend on.
    "executorch.exir.dialects.edge._ops:EdgeOpOverload.__call__",
]
BYPASSES = [
    f"{_FAKES}:FakeTensor.__torch_dispatch__",
    f"{_FAKES}:FakeTensorMode.__torch_dispatch__",
    f"{_FAKES}:FakeTensorMode._dispatch_impl",
]
"""How a result is worked out does not matter, as what the call does is watched."""

_FAKE = _C._TorchDispatchModeKey.FAKE
_PRE_DISPATCH = _C.DispatchKey.PreDispatch
_ONLY_FAKE = {FakeTensor}

MEMORIES = history.FUNCTIONS, purity.VERDICTS, purity.KERNEL_KEYS, symbols.SYMBOLS, PLUMBING


def lone_fake_mode() -> FakeTensorMode | None:
    """Return the active fake mode, if nothing else would see a call on its way there."""
    if (
        _C._len_torch_dispatch_stack() != 1
        or _C._dispatch_tls_is_dispatch_key_included(_PRE_DISPATCH)
        or _C._are_functorch_transforms_active()
        or _C._is_tracing()
    ):
        return None
    return _C._get_dispatch_mode(_FAKE)


def _converts(mode: FakeTensorMode, inputs: list[torch.Tensor]) -> bool:
    """Whether the mode would do no more with the real ones among ``inputs`` than describe them.

    It keeps the value of a tensor that has only one, and a kernel may then read it.
    """
    return (
        mode.allow_non_fake_inputs
        and type(inputs[0]) is FakeTensor
        and inputs[0].constant is None
        and all(type(tensor) is FakeTensor or tensor.numel() > 1 for tensor in inputs)
    )


class _Standing(Enum):
    """What is known of a call that has no recipe."""

    NEW = auto()
    SEEN = auto()
    ONLY_RETURNS = auto()
    """It was watched to do nothing else, but no recipe makes its result."""


class ResultCache:
    """Remembers results by the keys that ``key_of`` gives.

    For ``carrying``, it also notes on each call if it ``is_repeatable`` and ``stands_alone``.
    """

    def __init__(self, capacity: int = 20_000) -> None:
        self._recipes: Table[Key, Recipe | _Standing] = Table(capacity)
        self.memories = self._recipes, *MEMORIES

    def recall(self, key: Key | None, call: Call) -> Argument:
        """Return new tensors like those that were remembered; None if the call has to be made."""
        if key is None:
            return None
        known = self._recipes.get(key, _Standing.NEW)
        if type(known) is Recipe and (
            known.questions is None or known.questions.repeat(call.inputs)
        ):
            call.is_repeatable = True
            call.stands_alone = not (call.sizes or known.has_views)
            return known.make(call)
        call.cache_misses = FakeTensorMode.cache_misses
        if known is _Standing.ONLY_RETURNS:
            call.is_repeatable = True
        elif known is _Standing.NEW and call.sizes:  # It is hardly settled, and may not come again.
            self._recipes.keep(key, _Standing.SEEN)
        else:
            call.effects = effects.Effects(call.mode.shape_env, call.inputs)
            call.questions = lazy_facts.InputQuestions(call.inputs) if call.sizes else None
        return None

    def remember(
        self, key: Key | None, call: Call, result: Argument, may_view: bool = False
    ) -> None:
        """Keep a recipe for the result of a call that was not recalled, if one makes just that."""
        has_missed = call.cache_misses != FakeTensorMode.cache_misses
        call.is_repeatable &= not has_missed
        if key is None or call.effects is None:
            return
        if not call.effects.are_none() or _has_changed_its_arguments(key, call):
            return
        if call.sizes and has_missed:  # It is not settled yet.
            return
        try:
            recipe = Recipe(result, call, may_view)
        except Indescribable:
            self._recipes.keep(key, _Standing.ONLY_RETURNS)
            return
        # Torch's cache gives no slack, so a kernel's result on a miss is not for later calls.
        if not (recipe.has_slack and has_missed):
            self._recipes.keep(key, recipe)
            call.is_repeatable = True
            call.stands_alone = not (call.sizes or recipe.has_views)


def _has_changed_its_arguments(key: Key, call: Call) -> bool:
    """A kernel may narrow a symbol's range, or make a constant forget its value."""
    again = Call(call.function, call.args, call.kwargs, call.mode, [])
    return key != key_of(again, *key[:2])


def key_of(call: Call, op: OpOverload | None, context: object = None) -> Key | None:
    """Describe a call, and fill in its lists; None if a key can't hold all that it depends on."""
    mode = call.mode
    if (
        type(mode) is not FakeTensorMode
        or not mode.cache_enabled
        or mode.cache_crosscheck_enabled
        or mode.propagate_real_tensors
        or mode.in_kernel_invocation
        or fake_tensor_tls.allow_non_fake_inputs_override is not None
        or _C._is_torch_function_mode_enabled()
        or _C._is_any_autocast_enabled()
        or forward_ad._current_level >= 0
        or _C._autograd._top_saved_tensors_default_hooks(True) is not None
        # During an export, some kernels leave their name in the current node's annotations.
        or ("custom" in fx_traceback.current_meta and torch.compiler.is_exporting())
    ):
        return None
    key = [
        op,
        context,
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
        mode.allow_non_fake_inputs,
        mode.shape_env and mode.shape_env.settings,
    ]
    args = call.args
    if op is not None and purity.has_unread_grid(op, args):
        args = args[0], 1.0, 0, *args[3:]
    try:
        describe(args, mode, key, call.inputs, call.sizes, with_constants=True)
        if call.kwargs:
            key += call.kwargs
            describe(call.kwargs.values(), mode, key, call.inputs, call.sizes, with_constants=True)
    except Indescribable:
        return None
    if not set(map(type, call.inputs)) <= _ONLY_FAKE and not _converts(mode, call.inputs):
        return None
    if call.sizes:
        if get_proxy_mode() is not None:  # A tracer would record the kernel's arithmetic.
            return None
        key.append(symbols.situation(mode.shape_env, call.sizes))
    return tuple(key)
