"""Run a graph once in ``run_decompositions``, and trace each distinct call in it once.

Wraps ``run_decompositions``' core and its interpreter's ``run_node``. Upstream runs the whole graph
twice through autograd, functionalization and fake tensors. The first run only learns which inputs
are mutated and which outputs alias. Where the metadata says that none do, it is left out, and the
second run checks that this was true. In the second, a call whose operator and argument metadata
were seen before gets the nodes that upstream made for it then, through upstream's tracer.

The first run also fills torch's cache of fake results, which answers with other offsets and aliases
than a kernel does. So where it is left out, a call that misses that cache is made twice.

If the check fails or anything raises, upstream's code runs from the start, so its result or its
error is the one that the caller gets. An error that it does not repeat was ours, and is logged.

Steps aside for symbolic shapes, control flow, effects, custom operators and decompositions, tensor
subclasses, joint graphs, other modes and autocast; and, call by call, for constants, mutation, and
views in a graph that mutates. A graph with ``custom`` metadata keeps its first run.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import _C
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.export.exported_program import _special_op_to_preserve_cia
from torch.export.graph_signature import OutputKind
from torch.fx import Node, Proxy
from torch.fx import traceback as fx_traceback
from torch.fx.experimental.proxy_tensor import _ProxyTensor
from torch.fx.immutable_collections import immutable_list
from torch.fx.node import map_arg

from fastpasses._engine import notices
from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch
from fastpasses._mechanisms import serials
from fastpasses._mechanisms.fake_cache import RELIES_ON, is_pure
from fastpasses._mechanisms.fake_recipes import Indescribable, describe
from fastpasses._mechanisms.operators import LITERALS
from fastpasses._mechanisms.scope import Scope
from fastpasses._mechanisms.table import Table
from fastpasses._optimizations.tracing._expansions import Expansion, Value, is_mutated, value_of
from fastpasses._optimizations.tracing._graph_facts import (
    NAMESPACES,
    are_separate,
    is_static,
    is_traceable,
    is_upstreams,
    looks_plain,
    mutates,
    storages,
)

_decompose = Patch(
    "torch.export.exported_program:_decompose_and_get_gm_with_new_signature_constants"
)
_run_node = Patch("torch.fx.experimental.symbolic_shapes:PropagateUnbackedSymInts.run_node")
_to_functional = Patch("torch._subclasses.functional_tensor:FunctionalTensor.to_functional")
_create_inputs = Patch("torch.fx._symbolic_trace:Tracer.create_args_for_root")
_ask_cache = Patch("torch._subclasses.fake_tensor:FakeTensorMode._cached_dispatch_impl")

_KEYS = _C._TorchDispatchModeKey
_COMPOSITE = _C.DispatchKey.CompositeImplicitAutograd
_SEQUENCES = (tuple, list, immutable_list)

# Calls that trace to themselves, which they do under any table that leaves their operator alone.
_undecomposed: Table[tuple[Any, ...], Expansion | None] = Table(capacity=5_000)
_tracing = Scope()


class _WrongGuess(Exception):
    """The graph does something that the run which was left out would have had to see."""


@contextmanager
def _without_modes() -> Iterator[None]:
    """Keep upstream's tracing from seeing the bookkeeping, and from answering each query in it."""
    modes = [_C._unset_dispatch_mode(key) for key in (_KEYS.FUNCTIONAL, _KEYS.PROXY, _KEYS.FAKE)]
    try:
        with _C.DisableTorchFunction():
            yield
    finally:
        for mode in modes:
            if mode is not None:
                _C._set_dispatch_mode(mode)


def _functional(fake: torch.Tensor, mode: Any, requires_grad: bool) -> FunctionalTensor:
    return FunctionalTensor(torch._to_functional_tensor(fake), mode).requires_grad_(requires_grad)


