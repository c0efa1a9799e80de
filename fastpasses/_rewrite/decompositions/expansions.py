"""What one operator call comes to in a run of ``run_decompositions``, kept for reuse."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import _C, SymInt
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx import Node, Proxy, Tracer
from torch.fx import traceback as fx_traceback
from torch.fx.experimental.proxy_tensor import fetch_sym_proxy, track_tensor
from torch.fx.experimental.sym_node import SymNode
from torch.fx.node import Argument, Target, map_aggregate
from torch.fx.passes.shape_prop import TensorMetadata

from fastpasses._rewrite.decompositions.graph_facts import SEQUENCES
from fastpasses._rewrite.decompositions.traced_values import Value, facts_of, value_of
from fastpasses._rewrite.operators import LITERALS
from fastpasses._rewrite.results import lazy_facts
from fastpasses._rewrite.results.recipes import Indescribable, TensorRecipe, check_are_new, twin_of

_META = {"val", "tensor_meta", "original_aten", "custom"}
"""What a repeat writes into a node's metadata."""
_TRACERS_META = {"from_node", "torch_fn", "seq_nr", "nn_module_stack", "eager_input_vals"}
"""What the tracer adds to it, beside what it copies from the call's."""


@dataclass(slots=True)
class Operands:
    """What a call is given, and the run that it is in."""

    mode: FakeTensorMode
    tracer: Tracer | None
    """None in the first run."""
    values: list[Value] = field(default_factory=list)
    sizes: list[SymNode] = field(default_factory=list)
    watched: list[FakeTensor] = field(default_factory=list)
    """Those whose ``lazy_facts`` a tracer may yet ask for."""
    grid: tuple[Argument, ...] = ()
    """A scale and a zero point that the key leaves out."""

    @property
    def fakes(self) -> list[FakeTensor]:
        return [value.fake for value in self.values]


def _mapped(structure: Argument, function: Callable[[Argument], Argument]) -> Argument:
    """Apply ``function`` to a tensor or to each of a flat sequence. None stays None."""
    if type(structure) in SEQUENCES:
        return type(structure)([None if item is None else function(item) for item in structure])
    return None if structure is None else function(structure)


@dataclass(frozen=True, slots=True)
class _Slot:
    """The position of a node among the call's inputs and the nodes that it adds."""

    index: int


@dataclass(frozen=True, slots=True)
class _Size:
    """The position of a symbolic number among those of the inputs and the tensors that are made."""

    index: int


@dataclass(frozen=True, slots=True)
class _Made:
    """A tensor to make, and the position of the earlier one that it is a view of."""

    recipe: TensorRecipe
    base: int | None

    def make(
        self, mode: FakeTensorMode, tensors: list[FakeTensor], sizes: list[SymNode]
    ) -> FakeTensor:
        base = None if self.base is None else tensors[self.base]
        tensors.append(self.recipe.make(mode, base, sizes))
        return tensors[-1]


@dataclass(frozen=True, slots=True)
class _Step:
    target: Target
    args: Argument
    kwargs: Argument
    original_aten: Target
    annotations: dict[str, object] | None
    """What the decomposition put into the node's ``custom`` metadata."""
    val: _Made | list[_Made] | None
    tensor_meta: TensorMetadata | None
    is_symbolic: bool


@dataclass(frozen=True, slots=True)
class _Result:
    index: int
    """In the list of nodes, or in the first run in that of tensors."""
    requires_grad: bool
    facts: tuple[object, ...]
    sizes: list[int]
    known: list[lazy_facts.Question]


class _Notes:
    """The nodes, tensors and symbolic numbers of a call, in the order that a repeat makes them."""

    def __init__(self, operands: Operands) -> None:
        self.mode = operands.mode
        self.positions = {value.node: index for index, value in enumerate(operands.values)}
        self.tensors = operands.fakes
        self.sizes = operands.sizes.copy()

    def recipe(self, model: FakeTensor) -> _Made:
        (expected, _), storage = facts_of(model, self.mode), _C._storage_id(model)
        storages = list(map(_C._storage_id, self.tensors))
        base, sizes = storages.index(storage) if storage in storages else None, self.sizes.copy()
        made = _Made(TensorRecipe(model, base is not None, self.sizes), base)
        if facts_of(made.make(self.mode, self.tensors.copy(), sizes), self.mode)[0] != expected:
            raise Indescribable
        self.tensors.append(model)
        return made

    def size(self, node: SymNode | None) -> int:
        if node is None or node not in self.sizes:
            raise Indescribable
        return self.sizes.index(node)

    def step(self, call: Node, node: Node, numbers: dict[Node, SymNode | None]) -> _Step:
        if (
            node.op != "call_function"
            or not (node.target is operator.getitem or type(node.target) is torch._ops.OpOverload)
            or "original_aten" not in node.meta
            or "is_functional_regenerated" in node.meta
            or not node.meta.keys() <= _META | _TRACERS_META | call.meta.keys()
        ):
            raise Indescribable

        def argument(leaf: Argument) -> Argument:
            if type(leaf) is Node:
                if leaf in self.positions:
                    return _Slot(self.positions[leaf])
                return _Size(self.size(numbers.get(leaf)))
            if type(leaf) not in LITERALS:
                raise Indescribable
            return leaf

        args, kwargs = map_aggregate(node.args, argument), map_aggregate(node.kwargs, argument)
        val = _mapped(node.meta.get("val"), self.recipe)
        is_tensor = type(val) is _Made
        return _Step(
            node.target,
            args,
            kwargs,
            node.meta["original_aten"],
            _annotations(call.meta.get("custom"), node.meta.get("custom")),
            val,
            node.meta["tensor_meta"]._replace(shape=None, stride=None) if is_tensor else None,
            is_tensor and node.meta["val"]._has_symbolic_sizes_strides,
        )


