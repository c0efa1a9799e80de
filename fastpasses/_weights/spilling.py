"""Spilling: putting a file behind the pages of a ``bytes`` or of a tensor's storage.

The object stays where it is, with its type, and its contents are those that it would have had. So
no code can tell, now or after the patches are out, and a fork, a pickle or a copy is as good as
ever. Only the system knows that it may take the pages back, and read them again when they are used.

Each object has a file of its own, with no name, so that nothing outlasts the process. The file is
written in full before it is mapped, so a full disk can't show later, as SIGBUS. If anything fails,
the object stays in memory.

A storage is mapped privately. A ``bytes`` shares its file's pages, which are cheaper to give back
and which no limit on data counts. It can still be written to, as ``torch.frombuffer`` allows.
"""

from __future__ import annotations

import ctypes
import gc
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO

import numpy
import torch
from torch._C import DispatchKey, DispatchKeySet

from fastpasses._weights import pages
from fastpasses._weights.pages import Pages

LEAST_BYTES = 128 * 2**10
"""Less is not worth a file."""
_MOST_OBJECTS = 10_000
"""Each takes two mappings, of the 65,530 that Linux allows a process by default."""
_MOST_GROWTH = 8 * 2**20
"""How far the process may grow between releases."""
_PLAIN_KEYS = (
    DispatchKeySet(DispatchKey.CPU)
    .add(DispatchKey.ADInplaceOrView)
    .add(DispatchKey.AutogradCPU)
    .add(DispatchKey.AutocastCPU)
)
"""Any other marks a tensor as sparse, quantized, conjugated, on another device, or the like."""


@dataclass(frozen=True)
class Room:
    """A place for files."""

    folder: str
    reserve: int
    """The bytes to leave free there."""


@dataclass(frozen=True)
class _Spilled:
    owner: bytes | torch.UntypedStorage
    """It is held here, as its pages must be made ordinary before the allocator gets them back."""
    address: int
    size: int

    @property
    def pages(self) -> Pages:
        return Pages.within(self.address, self.size)

    @property
    def is_storage(self) -> bool:
        return type(self.owner) is not bytes

    def offset_of(self, address: int) -> int:
        return pages.offset_in_file(self.address) + address - self.address

    def release(self) -> None:
        if self.is_storage:
            self.pages.page_out()
        else:
            self.pages.discard()

    def references(self) -> int:
        return sys.getrefcount(self.owner)

    def is_dropped(self) -> bool:
        """Whether the owner is held only by this record, and by the pin that ``_map`` adds."""
        if self.references() > _REFERENCES_OF_A_RECORD + 1:
            return False
        return isinstance(self.owner, bytes) or torch._C._storage_Use_Count(self.owner._cdata) == 1

    def still_owns_pages(self) -> bool:
        """A storage that was resized or shared has moved. Its file stays behind the old pages."""
        if isinstance(self.owner, bytes):
            return True
        return (self.owner.data_ptr(), self.owner.nbytes()) == (self.address, self.size)


_REFERENCES_OF_A_RECORD = min(2, _Spilled(object(), 0, 0).references())
"""The field and the argument. A debugger could raise this count, and too high would lose data."""
_spilled: dict[int, _Spilled] = {}
"""By the owner's id. These are results, so they outlast the optimizations that made them."""
_resident_after_release = 0


def is_worth_it(tensor: torch.Tensor) -> bool:
    """Whether a tensor is large, and its values are just the bytes at its address."""
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and torch._C._dispatch_keys(tensor).raw_repr() & ~_PLAIN_KEYS.raw_repr() == 0
        and tensor.nbytes >= LEAST_BYTES
        and tensor.data_ptr() != 0
    )


def spill_bytes(data: object, room: Room) -> None:
    """Spill it if it is a ``bytes``."""
    if type(data) is bytes and id(data) not in _spilled:
        _spill(_record_of(data), [data], room)


def spill_storage(storage: torch.UntypedStorage, room: Room) -> None:
    """Spill a storage that torch has just allocated, and that no other code has yet."""
    fill_spilled(storage, storage.data_ptr(), room)


def join_spilled(pieces: Sequence[bytes | memoryview], room: Room) -> bytes:
    """Return the pieces joined, without having the whole in memory if it can be spilled."""
    whole = bytes(sum(map(len, pieces)))  # The system lends these zeros only when they are used.
    if _spill(_record_of(whole), pieces, room):
        return whole
    del whole  # A limit on memory would count both.
    return b"".join(pieces)


