"""What one operator call adds to the graph that ``run_decompositions`` traces, kept for reuse."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import _C
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx import Node
from torch.fx import traceback as fx_traceback
from torch.fx.immutable_collections import immutable_list
from torch.fx.node import map_aggregate

from fastpasses._mechanisms.fake_recipes import Indescribable, TensorRecipe, describe
from fastpasses._mechanisms.operators import LITERALS

_CONTAINERS = (tuple, list, immutable_list)
# Upstream adds these for reasons that lie outside the call's arguments.
_UNREPEATABLE_META = ("is_functional_regenerated", "unbacked_bindings")


@dataclass(slots=True, eq=False)
class Value:
    """A tensor of the program being traced."""

    node: Node
    """Its node in the new graph."""
    fake: FakeTensor
    requires_grad: bool
    """As the program sees it. The fake tensor under the functional one never does."""
    facts: tuple[Any, ...]
    """All that an operator can see of it."""
    wrapper: FunctionalTensor | None
    """What upstream's tracing takes it as. Made when that is first needed."""


def is_mutated(tensor: FunctionalTensor) -> bool:
    """Whether anything has written to the tensor, or to one that shares its storage."""
    return (
        torch._functionalize_has_data_mutation(tensor.elem)
        or torch._functionalize_has_metadata_mutation(tensor.elem)
        or torch._functionalize_was_storage_changed(tensor.elem)
    )


def value_of(tensor: FunctionalTensor, tracer: Any, mode: FakeTensorMode) -> Value:
    """Describe one of upstream's tensors, unless it is more than a plain wrapper of a node."""
    fake = torch._from_functional_tensor(tensor.elem)
    slot = tracer.tensor_tracker.get(fake)
    if slot is None or slot.constant is not None or is_mutated(tensor):
        raise Indescribable
    facts = _facts(fake, mode)
    if not _layout(tensor) == _layout(tensor.elem) == _layout(fake):
        raise Indescribable
    return Value(slot.proxy.node, fake, tensor.requires_grad, facts, tensor)


