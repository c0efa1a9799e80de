"""Knowing that this thread is lowering a model which is large enough to spill."""

from __future__ import annotations

import gc
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress

import torch
from torch.export import ExportedProgram

from fastpasses._engine.patch import Wrapper
from fastpasses._engine.scope import Scope
from fastpasses._weights import disk, pages, raw_copies, spilling
from fastpasses._weights.spilling import Room

LEAST_BYTES = 64 * 2**20
"""A model with fewer weights touches no disk."""
_DISK_WORTH_A_COLLECTION = 2**30

SCOPE = Scope()
TO_BACKEND = Wrapper("executorch.exir.backend.backend_api:to_backend")


def room() -> Room | None:
    """Return where to spill, or None if the model at hand is small or there is no such place."""
    return SCOPE.memory[Room] if SCOPE.memory else None


@contextmanager
def lowering(programs: Iterable[object]) -> Iterator[Room | None]:
    """Cover work on these programs, and give their room."""
    sizes = _sizes_of_weights(programs)
    found = room_for(sum(sizes))
    with SCOPE.holding({Room: found}), raw_copies.spilled(sizes, found) if found else nullcontext():
        yield found


def room_for(weights: int) -> Room | None:
    """Return where a model with this many bytes of weights may spill, if anywhere."""
    if weights >= LEAST_BYTES and not pages.obstacle():
        with suppress(OSError):
            folder = disk.folder()
            # The .pte may go to the same disk, and a backend's own files too.
            return Room(folder, reserve=2 * weights) if folder else None
    return None


def _sizes_of_weights(programs: Iterable[object]) -> list[int]:
    tensors = {
        id(value): value
        for program in programs
        if isinstance(program, ExportedProgram)
        for value in (*program.state_dict.values(), *program.constants.values())
        if type(value) in (torch.Tensor, torch.nn.Parameter)
    }
    with torch._C.DisableTorchFunction():
        return [tensor.numel() * tensor.element_size() for tensor in tensors.values()]


@TO_BACKEND.gate
def _to_backend(*args: object, **kwargs: object) -> object:
    """It takes a program as its first or second argument, or one for each method."""
    if room():
        return TO_BACKEND.stock(*args, **kwargs)  # For a partition of the model at hand.
    by_method = getattr(args[0], "method_to_edge_program", {}) if args else {}
    with lowering([*args, *kwargs.values(), *by_method.values()]) as found:
        if found is None:
            return TO_BACKEND.stock(*args, **kwargs)
        resident, on_disk = pages.resident_bytes(), spilling.bytes_on_disk()
        result = TO_BACKEND.stock(*args, **kwargs)
    # The backends' copies are garbage now, but in a cycle. So are the weights that passes made.
    spilling.release()
    holds_memory = pages.resident_bytes() > resident + LEAST_BYTES
    holds_disk = spilling.bytes_on_disk() > on_disk + _DISK_WORTH_A_COLLECTION
    if gc.isenabled() and (holds_memory or holds_disk):
        gc.collect()
        pages.trim_heap()
    return result
