"""One run of a graph in ``run_decompositions``, in which a call is made only if it is new."""

from __future__ import annotations

import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import _C
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensorMode
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.export.exported_program import _special_op_to_preserve_cia
from torch.fx import Node, Proxy
from torch.fx import traceback as fx_traceback
from torch.fx.experimental.proxy_tensor import _ProxyTensor
from torch.fx.experimental.sym_node import SymNode
from torch.fx.immutable_collections import immutable_list

from fastpasses._engine.table import Table
from fastpasses._rewrite.decompositions.expansions import Expansion, Operands
from fastpasses._rewrite.decompositions.graph_facts import (
    COMPOSITE,
    Sharing,
    is_composite,
    storages,
)
from fastpasses._rewrite.decompositions.traced_values import (
    MODES,
    Value,
    functional,
    is_mutated,
    value_of,
    without_modes,
)
from fastpasses._rewrite.operators import LITERALS
from fastpasses._rewrite.results import symbols
from fastpasses._rewrite.results.effects import Effects
from fastpasses._rewrite.results.lazy_facts import Habit
from fastpasses._rewrite.results.purity import footing, has_unread_grid
from fastpasses._rewrite.results.recipes import Indescribable, describe

Key = tuple[Any, ...]

_aten = torch.ops.aten
_SEQUENCES = (tuple, list, immutable_list)
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_ACCESSORS = (
    _aten.sym_size.int,
    _aten.sym_stride.int,
    _aten.sym_numel.default,
    _aten.sym_storage_offset.default,
)

UNDECOMPOSED: Table[Key, Expansion | None] = Table(capacity=5_000)
"""Calls that come to themselves, which they do under any table that leaves their operator alone."""


class WrongGuess(Exception):
    """The graph does something that the work which was left out would have had to see."""


