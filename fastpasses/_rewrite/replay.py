"""Replay a graph through an ExportPass without the per-node overhead.

Replaces ``run_node``, ``_fx`` and ``placeholder`` under ExecuTorch's ExportPass and torch's. No
replay is skipped: every callback runs, in order and with the same arguments, every value is
brought up to date, and the new graph has the same nodes, names and metadata. What goes is four
pytree walks per node, the tracer's search through argument kinds, copies of metadata that are
overwritten at once, and ``node_debug_str``, which is now formatted when a pass reads it.

Steps aside, node by node, for a pass's own tracer or interpreter, control flow, arguments other
than values, literals and lists of them, and nodes made for a backward graph.
"""

from __future__ import annotations

import copy
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import BuiltinFunctionType
from typing import Any

import torch
from executorch.exir import pass_base as exir_base
from torch._export import pass_base as torch_base
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import Interpreter, Node, Proxy
from torch.fx import traceback as fx_traceback
from torch.fx.experimental.proxy_tensor import _should_save_eager_input_vals
from torch.fx.experimental.symbolic_shapes import compute_unbacked_bindings
from torch.fx.immutable_collections import immutable_dict, immutable_list
from torch.fx.node import map_arg
from torch.fx.proxy import _COPY_META_FIELDS

from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch
from fastpasses._rewrite.blame import PLUMBING
from fastpasses._rewrite.operators import EDGE_OPERATORS, LITERALS

_EXIR = "executorch.exir.pass_base:_ExportPassBase"
_TORCH = "torch._export.pass_base:_ExportPassBaseDeprecatedDoNotUse"
_exir_run_node = Patch(f"{_EXIR}.ExportInterpreter.run_node")
_exir_fx = Patch(f"{_EXIR}._fx")
_exir_placeholder = Patch(f"{_EXIR}.placeholder")
_exir_snapshot = Patch("executorch.exir.pass_base:_extract_symbolic_snapshot")
_torch_run_node = Patch(f"{_TORCH}.ExportInterpreter.run_node")
_torch_fx = Patch(f"{_TORCH}._fx")
_torch_placeholder = Patch(f"{_TORCH}.placeholder")

_BASES = (exir_base._ExportPassBase, torch_base._ExportPassBaseDeprecatedDoNotUse)
_TRACERS = {base.ExportTracer for base in (*_BASES, exir_base.ExportPass)}
_INTERPRETERS = {base.ExportInterpreter for base in (*_BASES, exir_base.ExportPass)}
_TRACER_METHODS = {"create_arg", "create_node", "create_proxy", "proxy", "set_metadata"}
_SEQUENCES = (immutable_list, list, tuple)
_EXIR_BINDS_UNBACKED = hasattr(exir_base, "compute_unbacked_bindings")
_CREATE = fx_traceback.NodeSourceAction.CREATE
_INPUTS = "eager_input_vals"
_CURRENT = "_node_being_replayed"
_under_way: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
"""By id, the passes that may be owed a ``node_debug_str``."""


class _DebugString:
    """A pass's ``node_debug_str`` while it has no such attribute of its own."""

    def __get__(self, instance: object, owner: type | None = None) -> str:
        if (node := getattr(instance, _CURRENT, None)) is None:
            raise AttributeError("node_debug_str")
        return node.format_node()


def _write_debug_string(state: dict[str, Any]) -> None:
    if (node := state.pop(_CURRENT, None)) is not None:
        state.setdefault("node_debug_str", node.format_node())
        _under_way.pop(id(state), None)


