"""Keep on disk the serialized weights of a large model, until they are written out.

Upstream turns each weight into ``bytes``, and holds them all: a backend's in its store of named
data, and the rest in the emitted program. Here each is spilled as it is made (see ``raw_copies``),
or else once upstream stores it. It is a plain ``bytes`` with the same contents, so nothing else
changes (see ``spilling``).

Writing the ``.pte`` reads them back. The program's cords release the pages as they go, even after
the patches are out, and pickle and copy as upstream's own.

Steps aside for a small model or weight, and when there is no room on a disk.
"""

from __future__ import annotations

import io
from typing import BinaryIO

from executorch.exir._serialize._cord import Cord
from torch.export import ExportedProgram

from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Wrapper
from fastpasses._weights import large_models, pages, raw_copies, spilling

_store = Wrapper(
    "executorch.exir._serialize._named_data_store:NamedDataStore._add_named_data_to_map"
)
_save_constant = Wrapper("executorch.exir.emit._emitter:_Emitter._save_new_const_tensor")
_emit = Wrapper("executorch.exir.program._program:ExecutorchProgramManager.__init__")


class _ReleasingFile:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def write(self, data: bytes) -> int:
        return spilling.write(self._file, data)


class _ReleasingCord(Cord):
    def write_to_file(self, outfile: BinaryIO) -> None:
        super().write_to_file(_ReleasingFile(outfile))

    def __bytes__(self) -> bytes:
        whole = io.BytesIO(bytes(len(self)))  # It fills and returns this buffer, with no copy.
        self.write_to_file(whole)
        return whole.getvalue()

    def __reduce__(self) -> tuple[object, ...]:
        return Cord, (), vars(self)


@_store.gate
def _store_and_spill(self: object, *args: object, **kwargs: object) -> object:
    room = large_models.room()
    buffers = getattr(self, "buffers", None)
    if room is None or not isinstance(buffers, list):
        result = _store.fall_back(self, *args, **kwargs)
    else:
        count = len(buffers)
        result = _store.stock(self, *args, **kwargs)
        for new in buffers[count:]:  # A duplicate is not kept.
            spilling.spill_bytes(new, room)
    spilling.release()  # Looking for a duplicate reads the others.
    return result


@_save_constant.gate
def _save_and_spill(
    self: object, spec: object, buffer_data: bytes, *args: object, **kwargs: object
) -> object:
    room = large_models.room()
    if room is None:
        return _save_constant.fall_back(self, spec, buffer_data, *args, **kwargs)
    spilling.spill_bytes(buffer_data, room)
    spilling.release()
    return _save_constant.stock(self, spec, buffer_data, *args, **kwargs)


@_emit.gate
def _emit_with_room(
    self: object, execution_programs: dict[str, ExportedProgram], *args: object, **kwargs: object
) -> None:
    with large_models.lowering(execution_programs.values()):
        _emit.stock(self, execution_programs, *args, **kwargs)
    tensor_data = getattr(self, "_tensor_data", {})
    for cord in (getattr(self, "_pte_data", None), *tensor_data.values()):
        if type(cord) is Cord and spilling.bytes_on_disk():
            cord.__class__ = _ReleasingCord


OPTIMIZATION = Optimization(
    summary="keep on disk the serialized weights of a large model",
    trigger="executorch.exir",
    patches=[_store, _save_constant],
    aids=[large_models.TO_BACKEND, _emit],
    relies_on=[f"{Cord.__module__}:Cord.__bytes__", f"{Cord.__module__}:Cord.write_to_file"],
    memories=[large_models.SCOPE, raw_copies.SWITCH],
    obstacle=pages.obstacle,
)
