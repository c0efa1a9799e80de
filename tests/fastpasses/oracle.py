"""The differential oracle: run something on stock and under fastpasses, and compare all of it.

Beyond what `fastpasses.verify` compares, it looks inside every graph that it is given: names,
arguments with their types, users, metadata, which values share storage, and the generated code.
"""

import difflib
import pprint
from unittest import mock

import torch
from executorch.exir import (
    EdgeCompileConfig,
    EdgeProgramManager,
    ExecutorchProgramManager,
    to_edge_transform_and_lower,
)
from executorch.exir.lowered_backend_module import LoweredBackendModule
from torch._logging._internal import trace_log
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.fx.passes.infra.pass_base import PassResult
from torch.fx.traceback import NodeSource

import fastpasses
from fastpasses import _outcome

# Autograd's counter for the thread: it differs between any two runs.
UNREPEATABLE_META = {"seq_nr"}


def partitioners(backend):
    """Return new partitioners for "portable", "xnnpack", "vulkan", "tosa" or "tosa-int"."""
    if backend == "portable":
        return []
    if backend == "xnnpack":
        from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

        return [XnnpackPartitioner()]
    if backend == "vulkan":
        from executorch.backends.vulkan.partitioner.vulkan_partitioner import VulkanPartitioner

        return [VulkanPartitioner()]
    from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
    from executorch.backends.arm.tosa.partitioner import TOSAPartitioner

    spec = {"tosa": "TOSA-1.0+FP", "tosa-int": "TOSA-1.0+INT"}[backend]
    return [TOSAPartitioner(TosaCompileSpec(spec))]


def lower(programs, backend="portable", *, passes=None, etrecord=True, check=True):
    """Lower an exported program, or a dict of them, all the way."""
    edge = to_edge_transform_and_lower(
        programs,
        transform_passes=passes,
        partitioner=partitioners(backend),
        compile_config=EdgeCompileConfig(_check_ir_validity=check),
        generate_etrecord=etrecord,
    )
    return edge.to_executorch()


def assert_same(run, *, only=None, skip=(), fails=False):
    """Check that `run()` comes to the same on stock and under fastpasses; return stock's outcome.

    `run` builds everything afresh, under the same seed each time. It returns a program manager,
    an exported program, a graph module, tensors, plain data, or lists and dicts of them.
    An error is passed on unless `fails` says that one is expected.
    """
    stock = outcome(run, only=[])
    if not fails and stock.error is not None:
        raise stock.error
    assert fails == (stock.error is not None), "stock was expected to refuse this"
    fast = outcome(run, only=only, skip=skip)
    if fast.error is not None and not fails:
        raise fast.error
    if stock.differences(fast):
        # Some warnings come once in a process, and a miss in torch's cache can annotate a node.
        FakeTensorMode.cache_clear()
        stock = outcome(run, only=[])
        FakeTensorMode.cache_clear()
        fast = outcome(run, only=only, skip=skip)
    differences = [_diff(name, stock, fast) for name in stock.differences(fast)]
    assert not differences, "\n".join(differences[:3])
    return stock


def outcome(run, **selection):
    def seeded():
        torch.manual_seed(0)
        with fastpasses.enabled(**selection):
            return run()

    with fastpasses.enabled(only=[]), no_trace_log():
        return _outcome.run(seeded, lambda result: dict(_parts("result", result)))


def no_trace_log():
    """Torch renders every graph for its trace log once that has a handler, which pytest adds."""
    return mock.patch.object(trace_log, "handlers", [])


def describe(value):
    """Turn tensors into plain data that shows which of them share storage."""
    return repr(_Describer()(value))


def _diff(name, stock, fast):
    sides = [pprint.pformat(o.parts.get(name), width=200).splitlines() for o in (stock, fast)]
    lines = difflib.unified_diff(*sides, "stock", "fast", n=2, lineterm="")
    return "\n".join([f"{name} differs", *list(lines)[:30]])


def _parts(name, result):
    if isinstance(result, ExecutorchProgramManager):
        for part, value in _outcome.parts_of_program(result).items():
            yield f"{name}: {part}", value
    if isinstance(result, (ExecutorchProgramManager, EdgeProgramManager)):
        for method in sorted(result.methods):
            yield from _parts(f"{name}.{method}", result.exported_program(method))
    elif isinstance(result, ExportedProgram):
        yield f"{name}: signature", str(result.graph_signature)
        yield f"{name}: ranges", str(result.range_constraints)
        yield f"{name}: tensors", _Describer()({**result.state_dict, **result.constants})
        yield from _parts(name, result.graph_module)
    elif isinstance(result, LoweredBackendModule):
        yield f"{name}: bytes", result.processed_bytes
        yield from _parts(name, result.original_module)
    elif isinstance(result, GraphModule):
        describe = _Describer()
        yield f"{name}: nodes", [describe.node(node) for node in result.graph.nodes]
        yield f"{name}: code", result.code.splitlines()
        yield f"{name}: state", describe(result.state_dict())
        for child, module in result.named_children():
            if isinstance(module, (GraphModule, LoweredBackendModule)):
                yield from _parts(f"{name}.{child}", module)
    elif isinstance(result, PassResult):
        yield from _parts(name, result._asdict())
    elif isinstance(result, (dict, list, tuple)):
        yield f"{name}: length", len(result)
        for key, item in result.items() if isinstance(result, dict) else enumerate(result):
            yield from _parts(f"{name}[{key}]", item)
    else:
        yield name, _Describer()(result)


class _Describer:
    """Turns values into plain data, numbering tensors and storages so that sharing shows."""

    def __init__(self):
        self._numbers = {}

    def node(self, node):
        meta = [(k, self(v)) for k, v in node.meta.items() if k not in UNREPEATABLE_META]
        call = node.op, self(node.target), self(node.args), self(node.kwargs)
        return node.name, *call, self(list(node.users)), meta

    def __call__(self, value):
        if isinstance(value, torch.Tensor):
            return self._tensor(value)
        if isinstance(value, Node):
            return f"%{value.name}"
        if isinstance(value, NodeSource):
            return value.name, value.target, value.pass_name, self(value.from_node)
        if isinstance(value, dict):
            return [(self(key), self(item)) for key, item in value.items()]
        if isinstance(value, (list, tuple)):
            return type(value).__name__, *map(self, value)
        if isinstance(value, (set, frozenset)):
            return sorted(map(str, map(self, value)))
        return _outcome.without_incidentals(repr(value))

    def _number(self, kind, identity):
        return self._numbers.setdefault((kind, identity), len(self._numbers))

    def _tensor(self, tensor):
        facts = [type(tensor).__name__, tensor.dtype, tensor.shape, tensor.stride()]
        facts += [tensor.storage_offset(), tensor.requires_grad, tensor.is_leaf, tensor.device]
        facts += [type(tensor.grad_fn).__name__, getattr(tensor, "constant", None)]
        facts += [self._number("tensor", id(tensor))]
        facts += [self._number("storage", torch._C._storage_id(tensor))]
        if type(tensor) in (torch.Tensor, torch.nn.Parameter):
            facts.append(hash(repr(tensor.tolist())))
        return " ".join(map(str, facts))