def _run(interpreter: Any, node: Node) -> Any:
    interpreter.node = node
    state = vars(interpreter.callback)
    if _CURRENT not in state:
        _under_way[id(state)] = interpreter.callback
    state[_CURRENT] = node
    state.pop("node_debug_str", None)
    outer = fx_traceback.current_meta
    inherits = fx_traceback.should_preserve_node_meta and bool(node.meta)
    if inherits:
        source = fx_traceback.NodeSource(node, "Interpreter_ExportInterpreter", _CREATE)
        fx_traceback.current_meta = {**node.meta, "from_node": [source]}
    try:
        values = interpreter.env
        if node._input_nodes.keys() <= values.keys():
            args = map_arg(node._args, values.__getitem__)
            kwargs = map_arg(node._kwargs, values.__getitem__)
        else:
            args, kwargs = interpreter.fetch_args_kwargs_from_env(node)  # Raises.
        result = getattr(interpreter, node.op)(node.target, args, kwargs)
    except BaseException:
        _write_debug_string(state)
        raise
    finally:
        if inherits:
            fx_traceback.current_meta = outer
    if node.op == "output":
        _write_debug_string(state)
    return result


def _is_stock_interpreter(interpreter: Any) -> bool:
    return type(interpreter) in _INTERPRETERS


@_exir_run_node.stand_in
def _run_exir_node(self: Any, n: Node) -> Any:
    return _run(self, n) if _is_stock_interpreter(self) else _exir_run_node.fall_back(self, n)


@_torch_run_node.stand_in
def _run_torch_node(self: Any, n: Node) -> Any:
    return _run(self, n) if _is_stock_interpreter(self) else _torch_run_node.fall_back(self, n)


def _is_stock_tracer(tracer: Any) -> bool:
    return (
        type(tracer) in _TRACERS
        and vars(tracer).keys().isdisjoint(_TRACER_METHODS)
        and not tracer.record_stack_traces
        and not tracer.check_mutable_operations
    )


def _is_forward_replay() -> bool:
    """Whether a new node inherits only what ``_inherited_meta`` knows about."""
    current = fx_traceback.current_meta
    return (
        fx_traceback.should_preserve_node_meta
        and fx_traceback.current_replay_node is None
        and not fx_traceback._should_preserve_node_meta
        and "in_grad_fn" not in current
        and "autograd_backward" not in current
        and fx_traceback.GRADIENT_ACC_SPECIAL_STACK not in (current.get("stack_trace") or "")
    )


def _inherited_meta(meta: dict[str, Any], given: dict[str, Any], with_trace: bool = True) -> None:
    """Fill ``meta`` from the node being replayed and then from ``given``, in upstream's order."""
    current = fx_traceback.current_meta
    if with_trace and (trace := current.get("stack_trace")):
        meta["stack_trace"] = trace
    for field in _COPY_META_FIELDS:
        if field in current:
            meta[field] = None if field in given else copy.copy(current[field])
    meta["seq_nr"] = torch.autograd._get_sequence_nr() - 1
    meta.update(given)


def _split(arguments: Iterable[Any], value_type: type[Any]) -> tuple[list[Any], list[Any]] | None:
    """Return the arguments with each value's data, and with its node; None if one is unusual."""
    data, nodes = [], []
    for argument in arguments:
        kind = type(argument)
        if kind is value_type and type(argument.proxy_or_node) is Proxy:
            data.append(argument.data)
            nodes.append(argument.proxy_or_node.node)
        elif kind in LITERALS:
            data.append(argument)
            nodes.append(argument)
        elif kind in _SEQUENCES and (inner := _split(argument, value_type)) is not None:
            data.append(kind(inner[0]))
            nodes.append(kind(inner[1]))
        else:
            return None
    return data, nodes


def _append(tracer: Any, op: str, target: Any, args: Any, kwargs: Any, name: str | None) -> Node:
    node = tracer.graph.create_node(op, target, args, kwargs, name, None)
    tracer.node_name_to_scope[node.name] = tracer.scope.module_path, tracer.scope.module_type
    return node


def _set_value(tracer: Any, node: Node, value: Any) -> None:
    if type(value) is FakeTensor:
        node.meta["val"], node.meta["tensor_meta"] = value, None
    elif (kind := type(value)) in _SEQUENCES and all(type(item) is FakeTensor for item in value):
        node.meta["val"], node.meta["tensor_meta"] = kind(value), kind([None] * len(value))
    else:
        tracer.set_metadata(node, value)