class Run:
    """The first run, which has no tracer, or the second."""

    def __init__(self, interpreter: Any, sharing: Sharing, *, waits_to_settle: bool) -> None:
        self.interpreter, self._env = interpreter, interpreter.env
        self._proxy_mode = _C._get_dispatch_mode(MODES.PROXY)
        self._tracer = self._proxy_mode and self._proxy_mode.tracer
        self._functional_mode = _C._get_dispatch_mode(MODES.FUNCTIONAL)
        self._fake_mode = _C._get_dispatch_mode(MODES.FAKE)
        self._waits_to_settle = waits_to_settle
        self._written = sharing.written
        self._needs_views = sharing.written if self._tracer else sharing.written | sharing.returned
        """A repeated view is no view to functionalization, so these nodes get real ones."""
        self._decomposed: dict[Key, Expansion | None] = {}
        self._operators: dict[int, OpOverload] = {}
        self._lasting: dict[int, bool] = {}
        self._summed: dict[int, FunctionalTensor] = {}
        """By id, the tensors that the tracer saw sums about. Each does some sums only once."""
        self.numbers: dict[Node, SymNode | None] = {}
        """The symbolic arguments that upstream has traced for the present node."""

    def node(self, node: Node, upstreams: Callable[[Node], Any]) -> Any:
        """Run one node: as an earlier one if possible, else by upstream."""
        if node.target is operator.getitem and "unbacked_bindings" not in node.meta:
            return upstreams(node)
        key, env, tracer = None, self._env, self._tracer
        with without_modes():
            if (context := self._context(node)) is not None:
                with suppress(Indescribable):
                    key, operands = self._key(node, context)
            if key is not None:
                known = self._decomposed.get(key) or (self._lasts(node) and UNDECOMPOSED.get(key))
                if known and known.has_views and self._needs_real_view(node):
                    key = None
                elif known and known.habit.repeat(operands.fakes):
                    return self._repeat(known, operands, node)
                elif not known and key in self._decomposed:
                    key = None
            for source in node.all_input_nodes:
                env[source] = self._wrapped(env[source])
            if key is not None:
                habit = Habit(operands.fakes)
                effects = Effects(self._fake_mode.shape_env, operands.fakes)
        last, counts = tracer and tracer.graph._root.prev, tracer and dict(tracer.torch_fn_counts)
        cache_misses, self.numbers = FakeTensorMode.cache_misses, {}
        result = upstreams(node)
        with without_modes():
            self._check_sharing(node, result)
            if self._functional_mode._tokens:
                # A decomposition has brought in an operator with an effect, as linalg's checks are.
                # Only a whole first run finds its token, and each later call hands that on.
                if not self._waits_to_settle:
                    raise WrongGuess
                return result
            added = self._added_since(last)
            if any(type(new.meta.get("val")) in _SYMBOLIC for new in added):
                for value in (result, *(env[source] for source in node.all_input_nodes)):
                    self._summed.update((id(tensor), tensor) for tensor in _leaves(value))
            elif key is not None and effects.are_none():
                if tracer:
                    op = self._operator(node)
                    counts[op] = counts.get(op, 0) + 1
                is_one_call = not tracer or counts == tracer.torch_fn_counts
                must_wait = self._waits_to_settle and cache_misses != FakeTensorMode.cache_misses
                if is_one_call and not must_wait and self._still_has_key(node, context, key):
                    self._remember(key, node, operands, added, result, habit)
        return result

    def _context(self, node: Node) -> object:
        """Return the operator's footing; None if this node has to be run whatever its inputs."""
        if (
            type(node.target) is not OpOverload
            or not node.meta.get("stack_trace")
            or "unbacked_bindings" in node.meta
            or torch.is_grad_enabled()
            or (self._proxy_mode.emulate_precision_casts if self._tracer else "custom" in node.meta)
        ):
            return None
        return footing(node.target)

    def _needs_real_view(self, node: Node) -> bool:
        return not self._needs_views.isdisjoint([node, *node.all_input_nodes])

    def _operator(self, node: Node) -> OpOverload:
        """Modes are shown the object that ``torch.ops`` has now. A node may hold another."""
        if (op := self._operators.get(id(target := node.target))) is None:
            op = operator.attrgetter(str(target))(torch.ops)
            self._operators[id(target)] = op
        return op

    def _lasts(self, node: Node) -> bool:
        """Whether the tables of this run leave the operator alone."""
        if (lasts := self._lasting.get(id(op := self._operator(node)))) is None:
            lasts = op.py_kernels.get(COMPOSITE) is _special_op_to_preserve_cia
            lasts = lasts or not is_composite(op)
            if self._tracer and op in self._proxy_mode.decomposition_table:
                lasts = False
            self._lasting[id(op)] = lasts
        return lasts

    def _key(self, node: Node, context: object) -> tuple[Key, Operands]:
        key: list[Any] = [
            self._operator(node),
            context,
            self._tracer is None,
            self._waits_to_settle,
            torch.get_default_dtype(),
            "custom" in node.meta,
        ]
        key += node.kwargs
        operands = Operands(self._fake_mode, self._tracer)
        inputs = operands.values

        def add(argument: Any) -> None:
            if type(argument) is Node:
                argument = self._env[argument]
            if type(argument) is Value and argument.wrapper is not None:
                argument = argument.wrapper
            if type(argument) is FunctionalTensor:
                argument = value_of(argument, self._tracer, self._fake_mode)
            if type(argument) is Value:
                inputs.append(argument)
                operands.sizes += argument.sizes
                key.extend((argument.facts, argument.requires_grad))
            elif type(argument) in _SEQUENCES:
                key.extend((list, len(argument)))
                for item in argument:
                    add(item)
            elif type(argument) is float:  # It goes into the graph, where -0.0 is not 0.0.
                key.extend((float, argument.hex()))
            elif type(argument) in LITERALS or type(argument) is torch.SymInt:
                describe([argument], self._fake_mode, key, [], operands.sizes)
            else:
                raise Indescribable

        args: Any = node.args
        if has_unread_grid(self._operator(node), args) and self._lasts(node):
            operands.grid, args = args[1:3], (args[0], 1.0, 0, *args[3:])
        add(args)
        add(tuple(node.kwargs.values()))
        for identities in (
            [v.node or id(v.fake) for v in inputs],
            storages(v.fake for v in inputs),
        ):
            key.extend(map(identities.index, identities))
        if operands.sizes:
            key.append(symbols.situation(self._fake_mode.shape_env, operands.sizes))
        return tuple(key), operands

    def _repeat(self, known: Expansion, operands: Operands, node: Node) -> Any:
        if (tracer := self._tracer) is None:
            return known.repeat(operands)
        tracer.torch_fn_metadata = op = self._operator(node)
        tracer.torch_fn_counts[op] = tracer.torch_fn_counts.get(op, 0) + 1
        with fx_traceback.set_current_meta(node, f"Interpreter_{type(self.interpreter).__name__}"):
            return known.repeat(operands)

    def _wrapped(self, value: Any) -> Any:
        """Return ``value`` as upstream's run would have made it."""
        if type(value) in _SEQUENCES:
            return type(value)(map(self._wrapped, value))
        if type(value) is not Value:
            return value
        if value.wrapper is None:
            if self._tracer:
                proxy = Proxy(value.node, self._tracer)
                self._tracer.tensor_tracker[value.fake] = _ProxyTensor(proxy, None)
            value.wrapper = functional(value.fake, self._functional_mode, value.requires_grad)
        return value.wrapper

    def _check_sharing(self, node: Node, result: Any) -> None:
        """Raise if the call wrote to an input, or made a view of one, where none was expected."""
        made = [] if node.op == "output" else storages(tensor.elem for tensor in _leaves(result))
        for source in node.all_input_nodes:
            given = _leaves(self._env[source])
            if source not in self._written and any(map(is_mutated, given)):
                raise WrongGuess
            is_view = not set(made).isdisjoint(storages(tensor.elem for tensor in given))
            if is_view and (source in self._needs_views) != (node in self._needs_views):
                raise WrongGuess

    def _added_since(self, last: Any) -> list[Node]:
        """Leave out the nodes that only read a size, which depend on what was read before."""
        added = []
        while last and (last := last.next) is not self._tracer.graph._root:
            if last.target not in _ACCESSORS:
                added.append(last)
        return added

    def _still_has_key(self, node: Node, context: object, key: Key) -> bool:
        """Whether the call left its arguments, and all that is known of them, as they were."""
        with suppress(Indescribable):
            return key == self._key(node, context)[0]
        return False

    def _remember(
        self, key: Key, node: Node, operands: Operands, added: list[Node], result: Any, habit: Habit
    ) -> None:
        wrappers = [self._wrapped(value) for value in operands.values]
        if any(id(wrapper) in self._summed for wrapper in wrappers):
            return
        expansion = None
        with suppress(Indescribable):
            expansion = Expansion(node, operands, added, self.numbers, result, habit)
        is_itself = expansion and (not self._tracer or expansion.is_just(self._operator(node)))
        if is_itself and self._lasts(node):
            UNDECOMPOSED.keep(key, expansion)
        else:
            self._decomposed[key] = expansion


def _leaves(value: Any) -> list[FunctionalTensor]:
    values = value if type(value) in _SEQUENCES else [value]
    return [tensor for tensor in values if type(tensor) is FunctionalTensor]
