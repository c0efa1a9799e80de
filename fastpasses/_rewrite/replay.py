"""Replay a graph through an ExportPass without the per-node overhead.

Replaces ``run_node``, ``_fx`` and ``placeholder`` under ExecuTorch's ExportPass. No replay is
skipped: every callback runs, in order and with the same arguments, every value is brought up to
date, and the new graph has the same nodes, names and metadata. What goes is four pytree walks per
node, the tracer's search through argument kinds, copies of metadata that are overwritten at once,
and ``node_debug_str``, which is now formatted when a pass reads it.

Steps aside, node by node, for a pass's own tracer or interpreter, control flow, arguments other
than values, literals and lists of them, and nodes made for a backward graph.
"""

from __future__ import annotations

import copy
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from types import BuiltinFunctionType

import torch
from executorch.exir import pass_base
from executorch.exir.pass_base import ExportPass, NodeMetadata, ProxyValue, _ExportPassBase
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import Node, Proxy, Tracer
from torch.fx import traceback as fx_traceback
from torch.fx.experimental.proxy_tensor import PythonKeyTracer, _should_save_eager_input_vals
from torch.fx.experimental.symbolic_shapes import compute_unbacked_bindings
from torch.fx.immutable_collections import immutable_dict, immutable_list
from torch.fx.node import Argument, Target, map_arg
from torch.fx.proxy import _COPY_META_FIELDS

from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch
from fastpasses._rewrite.blame import PLUMBING
from fastpasses._rewrite.operators import EDGE_OPERATORS, LITERALS

_MODULE = "executorch.exir.pass_base"
_BASE = f"{_MODULE}:_ExportPassBase"
_run_node = Patch(f"{_BASE}.ExportInterpreter.run_node")
_fx = Patch(f"{_BASE}._fx")
_placeholder = Patch(f"{_BASE}.placeholder")
_snapshot = Patch(f"{_MODULE}:_extract_symbolic_snapshot")

_INTERPRETERS = (_ExportPassBase.ExportInterpreter, ExportPass.ExportInterpreter)
_TRACERS = (_ExportPassBase.ExportTracer, ExportPass.ExportTracer)
_TRACER_METHODS = {"create_arg", "create_node", "create_proxy", "proxy", "set_metadata"}
_SEQUENCES = (immutable_list, list, tuple)
_BINDS_UNBACKED = hasattr(pass_base, "compute_unbacked_bindings")  # From ExecuTorch 1.5.
_CREATE = fx_traceback.NodeSourceAction.CREATE
_INPUTS = "eager_input_vals"
_CURRENT = "_node_being_replayed"
_under_way: weakref.WeakValueDictionary[int, ExportPass] = weakref.WeakValueDictionary()
"""By id, the passes that may be owed a ``node_debug_str``."""


class _DebugString:
    """A pass's ``node_debug_str`` while it has no such attribute of its own."""

    def __get__(self, instance: object, owner: type | None = None) -> str:
        node = getattr(instance, _CURRENT, None)
        if node is None:
            raise AttributeError("node_debug_str")
        return node.format_node()


def _write_debug_string(replay: ExportPass) -> None:
    node = vars(replay).pop(_CURRENT, None)
    if node is not None:
        vars(replay).setdefault("node_debug_str", node.format_node())
        _under_way.pop(id(replay), None)


@_run_node.stand_in
def _replay_node(self: ExportPass.ExportInterpreter, n: Node) -> Argument:
    values = self.env
    if type(self) not in _INTERPRETERS or not n._input_nodes.keys() <= values.keys():
        return _run_node.fall_back(self, n)
    self.node, replay = n, self.callback
    state = vars(replay)
    if _CURRENT not in state:
        _under_way[id(replay)] = replay
    state[_CURRENT] = n
    state.pop("node_debug_str", None)
    outer = fx_traceback.current_meta
    inherits = fx_traceback.should_preserve_node_meta and bool(n.meta)
    if inherits:
        source = fx_traceback.NodeSource(n, "Interpreter_ExportInterpreter", _CREATE)
        fx_traceback.current_meta = {**n.meta, "from_node": [source]}
    try:
        args, kwargs = map_arg(n._args, values.__getitem__), map_arg(n._kwargs, values.__getitem__)
        result = getattr(self, n.op)(n.target, args, kwargs)
    except BaseException:
        _write_debug_string(replay)
        raise
    finally:
        if inherits:
            fx_traceback.current_meta = outer
    if n.op == "output":
        _write_debug_string(replay)
    return result


