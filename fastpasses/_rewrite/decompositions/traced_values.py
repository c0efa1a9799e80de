"""The tensors of a program that ``run_decompositions`` is running, without their wrappers."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import _C
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode
from torch.fx import Node, Tracer
from torch.fx.experimental.sym_node import SymNode

from fastpasses._rewrite.results.recipes import Indescribable, describe

MODES = _C._TorchDispatchModeKey


@dataclass(slots=True, eq=False)
class Value:
    """A tensor of the program being run."""

    node: Node | None
    """Its node in the new graph. The first run makes none."""
    fake: FakeTensor
    requires_grad: bool
    """As the program sees it. The fake tensor under the functional one never does."""
    facts: tuple[object, ...]
    """All that an operator can see of it."""
    sizes: list[SymNode]
    """The symbolic numbers among those facts."""
    wrapper: FunctionalTensor | None
    """What upstream's tracing takes it as. Made when that is first needed."""


@contextmanager
def without_modes() -> Iterator[None]:
    """Keep upstream's tracing from seeing the bookkeeping, and from answering each query in it."""
    modes = [_C._unset_dispatch_mode(key) for key in (MODES.FUNCTIONAL, MODES.PROXY, MODES.FAKE)]
    try:
        with _C.DisableTorchFunction():
            yield
    finally:
        for mode in modes:
            if mode is not None:
                _C._set_dispatch_mode(mode)


def functional(
    fake: torch.Tensor, mode: FunctionalTensorMode, requires_grad: bool
) -> FunctionalTensor:
    """Wrap a fake tensor as functionalization does."""
    return FunctionalTensor(torch._to_functional_tensor(fake), mode).requires_grad_(requires_grad)


def fake_of(tensor: FunctionalTensor) -> FakeTensor:
    """Undo ``functional``."""
    return torch._from_functional_tensor(tensor.elem)


def is_mutated(tensor: FunctionalTensor) -> bool:
    """Whether anything has written to the tensor, or to one that shares its storage."""
    return (
        torch._functionalize_has_data_mutation(tensor.elem)
        or torch._functionalize_has_metadata_mutation(tensor.elem)
        or torch._functionalize_was_storage_changed(tensor.elem)
    )


def value_of(tensor: FunctionalTensor, tracer: Tracer | None, mode: FakeTensorMode) -> Value:
    """Describe one of upstream's tensors, unless it is more than a plain wrapper of a node."""
    fake, node = fake_of(tensor), None
    if tracer is not None:
        if (slot := tracer.tensor_tracker.get(fake)) is None or slot.constant is not None:
            raise Indescribable
        node = slot.proxy.node
    facts, sizes = facts_of(fake, mode)
    if is_mutated(tensor) or not _layout(tensor) == _layout(tensor.elem) == _layout(fake):
        raise Indescribable
    return Value(node, fake, tensor.requires_grad, facts, sizes, tensor)


def _layout(tensor: torch.Tensor) -> list[object]:
    numbers = *tensor.shape, *tensor.stride(), tensor.storage_offset()
    return [tensor.dtype, *(n if type(n) is int else n.node for n in numbers)]


def facts_of(fake: object, mode: FakeTensorMode) -> tuple[tuple[object, ...], list[SymNode]]:
    """Return the ``facts`` and ``sizes`` of a ``Value``."""
    if type(fake) is not FakeTensor:
        raise Indescribable
    key: list[object] = []
    sizes: list[SymNode] = []
    describe([fake], mode, key, [], sizes)
    return tuple(key), sizes
