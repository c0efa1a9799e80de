"""Hand each partition to its backend without a walk over the whole program.

For each partition, ``to_backend`` scans the graph five times, searches all that is downstream for a
cycle, sorts the graph, and goes through the signature four times. Here the program is indexed once,
and upstream's own code is shown only the nodes and specs that concern the partition (see
``narrowed``). The first partition is left to upstream, which leaves the graph sorted. From then on
no cycle can lead past a partition's last node, and only the nodes around a fused partition can be
out of order. Backends work on copies, so nothing else edits the program meanwhile.

Before ExecuTorch 1.6 the sort is breadth first and can move any node, so it stays a walk over the
graph. It is done in place, with no copy and no new code, but for the first and last partitions.

``to_backend(program, partitioner)`` also validates the program after each partition. What one gets
wrong no later one repairs, so that is done after the first and the last, unless a verifier is not
upstream's. The whole optimization steps aside while the debug log is on.
"""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import compress, count, repeat
from operator import attrgetter, eq
from types import SimpleNamespace
from typing import TypeVar

from executorch.exir import lowered_backend_module as upstream
from executorch.exir.backend import utils as backend_utils
from executorch.exir.backend.partitioner import PartitionResult
from torch.export import ExportedProgram
from torch.export.graph_signature import InputSpec, OutputSpec
from torch.fx import GraphModule, Node

from fastpasses._engine.narrowed import Narrowed, whole_of
from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch
from fastpasses._engine.scope import Scope
from fastpasses._scaling.partition.fusion import Fusion, is_convex
from fastpasses._scaling.partition.order import BreadthFirstSorter, sort_around
from fastpasses._scaling.partition.owner import Owner

_API = "executorch.exir.backend.backend_api"
_LOWERED = upstream.__name__
_FUSER = "torch.fx.passes.utils.fuser_utils"
_UPSTREAM = {"torch", "executorch"}
_SORTS_STABLY = hasattr(upstream, "_stable_topological_sort_in_place")
_DUPLICATES_BY_TAG = not hasattr(backend_utils, "duplicate_constant_nodes")

_duplicate = Patch(f"{backend_utils.__name__}:_maybe_duplicate_constant_nodes")
_fuse_all = Patch(f"{_API}:_create_partitions_in_graph_module")
_lower_all = Patch(f"{_API}:lower_all_submodules_to_backend")
_fuse_and_lower_all = Patch(f"{_API}:_partition_and_lower_one_graph_module")
_find_tagged = Patch(f"{_API}:_get_node_list_with_same_tag")
_fuse = Patch(f"{_LOWERED}:create_submodule_from_nodes")
_check_cycles = Patch(f"{_FUSER}:validate_partition")
_insert_call = Patch(f"{_FUSER}:insert_subgm")
_split_signature = Patch(f"{_LOWERED}:_get_new_signature")
_insert_delegate = Patch(f"{_API}:_insert_lowered_submodule")
_add_module = Patch("torch._higher_order_ops.executorch_call_delegate:get_lowered_module_name")
_drop_inputs = Patch(f"{_LOWERED}:_unsafe_adjust_original_program")

_T = TypeVar("_T")
_scope = Scope()
"""Its keys are a kind of knowledge, and the id of the module or program that it is about."""


def _known(kind: type[_T], subject: object) -> _T | None:
    memory = _scope.memory
    return memory.get(_about(kind, subject)) if memory else None


def _about(kind: type, subject: object) -> tuple[type, int]:
    key = (kind, id(subject))
    return key


@contextmanager
def _knowing(owners: list[Owner], fusion: Fusion | None = None) -> Iterator[None]:
    memory: dict[object, object] = {_about(Owner, owner.program): owner for owner in owners}
    with ExitStack() as stack:
        for owner in owners:
            stack.callback(owner.settle)
        if fusion:
            memory[_about(Fusion, fusion.module)] = fusion
            stack.enter_context(_unprinted(fusion.module))
        with _scope.holding(memory):
            yield


def _steps_aside(tags: Iterable[object] = ()) -> bool:
    is_logging = logging.getLogger().isEnabledFor(logging.DEBUG)
    return is_logging or not all(type(tag) is str and tag for tag in tags)


def _showing(module: GraphModule, nodes: list[Node]) -> Narrowed:
    return Narrowed(module, graph=Narrowed(module.graph, nodes=nodes))


