"""Turning whatever a trial returns into plain data.

Beyond what ``verify()`` compares, it looks inside every graph: names, arguments with their types,
users, metadata, which values share storage or a symbolic size, and the generated code.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterator

import torch
from executorch.exir import EdgeProgramManager, ExecutorchProgramManager
from executorch.exir.lowered_backend_module import LoweredBackendModule
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.fx.passes.infra.pass_base import PassResult
from torch.fx.traceback import NodeSource

from fastpasses._verify import outcome

_UNREPEATABLE_META = {"seq_nr"}
"""Autograd's counter for the thread, which stands lower where a call was saved."""


def parts_of(result: object) -> outcome.Parts:
    """Describe program managers, programs, graph modules, tensors, and lists and dicts of them."""
    return dict(_parts("result", result))


def describe(value: object) -> str:
    """Describe several tensors at once, so that it shows which of them share storage."""
    return repr(_Describer()(value))


def is_plain(value: object) -> bool:
    if type(value) is dict:
        return is_plain([*value.items()])
    if type(value) is list or type(value) is tuple:
        return all(map(is_plain, value))
    return type(value) in (str, bytes, int, float, bool, type(None))


def _parts(name: str, result: object) -> Iterator[tuple[str, object]]:
    if isinstance(result, ExecutorchProgramManager):
        for part, value in outcome.parts_of_program(result).items():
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
    elif isinstance(result, (dict, list, tuple)) and not is_plain(result):
        yield f"{name}: length", len(result)
        for key, item in result.items() if isinstance(result, dict) else enumerate(result):
            yield from _parts(f"{name}[{key}]", item)
    else:
        yield name, _Describer()(result)


class _Describer:
    """Turns values into plain data, numbering tensors, storages and sizes so that sharing shows."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[str, int], int] = {}

    def node(self, node: Node) -> object:
        meta = [(k, self(v)) for k, v in node.meta.items() if k not in _UNREPEATABLE_META]
        call = node.op, self(node.target), self(node.args), self(node.kwargs)
        return node.name, *call, self(list(node.users)), meta

    def __call__(self, value: object) -> object:
        if isinstance(value, torch.Tensor):
            return self._tensor(value)
        if isinstance(value, torch.SymInt):
            return f"{value} {self._number('size', id(value.node))}"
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
        return outcome.without_incidentals(repr(value))

    def _number(self, kind: str, identity: int) -> int:
        return self._numbers.setdefault((kind, identity), len(self._numbers))

    def _tensor(self, tensor: torch.Tensor) -> str:
        if tensor.layout is not torch.strided or tensor.is_nested:
            return f"{type(tensor).__name__} {tensor.dtype} {tensor.layout} {tensor.dim()}"
        facts = [type(tensor).__name__, tensor.dtype, tensor.shape, tensor.stride()]
        numbers = *tensor.shape, *tensor.stride(), tensor.storage_offset()
        facts += [self(number) for number in numbers if type(number) is not int]
        facts += [tensor.storage_offset(), tensor.requires_grad, tensor.is_leaf, tensor.device]
        facts += [type(tensor.grad_fn).__name__, getattr(tensor, "constant", None)]
        facts += [tensor.is_conj(), tensor.is_neg(), tensor._is_view()]
        facts += [self._number("tensor", id(tensor))]
        facts += [self._number("storage", torch._C._storage_id(tensor))]
        if type(tensor) in (torch.Tensor, torch.nn.Parameter):
            facts.append(zlib.crc32(repr(tensor.tolist()).encode()))
        return " ".join(map(str, facts))