class Expansion:
    """The nodes that a call added and what it returned. Raises Indescribable if that isn't all.

    ``numbers`` says which symbolic number each node that is one stood for, or None if for several.
    """

    def __init__(
        self,
        call: Node,
        operands: Operands,
        added: list[Node],
        numbers: dict[Node, SymNode | None],
        result: Argument,
        questions: lazy_facts.InputQuestions,
    ) -> None:
        inputs, notes = operands.values, _Notes(operands)
        self.questions = questions
        questions.finish(operands.watched)
        # An operator that hands back its input, as ``type_as`` may, takes that tensor's node over.
        if any(value_of(v.wrapper, operands.tracer, notes.mode).node is not v.node for v in inputs):
            raise Indescribable
        self._steps = []
        for index, node in enumerate(added, len(inputs)):
            self._steps.append(notes.step(call, node, numbers))
            notes.positions[node] = index
        if operands.grid and added and [node.args[1:3] for node in added] != [operands.grid]:
            raise Indescribable
        self._untraced: list[_Made] = []
        self.has_views = False
        """Whether a result shares storage with another tensor, so that a write would reach both."""
        storages = {_C._storage_id(value.fake) for value in inputs}
        returned = set()

        def index_of(value: Value) -> int | None:
            if value.node is not None:
                return notes.positions.get(value.node)
            if (index := next((i for i, t in enumerate(notes.tensors) if t is value.fake), -1)) < 0:
                index = len(notes.tensors)
                self._untraced.append(notes.recipe(value.fake))
            return index

        def describe_result(tensor: FunctionalTensor) -> _Result:
            if type(tensor) is not FunctionalTensor:
                raise Indescribable
            value = value_of(tensor, operands.tracer, operands.mode)
            if (index := index_of(value)) is None or index in returned:
                raise Indescribable
            returned.add(index)
            if index < len(inputs):
                if inputs[index].wrapper is not tensor:
                    raise Indescribable
            elif value.node and (value.facts, value.sizes) != facts_of(
                value.node.meta.get("val"), operands.mode
            ):
                raise Indescribable
            elif (
                _C._storage_id(value.fake) in storages
                or not torch._is_functional_tensor_base(tensor.elem)
                or tensor._is_view()
            ):
                self.has_views = True
            storages.add(_C._storage_id(value.fake))
            sizes = [*map(notes.size, value.sizes)]
            known = lazy_facts.known(value.fake) if operands.tracer else []
            return _Result(index, value.requires_grad, value.facts, sizes, known)

        self._result = _mapped(result, describe_result)
        check_are_new(notes.sizes[len(operands.sizes) :], operands.fakes)

    def is_just(self, target: Target) -> bool:
        """Whether the call was traced as it stands, and not decomposed."""
        targets = [step.target for step in self._steps if step.target is not operator.getitem]
        return len(targets) == 1 and targets[0] is target

    def repeat(self, operands: Operands) -> Argument:
        """Add the same nodes for other inputs, and return the call's values."""
        inputs, tracer, mode = operands.values, operands.tracer, operands.mode
        nodes = [value.node for value in inputs]
        tensors, sizes = operands.fakes, operands.sizes.copy()
        inherited = fx_traceback.current_meta

        def argument(leaf: Argument) -> Argument:
            if type(leaf) is _Size:  # Upstream adds the node for a size when it is first used.
                return fetch_sym_proxy(tracer)(SymInt(sizes[leaf.index])).node
            return nodes[leaf.index] if type(leaf) is _Slot else leaf

        def make(made: _Made) -> FakeTensor:
            return made.make(mode, tensors, sizes)

        def value(result: _Result) -> Value:
            if result.index < len(inputs):
                return inputs[result.index]
            node = None if tracer is None else nodes[result.index]
            fake = tensors[result.index] if node is None else node.meta["val"]
            if node is not None and result.sizes:  # The metadata has a copy that is asked nothing.
                lazy_facts.ask(fake := twin_of(fake), result.known)
            own = [sizes[index] for index in result.sizes]
            return Value(node, fake, result.requires_grad, result.facts, own, None)

        for made in self._untraced:
            make(made)
        for step in self._steps:
            assert tracer is not None  # Steps are recorded only under one.
            target, name = step.target, None
            if target is not operator.getitem:
                name = tracer.graph._target_to_str(target.overloadpacket.__name__)
            inherited["original_aten"] = step.original_aten
            if step.annotations is not None:
                inherited["custom"] = step.annotations
            args, kwargs = map_aggregate(step.args, argument), map_aggregate(step.kwargs, argument)
            if operands.grid:
                args = args[0], *operands.grid, *args[3:]
            node = tracer.create_node("call_function", target, args, kwargs, name, None)
            if step.annotations is not None:
                del inherited["custom"]
            if step.val is not None:
                node.meta["val"] = val = _mapped(step.val, make)
            if step.tensor_meta is not None:
                node.meta["tensor_meta"] = step.tensor_meta._replace(
                    shape=val.shape, stride=val.stride(), qparams={}
                )
            if step.is_symbolic:
                track_tensor(val, Proxy(node, tracer), constant=None, tracer=tracer)
            nodes.append(node)
        return _mapped(self._result, value)


def _annotations(inherited: Argument, found: Argument) -> dict[str, object] | None:
    """Torch marks the nodes of a decomposition that is hidden from Dynamo."""
    if inherited is None:
        return None if found is None else dict(found)
    if type(found) is not dict or "_torchdynamo_disable" in found or len(found) != len(inherited):
        raise Indescribable
    if not all(map(operator.is_, found.values(), inherited.values())):
        raise Indescribable
    return None