@contextmanager
def _unprinted(module: GraphModule) -> Iterator[None]:
    """Before 1.6 the module and its code are formatted for the debug log even while that is off."""
    own_class = type(module)  # FX makes one for each module.
    if _SORTS_STABLY or "__format__" in vars(own_class):
        yield
        return
    own_class.__format__ = lambda *_: ""
    try:
        yield
    finally:
        del own_class.__format__


# The loops over partitions.


@_fuse_all.gate
def _fuse_with_index(
    tagged_graph_module: GraphModule,
    partition_result: PartitionResult,
    owning_program: ExportedProgram,
    is_submodule: bool,
) -> dict[str, list[Node]]:
    module, tags = tagged_graph_module, partition_result.partition_tags
    if _steps_aside(tags):
        return _fuse_all.stock(module, partition_result, owning_program, is_submodule)
    with _knowing([Owner(owning_program)], Fusion(module, tags)):
        return _fuse_all.stock(module, partition_result, owning_program, is_submodule)


@_lower_all.gate
def _lower_with_index(
    backend_id: str,
    method_to_submodules_nodes: dict[str, list[Node]],
    method_to_tagged_edge_program: dict[str, ExportedProgram],
) -> object:
    programs = method_to_tagged_edge_program
    with _knowing([] if _steps_aside() else [*map(Owner, programs.values())]):
        return _lower_all.stock(backend_id, method_to_submodules_nodes, programs)


@_fuse_and_lower_all.gate
def _fuse_and_lower_with_index(
    tagged_graph_module: GraphModule,
    partition_result: PartitionResult,
    owning_program: ExportedProgram,
    is_submodule: bool,
) -> GraphModule:
    module, tags, program = tagged_graph_module, partition_result.partition_tags, owning_program
    if _steps_aside(tags):
        return _fuse_and_lower_all.stock(module, partition_result, program, is_submodule)
    fusion, owner = Fusion(module, tags), Owner(program)
    homes = {verifier.__module__.partition(".")[0] for verifier in program.verifiers}

    def validate() -> None:
        may_wait = fusion.current not in (fusion.first, fusion.last) and homes <= _UPSTREAM
        if not may_wait or _known(Owner, program) is None:
            owner.settle()
            program._validate()

    with _knowing([owner], fusion):
        narrowed = Narrowed(program, _validate=validate)
        return _fuse_and_lower_all.stock(module, partition_result, narrowed, is_submodule)


@_duplicate.gate
def _duplicate_if_shared(
    tagged_exported_program: ExportedProgram, *tags: object, **kwargs: object
) -> object:
    """Before 1.6 this is asked about each tag, and does nothing unless a constant is shared."""
    if _DUPLICATES_BY_TAG and tags and not _steps_aside(tags):
        inputs = tagged_exported_program.graph.find_nodes(op="placeholder", sort=False)
        found = map(dict.get, map(attrgetter("meta"), inputs), repeat("delegation_tag"))
        constants = compress(inputs, map(eq, found, repeat(tags[0])))
        if all(u.meta.get("delegation_tag") == tags[0] for node in constants for u in node.users):
            return None
    return _duplicate.stock(tagged_exported_program, *tags, **kwargs)


# Fusing one partition.


@_find_tagged.gate
def _find_in_index(
    tagged_graph_module: GraphModule, tag: str, owning_program: ExportedProgram
) -> list[Node]:
    module = tagged_graph_module
    fusion = _known(Fusion, module)
    if fusion:
        module = _showing(module, fusion.tagged(tag))
    return _find_tagged.stock(module, tag, whole_of(owning_program))


@_fuse.gate
def _fuse_locally(
    gm: GraphModule, node_list: list[Node], tag: str, skip_legalize_graph: bool = False
) -> tuple[GraphModule, Node]:
    fusion = _known(Fusion, gm)
    if fusion:
        fusion.current = tag
    if not fusion or tag == fusion.first or (tag == fusion.last and not _SORTS_STABLY):
        return _fuse.fall_back(gm, node_list, tag, skip_legalize_graph)
    fusion.is_local = True
    try:
        submodule, call = _fuse.stock(gm, node_list, tag, skip_legalize_graph=True)
    finally:
        fusion.is_local = False
    if _SORTS_STABLY:
        sort_around(call)
    else:
        fusion.sorter = fusion.sorter or BreadthFirstSorter(gm.graph)
        fusion.sorter.sort()
    return submodule, call


def _is_local(module: GraphModule) -> bool:
    fusion = _known(Fusion, module)
    return fusion is not None and fusion.is_local


@_check_cycles.stand_in
def _check_cycles_nearby(partition: list[Node]) -> bool:
    if _scope.memory and partition and _is_local(next(iter(partition)).graph.owning_module):
        return is_convex(partition)
    return _check_cycles.stock(partition)


