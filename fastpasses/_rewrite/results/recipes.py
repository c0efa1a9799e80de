"""Describing a call on fake tensors, and making its result again from a description."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import torch
from torch import _C, SymInt
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx.experimental.sym_node import SymNode
from torch.fx.immutable_collections import immutable_list
from torch.fx.node import Argument

from fastpasses._rewrite.operators import LITERALS
from fastpasses._rewrite.results import history, lazy_facts
from fastpasses._rewrite.results.history import Call
from fastpasses._rewrite.results.lazy_facts import Blank

_CPU, _META = torch.device("cpu"), torch.device("meta")
_SEQUENCES = frozenset({list, tuple, immutable_list, torch.Size})
_REAL = (torch.Tensor, torch.nn.Parameter)
_strided = torch.strided
_dispatch_keys = _C._dispatch_keys
_layout_of = vars(_C.TensorBase)["layout"].__get__
_make_blank = torch.Tensor._make_wrapper_subclass


Key = tuple[object, ...]
Size: TypeAlias = int | SymInt


class Indescribable(Exception):
    """The value is a constant, or is of a kind that a key would not tell apart."""


def _text_of(constant: torch.Tensor) -> str:
    try:
        with _C._DisableTorchDispatch():
            return repr(constant.tolist())
    except RuntimeError:  # Python has no number for a packed type.
        raise Indescribable from None


def describe(
    values: Iterable[Argument],
    mode: FakeTensorMode,
    key: list[object],
    tensors: list[FakeTensor],
    sizes: list[SymNode],
    with_constants: bool = False,
) -> None:
    """Add all that a fake kernel can see of ``values`` to ``key``.

    Their tensors and the nodes of their symbolic numbers go to the other two lists. If there are
    any of those, the key needs ``symbols.situation`` too. A fake tensor of one element may hold its
    value, which is added only ``with_constants``.
    """
    for value in values:
        kind = type(value)
        if kind is FakeTensor:
            if (
                value.fake_mode is not mode
                or (_layout_of(value) if value.dispatch_keys is None else value.layout)
                is not _strided
            ):
                raise Indescribable
            if value.constant is not None:
                if not with_constants:
                    raise Indescribable
                key.append(_text_of(value.constant))
            key += (
                value.dtype,
                value.requires_grad,
                value._fake_device,
                _dispatch_keys(value).raw_repr(),  # Conjugate, negative, inference and so on.
            )
            size = value.untyped_storage().nbytes()
            if value._has_symbolic_sizes_strides or type(size) is not int:
                key.append(value.dim())
                _describe_numbers((*_numbers(value), size), mode, key, sizes)
            else:
                key += (value.shape, value.stride(), value.storage_offset(), size)
            tensors.append(value)
        elif kind is SymInt:
            _describe_numbers((value,), mode, key, sizes)
        elif kind in LITERALS:
            key += (kind, value)  # 1, 1.0 and True are equal, and promote differently.
        elif kind in _SEQUENCES:
            key += (list, len(value))
            describe(value, mode, key, tensors, sizes, with_constants)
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


def _numbers(tensor: torch.Tensor) -> tuple[Size, ...]:
    return *tensor.shape, *tensor.stride(), tensor.storage_offset()


def _describe_numbers(
    numbers: Iterable[Size], mode: FakeTensorMode, key: list[object], sizes: list[SymNode]
) -> None:
    for number in numbers:
        if isinstance(number, int):
            key.append(number)
            continue
        node = number.node
        # Only translation validation gives a node an ``fx_node``.
        if type(node) is not SymNode or node.shape_env is not mode.shape_env or node.fx_node:
            raise Indescribable
        key += (SymInt, node._expr, node._hint, node.constant)
        sizes.append(node)


class TensorRecipe:
    """How to make one fake tensor: a new object, on new storage or on that of a base.

    ``sizes`` are the call's symbolic numbers so far. Where the model has one of those very objects,
    the new tensor has the one in that place. Any other is made anew, and added to the list.
    """

    def __init__(self, model: FakeTensor, is_view: bool, sizes: list[SymNode]) -> None:
        self._state = {**vars(model), "fake_mode": None}
        extras = [name for name, value in self._state.items() if value is not None]
        if extras != ["_fake_device"] or model._fake_device != _CPU:
            raise Indescribable
        self._dtype, self.is_view = model.dtype, is_view
        self.grad_fn_name = type(model.grad_fn).__name__ if model.grad_fn else None
        size = 0 if is_view else model.untyped_storage().nbytes()
        numbers: list[Size] = [*_numbers(model), size]
        self._numbers = [number if type(number) is int else 0 for number in numbers]
        self._layout = _layout(self._numbers)
        self._known = lazy_facts.known(model)
        self._places: list[tuple[int, int]] = []
        """Pairs of an index into the numbers and one into the sizes."""
        self._new_sizes: list[dict[str, object]] = []
        for place, number in enumerate(numbers):
            if not isinstance(number, int):
                if number.node not in sizes:
                    check_follows_from(number.node, sizes)
                    sizes.append(number.node)
                    self._new_sizes.append({**vars(number.node), "shape_env": None})
                self._places.append((place, sizes.index(number.node)))

    def make(
        self, mode: FakeTensorMode, base: FakeTensor | None, sizes: list[SymNode]
    ) -> FakeTensor:
        """Return a new fake tensor, with no history. Only a view looks at ``base``."""
        with _C._DisableTorchDispatch(), _C._DisablePythonDispatcher():
            shape, strides, offset, size = self._layout
            if self._places:
                shape, strides, offset, size = _layout(self._symbolic(mode, sizes))
            meta = _make_blank(
                Blank, shape, strides, offset, dtype=self._dtype, device=_META, storage_size=size
            )
            fake = _as_fake(meta, self._state, mode)
            if self.is_view:
                torch._functionalize_unsafe_set(fake, base)  # Sets the storage and no more.
            _guard_data(fake, mode)
            lazy_facts.ask(fake, self._known)
            return fake

    @property
    def has_slack(self) -> bool:
        """Whether it starts at an offset in a storage of its own, or does not fill that."""
        shape, strides, offset, size = self._layout
        last = sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
        needed = 0 if 0 in shape else (last + 1) * self._dtype.itemsize
        return not self.is_view and (offset != 0 or size != needed)

    def _symbolic(self, mode: FakeTensorMode, sizes: list[SymNode]) -> list[Size]:
        for state in self._new_sizes:
            sizes.append(node := object.__new__(SymNode))
            vars(node).update(state, shape_env=mode.shape_env)
        numbers: list[Size] = self._numbers.copy()
        for place, index in self._places:
            numbers[place] = SymInt(sizes[index])
        return numbers


def check_follows_from(size: SymNode, sizes: list[SymNode]) -> None:
    """A symbol that is in none of the call's sizes stands for one tensor's data."""
    foreign = size._expr.free_symbols.difference(*(old._expr.free_symbols for old in sizes))
    # The kernel may have seen a size in the form that the ShapeEnv has since given it.
    if foreign and foreign.difference(*(old.expr.free_symbols for old in sizes)):
        raise Indescribable


def _as_fake(meta: torch.Tensor, state: dict[str, object], mode: FakeTensorMode) -> FakeTensor:
    fake = torch.Tensor._make_subclass(
        FakeTensor, meta, False, dispatch_device=True, device_for_backend_keys=_CPU
    )
    vars(fake).update(state, fake_mode=mode)
    if torch.compiler.is_exporting():
        FakeTensor.__init__(fake)  # Export's search for leaked fake tensors.
    return fake


def _guard_data(fake: FakeTensor, mode: FakeTensorMode) -> None:
    if mode._allow_unsafe_data_ptr_access:
        _C._set_warn_deprecated_on_mutable_data_ptr(fake)
    else:
        _C._set_throw_on_mutable_data_ptr(fake)


def twin_of(fake: FakeTensor) -> FakeTensor:
    """Return another tensor like one that a recipe made, on the same storage."""
    with _C._DisableTorchDispatch(), _C._DisablePythonDispatcher():
        return _as_fake(fake, vars(fake), fake.fake_mode)


def _layout(numbers: list[Size]) -> tuple[list[Size], list[Size], Size, Size]:
    rank = len(numbers) // 2 - 1
    return numbers[:rank], numbers[rank:-2], numbers[-2], numbers[-1]


def check_are_new(sizes: Sequence[SymNode], inputs: Iterable[torch.Tensor]) -> None:
    """An input also holds the count of its elements, which a result may have taken as a size."""
    for tensor in inputs if sizes else ():
        if lazy_facts.known(tensor, [lazy_facts.NUMEL]):
            count = tensor.numel()  # A plain 0 if any size is.
            if type(count) is SymInt and count.node in sizes:
                raise Indescribable


def _as_the_kernel_saw(tensor: torch.Tensor, mode: FakeTensorMode) -> torch.Tensor:
    """A real tensor's fake one is on the same storage as before, if a result still holds that."""
    if type(tensor) is FakeTensor:
        return tensor
    return mode.fake_tensor_converter.from_real_tensor(mode, tensor)


