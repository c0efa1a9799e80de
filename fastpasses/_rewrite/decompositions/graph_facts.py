"""What a graph's operators and metadata say about it, before it is traced.

These are guesses, as a schema can be silent and metadata stale. The trace checks each one.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Iterator

import torch
from torch import _C
from torch._higher_order_ops.auto_functionalize import auto_functionalized, auto_functionalized_v2
from torch._higher_order_ops.effects import has_effects
from torch._ops import OpOverload
from torch._prims_common import compute_required_storage_length
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import Node
from torch.fx.immutable_collections import immutable_list
from torch.fx.node import Argument, Target, map_arg

from fastpasses._rewrite.operators import LITERALS
from fastpasses._rewrite.results.purity import context_of

COMPOSITE = _C.DispatchKey.CompositeImplicitAutograd
SEQUENCES = (tuple, list, immutable_list)
_NUMBERS = (int, float, bool, torch.SymInt, torch.SymFloat, torch.SymBool)
_ON_COPIES = (auto_functionalized, auto_functionalized_v2)
# Functionalization takes these for views, though their schemas don't say so.
_HIDDEN_VIEWS = (torch.ops.aten._unsafe_view.default, torch.ops.aten.lift.default)


def is_static(value: Argument) -> bool:
    """Whether it holds only literals and fake tensors of known shape."""
    if type(value) in SEQUENCES:
        return all(map(is_static, value))
    if type(value) is FakeTensor:
        return not value._has_symbolic_sizes_strides and value.layout is torch.strided
    return type(value) in LITERALS


def is_upstreams(function: object) -> bool:
    """Whether torch or ExecuTorch wrote it. Anyone else's function may keep state."""
    while type(function) is functools.partial:
        function = function.func
    # A wrapper takes over the ``__module__`` of what it wraps, but not its globals.
    home = getattr(function, "__globals__", {}).get("__name__")
    module = home or getattr(function, "__module__", None) or ""
    return module.partition(".")[0] in ("torch", "executorch")


def is_composite(op: OpOverload) -> bool:
    """Whether its kernel calls other operators, and so may return whatever they do."""
    return not _C._dispatch_has_kernel(op.name()) or op.has_kernel_for_dispatch_key(COMPOSITE)


def storages(values: Iterable[object]) -> list[int]:
    """Identify the storage of each tensor among ``values``."""
    return [_C._storage_id(value) for value in values if isinstance(value, torch.Tensor)]


def are_separate(inputs: Iterable[object], outputs: Iterable[object]) -> bool:
    """Whether each output has a storage of its own."""
    made = storages(outputs)
    return len(set(made)) == len(made) and set(storages(inputs)).isdisjoint(made)


def shows_a_miss(op: Target, results: list[FakeTensor], given: list[FakeTensor]) -> bool:
    """Whether torch's cache would have answered a call otherwise than its kernel did.

    The cache gives other ``SymNode`` objects, which the tracer tells apart. To all but a view it
    gives a new storage with no offset, and a decomposition may write an offset into the graph.
    """
    if not is_static([results, given]):
        return True
    if type(op) is not OpOverload or op.is_view:
        return False
    return not (are_separate(given, results) and all(map(_fills_its_storage, results)))


def _fills_its_storage(tensor: FakeTensor) -> bool:
    size = tensor.untyped_storage().nbytes()
    length = compute_required_storage_length(tensor.shape, tensor.stride(), 0)
    return type(size) is int and size == length * tensor.itemsize


def _is_arithmetic(node: Node) -> bool:
    values = (source.meta.get("val") for source in (node, *node.all_input_nodes))
    return node.op == "call_function" and all(type(value) in _NUMBERS for value in values)


def is_flat(nodes: list[Node]) -> bool:
    """Whether it only calls operators and does arithmetic: no control flow, modes or effects."""
    operators = {node.target for node in nodes if type(node.target) is OpOverload}
    return not any(map(has_effects, operators)) and all(
        node.op in ("placeholder", "output")
        or type(node.target) is OpOverload
        or node.target in (operator.getitem, *_ON_COPIES)
        or _is_arithmetic(node)
        for node in nodes
    )