@_insert_call.gate
def _insert_call_at_known_place(
    gm: GraphModule,
    sub_gm: GraphModule,
    orig_inputs: tuple[Node, ...],
    orig_outputs: tuple[Node, ...],
    insertion_point: Node | None = None,
) -> GraphModule | Narrowed:
    """The caller goes on with the module that is returned, and scans it for the new call."""
    if not (_is_local(gm) and orig_outputs):
        return _insert_call.stock(gm, sub_gm, orig_inputs, orig_outputs, insertion_point)
    last_output = max(orig_outputs)
    _insert_call.stock(gm, sub_gm, orig_inputs, orig_outputs, last_output)
    return _showing(gm, [last_output.next])


@_split_signature.gate
def _split_from_index(
    original_program: ExportedProgram, gm: GraphModule, *args: object, **kwargs: object
) -> object:
    program = whole_of(original_program)
    owner = _known(Owner, program)
    if owner:
        specs = owner.specs_named(node.name for node in gm.graph.nodes)
        signature = Narrowed(program.graph_signature, input_specs=specs)
        program = Narrowed(program, graph_signature=signature)
    return _split_signature.stock(program, gm, *args, **kwargs)


# Putting one delegate in its place.


@_insert_delegate.gate
def _insert_with_known_handle(
    submodule_program: ExportedProgram,
    owning_program: ExportedProgram,
    call_submodule_node: Node,
    *args: object,
    **kwargs: object,
) -> None:
    program, call = whole_of(owning_program), call_submodule_node
    owner = _known(Owner, program)
    if owner and _scope.memory:
        _scope.memory.setdefault(_about(count, call.graph.owning_module), count())
        highest = SimpleNamespace(meta={"debug_handle": owner.highest_debug_handle})
        if call.graph is program.graph:
            owner.highest_debug_handle += 1
        program = Narrowed(program, graph_module=_showing(program.graph_module, [highest]))
    _insert_delegate.stock(submodule_program, program, call, *args, **kwargs)


@_add_module.stand_in
def _add_under_next_number(root: GraphModule, lowered_module: upstream.LoweredBackendModule) -> str:
    numbers = _known(count, root)
    if numbers is None:
        return _add_module.stock(root, lowered_module)
    names = (f"lowered_module_{number}" for number in numbers)
    name = next(name for name in names if not hasattr(root, name))
    root.add_module(name, lowered_module)
    return name


@_drop_inputs.gate
def _drop_inputs_later(
    original_program: ExportedProgram,
    call_delegate_node: Node,
    input_specs_to_delete: dict[str, InputSpec],
    output_specs_to_delete: dict[str, OutputSpec],
) -> None:
    program, inputs = whole_of(original_program), input_specs_to_delete
    owner = _known(Owner, program)
    if owner is None or owner.has_placeholder(inputs):
        if owner:
            owner.settle()
        _drop_inputs.stock(program, call_delegate_node, inputs, output_specs_to_delete)
    else:
        specs = owner.specs_sharing_targets(inputs.values())
        signature = Narrowed(program.graph_signature, input_specs=specs)
        graph = Narrowed(program.graph, nodes=[call_delegate_node])
        narrowed = Narrowed(
            program, graph=graph, graph_signature=signature, _graph_signature=signature
        )
        _drop_inputs.stock(narrowed, call_delegate_node, inputs, output_specs_to_delete)
        program.graph_signature.output_specs = signature.output_specs
    if owner:
        owner.drop(inputs)


OPTIMIZATION = Optimization(
    summary="Hand each partition to its backend without a walk over the whole program",
    trigger=_API,
    patches=[_fuse],
    aids=[
        _duplicate,
        _fuse_all,
        _lower_all,
        _fuse_and_lower_all,
        _find_tagged,
        _check_cycles,
        _insert_call,
        _split_signature,
        _insert_delegate,
        _add_module,
        _drop_inputs,
    ],
    relies_on=[
        f"{backend_utils.__name__}:_assign_new_tag",
        f"{_LOWERED}:_stable_topological_sort_in_place",
        f"{_LOWERED}:arrange_graph_placeholders",
        f"{_LOWERED}:create_exported_program_from_submodule",
        f"{_FUSER}:erase_nodes",
        f"{_FUSER}:topo_sort",
        "torch.fx.graph:Graph.node_copy",
        "torch.fx.graph:_Namespace.create_name",
        "torch.fx.passes.tools_common:legalize_graph",
    ],
    memories=[_scope],
)