def _is_stock_tracer(tracer: Tracer) -> bool:
    kind = type(tracer)
    return (
        kind in _TRACERS
        and kind.create_node is PythonKeyTracer.create_node
        and kind.create_proxy is Tracer.create_proxy
        and kind.set_metadata is _ExportPassBase.ExportTracer.set_metadata
        and vars(tracer).keys().isdisjoint(_TRACER_METHODS)
        and not tracer.record_stack_traces
        and not tracer.check_mutable_operations
    )


def _is_forward_replay() -> bool:
    """Whether a new node inherits only what ``_inherit`` knows about."""
    current = fx_traceback.current_meta
    return (
        fx_traceback.should_preserve_node_meta
        and fx_traceback.current_replay_node is None
        and not fx_traceback._should_preserve_node_meta
        and "in_grad_fn" not in current
        and "autograd_backward" not in current
        and fx_traceback.GRADIENT_ACC_SPECIAL_STACK not in (current.get("stack_trace") or "")
    )


def _inherit(node: Node, given: Mapping[str, object]) -> None:
    """Fill its metadata from the node being replayed and then from ``given``, in stock's order."""
    meta, current = node.meta, fx_traceback.current_meta
    if node.op != "output" and current.get("stack_trace"):
        meta["stack_trace"] = current["stack_trace"]
    for field in _COPY_META_FIELDS:
        if field in current:
            meta[field] = None if field in given else copy.copy(current[field])
    meta["seq_nr"] = torch.autograd._get_sequence_nr() - 1
    meta.update(given)


class _Unusual(Exception):
    """An argument that stock's tracer has to see."""


def _split(arguments: Iterable[Argument]) -> tuple[list[Argument], list[Argument]]:
    """Return the arguments with each value's data, and with each value's node."""
    data, nodes = [], []
    for argument in arguments:
        kind = type(argument)
        if kind is ProxyValue and type(argument.proxy_or_node) is Proxy:
            data.append(argument.data)
            nodes.append(argument.proxy_or_node.node)
        elif kind in LITERALS:
            data.append(argument)
            nodes.append(argument)
        elif kind in _SEQUENCES:
            inner_data, inner_nodes = _split(argument)
            data.append(kind(inner_data))
            nodes.append(kind(inner_nodes))
        else:
            raise _Unusual
    return data, nodes


def _append(
    tracer: Tracer, op: str, target: Target, args: Argument, kwargs: Argument, name: str | None
) -> Node:
    node = tracer.graph.create_node(op, target, args, kwargs, name, None)
    tracer.node_name_to_scope[node.name] = tracer.scope.module_path, tracer.scope.module_type
    return node


def _set_value(tracer: Tracer, node: Node, value: Argument) -> None:
    kind = type(value)
    if kind is FakeTensor:
        node.meta["val"], node.meta["tensor_meta"] = value, None
    elif kind in _SEQUENCES and all(type(item) is FakeTensor for item in value):
        node.meta["val"], node.meta["tensor_meta"] = kind(value), kind([None] * len(value))
    else:
        tracer.set_metadata(node, value)