class _Trace:
    """One call of ``run_decompositions``."""

    # Upstream's, known once the second run has begun.
    _tracer: Any
    _functional_mode: Any
    _fake_mode: Any

    def __init__(self, program: Any) -> None:
        nodes, specs = list(program.graph.nodes), program.graph_signature.output_specs
        writes_back = any(spec.kind is not OutputKind.USER_OUTPUT for spec in specs)
        annotated = any("custom" in node.meta for node in nodes)  # A run may add to these.
        self.skips_first_run = not (writes_back or annotated) and looks_plain(nodes)
        self.has_mutation = writes_back or any(map(mutates, nodes))
        self._decomposed: dict[tuple[Any, ...], Expansion | None] = {}
        self._tables: dict[int, Any] = {}
        self._inputs: list[FunctionalTensor] = []
        self.is_dispatching = False

    def rehearse(self, node: Node) -> Any:
        """Stand in for the first run: every output is a new tensor."""

        def new_tensor(source: Node) -> torch.Tensor:
            like = source.meta["val"]
            return torch.empty(like.shape, dtype=like.dtype, device=like.device)

        return map_arg(node.args[0], new_tensor) if node.op == "output" else None

    def run(self, interpreter: Any, node: Node, proxy_mode: Any) -> Any:
        """Trace one node of the second run: as an earlier one if possible, else by upstream."""
        env, self._tracer = interpreter.env, proxy_mode.tracer
        self._functional_mode = _C._get_dispatch_mode(_KEYS.FUNCTIONAL)
        self._fake_mode = _C._get_dispatch_mode(_KEYS.FAKE)
        if node.target is operator.getitem:
            return _run_node.stock(interpreter, node)
        table, key = self._table(node, proxy_mode), None
        inputs: list[Value] = []
        with _without_modes():
            if table is not None:
                with suppress(Indescribable):
                    key, inputs = self._key(node, env)
                known = table.get(key) or self._decomposed.get(key or ())
                if known is not None and not (known.has_views and self.has_mutation):
                    return self._repeat(known, inputs, interpreter, node)
            for source in node.all_input_nodes:
                env[source] = self._wrapped(env[source])
        last, counts = self._tracer.graph._root.prev, dict(self._tracer.torch_fn_counts)
        result = _run_node.stock(interpreter, node)
        with _without_modes():
            self._check(node, env, result)
            if key is not None and key not in table and key not in self._decomposed:
                counts[node.target] = counts.get(node.target, 0) + 1
                if counts == self._tracer.torch_fn_counts:
                    self._remember(table, key, node, inputs, last, result)
        return result

    def _table(self, node: Node, proxy_mode: Any) -> Any:
        """Return where this node's expansion is kept; None if it has to be traced every time."""
        op = node.target
        if type(op) is not OpOverload or not node.meta.get("stack_trace"):
            return None
        if id(op) not in self._tables:
            composite = op.py_kernels.get(_COMPOSITE, _special_op_to_preserve_cia)
            if not is_pure(op, NAMESPACES) or proxy_mode.emulate_precision_casts:
                self._tables[id(op)] = None
            elif (
                composite is _special_op_to_preserve_cia
                and op not in proxy_mode.decomposition_table
            ):
                self._tables[id(op)] = _undecomposed
            else:
                self._tables[id(op)] = self._decomposed
        return self._tables[id(op)]

    def _key(self, node: Node, env: dict[Node, Any]) -> tuple[tuple[Any, ...], list[Value]]:
        key: list[Any] = [node.target, torch.get_default_dtype(), "custom" in node.meta]
        key += node.kwargs
        inputs: list[Value] = []

        def add(argument: Any) -> None:
            if type(argument) is Node:
                argument = env[argument]
            if type(argument) is Value and argument.wrapper is not None:
                argument = argument.wrapper
            if type(argument) is FunctionalTensor:
                argument = value_of(argument, self._tracer, self._fake_mode)
            if type(argument) is Value:
                inputs.append(argument)
                key.extend((argument.facts, argument.requires_grad))
            elif type(argument) in _SEQUENCES:
                key.extend((list, len(argument)))
                for item in argument:
                    add(item)
            elif type(argument) is float:  # It goes into the graph, where -0.0 is not 0.0.
                key.extend((float, argument.hex()))
            elif type(argument) in LITERALS:
                describe([argument], self._fake_mode, key, [])
            else:
                raise Indescribable

        add(node.args)
        add(tuple(node.kwargs.values()))
        for identities in ([v.node for v in inputs], storages(v.fake for v in inputs)):
            key.extend(map(identities.index, identities))
        return tuple(key), inputs

    def _repeat(self, known: Expansion, inputs: list[Value], interpreter: Any, node: Node) -> Any:
        tracer = self._tracer
        tracer.torch_fn_metadata = node.target
        tracer.torch_fn_counts[node.target] = tracer.torch_fn_counts.get(node.target, 0) + 1
        with fx_traceback.set_current_meta(node, f"Interpreter_{type(interpreter).__name__}"):
            return known.repeat(inputs, tracer, self._fake_mode)

    def _wrapped(self, value: Any) -> Any:
        """Return ``value`` as upstream's tracing would have made it."""
        if type(value) in _SEQUENCES:
            return type(value)(map(self._wrapped, value))
        if type(value) is not Value:
            return value
        if value.wrapper is None:
            proxy = Proxy(value.node, self._tracer)
            self._tracer.tensor_tracker[value.fake] = _ProxyTensor(proxy, None)
            value.wrapper = _functional(value.fake, self._functional_mode, value.requires_grad)
        return value.wrapper

    def _remember(
        self, table: Any, key: Any, node: Node, inputs: list[Value], last: Node, result: Any
    ) -> None:
        added = []
        while (last := last.next) is not self._tracer.graph._root:
            added.append(last)
        for value in inputs:
            self._wrapped(value)
        expansion = None
        if not any(is_mutated(value.wrapper) for value in inputs):
            with suppress(Indescribable):
                expansion = Expansion(node, inputs, added, result, self._tracer, self._fake_mode)
        if expansion is None or not expansion.is_just(node.target) or table is self._decomposed:
            self._decomposed[key] = expansion
        else:
            table.keep(key, expansion)

    def _check(self, node: Node, env: dict[Node, Any], result: Any) -> None:
        """Raise if a node that upstream has just traced is not what its metadata promised."""
        if node.op in ("placeholder", "get_attr"):
            if type(result) is FunctionalTensor:
                self._inputs.append(result)
        elif node.op == "output":
            if self.skips_first_run:
                self._check_outputs(list(result) if type(result) in _SEQUENCES else [result])
        elif not self.has_mutation:
            # Batch norm writes to its statistics, whatever its schema says.
            arguments = [env[source] for source in node.all_input_nodes]
            if any(type(value) is FunctionalTensor and is_mutated(value) for value in arguments):
                raise _WrongGuess

    def _check_outputs(self, outputs: list[Any]) -> None:
        if any(type(out) is not FunctionalTensor or out.requires_grad for out in outputs):
            raise _WrongGuess
        if any(map(is_mutated, self._inputs)) or torch.is_grad_enabled():
            raise _WrongGuess
        inputs, outputs = (
            [torch._from_functional_tensor(tensor.elem) for tensor in tensors]
            for tensors in (self._inputs, outputs)
        )
        if not (is_static(outputs) and are_separate(storages(inputs), storages(outputs))):
            raise _WrongGuess


