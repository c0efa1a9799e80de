"""Run a delegate's original graph on fake tensors once, not in every pass that meets it.

Wraps the kernel of ``executorch_call_delegate``. To get the shapes of a delegate's results,
upstream unlifts its original program, generates its code and runs all of it, in each replay. The
results are remembered as in ``fake_results``. The key is the whole program as it is at the call:
operators, arguments, signature and the metadata of its tensors, so an edit is noticed and the
identical layers of a model share one entry.

Steps aside where ``fake_results`` does, and for control flow and mutation.
"""

from __future__ import annotations

import operator
from contextlib import suppress
from functools import partial

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node
from torch.fx.node import Argument

from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch
from fastpasses._rewrite.operators import EDGE_OPERATORS
from fastpasses._rewrite.results.cache import (
    BYPASSES,
    RELIES_ON,
    ResultCache,
    key_of,
    lone_fake_mode,
)
from fastpasses._rewrite.results.history import Call
from fastpasses._rewrite.results.purity import context_of
from fastpasses._rewrite.results.recipes import Indescribable, Key, describe

_DELEGATE = "torch._higher_order_ops.executorch_call_delegate"
_run = Patch(f"{_DELEGATE}:call_delegate_cpu")

_PLUMBING = (operator.getitem, operator.add, operator.sub, operator.mul, operator.floordiv)
_cache = ResultCache(capacity=256)  # A key is as large as a graph.


def _describe_program(program: ExportedProgram, mode: FakeTensorMode) -> Key:
    """Return all that the program's fake results depend on, beside its inputs."""
    if type(program) is not ExportedProgram:
        raise Indescribable
    signature = program.graph_signature
    if any(spec.kind is not OutputKind.USER_OUTPUT for spec in signature.output_specs):
        raise Indescribable
    key: list[object] = [str(program.call_spec), program.example_inputs is None]
    key += program.range_constraints.items()
    tensors = {**program.state_dict, **program.constants}
    positions: dict[Node, int] = {}
    specs = iter(signature.input_specs)
    for node in program.graph.nodes:
        if node.op == "placeholder":
            spec = next(specs, None)
            if spec is None or spec.arg.name != node.name:
                raise Indescribable
            is_input = spec.kind is InputKind.USER_INPUT
            value = node.meta.get("val") if is_input else tensors.get(spec.target)
            if not isinstance(value, (torch.Tensor, torch.SymInt)):
                raise Indescribable
            key.append(spec.kind)
            describe([value], value.fake_mode if type(value) is FakeTensor else mode, key, [], [])
        else:
            op = node.target._op if type(node.target) in EDGE_OPERATORS else node.target
            is_plumbing = node.op == "output" or op in _PLUMBING
            if (context := is_plumbing or context_of(op)) is None:
                raise Indescribable
            key += (op, context, *node.kwargs)
            _describe_arguments((node.args, tuple(node.kwargs.values())), positions, mode, key)
        positions[node] = len(positions)
    return tuple(key)


def _describe_arguments(
    values: Argument, positions: dict[Node, int], mode: FakeTensorMode, key: list[object]
) -> None:
    key += (list, len(values))
    for value in values:
        if type(value) is Node:
            key += (Node, positions.get(value))
        elif isinstance(value, (tuple, list)):
            _describe_arguments(value, positions, mode, key)
        elif type(value) is torch.SymInt:
            raise Indescribable
        else:
            describe([value], mode, key, [], [])


@_run.gate
def _run_or_recall(lowered_module: torch.nn.Module, *args: Argument) -> Argument:
    key = None
    if (mode := lone_fake_mode()) is not None:
        call = Call(partial(_run.stock, lowered_module), args, {}, mode, [])
        with suppress(Indescribable):
            key = key_of(call, None, _describe_program(lowered_module.original_module, mode))
    if key is None:
        return _run.fall_back(lowered_module, *args)
    result = _cache.recall(key, call)
    if result is None:
        result = _run.fall_back(lowered_module, *args)
        _cache.remember(key, call, result)
    return result


OPTIMIZATION = Optimization(
    summary="run a delegate's original graph on fake tensors once",
    trigger="executorch.exir",
    patches=[_run],
    relies_on=RELIES_ON,
    bypasses=[*BYPASSES, "torch.export.exported_program:ExportedProgram.module"],
    memories=_cache.memories,
)
