"""Make each distinct call of a graph once in ``run_decompositions``.

Wraps ``run_decompositions``' core and its interpreter's ``run_node``. Upstream runs the whole graph
twice through autograd, functionalization and fake tensors. The first run only learns which inputs
are mutated and which outputs alias, and the second traces. In each, a call whose operator and
argument metadata were seen before gets new values like those, and in the second the nodes that
upstream made for it then, through upstream's tracer. A call on symbolic sizes is remembered once it
is settled (see ``symbols``), and if the tracer saw no sums in it.

Where all shapes are static and the metadata says that nothing is mutated or aliased, the first run
is left out, and the second checks that this was true, and that no kernel asks for a symbol.
Upstream itself undoes any random draw. The first run also fills torch's cache of fake results,
which answers with other offsets and aliases than a kernel does. So where it is left out, a call
that misses that cache is made twice.

If that check fails, or a static graph raises, upstream's code runs from the start, so its result or
its error is the one that the caller gets. An error that it does not repeat was ours, and is logged.
A second try at any other graph would number its symbols otherwise. So nothing is guessed about one,
upstream's errors go straight up, and only a failure of our own starts it again.

Steps aside for control flow, effects, custom decompositions, joint graphs, other modes and
autocast; and, call by call, where ``fake_results`` does, and for a view that a write may reach. A
node with ``custom`` metadata keeps its first run.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import _C
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.export.graph_signature import OutputKind
from torch.fx import Node, Proxy
from torch.fx.node import map_arg

from fastpasses._engine import notices
from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch
from fastpasses._engine.scope import Scope
from fastpasses._rewrite import serials
from fastpasses._rewrite.decompositions.graph_facts import (
    Sharing,
    are_separate,
    is_flat,
    is_static,
    is_upstreams,
    looks_plain,
    looks_static,
    storages,
)
from fastpasses._rewrite.decompositions.graph_run import UNDECOMPOSED, Run, WrongGuess
from fastpasses._rewrite.decompositions.traced_values import (
    MODES,
    functional,
    is_mutated,
    without_modes,
)
from fastpasses._rewrite.results.cache import MEMORIES, RELIES_ON

_AOT = "torch._functorch._aot_autograd"
_PROXY = "torch.fx.experimental.proxy_tensor"
_decompose = Patch(
    "torch.export.exported_program:_decompose_and_get_gm_with_new_signature_constants"
)
_run_node = Patch("torch.fx.experimental.symbolic_shapes:PropagateUnbackedSymInts.run_node")
_to_functional = Patch("torch._subclasses.functional_tensor:FunctionalTensor.to_functional")
_create_inputs = Patch("torch.fx._symbolic_trace:Tracer.create_args_for_root")
_ask_cache = Patch("torch._subclasses.fake_tensor:FakeTensorMode._cached_dispatch_impl")
_make_symbol = Patch("torch.utils._sympy.symbol:make_symbol")
_fetch = Patch(f"{_PROXY}:_fetch_proxies_and_all_constant_flag")

_tracing = Scope()


class _Trace:
    """One call of ``run_decompositions``."""

    def __init__(self, program: Any) -> None:
        nodes, specs = list(program.graph.nodes), program.graph_signature.output_specs
        writes_back = any(spec.kind is not OutputKind.USER_OUTPUT for spec in specs)
        annotated = any("custom" in node.meta for node in nodes)  # A run may add to these.
        self.is_static = looks_static(nodes)
        self.skips_first_run = (
            self.is_static and not (writes_back or annotated) and looks_plain(nodes)
        )
        self.has_mutation = writes_back or bool(Sharing(nodes).written)
        self.run: Run | None = None
        self.is_dispatching = self.has_met_a_symbol = False
        self.is_at_fault = False
        """Whether an error that is raised now is from our own code."""
        self._sharing: dict[Any, Sharing] = {}
        self._inputs: list[FunctionalTensor] = []

    def rehearse(self, node: Node) -> Any:
        """Stand in for the first run: every output is a new tensor."""

        def new_tensor(source: Node) -> torch.Tensor:
            like = source.meta["val"]
            return torch.empty(like.shape, dtype=like.dtype, device=like.device)

        return map_arg(node.args[0], new_tensor) if node.op == "output" else None

    def run_node(self, interpreter: Any, node: Node) -> Any:
        def upstreams(node: Node) -> Any:
            self.is_at_fault = False
            result = _run_node.stock(interpreter, node)
            self.is_at_fault = True
            return result

        self.is_at_fault = True
        if self.run is None or self.run.interpreter is not interpreter:
            if (graph := interpreter.graph) not in self._sharing:
                self._sharing[graph] = Sharing(graph.nodes)
            waits = not self.skips_first_run
            self.run = Run(interpreter, self._sharing[graph], waits_to_settle=waits)
        result = self.run.node(node, upstreams)
        if self.skips_first_run and node.op != "call_function":
            self._check_ends(node, result)
        self.is_at_fault = False
        return result

    def _check_ends(self, node: Node, result: Any) -> None:
        """Raise if the inputs or the outputs are not what their metadata promised."""
        if node.op != "output":
            self._inputs += [result] * (type(result) is FunctionalTensor)
            return
        with without_modes():
            outputs = list(result) if isinstance(result, (tuple, list)) else [result]
            if any(type(out) is not FunctionalTensor or out.requires_grad for out in outputs):
                raise WrongGuess
            if any(map(is_mutated, self._inputs)) or torch.is_grad_enabled():
                raise WrongGuess
            inputs, outputs = (
                [torch._from_functional_tensor(tensor.elem) for tensor in tensors]
                for tensors in (self._inputs, outputs)
            )
            if not (is_static(outputs) and are_separate(storages(inputs), storages(outputs))):
                raise WrongGuess


def _current_trace() -> _Trace | None:
    return memory[_Trace] if (memory := _tracing.memory) else None


def _may_repeat_calls(program: Any, options: dict[str, Any]) -> bool:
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
        and is_flat(list(program.graph.nodes))
    )


@_decompose.stand_in
def _decompose_by_distinct_calls(ep: Any, **options: Any) -> Any:
    error: Exception | None = None
    first_serial, trace = serials.upcoming(), None
    try:
        if _may_repeat_calls(ep, options):
            with _tracing.holding({_Trace: (trace := _Trace(ep))}):
                try:
                    result = _decompose.stock(ep, **options)
                finally:
                    was_switched_off = _current_trace() is None
                    if was_switched_off or trace.has_met_a_symbol:
                        raise WrongGuess
                return result
    except WrongGuess:
        pass
    except Exception as raised:
        if trace and not (trace.is_static or trace.is_at_fault):
            raise  # Upstream's own. A second try would name other symbols.
        error = raised
    serials.take(first_serial - serials.upcoming())
    with _tracing.holding(None):
        result = _decompose.fall_back(ep, **options)
    if error is not None:
        notices.tell("decomposition_trace failed, and left a graph to stock. Report this:", error)
    return result


@_make_symbol.gate
def _stop_before_a_symbol(*args: Any, **kwargs: Any) -> Any:
    """A symbol can't be taken back, and would shift the numbers of all later ones."""
    if (trace := _current_trace()) is not None and trace.is_static:
        trace.has_met_a_symbol = True  # The kernel may catch the error.
        raise WrongGuess
    return _make_symbol.stock(*args, **kwargs)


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
    if trace.skips_first_run and _C._get_dispatch_mode(MODES.PROXY) is None:
        return trace.rehearse(n)
    return trace.run_node(self, n)