def _current_trace() -> _Trace | None:
    return memory[_Trace] if (memory := _tracing.memory) else None


def _may_guess(program: Any, options: dict[str, Any]) -> bool:
    tables = options["cia_to_decomp"], options["python_decomp_table"]
    return (
        _current_trace() is None
        and options["joint_loss_index"] is None
        and program.graph_signature.backward_signature is None
        and not _C._len_torch_dispatch_stack()
        and not _C._len_torch_function_stack()
        and not _C._is_any_autocast_enabled()
        and not torch.is_inference_mode_enabled()
        and not torch._functorch.config.fake_tensor_propagate_real_tensors
        and all(is_upstreams(function) for table in tables for function in table.values())
        and is_traceable(list(program.graph.nodes))
    )


@_decompose.stand_in
def _decompose_in_one_run(ep: Any, **options: Any) -> Any:
    error: Exception | None = None
    first_serial = serials.upcoming()
    try:
        if _may_guess(ep, options):
            with _tracing.holding({_Trace: _Trace(ep)}):
                try:
                    result = _decompose.stock(ep, **options)
                finally:
                    if _current_trace() is None:  # It was switched off on the way.
                        raise _WrongGuess
                return result
    except _WrongGuess:
        pass
    except Exception as raised:
        error = raised
    serials.take(first_serial - serials.upcoming())
    with _tracing.holding(None):
        result = _decompose.fall_back(ep, **options)
    if error is not None:
        notices.tell("decomposition_trace failed, and left a graph to stock. Report this:", error)
    return result


