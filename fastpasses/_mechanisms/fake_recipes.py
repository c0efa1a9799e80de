"""Describing a call on fake tensors, and making its result again from a description."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch import _C
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx.immutable_collections import immutable_list

from fastpasses._mechanisms import fake_history
from fastpasses._mechanisms.fake_history import Call
from fastpasses._mechanisms.operators import LITERALS

_CPU, _META = torch.device("cpu"), torch.device("meta")
_SEQUENCES = frozenset({list, tuple, immutable_list, torch.Size})
_REAL = (torch.Tensor, torch.nn.Parameter)
_strided = torch.strided
_dispatch_keys = _C._dispatch_keys


class Indescribable(Exception):
    """The value is symbolic, is a constant, or is of a kind that a key would not tell apart."""


def describe(
    values: Iterable[Any], mode: FakeTensorMode, key: list[Any], tensors: list[FakeTensor]
) -> None:
    """Add all that a fake kernel can see of ``values`` to ``key``, and their tensors to a list."""
    for value in values:
        kind = type(value)
        if kind is FakeTensor:
            if (
                value.fake_mode is not mode
                or value.constant is not None
                or value._has_symbolic_sizes_strides
                or value.layout is not _strided
                or type(size := value.untyped_storage().nbytes()) is not int
            ):
                raise Indescribable
            key += (
                value.dtype,
                value.shape,
                value.stride(),
                value.storage_offset(),
                size,
                value.requires_grad,
                value._fake_device,
                _dispatch_keys(value).raw_repr(),  # Conjugate, negative, inference and so on.
            )
            tensors.append(value)
        elif kind in LITERALS:
            key += (kind, value)  # 1, 1.0 and True are equal, and promote differently.
        elif kind in _SEQUENCES:
            key += (list, len(value))
            describe(value, mode, key, tensors)
        elif kind in _REAL and value.is_cpu and value.layout is _strided and not value.is_nested:
            key += (
                kind,
                value.dtype,
                value.shape,
                value.stride(),
                value.storage_offset(),
                value.requires_grad,
                _dispatch_keys(value).raw_repr(),
            )
            tensors.append(value)
        else:
            raise Indescribable


class TensorRecipe:
    """How to make one fake tensor: a new object, on new storage or on that of a base."""

    def __init__(self, model: FakeTensor, is_view: bool) -> None:
        self._state = {**vars(model), "fake_mode": None}
        extras = [name for name, value in self._state.items() if value is not None]
        if extras != ["_fake_device"] or model._fake_device != _CPU:
            raise Indescribable
        self._dtype = model.dtype
        self._layout = tuple(model.shape), model.stride()
        self._offset = model.storage_offset() if is_view else None
        self.grad_fn_name = type(model.grad_fn).__name__ if model.grad_fn else None

    def make(self, mode: FakeTensorMode, base: FakeTensor | None) -> FakeTensor:
        """Return a new fake tensor, with no history. Only a view looks at ``base``."""
        with _C._DisableTorchDispatch(), _C._DisablePythonDispatcher():
            if self._offset is None or base is None:
                meta = torch.empty_strided(*self._layout, dtype=self._dtype, device=_META)
            else:
                meta = torch.empty(0, dtype=self._dtype, device=_META)
                meta.set_(base.untyped_storage(), self._offset, *self._layout)
            fake = torch.Tensor._make_subclass(
                FakeTensor, meta, False, dispatch_device=True, device_for_backend_keys=_CPU
            )
            vars(fake).update(self._state, fake_mode=mode)
            if mode._allow_unsafe_data_ptr_access:
                _C._set_warn_deprecated_on_mutable_data_ptr(fake)
            else:
                _C._set_throw_on_mutable_data_ptr(fake)
            if torch.compiler.is_exporting():
                FakeTensor.__init__(fake)  # Export's search for leaked fake tensors.
            return fake


class Recipe:
    """How to make the result of a call again. Raises Indescribable if it would differ at all."""

    def __init__(self, result: Any, call: Call, may_view: bool) -> None:
        mode, inputs = call.mode, call.inputs
        self._container = type(result) if type(result) in (tuple, list) else None
        models = result if self._container else [result]
        if any(type(model) is not FakeTensor for model in models):
            raise Indescribable
        expected = _description(result, mode)
        taken = {_C._storage_id(tensor) for tensor in inputs}
        may_view = may_view and len(inputs) == 1
        viewable = set(taken) if may_view and all(m is not inputs[0] for m in models) else set()
        self._tensors = []
        for model in models:
            storage = _C._storage_id(model)
            if storage in taken and storage not in viewable:
                raise Indescribable
            taken.add(storage)
            self._tensors.append(TensorRecipe(model, is_view=storage in viewable))
        if _description(self.make(call), mode) != expected:
            raise Indescribable

    def make(self, call: Call) -> Any:
        """Return new fake tensors, as the call would."""
        base, made = call.inputs[0] if call.inputs else None, []
        for position, recipe in enumerate(self._tensors):
            fake = recipe.make(call.mode, base)
            if recipe.grad_fn_name is not None:
                fake = fake_history.attach(fake, recipe.grad_fn_name, call, position)
            made.append(fake)
        return made[0] if self._container is None else self._container(made)


def _description(result: Any, mode: FakeTensorMode) -> list[Any]:
    key: list[Any] = []
    describe([result], mode, key, [])
    return key
