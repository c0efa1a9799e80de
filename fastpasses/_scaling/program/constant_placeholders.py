"""Add and delete a constant placeholder without rebuilding what is known of the signature.

ExecuTorch's ``create_constant_placeholder`` and ``delete_constant_placeholder`` loop over all nodes
and inputs several times, and leave a new signature whose mappings the next look-up builds afresh.
Here they run on a program narrowed to the one input, so their own code still makes or erases the
node and its tensor. The edit is then applied to the real list of specs, and the new signature gets
its mappings from the old one's (see ``input_table``). As in upstream, adding shares the old
signature's list and deleting leaves it as it was.

It steps aside for a name that is taken, a tensor that two inputs share, a signature with repeated
names or with constants that are not plain tensors, and wherever ``signature_lookups`` does.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import chain, islice, repeat
from operator import attrgetter, indexOf

from executorch.backends.transforms import utils as upstream
from torch.export import ExportedProgram
from torch.export.graph_signature import ExportGraphSignature, InputSpec
from torch.fx import Graph, Node

from fastpasses._engine.narrowed import Narrowed
from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch
from fastpasses._scaling import spec_views
from fastpasses._scaling.program import input_table
from fastpasses._scaling.program.input_table import InputTable

_MODULE = upstream.__name__
_REMEMBERS_REQUESTS = hasattr(upstream, "_find_placeholder")

_create = Patch(f"{_MODULE}:create_constant_placeholder")
_delete = Patch(f"{_MODULE}:delete_constant_placeholder")


class _OneInput(Narrowed):
    """A program with these inputs only, which passes on the specs of the signature it is given."""

    def __init__(
        self,
        program: ExportedProgram,
        specs: list[InputSpec],
        edited: Callable[[list[InputSpec]], None],
    ) -> None:
        super().__init__(program, graph_signature=ExportGraphSignature(specs, []), edited=edited)

    def __setattr__(self, name: str, signature: ExportGraphSignature) -> None:
        assert name == "_graph_signature"
        self.edited(signature.input_specs)


class _Ends(Narrowed):
    """A graph that shows its first node, and then the one that is made."""

    def create_node(self, *args: object, **kwargs: object) -> Node:
        self.nodes.append(self.whole.create_node(*args, **kwargs))
        return self.nodes[-1]


def _is_taken(program: ExportedProgram, graph: Graph, name: str) -> bool:
    inputs = graph.find_nodes(op="placeholder", sort=False)
    if not _REMEMBERS_REQUESTS:
        return name in chain(program.state_dict, program.constants, map(attrgetter("name"), inputs))
    metas = map(attrgetter("meta"), inputs)
    return name in map(dict.get, metas, repeat("requested_name"))


def _rank(graph: Graph, name: str) -> int:
    """Count the placeholders before the first one called ``name``."""
    position = indexOf(map(attrgetter("op", "name"), graph.nodes), ("placeholder", name))
    return list(map(attrgetter("op"), islice(graph.nodes, position))).count("placeholder")


@_create.gate
def _create_narrowly(
    exp_program: ExportedProgram, graph: Graph, name: str, *args: object, **kwargs: object
) -> Node:
    old = exp_program.graph_signature
    table = InputTable.of(old)
    if table is None or type(graph) is not Graph or _is_taken(exp_program, graph, name):
        return _create.fall_back(exp_program, graph, name, *args, **kwargs)

    def insert(specs: list[InputSpec]) -> None:
        (spec,) = specs
        at = _rank(graph, spec.arg.name)
        if table.has_user_input_before(at):
            raise RuntimeError(
                f"Failed to insert {name}; Const placeholder nodes must be inserted before user "
                "input nodes in the graph."
            )
        exp_program._graph_signature = table.insert(old, at, spec)

    ends = _Ends(graph, nodes=list(islice(graph.nodes, 1)))
    return _create.stock(_OneInput(exp_program, [], insert), ends, name, *args, **kwargs)


@_delete.gate
def _delete_narrowly(exp_program: ExportedProgram, node: Node) -> object:
    old = exp_program.graph_signature
    table = InputTable.of(old)
    at = table.sole_holder(node.name) if table else None
    if table is None or at is None:
        return _delete.fall_back(exp_program, node)

    def remove(_: list[InputSpec]) -> None:
        exp_program._graph_signature = table.remove(old, at)

    return _delete.stock(_OneInput(exp_program, [old.input_specs[at]], remove), node)


OPTIMIZATION = Optimization(
    summary="Add and delete constant placeholders without rebuilding the signature's mappings",
    trigger=_MODULE,
    patches=[_create, _delete],
    relies_on=[
        *input_table.RELIES_ON,
        f"{_MODULE}:_create_placeholder_node",
        f"{_MODULE}:_find_placeholder",
        f"{_MODULE}:_get_fake_tensor_mode",
    ],
    bypasses=[*spec_views.BYPASSES, *input_table.BYPASSES],
    memories=[spec_views.WATCH],
)