def _layout(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset()


def _facts(fake: FakeTensor, mode: FakeTensorMode) -> tuple[Any, ...]:
    if type(fake) is not FakeTensor:
        raise Indescribable
    key: list[Any] = []
    describe([fake], mode, key, [])
    return tuple(key)


def _mapped(structure: Any, function: Any) -> Any:
    """Apply ``function`` to a tensor or to each of a flat sequence. None stays None."""
    if type(structure) in _CONTAINERS:
        return type(structure)([None if item is None else function(item) for item in structure])
    return None if structure is None else function(structure)


@dataclass(frozen=True, slots=True)
class _Slot:
    """The position of a node among the call's inputs and the nodes that it adds."""

    index: int


@dataclass(frozen=True, slots=True)
class _Made:
    """A tensor in a node's metadata, and the position of the earlier one that it is a view of."""

    recipe: TensorRecipe
    base: int | None


@dataclass(frozen=True, slots=True)
class _Step:
    target: Any
    args: Any
    kwargs: Any
    original_aten: Any
    annotations: dict[str, Any] | None
    """What the decomposition put into the node's ``custom`` metadata."""
    val: Any
    tensor_meta: Any


@dataclass(frozen=True, slots=True)
class _Result:
    index: int
    requires_grad: bool
    facts: tuple[Any, ...]


class Expansion:
    """The nodes that a call added and what it returned. Raises Indescribable if that isn't all."""

    def __init__(
        self,
        call: Node,
        inputs: list[Value],
        added: list[Node],
        result: Any,
        tracer: Any,
        mode: FakeTensorMode,
    ) -> None:
        positions = {value.node: index for index, value in enumerate(inputs)}
        tensors = [value.fake for value in inputs]
        self._steps = []
        for index, node in enumerate(added, len(inputs)):
            self._steps.append(_step(call, node, positions, tensors, mode))
            positions[node] = index
        self.has_views = False
        """Whether a result shares storage with another tensor, so that a write would reach both."""
        storages = {_C._storage_id(value.fake) for value in inputs}
        returned = set()

        def describe_result(tensor: Any) -> _Result:
            if type(tensor) is not FunctionalTensor:
                raise Indescribable
            value = value_of(tensor, tracer, mode)
            index = positions.get(value.node)
            if index is None or index in returned:
                raise Indescribable
            returned.add(index)
            if index < len(inputs):
                if inputs[index].wrapper is not tensor:
                    raise Indescribable
            elif value.facts != _facts(value.node.meta.get("val"), mode):
                raise Indescribable
            elif (
                _C._storage_id(value.fake) in storages
                or not torch._is_functional_tensor_base(tensor.elem)
                or tensor._is_view()
            ):
                self.has_views = True
            storages.add(_C._storage_id(value.fake))
            return _Result(index, value.requires_grad, value.facts)

        self._result = _mapped(result, describe_result)

    def is_just(self, target: Any) -> bool:
        """Whether the call was traced as it stands, and not decomposed."""
        targets = [step.target for step in self._steps if step.target is not operator.getitem]
        return len(targets) == 1 and targets[0] is target

    def repeat(self, inputs: list[Value], tracer: Any, mode: FakeTensorMode) -> Any:
        """Add the same nodes for other inputs, and return the call's values."""
        nodes = [value.node for value in inputs]
        tensors = [value.fake for value in inputs]
        inherited = fx_traceback.current_meta

        def argument(leaf: Any) -> Any:
            return nodes[leaf.index] if type(leaf) is _Slot else leaf

        def make(made: _Made) -> FakeTensor:
            tensors.append(
                made.recipe.make(mode, None if made.base is None else tensors[made.base])
            )
            return tensors[-1]

        def value(result: _Result) -> Value:
            if result.index < len(inputs):
                return inputs[result.index]
            node = nodes[result.index]
            return Value(node, node.meta["val"], result.requires_grad, result.facts, None)

        for step in self._steps:
            target, name = step.target, None
            if target is not operator.getitem:
                name = tracer.graph._target_to_str(target.overloadpacket.__name__)
            inherited["original_aten"] = step.original_aten
            if step.annotations is not None:
                inherited["custom"] = step.annotations
            args, kwargs = map_aggregate(step.args, argument), map_aggregate(step.kwargs, argument)
            node = tracer.create_node("call_function", target, args, kwargs, name, None)
            if step.annotations is not None:
                del inherited["custom"]
            if step.val is not None:
                node.meta["val"] = _mapped(step.val, make)
            if step.tensor_meta is not None:
                node.meta["tensor_meta"] = step.tensor_meta._replace(qparams={})
            nodes.append(node)
        return _mapped(self._result, value)


def _step(
    call: Node,
    node: Node,
    positions: dict[Node, int],
    tensors: list[FakeTensor],
    mode: FakeTensorMode,
) -> _Step:
    if (
        node.op != "call_function"
        or not (node.target is operator.getitem or type(node.target) is torch._ops.OpOverload)
        or "original_aten" not in node.meta
        or any(key in node.meta for key in _UNREPEATABLE_META)
    ):
        raise Indescribable

    def argument(leaf: Any) -> Any:
        if type(leaf) is Node and leaf in positions:
            return _Slot(positions[leaf])
        if type(leaf) not in LITERALS:
            raise Indescribable
        return leaf

    def recipe(model: Any) -> _Made:
        made = _recipe(model, tensors, mode)
        tensors.append(model)
        return made

    val = _mapped(node.meta.get("val"), recipe)
    return _Step(
        node.target,
        map_aggregate(node.args, argument),
        map_aggregate(node.kwargs, argument),
        node.meta["original_aten"],
        _annotations(call.meta.get("custom"), node.meta.get("custom")),
        val,
        node.meta["tensor_meta"] if type(val) is _Made else None,
    )


def _annotations(inherited: Any, found: Any) -> dict[str, Any] | None:
    """Torch marks the nodes of a decomposition that is hidden from Dynamo."""
    if inherited is None:
        return None if found is None else dict(found)
    if type(found) is not dict or "_torchdynamo_disable" in found or len(found) != len(inherited):
        raise Indescribable
    if not all(map(operator.is_, found.values(), inherited.values())):
        raise Indescribable
    return None


def _recipe(model: Any, earlier: Sequence[FakeTensor], mode: FakeTensorMode) -> _Made:
    expected, storage = _facts(model, mode), _C._storage_id(model)
    base = next((i for i, tensor in enumerate(earlier) if _C._storage_id(tensor) == storage), None)
    recipe = TensorRecipe(model, is_view=base is not None)
    if _facts(recipe.make(mode, None if base is None else earlier[base]), mode) != expected:
        raise Indescribable
    return _Made(recipe, base)
