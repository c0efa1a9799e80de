"""Keep a large model's weights out of the TOSA serializer, which holds three copies at once.

Replaces ``_add_const``. The serializer is given a short stub for each large constant, whose bytes
are taken at that moment and spilled. Once ``_preprocess`` has the flatbuffer, the real bytes are
spliced in (see ``splicing``), straight to disk. Nothing reads a constant back in between.

The serializer is compiled code with no digest, so what it does is watched. A type is covered only
if a probe of every 16-bit pattern comes through unchanged. If the splice can't explain all that it
sees, the serializer is given the real constants and run again.

Steps aside for a small model or constant, when intermediate files are asked for, and near 2 GB,
where the serializer turns to another layout.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy

from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch, Wrapper
from fastpasses._engine.scope import Scope
from fastpasses._engine.table import Table
from fastpasses._weights import large_models, pages, spilling, splicing

if TYPE_CHECKING:
    from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
    from executorch.backends.arm.tosa.mapping import TosaArg
    from executorch.exir.backend.backend_details import PreprocessResult
    from torch.export import ExportedProgram
    from torch.fx import GraphModule

_BACKEND = "executorch.backends.arm.tosa.backend"
_NODES = "executorch.backends.arm.process_node"
_MOST_BYTES = 2**31 * 7 // 8

_preprocess = Patch(f"{_BACKEND}:TOSABackend._preprocess")
_add_module = Wrapper(f"{_BACKEND}:TOSABackend._preprocess_module")
_add_constant = Patch(f"{_NODES}:_add_const")
_scope = Scope()
_verdicts: Table[tuple[object, numpy.dtype], bool] = Table(capacity=256)
"""By TOSA's type and numpy's: whether the serializer stores such values as they are."""


@dataclass
class _Constant:
    tensor: Any
    """The serializer's."""
    dtype: numpy.dtype
    data: bytes

    def give(self, data: bytes) -> None:
        self.tensor.data = numpy.frombuffer(data, self.dtype)


@dataclass
class _Partition:
    room: spilling.Room
    serializer: Any = None
    constants: list[_Constant] = field(default_factory=list)

    def spliced(self, short: bytes) -> bytes:
        """Return the flatbuffer that the serializer would have made from the real constants."""
        vectors = [constant.data for constant in self.constants]
        if len(short) + sum(map(len, vectors)) < _MOST_BYTES:
            for index, constant in enumerate(self.constants):
                constant.give(splicing.stub(index, constant.data, is_long=True))
            pieces = splicing.pieces(short, self.serializer.serialize(), vectors)
            if pieces is not None:
                return spilling.join_spilled(pieces, self.room)
        for constant in self.constants:
            constant.give(constant.data)
            spilling.release()
        return self.serializer.serialize()


def _partition() -> _Partition | None:
    return _scope.memory[_Partition] if _scope.memory else None


def _is_stored_as_it_is(values: numpy.ndarray, tosa_arg: TosaArg, serializer: Any) -> bool:
    if tuple(tosa_arg.shape) != values.shape:  # Some types are packed, two to a byte.
        return False
    types = tosa_arg.dtype, values.dtype
    if types in _verdicts:
        return _verdicts[types]
    probe, scratch = numpy.arange(2**16, dtype=numpy.uint16).repeat(2), type(serializer)("")
    try:
        _add_constant.stock(scratch, probe.view(values.dtype), tosa_arg, "probe")
    except (RuntimeError, TypeError, ValueError):
        return _verdicts.keep(types, False)
    stored = scratch.currRegion.currBasicBlock.tensors["probe"].data
    return _verdicts.keep(types, bytes(stored) == probe.tobytes())


@_preprocess.gate
def _preprocess_and_splice(
    edge_program: ExportedProgram, compile_spec: TosaCompileSpec
) -> PreprocessResult:
    room = large_models.room()
    partition = _Partition(room) if room and not compile_spec._get_intermediate_path() else None
    with _scope.holding({_Partition: partition}):
        result = _preprocess.stock(edge_program, compile_spec)
    if partition and partition.constants:
        result.processed_bytes = partition.spliced(result.processed_bytes)
    return result


@_add_module.gate
def _note_serializer(
    graph_module: GraphModule,
    edge_program: ExportedProgram,
    compile_spec: TosaCompileSpec,
    tosa_graph: Any,
    *args: object,
    **kw: object,
) -> None:
    """A pass may have a serializer of its own, to run a part of the graph."""
    partition = _partition()
    if partition and partition.serializer is None:
        partition.serializer = tosa_graph
    _add_module.stock(graph_module, edge_program, compile_spec, tosa_graph, *args, **kw)


@_add_constant.stand_in
def _add_stub(tosa_graph: Any, values: numpy.ndarray, tosa_arg: TosaArg, name: str) -> None:
    partition = _partition()
    if not (
        partition
        and partition.serializer is tosa_graph
        and values.nbytes >= spilling.LEAST_BYTES
        and _is_stored_as_it_is(values, tosa_arg, tosa_graph)
        and name not in tosa_graph.currRegion.currBasicBlock.tensors
    ):
        return _add_constant.fall_back(tosa_graph, values, tosa_arg, name)
    _add_constant.stock(tosa_graph, numpy.zeros([1] * values.ndim, values.dtype), tosa_arg, name)
    tensor = tosa_graph.currRegion.currBasicBlock.tensors[name]
    for dimension, size in enumerate(values.shape):
        tensor.SetDimSize(dimension, size)
    constant = _Constant(tensor, values.dtype, values.tobytes())
    spilling.spill_bytes(constant.data, partition.room)
    spilling.release()
    constant.give(splicing.stub(len(partition.constants), constant.data))
    partition.constants.append(constant)
    return None


OPTIMIZATION = Optimization(
    summary="keep a large model's weights out of the TOSA serializer",
    trigger=_BACKEND,
    patches=[_add_constant],
    aids=[large_models.TO_BACKEND, _preprocess, _add_module],
    relies_on=[f"{_NODES}:_get_const_shape", f"{_NODES}:_prepare_const_values_for_tosa_dtype"],
    memories=[large_models.SCOPE, _scope, _verdicts],
    obstacle=pages.obstacle,
)