@_fx.stand_in
def _emit(
    self: ExportPass,
    kind: str,
    target: Target,
    args: tuple[Argument, ...],
    kwargs: dict[str, Argument],
    meta: NodeMetadata,
) -> ProxyValue:
    tracer, given, name = self.tracer, meta.data, None
    if type(target) is OpOverload:
        name = tracer.graph._target_to_str(target.overloadpacket.__name__)
        is_known = True
        if _should_save_eager_input_vals(target):  # Stock's own would be overwritten by these.
            is_known, given = _INPUTS in given, {_INPUTS: None, **given}
    else:
        is_known = type(target) in EDGE_OPERATORS or type(target) is BuiltinFunctionType
    if not (
        (is_known if kind == "call_function" else kind == "output")
        and type(args) is tuple
        and type(kwargs) in (immutable_dict, dict)
        and _is_stock_tracer(tracer)
        and _is_forward_replay()
    ):
        return _fx.fall_back(self, kind, target, args, kwargs, meta)
    try:
        data, nodes = _split(args)
        named = _split(kwargs.values()) if kwargs else None
    except _Unusual:
        data = None
    if data is None:
        return _fx.fall_back(self, kind, target, args, kwargs, meta)
    named_data = dict(zip(kwargs, named[0], strict=True)) if named else {}
    named_nodes = dict(zip(kwargs, named[1], strict=True)) if named else {}

    value = getattr(self.interpreter, kind)(target, tuple(data), named_data)
    node = _append(tracer, kind, target, tuple(nodes), named_nodes, name)
    _inherit(node, given)
    shape_env = _BINDS_UNBACKED and self.fake_tensor_mode and self.fake_tensor_mode.shape_env
    if shape_env and (bindings := compute_unbacked_bindings(shape_env, value)):
        node.meta["unbacked_bindings"] = bindings
    _set_value(tracer, node, value)
    return ProxyValue(value, Proxy(node, tracer))


@_placeholder.stand_in
def _emit_input(self: ExportPass, name: str, arg: Argument, meta: NodeMetadata) -> ProxyValue:
    if not _is_stock_tracer(self.tracer):
        return _placeholder.fall_back(self, name, arg, meta)
    node = _append(self.tracer, "placeholder", name, (), {}, None)
    object.__setattr__(node, "meta", meta.data)  # Node's own would move it to where it is: last.
    node.meta["val"] = arg
    return ProxyValue(arg, Proxy(node, self.tracer))


@_snapshot.stand_in
def _symbolic_snapshot(value: Argument) -> object:
    if type(value) is FakeTensor and not value._has_symbolic_sizes_strides:
        return None
    return _snapshot.stock(value)


@contextmanager
def _debug_strings_on_demand() -> Iterator[None]:
    _ExportPassBase.node_debug_str = _DebugString()
    try:
        yield
    finally:
        for replay in list(_under_way.values()):
            _write_debug_string(replay)
        del _ExportPassBase.node_debug_str


OPTIMIZATION = Optimization(
    summary="replay graphs through an ExportPass without the per-node bookkeeping",
    trigger="executorch.exir",
    patches=[_run_node, _fx, _placeholder],
    aids=[_snapshot],
    relies_on=[
        f"{_BASE}.ExportTracer.set_metadata",
        "torch.fx.experimental.proxy_tensor:PythonKeyTracer.create_node",
        "torch.fx.interpreter:Interpreter._set_current_node",
        "torch.fx.interpreter:Interpreter.run_node",
        "torch.fx.proxy:TracerBase.create_node",
        "torch.fx.proxy:TracerBase.create_proxy",
        "torch.fx.traceback:set_current_meta",
    ],
    bypasses=[
        # FX keeps what these do with a proxy, a literal or a list of them the same.
        *(f"{_MODULE}:ExportPass.ExportTracer.{name}" for name in sorted(_TRACER_METHODS)),
        f"{_BASE}.ExportTracer.create_arg",
        "torch.fx._symbolic_trace:Tracer.create_arg",
        "torch.fx._symbolic_trace:Tracer.create_node",
        "torch.fx.proxy:TracerBase.create_arg",
        "torch.fx.interpreter:Interpreter.fetch_args_kwargs_from_env",
    ],
    memories=[PLUMBING],
    while_on=_debug_strings_on_demand,
)
