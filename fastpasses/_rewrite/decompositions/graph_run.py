"""One run of a graph in ``run_decompositions``, in which a call is made only if it is new.

A call is remembered if it was seen to do nothing but add operators' nodes and return. One in which
the tracer recorded arithmetic on sizes is not, as that depends on what was worked out before.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import NamedTuple

import torch
from torch import _C
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.export.exported_program import _special_op_to_preserve_cia
from torch.fx import Interpreter, Node, Proxy
from torch.fx.experimental.proxy_tensor import _ProxyTensor
from torch.fx.experimental.sym_node import SymNode
from torch.fx.node import Argument

from fastpasses._engine.table import Table
from fastpasses._rewrite.decompositions.expansions import Expansion, Operands
from fastpasses._rewrite.decompositions.graph_facts import (
    COMPOSITE,
    SEQUENCES,
    Sharing,
    is_composite,
    shows_a_miss,
    storages,
)
from fastpasses._rewrite.decompositions.traced_values import (
    MODES,
    Value,
    fake_of,
    functional,
    is_mutated,
    value_of,
    without_modes,
)
from fastpasses._rewrite.operators import LITERALS
from fastpasses._rewrite.results import lazy_facts, symbols
from fastpasses._rewrite.results.effects import Effects
from fastpasses._rewrite.results.purity import context_of, has_unread_grid
from fastpasses._rewrite.results.recipes import Indescribable, Key, describe

_Remember = Callable[[Argument, list[Node]], None]
"""Takes a call's result, and the nodes that it added."""

_aten = torch.ops.aten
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


class NeedsFirstRun(WrongGuess):
    """A result shows that no first run has filled torch's cache (see ``shows_a_miss``)."""


class _Call(NamedTuple):
    context: Hashable
    key: Key
    operands: Operands