@_fetch.gate
def _note_numbers(flat_args_kwargs: Any, tracer: Any) -> Any:
    fetched = _fetch.stock(flat_args_kwargs, tracer)
    if (trace := _current_trace()) is not None and trace.run is not None:
        numbers = trace.run.numbers
        for argument, proxy in zip(flat_args_kwargs, fetched[1], strict=True):
            if type(argument) is torch.SymInt and isinstance(proxy, Proxy):
                is_alone = numbers.get(proxy.node, argument.node) is argument.node
                numbers[proxy.node] = argument.node if is_alone else None
    return fetched


@_to_functional.stand_in
def _wrap_input(x: torch.Tensor) -> FunctionalTensor:
    # Upstream names the views that it makes again after a mutation by a count of such queries.
    counted = _C._get_dispatch_mode(MODES.PROXY) is not None
    mode = _C._get_dispatch_mode(MODES.FUNCTIONAL)
    if (trace := _current_trace()) is not None and not (counted and trace.has_mutation):
        with without_modes():
            if type(x) is FakeTensor and is_static(x) and x.is_leaf and mode is not None:
                return functional(x, mode, x.requires_grad)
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


OPTIMIZATION = Optimization(
    summary="make each distinct call of a graph once in run_decompositions",
    trigger="executorch.exir",
    patches=[_decompose],
    aids=[_run_node, _to_functional, _create_inputs, _ask_cache, _make_symbol, _fetch],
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
        "torch.fx.experimental.symbolic_shapes:rebind_unbacked",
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
    memories=[UNDECOMPOSED, _tracing, *MEMORIES],
)