def _emit_call(
    replay: Any, target: Any, args: Any, kwargs: Any, meta: Any, value_type: type, binds: bool
) -> Any:
    """Compute a call and add its node. Returns None, having done nothing, to step aside."""
    tracer, kind, saves_inputs = replay.tracer, type(target), False
    if kind in EDGE_OPERATORS or kind is BuiltinFunctionType:
        name = None
    elif kind is OpOverload:
        name = tracer.graph._target_to_str(target.overloadpacket.__name__)
        saves_inputs = _should_save_eager_input_vals(target)
        if saves_inputs and _INPUTS not in meta.data:  # Or it overwrites those that are saved.
            return None
    else:
        return None
    if not (
        type(args) is tuple
        and type(kwargs) in (immutable_dict, dict)
        and _is_stock_tracer(tracer)
        and _is_forward_replay()
        and (positional := _split(args, value_type)) is not None
    ):
        return None
    data_kwargs, node_kwargs = {}, {}
    if kwargs:
        if (named := _split(kwargs.values(), value_type)) is None:
            return None
        data_kwargs, node_kwargs = (dict(zip(kwargs, side, strict=True)) for side in named)
    value = replay.interpreter.call_function(target, tuple(positional[0]), data_kwargs)
    node = _append(tracer, "call_function", target, tuple(positional[1]), node_kwargs, name)
    _inherited_meta(node.meta, {_INPUTS: None} | meta.data if saves_inputs else meta.data)
    shape_env = binds and replay.fake_tensor_mode and replay.fake_tensor_mode.shape_env
    if shape_env and (bindings := compute_unbacked_bindings(shape_env, value)):
        node.meta["unbacked_bindings"] = bindings
    _set_value(tracer, node, value)
    return value_type(value, Proxy(node, tracer))


def _emit_output(replay: Any, target: Any, args: Any, kwargs: Any, meta: Any) -> Any:
    """Add the output node. Returns None, having done nothing, to step aside."""
    tracer, mode, value_type = replay.tracer, replay.fake_tensor_mode, exir_base.ProxyValue
    if not (
        (target, len(args), len(kwargs)) == ("output", 1, 0)
        and type(replay.interpreter) is Interpreter
        and _is_stock_tracer(tracer)
        and _is_forward_replay()
        and not (mode and mode.shape_env and mode.shape_env.pending_fresh_unbacked_symbols)
        and (results := _split(args, value_type)) is not None
    ):
        return None
    value = results[0][0]
    node = _append(tracer, "output", "output", tuple(results[1]), {}, None)
    _inherited_meta(node.meta, meta.data, with_trace=False)
    _set_value(tracer, node, value)
    return value_type(value, Proxy(node, tracer))


@_exir_fx.stand_in
def _exir_emit(self: Any, kind: str, target: Any, args: Any, kwargs: Any, meta: Any) -> Any:
    if kind == "call_function":
        value_type, binds = exir_base.ProxyValue, _EXIR_BINDS_UNBACKED
        if (value := _emit_call(self, target, args, kwargs, meta, value_type, binds)) is not None:
            return value
    elif kind == "output" and (value := _emit_output(self, target, args, kwargs, meta)) is not None:
        return value
    return _exir_fx.fall_back(self, kind, target, args, kwargs, meta)


@_torch_fx.stand_in
def _torch_emit(self: Any, kind: str, target: Any, args: Any, kwargs: Any, meta: Any) -> Any:
    if kind == "call_function":
        value_type = torch_base.ProxyValue
        if (value := _emit_call(self, target, args, kwargs, meta, value_type, True)) is not None:
            return value
    return _torch_fx.fall_back(self, kind, target, args, kwargs, meta)