class Run:
    """The first run, which has no tracer, or the second, which ``is_alone`` without a first."""

    def __init__(self, interpreter: Interpreter, sharing: Sharing, *, is_alone: bool) -> None:
        self.interpreter, self._env = interpreter, interpreter.env
        self._proxy_mode = _C._get_dispatch_mode(MODES.PROXY)
        self._tracer = self._proxy_mode and self._proxy_mode.tracer
        self._functional_mode = _C._get_dispatch_mode(MODES.FUNCTIONAL)
        self._fake_mode = _C._get_dispatch_mode(MODES.FAKE)
        self._is_alone = is_alone
        self._written = sharing.written
        self._needs_views = sharing.written if self._tracer else sharing.written | sharing.returned
        """A repeated view is no view to functionalization, so these nodes get real ones."""
        self._decomposed: dict[Key, Expansion | None] = {}
        self._operators: dict[int, tuple[OpOverload, bool]] = {}
        self._inputs: set[int] = set()
        """The ids of the graph's inputs: all that is left of the first run in the second."""
        self._worked_out: dict[int, tuple[FunctionalTensor, Key]] = {}
        """By id, a wrapper and the ``lazy_facts`` that it has worked out under the tracer."""
        self.numbers: dict[Node, SymNode | None] = {}
        """The symbolic arguments that upstream has traced for the present node."""

    def node(self, node: Node, upstreams: Callable[[Node], Argument]) -> Argument:
        """Run one node: as an earlier one if possible, else by upstream."""
        if node.op in ("placeholder", "get_attr"):
            result = upstreams(node)
            if not self._tracer:
                self._inputs.update(id(fake_of(tensor)) for tensor in _leaves(result))
            return result
        if node.target is operator.getitem and "unbacked_bindings" not in node.meta:
            return upstreams(node)
        with without_modes():
            call = self._describe(node)
            if call is not None:
                known = self._decomposed.get(call.key)
                if known is None and self._operator(node)[1]:
                    known = UNDECOMPOSED.get(call.key)
                if known and known.has_views and self._needs_real_view(node):
                    call = None
                elif known and known.questions.repeat(call.operands.watched):
                    return self._repeat(known, call.operands, node)
                elif not known and call.key in self._decomposed:  # No expansion could describe it.
                    call = None
            for source in node.all_input_nodes:
                self._env[source] = self._wrapped(self._env[source])
            remember = None if call is None else self._watch(node, call)
        return self._run_upstreams(node, upstreams, remember)

    def _run_upstreams(
        self, node: Node, upstreams: Callable[[Node], Argument], remember: _Remember | None
    ) -> Argument:
        """Make the call, and check that it did nothing that was guessed not to happen."""
        last = self._tracer and self._tracer.graph._root.prev
        misses, self.numbers = _cache_misses(), {}
        result = upstreams(node)
        with without_modes():
            self._check_sharing(node, result)
            if self._functional_mode._tokens:
                # A decomposition has brought in an operator with an effect, as linalg's checks are.
                # Only a whole first run finds its token, and each later call hands that on.
                if self._is_alone:
                    raise WrongGuess
                return result
            added = self._added_since(last)
            is_settled = misses == _cache_misses() or not self._shows_a_miss(node, result, added)
            if self._is_alone and not is_settled:
                raise NeedsFirstRun
            if any(type(new.meta.get("val")) in _SYMBOLIC for new in added):
                for tensor in _leaves([result, *map(self._env.get, node.all_input_nodes)]):
                    self._worked_out[id(tensor)] = tensor, tuple(lazy_facts.known(tensor))
            elif remember is not None and is_settled:
                remember(result, added)
        return result

    def _watch(self, node: Node, call: _Call) -> _Remember:
        """Note how things stand. Return what remembers the call afterwards, if it changed none."""
        tracer, operands = self._tracer, call.operands
        op, is_left_alone = self._operator(node)
        questions = lazy_facts.InputQuestions(operands.watched)
        effects = Effects(self._fake_mode.shape_env, operands.fakes)
        counts = tracer and tracer.torch_fn_counts | {op: self._count(op) + 1}

        def remember(result: Argument, added: list[Node]) -> None:
            is_one_call = not tracer or counts == tracer.torch_fn_counts
            if not (effects.are_none() and is_one_call and self._still_has_key(node, call)):
                return
            expansion = None
            with suppress(Indescribable):
                expansion = Expansion(node, operands, added, self.numbers, result, questions)
            if expansion and is_left_alone and (not tracer or expansion.is_just(op)):
                UNDECOMPOSED.keep(call.key, expansion)
            else:
                self._decomposed[call.key] = expansion

        return remember

    def _describe(self, node: Node) -> _Call | None:
        """Return None for a call that has to be made each time."""
        if (context := self._context(node)) is not None:
            with suppress(Indescribable):
                return _Call(context, *self._key(node, context))
        return None

    def _context(self, node: Node) -> Hashable:
        """Return what its kernel reads beside the arguments; None if it has to be run each time."""
        if (
            type(node.target) is not OpOverload
            or not node.meta.get("stack_trace")
            or "unbacked_bindings" in node.meta
            or torch.is_grad_enabled()
            or (self._tracer and self._proxy_mode.emulate_precision_casts)
        ):
            return None
        return context_of(node.target)

    def _count(self, op: OpOverload) -> int:
        return self._tracer.torch_fn_counts.get(op, 0)

    def _shows_a_miss(self, node: Node, result: Argument, added: list[Node]) -> bool:
        if self._tracer:
            calls = [(n.target, _values([n]), _values(n.all_input_nodes)) for n in added]
        else:
            given = _leaves([self._env[source] for source in node.all_input_nodes])
            calls = [(node.target, [*map(fake_of, _leaves(result))], [*map(fake_of, given)])]
        return any(shows_a_miss(*call) for call in calls)

    def _needs_real_view(self, node: Node) -> bool:
        return not self._needs_views.isdisjoint([node, *node.all_input_nodes])

    def _operator(self, node: Node) -> tuple[OpOverload, bool]:
        """Return its operator, and whether the tables of this run leave that alone."""
        if id(node.target) not in self._operators:
            # Modes are shown the object that ``torch.ops`` has now. A node may hold another.
            op = operator.attrgetter(str(node.target))(torch.ops)
            is_preserved = op.py_kernels.get(COMPOSITE) is _special_op_to_preserve_cia
            is_in_table = self._tracer and op in self._proxy_mode.decomposition_table
            is_left_alone = (is_preserved or not is_composite(op)) and not is_in_table
            self._operators[id(node.target)] = op, is_left_alone
        return self._operators[id(node.target)]

    def _key(self, node: Node, context: Hashable) -> tuple[Key, Operands]:
        op, is_left_alone = self._operator(node)
        key = [op, context, self._tracer is None, torch.get_default_dtype(), *node.kwargs]
        operands = Operands(self._fake_mode, self._tracer)
        inputs = operands.values

        def add(argument: Argument) -> None:
            if type(argument) is Node:
                argument = self._env[argument]
            if type(argument) is Value and argument.wrapper is not None:
                argument = argument.wrapper
            if type(argument) is FunctionalTensor:
                key.extend(self._worked_out.get(id(argument), (None, ()))[1])
                argument = value_of(argument, self._tracer, self._fake_mode)
            if type(argument) is Value:
                inputs.append(argument)
                operands.sizes += argument.sizes
                key.extend((argument.facts, argument.requires_grad))
            elif type(argument) in SEQUENCES:
                key.extend((list, len(argument)))
                for item in argument:
                    add(item)
            elif type(argument) is float:  # It goes into the graph, where -0.0 is not 0.0.
                key.extend((float, argument.hex()))
            elif type(argument) in LITERALS or type(argument) is torch.SymInt:
                describe([argument], self._fake_mode, key, [], operands.sizes)
            else:
                raise Indescribable

        args = node.args
        if is_left_alone and has_unread_grid(op, args):
            operands.grid, args = args[1:3], (args[0], 1.0, 0, *args[3:])
        add(args)
        add(tuple(node.kwargs.values()))
        key.append("custom" in node.meta)
        if "custom" in node.meta and not self._tracer:  # Some kernels leave their name there.
            add(tuple(node.meta["custom"].items()))
        for identities in (
            [v.node or id(v.fake) for v in inputs],
            storages(v.fake for v in inputs),
        ):
            key.extend(map(identities.index, identities))
        if operands.sizes:
            if self._tracer or not self._inputs.isdisjoint(map(id, operands.fakes)):
                operands.watched = operands.fakes
            key += len(operands.watched), symbols.situation(operands.mode.shape_env, operands.sizes)
        return tuple(key), operands

    def _repeat(self, known: Expansion, operands: Operands, node: Node) -> Argument:
        if self._tracer is None:
            return known.repeat(operands)
        self._tracer.torch_fn_metadata = op = self._operator(node)[0]
        self._tracer.torch_fn_counts[op] = self._count(op) + 1
        with self.interpreter._set_current_node(node):
            return known.repeat(operands)

    def _wrapped(self, value: Argument) -> Argument:
        """Return ``value`` as upstream's run would have made it."""
        if type(value) in SEQUENCES:
            return type(value)(map(self._wrapped, value))
        if type(value) is not Value:
            return value
        if value.wrapper is None:
            if self._tracer:
                proxy = Proxy(value.node, self._tracer)
                self._tracer.tensor_tracker[value.fake] = _ProxyTensor(proxy, None)
            value.wrapper = functional(value.fake, self._functional_mode, value.requires_grad)
        return value.wrapper

    def _check_sharing(self, node: Node, result: Argument) -> None:
        """Raise if the call wrote to an input, or made a view of one, where none was expected."""
        made = [] if node.op == "output" else storages(tensor.elem for tensor in _leaves(result))
        for source in node.all_input_nodes:
            given = _leaves(self._env[source])
            if source not in self._written and any(map(is_mutated, given)):
                raise WrongGuess
            is_view = not set(made).isdisjoint(storages(tensor.elem for tensor in given))
            if is_view and (source in self._needs_views) != (node in self._needs_views):
                raise WrongGuess

    def _added_since(self, last: Node | None) -> list[Node]:
        """Leave out the nodes that only read a size, which depend on what was read before."""
        added = []
        while last and (last := last.next) is not self._tracer.graph._root:
            if last.target not in _ACCESSORS:
                added.append(last)
        return added

    def _still_has_key(self, node: Node, call: _Call) -> bool:
        """Whether the call left its arguments, and all that is known of them, as they were."""
        with suppress(Indescribable):
            return call.key == self._key(node, call.context)[0]
        return False


def _cache_misses() -> int:
    return FakeTensorMode.cache_misses


def _leaves(value: Argument, kind: type = FunctionalTensor) -> list[torch.Tensor]:
    if type(value) in SEQUENCES:
        return [tensor for item in value for tensor in _leaves(item, kind)]
    return [value] if type(value) is kind else []


def _values(nodes: list[Node]) -> list[FakeTensor]:
    return _leaves([node.meta.get("val") for node in nodes], FakeTensor)