class Recipe:
    """How to make the result of a call again. Raises Indescribable if it would differ at all."""

    def __init__(self, result: Argument, call: Call, may_view: bool) -> None:
        mode, inputs, sizes = call.mode, call.inputs, call.sizes.copy()
        self.questions: lazy_facts.InputQuestions | None = call.questions
        if self.questions is not None:
            self.questions.finish(inputs)
        self._container = type(result) if type(result) in (tuple, list) else None
        models = result if self._container else [result]
        # Autograd's record of a view leads to its base, which no recipe makes.
        if any(type(model) is not FakeTensor or model._is_view() for model in models):
            raise Indescribable
        expected = _description(result, mode)
        taken = {_C._storage_id(_as_the_kernel_saw(tensor, mode)) for tensor in inputs}
        may_view = may_view and len(inputs) == 1
        viewable = set(taken) if may_view and all(m is not inputs[0] for m in models) else set()
        self._tensors = []
        for model in models:
            storage = _C._storage_id(model)
            if storage in taken and storage not in viewable:
                raise Indescribable
            taken.add(storage)
            self._tensors.append(TensorRecipe(model, storage in viewable, sizes))
        self.has_views = any(recipe.is_view for recipe in self._tensors)
        self.has_slack = any(recipe.has_slack for recipe in self._tensors)
        check_are_new(sizes[len(call.sizes) :], inputs)
        if _description(self.make(call), mode) != expected:
            raise Indescribable

    def make(self, call: Call) -> Argument:
        """Return new fake tensors, as the call would."""
        base, sizes, made = call.inputs[0] if call.inputs else None, call.sizes.copy(), []
        for position, recipe in enumerate(self._tensors):
            fake = recipe.make(call.mode, base, sizes)
            if recipe.grad_fn_name is not None:
                fake = history.attach(fake, recipe.grad_fn_name, call, position)
            made.append(fake)
        return made[0] if self._container is None else self._container(made)


def _description(result: Argument, mode: FakeTensorMode) -> list[object]:
    key: list[object] = []
    describe([result], mode, key, [], [])
    return key