def _emit_input(tracer: Any, name: str, meta: Any) -> Node:
    node = _append(tracer, "placeholder", name, (), {}, None)
    object.__setattr__(node, "meta", meta.data)  # Node's own would move it to where it is: last.
    return node


@_exir_placeholder.stand_in
def _exir_input(self: Any, name: str, arg: Any, meta: Any) -> Any:
    if not _is_stock_tracer(self.tracer):
        return _exir_placeholder.fall_back(self, name, arg, meta)
    node = _emit_input(self.tracer, name, meta)
    node.meta["val"] = arg
    return exir_base.ProxyValue(arg, Proxy(node, self.tracer))


@_torch_placeholder.stand_in
def _torch_input(self: Any, name: str, arg: Any, meta: Any) -> Any:
    if not _is_stock_tracer(self.tracer):
        return _torch_placeholder.fall_back(self, name, arg, meta)
    node = _emit_input(self.tracer, name, meta)
    _set_value(self.tracer, node, arg)
    return torch_base.ProxyValue(arg, Proxy(node, self.tracer))


@_exir_snapshot.stand_in
def _symbolic_snapshot(value: Any) -> Any:
    if type(value) is FakeTensor and not value._has_symbolic_sizes_strides:
        return None
    return _exir_snapshot.stock(value)


@contextmanager
def _debug_strings_on_demand() -> Iterator[None]:
    for base in _BASES:
        base.node_debug_str = _DebugString()
    try:
        yield
    finally:
        for replay in list(_under_way.values()):
            _write_debug_string(vars(replay))
        for base in _BASES:
            del base.node_debug_str


OPTIMIZATION = Optimization(
    summary="replay graphs through an ExportPass without the per-node bookkeeping",
    trigger="executorch.exir",
    patches=[
        _exir_run_node,
        _exir_fx,
        _exir_placeholder,
        _torch_run_node,
        _torch_fx,
        _torch_placeholder,
    ],
    aids=[_exir_snapshot],
    relies_on=[
        # Naming an inherited method also holds a class to not having one of its own.
        *(
            f"{base}.{method}"
            for base in (_EXIR, _TORCH, "executorch.exir.pass_base:ExportPass")
            for method in (
                *(f"ExportTracer.{name}" for name in sorted(_TRACER_METHODS)),
                "ExportInterpreter.fetch_args_kwargs_from_env",
            )
        ),
        *(
            f"{module}:ProxyValue.{method}"
            for module in ("executorch.exir.pass_base", "torch._export.pass_infra.proxy_value")
            for method in ("__init__", "proxy")
        ),
        "executorch.exir.pass_base:_leaf_symbolic_snapshot",
        *(
            f"torch.fx.{tracer}.{method}"
            for tracer in ("_symbolic_trace:Tracer", "experimental.proxy_tensor:PythonKeyTracer")
            for method in ("create_arg", "create_node", "create_proxy", "proxy")
        ),
        "torch.fx.experimental.proxy_tensor:_should_save_eager_input_vals",
        "torch.fx.interpreter:Interpreter._set_current_node",
        "torch.fx.interpreter:Interpreter.fetch_args_kwargs_from_env",
        "torch.fx.interpreter:Interpreter.map_nodes_to_values",
        "torch.fx.interpreter:Interpreter.output",
        "torch.fx.interpreter:Interpreter.run_node",
        "torch.fx.node:Node.__setattr__",
        "torch.fx.proxy:TracerBase.create_arg",
        "torch.fx.proxy:TracerBase.create_node",
        "torch.fx.proxy:TracerBase.create_proxy",
        "torch.fx.proxy:TracerBase.proxy",
        "torch.fx.proxy:_get_seq_nr",
        "torch.fx.traceback:_is_preserving_node_seq_nr",
        "torch.fx.traceback:set_current_meta",
    ],
    memories=[PLUMBING],
    while_on=_debug_strings_on_demand,
)
