"""Make each distinct call of a graph once in ``run_decompositions``.

Wraps ``run_decompositions``' core and its interpreter's ``run_node``. Upstream runs the whole graph
twice through autograd, functionalization and fake tensors. The first run learns which inputs are
mutated and which outputs alias, and the second traces. In each, a call whose operator and argument
metadata were seen before gets new values like those, and in the second the nodes that upstream made
for it then, through upstream's tracer (see ``graph_run``).

Where all shapes are static and the metadata says that nothing is mutated or aliased, the first run
is left out. The second checks that this was true, and that no kernel asks for a symbol. If not, or
if a static graph raises, upstream's code runs from the start, so its result or its error is the one
that the caller gets. An error that it does not repeat was ours, and is logged. The first run also
fills torch's cache of fake results. Where a result shows that, the trace starts again with it.

A graph with symbolic sizes keeps its first run. That adds guards and symbols, which can't be taken
back, so a wrong guess could not be put right. For the same reason upstream's errors go straight up.

Steps aside for control flow, effects, custom decompositions, joint graphs, other modes and
autocast; and, call by call, where ``fake_results`` does, and for a view that a write may reach.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

import torch
from torch import _C
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx import Graph, Interpreter, Node, Proxy, Tracer
from torch.fx.node import Argument, map_arg

from fastpasses._engine import notices
from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch, Wrapper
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
)
from fastpasses._rewrite.decompositions.graph_run import (
    UNDECOMPOSED,
    NeedsFirstRun,
    Run,
    WrongGuess,
)
from fastpasses._rewrite.decompositions.traced_values import (
    MODES,
    fake_of,
    functional,
    is_mutated,
    without_modes,
)
from fastpasses._rewrite.results.cache import MEMORIES, RELIES_ON

_PROXY = "torch.fx.experimental.proxy_tensor"
_FUNCTIONAL = "torch._subclasses.functional_tensor"
_decompose = Patch(
    "torch.export.exported_program:_decompose_and_get_gm_with_new_signature_constants"
)
_run_node = Patch("torch.fx.experimental.symbolic_shapes:PropagateUnbackedSymInts.run_node")
_to_functional = Patch(f"{_FUNCTIONAL}:FunctionalTensor.to_functional")
_create_inputs = Patch("torch.fx._symbolic_trace:Tracer.create_args_for_root")
_make_symbol = Wrapper("torch.utils._sympy.symbol:make_symbol")
_fetch = Patch(f"{_PROXY}:_fetch_proxies_and_all_constant_flag")

_tracing = Scope()


class _Trace:
    """One call of ``run_decompositions``."""

    def __init__(self, program: ExportedProgram) -> None:
        nodes, specs = list(program.graph.nodes), program.graph_signature.output_specs
        writes_back = any(spec.kind is not OutputKind.USER_OUTPUT for spec in specs)
        annotated = any("custom" in node.meta for node in nodes)  # A run may add to these.
        self.is_static = looks_static(nodes)
        self.skips_first_run = (
            self.is_static and not (writes_back or annotated) and looks_plain(nodes)
        )
        self.has_mutation = writes_back or bool(Sharing(nodes).written)
        self.run: Run | None = None
        self.has_met_a_symbol = False
        self.is_at_fault = False
        """Whether an error that is raised now is from our own code."""
        self._sharing: dict[Graph, Sharing] = {}
        self._inputs: list[FunctionalTensor] = []

    def starts_again_after(self, error: Exception) -> bool:
        """Not after upstream's own error on symbolic sizes: a second try would name others."""
        return self.is_static or self.is_at_fault or isinstance(error, WrongGuess)

    def run_node(self, interpreter: Interpreter, node: Node) -> Argument:
        def upstreams(node: Node) -> Argument:
            self.is_at_fault = False
            result = _run_node.stock(interpreter, node)
            self.is_at_fault = True
            return result

        if self.skips_first_run and _C._get_dispatch_mode(MODES.PROXY) is None:
            return map_arg(node.args[0], _new_tensor) if node.op == "output" else None
        self.is_at_fault = True
        if self.run is None or self.run.interpreter is not interpreter:
            graph = interpreter.graph
            if graph not in self._sharing:
                self._sharing[graph] = Sharing(graph.nodes)
            self.run = Run(interpreter, self._sharing[graph], is_alone=self.skips_first_run)
        result = self.run.node(node, upstreams)
        if self.skips_first_run and node.op == "output":
            self._check_ends(list(result) if isinstance(result, (tuple, list)) else [result])
        elif node.op in ("placeholder", "get_attr") and type(result) is FunctionalTensor:
            self._inputs.append(result)
        self.is_at_fault = False
        return result

    def _check_ends(self, outputs: list[Argument]) -> None:
        """Raise if the inputs or the outputs are not what their metadata promised."""
        with without_modes():
            if any(type(out) is not FunctionalTensor or out.requires_grad for out in outputs):
                raise WrongGuess
            if any(map(is_mutated, self._inputs)) or torch.is_grad_enabled():
                raise WrongGuess
            fakes = list(map(fake_of, outputs))
            if not (is_static(fakes) and are_separate(map(fake_of, self._inputs), fakes)):
                raise WrongGuess


