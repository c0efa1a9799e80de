"""Which nodes of an exported program are constants, answered without rescanning its signature."""

from __future__ import annotations

from functools import reduce

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import Node


class ParamIndex:
    """A snapshot of a program's parameters, buffers and lifted constant tensors.

    Building it costs O(inputs) and each question O(1). It does not follow later edits of the
    signature, so build one in each ``call()`` of a pass, and another after adding or deleting a
    constant placeholder.
    """

    def __init__(self, program: ExportedProgram) -> None:
        if not isinstance(program, ExportedProgram):
            raise TypeError(
                f"ParamIndex() takes an ExportedProgram, not {type(program).__name__}. "
                "For an edge or ExecuTorch program manager, pass manager.exported_program()."
            )
        signature = program.graph_signature
        self._program = program
        self._non_persistent = frozenset(signature.non_persistent_buffers)
        self._inputs: dict[str, tuple[InputKind, str]] = {
            name: (kind, target)
            for kind, targets in (  # In rising precedence, should two specs share a name.
                (InputKind.CONSTANT_TENSOR, signature.inputs_to_lifted_tensor_constants),
                (InputKind.BUFFER, signature.inputs_to_buffers),
                (InputKind.PARAMETER, signature.inputs_to_parameters),
            )
            for name, target in targets.items()
        }

    def __contains__(self, node: Node) -> bool:
        """Answer as the backends' ``is_param_node``: a constant input, or any ``get_attr`` node."""
        return self.kind(node) is not None or node.op == "get_attr"

    def kind(self, node: Node) -> InputKind | None:
        """Return ``PARAMETER``, ``BUFFER`` or ``CONSTANT_TENSOR``; None for any other node."""
        if not isinstance(node, Node):
            raise TypeError(f"ParamIndex looks up a torch.fx.Node, not {type(node).__name__}")
        entry = self._inputs.get(node.name)
        return entry[0] if entry else None

    def tensor(self, node: Node) -> torch.Tensor:
        """Return the value that the program holds now for ``node``; ``KeyError`` if it has none."""
        if node not in self:
            raise KeyError(
                f"{node.name!r} was no parameter, buffer or constant when this index was built"
            )
        if node.name not in self._inputs:
            path = node.target.split(".")
            try:
                return reduce(getattr, path, node.graph.owning_module)
            except AttributeError:
                return reduce(getattr, path, self._program.graph_module)
        kind, target = self._inputs[node.name]
        in_constants = kind is InputKind.CONSTANT_TENSOR or (
            kind is InputKind.BUFFER and target in self._non_persistent
        )
        return (self._program.constants if in_constants else self._program.state_dict)[target]