@_ask_cache.gate
def _as_in_a_second_run(self: Any, *args: Any) -> Any:
    if (trace := _current_trace()) is None or not trace.skips_first_run or trace.is_dispatching:
        return _ask_cache.stock(self, *args)
    misses, trace.is_dispatching = self.cache_misses, True
    try:
        result = _ask_cache.stock(self, *args)
        return result if self.cache_misses == misses else _ask_cache.stock(self, *args)
    finally:
        trace.is_dispatching = False


@_run_node.gate
def _trace_node(self: Any, n: Node) -> Any:
    if (trace := _current_trace()) is None:
        return _run_node.stock(self, n)
    if (proxy_mode := _C._get_dispatch_mode(_KEYS.PROXY)) is None:
        return trace.rehearse(n) if trace.skips_first_run else _run_node.stock(self, n)
    return trace.run(self, n, proxy_mode)


@_to_functional.stand_in
def _wrap_input(x: torch.Tensor) -> FunctionalTensor:
    # Upstream names the views that it makes again after a mutation by a count of such queries.
    counted = _C._get_dispatch_mode(_KEYS.PROXY) is not None
    mode = _C._get_dispatch_mode(_KEYS.FUNCTIONAL)
    if (trace := _current_trace()) is not None and not (counted and trace.has_mutation):
        with _without_modes():
            if type(x) is FakeTensor and x.is_leaf and mode is not None:
                return _functional(x, mode, x.requires_grad)
    return _to_functional.stock(x)


@_create_inputs.stand_in
def _create_untraced_inputs(self: Any, *args: Any, **kwargs: Any) -> Any:
    """Upstream records a stack trace for each placeholder, and then deletes it."""
    if _current_trace() is None:
        return _create_inputs.stock(self, *args, **kwargs)
    recording, self.record_stack_traces = self.record_stack_traces, False
    try:
        return _create_inputs.stock(self, *args, **kwargs)
    finally:
        self.record_stack_traces = recording


_AOT = "torch._functorch._aot_autograd"
_PROXY = "torch.fx.experimental.proxy_tensor"

OPTIMIZATION = Optimization(
    summary="run a graph once in run_decompositions, and trace each distinct call once",
    trigger="executorch.exir",
    patches=[_decompose],
    aids=[_run_node, _to_functional, _create_inputs, _ask_cache],
    relies_on=[
        *RELIES_ON,
        *serials.RELIES_ON,
        f"{_AOT}.collect_metadata_analysis:run_functionalized_fw_and_collect_metadata",
        f"{_AOT}.graph_capture:aot_dispatch_base_graph",
        f"{_AOT}.graph_capture_wrappers:create_functional_call",
        f"{_AOT}.input_output_analysis:create_graph_signature",
        f"{_PROXY}:ProxyTorchDispatchMode.__torch_dispatch__",
        f"{_PROXY}:PythonKeyTracer.create_node",
        f"{_PROXY}:TorchFunctionMetadataMode.__torch_function__",
        f"{_PROXY}:maybe_handle_decomp",
        f"{_PROXY}:proxy_call",
        f"{_PROXY}:set_meta",
        f"{_PROXY}:set_original_aten_op",
        f"{_PROXY}:track_tensor_tree",
        "torch._functorch.aot_autograd:create_aot_state",
        "torch._subclasses.functional_tensor:FunctionalTensor.__new__",
        *(
            f"torch._subclasses.functional_tensor:FunctionalTensorMode.{method}"
            for method in ("__torch_dispatch__", "_can_decompose", "_sync_view_replay_annotations")
        ),
        "torch.export._trace:_export_to_aten_ir",
        "torch.export.exported_program:_override_composite_implicit_decomp",
        "torch.fx.interpreter:Interpreter._set_current_node",
        "torch.fx.interpreter:Interpreter.run_node",
    ],
    memories=[_undecomposed, _tracing],
)