def _new_tensor(node: Node) -> torch.Tensor:
    """Stand in for an output of a first run that is left out."""
    like = node.meta["val"]
    return torch.empty(like.shape, dtype=like.dtype, device=like.device)


def _current_trace() -> _Trace | None:
    memory = _tracing.memory
    return memory[_Trace] if memory else None


def _may_repeat_calls(program: ExportedProgram, options: Mapping[str, Argument]) -> bool:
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


@contextmanager
def _attempt(trace: _Trace) -> Iterator[None]:
    """If it is given up, take back all that a later trace could tell it by."""
    serial, cache = serials.upcoming(), FakeTensorMode.cache
    cached = len(cache)
    try:
        with _tracing.holding({_Trace: trace}):
            try:
                yield
            finally:
                was_switched_off = _current_trace() is None
                if was_switched_off or trace.has_met_a_symbol:
                    raise WrongGuess
    except Exception as raised:
        if trace.starts_again_after(raised):
            serials.take(serial - serials.upcoming())
            while len(cache) > cached:
                cache.popitem()
        raise


@_decompose.stand_in
def _decompose_by_distinct_calls(ep: ExportedProgram, **options: Argument) -> Argument:
    trace, error = None, None
    try:
        if _may_repeat_calls(ep, options):
            trace = _Trace(ep)
            with suppress(NeedsFirstRun), _attempt(trace):
                return _decompose.stock(ep, **options)
            trace.skips_first_run = False
            with _attempt(trace):
                return _decompose.stock(ep, **options)
    except WrongGuess:
        pass
    except Exception as raised:
        if trace and not trace.starts_again_after(raised):
            raise
        error = raised
    with _tracing.holding(None):
        result = _decompose.fall_back(ep, **options)
    if error is not None:
        notices.tell("decomposition_trace failed, and left a graph to stock. Report this:", error)
    return result


@_make_symbol.gate
def _stop_before_a_symbol(*args: object, **kwargs: object) -> object:
    """A symbol can't be taken back, and would shift the numbers of all later ones."""
    trace = _current_trace()
    if trace is not None and trace.is_static:
        trace.has_met_a_symbol = True  # The kernel may catch the error.
        raise WrongGuess
    return _make_symbol.stock(*args, **kwargs)


@_run_node.gate
def _trace_node(self: Interpreter, n: Node) -> Argument:
    trace = _current_trace()
    return _run_node.stock(self, n) if trace is None else trace.run_node(self, n)


@_fetch.gate
def _note_numbers(flat_args_kwargs: list[Argument], tracer: Tracer) -> object:
    trace, fetched = _current_trace(), _fetch.stock(flat_args_kwargs, tracer)
    if trace is not None and trace.run is not None:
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
    trace, mode = _current_trace(), _C._get_dispatch_mode(MODES.FUNCTIONAL)
    if trace is not None and not (counted and trace.has_mutation):
        with without_modes():
            if type(x) is FakeTensor and is_static(x) and x.is_leaf and mode is not None:
                return functional(x, mode, x.requires_grad)
    return _to_functional.stock(x)


@_create_inputs.stand_in
def _create_untraced_inputs(self: Tracer, *args: object, **kwargs: object) -> object:
    """Upstream records a stack trace for each placeholder, though a program's may have none."""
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
    aids=[_run_node, _to_functional, _create_inputs, _make_symbol, _fetch],
    relies_on=[
        *RELIES_ON,
        *serials.RELIES_ON,
        # What a repeat does in their place.
        f"{_FUNCTIONAL}:FunctionalTensorMode.__torch_dispatch__",
        f"{_PROXY}:ProxyTorchDispatchMode.__torch_dispatch__",
        f"{_PROXY}:TorchFunctionMetadataMode.__torch_function__",
        f"{_PROXY}:proxy_call",
        f"{_PROXY}:set_meta",
        f"{_PROXY}:track_tensor_tree",
        "torch.fx.experimental.symbolic_shapes:rebind_unbacked",
        "torch.fx.interpreter:Interpreter.run_node",
        # How to tell that the tables leave an operator alone.
        f"{_FUNCTIONAL}:FunctionalTensorMode._can_decompose",
        f"{_PROXY}:maybe_handle_decomp",
        "torch.export.exported_program:_override_composite_implicit_decomp",
        # What a first run that is left out would have found.
        "torch._functorch._aot_autograd.collect_metadata_analysis:"
        "run_functionalized_fw_and_collect_metadata",
        "torch._subclasses.fake_tensor:FakeTensorMode._get_output_tensor_from_cache_entry",
    ],
    memories=[UNDECOMPOSED, _tracing, *MEMORIES],
)