def looks_static(nodes: list[Node]) -> bool:
    """Whether a trace of it should meet no symbol and no unknown kernel, so can be thrown away."""
    operators = {node.target for node in nodes if node.op == "call_function"} - {operator.getitem}
    return all(is_static(node.meta.get("val")) for node in nodes) and all(
        context_of(op) is not None for op in operators
    )


def looks_plain(nodes: list[Node]) -> bool:
    """Whether the metadata says that no input is mutated and no output is an alias."""
    inputs = [node.meta.get("val") for node in nodes if node.op == "placeholder"]
    written = storages(node.meta.get("val") for node in nodes if _mutates(node))
    outputs = [getattr(node, "meta", {}).get("val") for node in nodes[-1].args[0]]
    return (
        set(storages(inputs)).isdisjoint(written)
        and all(type(value) is FakeTensor for value in outputs)
        and are_separate(inputs, outputs)
    )


def _mutates(node: Node) -> bool:
    """Whether its schema says that it writes to an argument."""
    return type(node.target) is OpOverload and node.target._schema.is_mutable


def _nodes_in(argument: Argument) -> list[Node]:
    found: list[Node] = []
    map_arg(argument, found.append)
    return [node for node in found if type(node.meta.get("val")) not in _NUMBERS]


def _arguments(node: Node) -> dict[str, tuple[_C._AliasInfo | None, Argument]]:
    """By name, each argument's alias annotation and its value."""
    return {
        formal.name: (
            formal.alias_info,
            node.args[index] if index < len(node.args) else node.kwargs.get(formal.name),
        )
        for index, formal in enumerate(node.target._schema.arguments)
    }


def _kind_of(op: OpOverload) -> tuple[bool, bool, bool]:
    """Whether its schema tells of aliases; and if, untold, it may return or write to any input."""
    formals = op._schema.arguments
    is_marked = any(a.alias_info is not None or a.name == "running_mean" for a in formals)
    if op.namespace == "export" or context_of(op) is not None:
        return is_marked, is_composite(op) or op in _HIDDEN_VIEWS, False
    is_free = is_composite(op) or op.has_kernel_for_dispatch_key(_C.DispatchKey.Functionalize)
    return is_marked, is_free, is_free


class Sharing:
    """Which nodes may share memory, going by their operators alone: metadata can be stale."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self._links: dict[Node, list[Node]] = {}
        self._kinds: dict[int, tuple[bool, bool, bool]] = {}
        written, outputs = [], []
        for node in nodes:
            if node.op == "output":
                outputs = node.all_input_nodes
                continue
            for source, is_written in self._reach(node):
                self._links.setdefault(node, []).append(source)
                self._links.setdefault(source, []).append(node)
                written += [source] * is_written
        self.written = self._around(written)
        """The nodes that a write may reach."""
        self.returned = self._around(outputs)
        """Those that may share memory with an output."""

    def _reach(self, node: Node) -> Iterator[tuple[Node, bool]]:
        """Yield each input that the result may alias, and whether the call may write to it."""
        op, inputs = node.target, _nodes_in(node.all_input_nodes)
        if type(op) is not OpOverload:
            if op not in (*_ON_COPIES, "_guards_fn"):  # That module only checks the inputs' sizes.
                yield from ((source, op is not operator.getitem) for source in inputs)
            return
        if id(op) not in self._kinds:
            self._kinds[id(op)] = _kind_of(op)
        is_marked, may_return_any, may_write_any = self._kinds[id(op)]
        if may_return_any or any(_is_subclass(source.meta.get("val")) for source in inputs):
            yield from ((source, may_write_any) for source in inputs)
        if is_marked:
            arguments = _arguments(node)
            # Batch norm writes to its statistics, whatever its schema says.
            learns = any(arguments.get(n, (0, 0))[1] for n in ("training", "use_input_stats"))
            for name, (alias, value) in arguments.items():
                is_written = learns and name.startswith("running_")
                if alias is not None:
                    is_written = is_written or alias.is_write
                if alias is not None or is_written:
                    yield from ((source, is_written) for source in _nodes_in(value))

    def _around(self, nodes: list[Node]) -> set[Node]:
        found, pending = set(nodes), list(nodes)
        while pending:
            further = set(self._links.get(pending.pop(), ())) - found
            found |= further
            pending += further
        return found


def _is_subclass(value: object) -> bool:
    return isinstance(value, torch.Tensor) and type(value) is not FakeTensor