def fill_spilled(storage: torch.UntypedStorage, source: int, room: Room) -> bool:
    """Fill a new storage from the address ``source`` by way of a file, and say if that worked."""
    record = _Spilled(storage, storage.data_ptr(), storage.nbytes())
    return _spill(record, [pages.view(source, record.size)], room)


def _record_of(data: bytes) -> _Spilled:
    return _Spilled(data, numpy.frombuffer(data, numpy.uint8).ctypes.data, len(data))


def _spill(record: _Spilled, contents: Sequence[bytes | memoryview], room: Room) -> bool:
    if record.size < LEAST_BYTES or len(_spilled) >= _MOST_OBJECTS:
        return False
    with suppress(OSError):
        if shutil.disk_usage(room.folder).free < record.size + room.reserve:
            return False
        with tempfile.TemporaryFile(dir=room.folder) as file:
            file.seek(record.offset_of(record.address))
            for piece in contents:
                write(file, piece)
            file.flush()
            _read_ends(record, file.fileno())
            _map(record, file.fileno())
    return id(record.owner) in _spilled


def _read_ends(record: _Spilled, descriptor: int) -> None:
    """The two ends share their pages with neighbours, so they stay in memory."""
    inner = record.pages
    head = record.address, inner.address
    tail = inner.address + inner.size, record.address + record.size
    for start, end in (head, tail):
        os.preadv(descriptor, [pages.view(start, end - start)], record.offset_of(start))


def _map(record: _Spilled, descriptor: int) -> None:
    """The pin comes first: an interrupt may leak the owner, but can't free it while it is mapped.

    It also holds as the interpreter exits, when the records are gone.
    """
    inner, pinned = record.pages, ctypes.py_object(record.owner)
    offset = record.offset_of(inner.address)
    ctypes.pythonapi.Py_IncRef(pinned)
    try:
        inner.back_with_file(descriptor, offset, is_private=record.is_storage)
    except OSError:
        ctypes.pythonapi.Py_DecRef(pinned)
        raise
    _spilled[id(record.owner)] = record
    if _after_collection not in gc.callbacks:
        gc.callbacks.append(_after_collection)


def _after_collection(phase: str, info: dict[str, int]) -> None:
    """A dropped program is in a cycle, so stock too frees its weights at a full collection.

    Python ignores a Ctrl-C that lands in a callback, so this one leaves when it has no more to do.
    """
    if phase == "stop" and info["generation"] == 2:
        _free_dropped()
        if not _spilled and gc.callbacks[-1] is _after_collection:  # Or the next would be skipped.
            gc.callbacks.pop()


def _before_fork() -> None:
    """Both processes will have the same pages of each ``bytes``, so neither may write to them."""
    for identity, record in _spilled.copy().items():
        # It is taken out for the moment, so that nothing frees it.
        if not record.is_storage and _spilled.pop(identity, None) is not None:
            record.pages.forbid_writes()
            _spilled[identity] = record


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)


def _free_dropped() -> None:
    for identity, record in _spilled.copy().items():
        # Whoever takes the record out frees it, be that another thread or a collection.
        if record.is_dropped() and _spilled.pop(identity, None) is not None:
            with suppress(OSError):  # Then the pin stays.
                if record.still_owns_pages():
                    record.pages.back_with_zeros()
                ctypes.pythonapi.Py_DecRef(ctypes.py_object(record.owner))


def write(file: IO[bytes], data: bytes | memoryview) -> int:
    """Write data. If it is spilled, map it in one go, which is quicker, and then release it."""
    record = _spilled.get(id(data))
    if record is None:
        return file.write(data)
    record.pages.load()
    written = file.write(data)
    record.release()
    return written


def bytes_on_disk() -> int:
    """Return the size of all that is spilled now."""
    return sum(record.size for record in _spilled.copy().values())


def release() -> None:
    """If the process has grown, give back the pages that were read, and free what was dropped.

    The system would take those pages itself once memory is short, but until then they count as
    resident. It is cheap, so call it wherever a weight has just been read or replaced.
    """
    global _resident_after_release
    if not _spilled:
        _resident_after_release = 0
        return
    resident = pages.resident_bytes()
    if resident > _resident_after_release + _MOST_GROWTH:
        _free_dropped()
        for record in _spilled.copy().values():
            record.release()
        if pages.resident_bytes() > _resident_after_release + _MOST_GROWTH:
            pages.trim_heap()  # Freed temporaries are often left between spilled objects.
        _resident_after_release = pages.resident_bytes()
    else:
        _resident_after_release = min(_resident_after_release, resident)
