"""A ``.pte`` piece by piece, so that one piece that never repeats does not hide the rest.

Core ML's delegates, for one, hold new UUIDs each time.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from fastpasses._verify.outcome import Parts, digest, parts_of_program

if TYPE_CHECKING:
    from executorch.exir import ExecutorchProgramManager
    from executorch.exir._serialize._named_data_store import NamedDataStoreOutput
    from executorch.exir.schema import Buffer, Program
    from torch import Tensor

INSTRUCTIONS = "the instructions of"


def parts_and_pieces(program: ExecutorchProgramManager | bytes) -> Parts:
    """Describe an ``ExecutorchProgramManager``, or the bytes of a ``.pte``, whole and in pieces."""
    parts = parts_of_program(program)
    if not isinstance(program, (bytes, bytearray)):
        emitted = program._emitter_output
        parts.update(_pieces(emitted.program, emitted.mutable_data, program._named_data))
        parts.update(_given_to_delegates(program))
    elif program[4:6] == b"ET":
        from executorch.exir._serialize._program import deserialize_pte_binary

        file = deserialize_pte_binary(bytes(program))
        parts.update(_pieces(file.program, file.mutable_data, file.named_data))
    return parts


def _pieces(
    program: Program, mutable_data: list[Buffer] | None, named_data: NamedDataStoreOutput | None
) -> Iterator[tuple[str, object]]:
    for plan in program.execution_plan:
        yield f"{INSTRUCTIONS} {plan.name}", digest(repr(plan).encode())
        for number, delegate in enumerate(plan.delegates):
            data = program.backend_delegate_data[delegate.processed.index].data
            yield (
                f"the data of {plan.name}'s delegate {number} ({delegate.id})",
                digest(bytes(data)),
            )
    buffers = [*program.constant_buffer, *(mutable_data or ())]
    yield "the constants", [digest(bytes(buffer.storage)) for buffer in buffers]
    if named_data is not None:
        yield "the named data", [digest(bytes(buffer)) for buffer in named_data.buffers]


def _given_to_delegates(manager: ExecutorchProgramManager) -> Iterator[tuple[str, object]]:
    """What each backend was given stands in for its data, should that not repeat."""
    import torch

    for method in sorted(manager.methods):
        for path, module in manager.exported_program(method).graph_module.named_modules():
            if hasattr(module, "original_module"):
                given = module.original_module
                tensors = {**given.state_dict, **given.constants}
                weights = {
                    name: _digest_of(tensor)
                    for name, tensor in tensors.items()
                    if type(tensor) in (torch.Tensor, torch.nn.Parameter)
                    and tensor.is_cpu
                    and tensor.layout is torch.strided
                    and not tensor.is_quantized
                }
                yield f"the graph given to {method}'s {path}", digest(str(given.graph).encode())
                yield f"the weights given to {method}'s {path}", weights


def _digest_of(tensor: Tensor) -> str:
    """Only a plain, dense copy can be viewed as bytes."""
    import torch

    dense = torch.empty(tensor.numel(), dtype=tensor.dtype, device="cpu")
    dense.view(tensor.shape).copy_(tensor.detach())
    return digest(dense.view(torch.uint8).numpy().tobytes())
