"""What a graph's operators and metadata say about it, before it is traced."""

from __future__ import annotations

import functools
import operator
from typing import Any

import torch
from torch import _C
from torch._higher_order_ops.effects import has_effects
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import Node
from torch.fx.immutable_collections import immutable_list

from fastpasses._mechanisms.fake_cache import PURE_NAMESPACES
from fastpasses._mechanisms.operators import LITERALS

_SEQUENCES = (tuple, list, immutable_list)
# ExecuTorch hides an operator from a table behind a twin with the same schema and kernel.
NAMESPACES = (*PURE_NAMESPACES, "EDGE_DO_NOT_DECOMP")
_UNPREDICTABLE_TAGS = (
    torch.Tag.data_dependent_output,
    torch.Tag.dynamic_output_shape,
    torch.Tag.inplace_view,
)


def is_static(value: Any) -> bool:
    """Whether it holds only literals and fake tensors of known shape."""
    if type(value) in _SEQUENCES:
        return all(map(is_static, value))
    if type(value) is FakeTensor:
        return not value._has_symbolic_sizes_strides and value.layout is torch.strided
    return type(value) in LITERALS


def _is_predictable(op: Any) -> bool:
    return op is operator.getitem or (
        type(op) is OpOverload
        and op.namespace in NAMESPACES
        and not any(tag in op.tags for tag in _UNPREDICTABLE_TAGS)
        and not has_effects(op)
    )


def is_upstreams(function: Any) -> bool:
    """Whether torch or ExecuTorch wrote it. Anyone else's function may keep state."""
    while type(function) is functools.partial:
        function = function.func
    module = getattr(function, "__module__", None) or ""
    return module.partition(".")[0] in ("torch", "executorch")


def storages(values: Any) -> list[int]:
    """Identify the storage of each tensor among ``values``."""
    return [_C._storage_id(value) for value in values if isinstance(value, torch.Tensor)]


def are_separate(inputs: list[int], outputs: list[int]) -> bool:
    """Whether each output has a storage of its own."""
    return len(set(outputs)) == len(outputs) and set(inputs).isdisjoint(outputs)


def is_traceable(nodes: list[Node]) -> bool:
    """Whether every shape is known, and every call is one whose result follows from them."""
    return all(
        node.op in ("placeholder", "call_function", "output") and is_static(node.meta.get("val"))
        for node in nodes
    ) and all(map(_is_predictable, {node.target for node in nodes if node.op == "call_function"}))


def looks_plain(nodes: list[Node]) -> bool:
    """Whether the metadata says that no input is mutated and no output is an alias."""
    inputs = storages(node.meta.get("val") for node in nodes if node.op == "placeholder")
    written = storages(node.meta.get("val") for node in nodes if mutates(node))
    outputs = [getattr(node, "meta", {}).get("val") for node in nodes[-1].args[0]]
    return (
        set(inputs).isdisjoint(written)
        and all(type(value) is FakeTensor for value in outputs)
        and are_separate(inputs, storages(outputs))
    )


def mutates(node: Node) -> bool:
    """Whether its schema says that it writes to an argument."""
    return type(node.target) is OpOverload and node.target._schema.is_mutable
