"""Keep on disk the copy of a large model that its backends are given.

``to_backend`` makes a deep copy of every partition, weights included, as a backend may edit them.
While it runs, this replaces the deep copy of a parameter and of a storage. The copy is allocated as
stock's is, with the same layout, but its contents are written to a file that is then mapped there
(see ``spilling``). It is a true copy: a write to either side, by any means, stays on that side.
Which tensors share a storage is still decided by upstream's code and its memo.

A backend reads a weight to put it in its store of named data, or to make a new weight, for which it
inserts a node in the graph. At both, the pages that it read are released.

Steps aside for a small model or tensor, for one that is not plain and dense CPU memory, under a
torch mode, and when there is no room on a disk.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import Parameter

from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch, Wrapper
from fastpasses._weights import large_models, pages, spilling

_copy_parameter = Patch("torch.nn.parameter:Parameter.__deepcopy__")
_copy_storage = Patch("torch.storage:_StorageBase.__deepcopy__")
_add_named_data = Wrapper(
    "executorch.exir._serialize._named_data_store:NamedDataStore.add_named_data"
)
_insert = Wrapper("torch.fx.graph:_InsertPoint.__init__")


def _room() -> spilling.Room | None:
    """A mode would hear other operators than stock's."""
    is_under_mode = torch._C._len_torch_dispatch_stack() or torch._C._len_torch_function_stack()
    return None if is_under_mode else large_models.room()


@_copy_parameter.stand_in
def _copy_parameter_to_disk(self: Parameter, memo: dict[object, object]) -> Parameter:
    room = _room()
    if room and id(self) not in memo and type(self) is Parameter and spilling.is_worth_it(self):
        data = torch.empty_like(self.data)
        is_dense = data.stride() == self.stride()  # So its bytes are one run, in the same order.
        is_raw = is_dense and self.dtype != torch.bool  # A clone turns every true byte into 1.
        if is_raw and spilling.fill_spilled(data.untyped_storage(), self.data_ptr(), room):
            memo[id(self)] = Parameter(data, self.requires_grad)
            return memo[id(self)]
    return _copy_parameter.fall_back(self, memo)


@_copy_storage.stand_in
def _copy_storage_to_disk(
    self: torch.UntypedStorage, memo: dict[object, Any]
) -> torch.UntypedStorage:
    room = _room()
    if room and type(self) is torch.UntypedStorage and self.device.type == "cpu":
        copies = memo.setdefault("torch", {})
        if self._cdata not in copies and self.nbytes() >= spilling.LEAST_BYTES and self.data_ptr():
            storage = torch.UntypedStorage(self.nbytes())
            if spilling.fill_spilled(storage, self.data_ptr(), room):
                copies[self._cdata] = storage
                return storage
    return _copy_storage.fall_back(self, memo)


@_add_named_data.gate
def _add_and_release(*args: object, **kwargs: object) -> object:
    result = _add_named_data.stock(*args, **kwargs)
    spilling.release()
    return result


@_insert.gate
def _release_and_insert(*args: object, **kwargs: object) -> None:
    spilling.release()
    _insert.stock(*args, **kwargs)


OPTIMIZATION = Optimization(
    summary="keep on disk the copy of a large model that its backends are given",
    trigger="executorch.exir.backend.backend_api",
    patches=[_copy_parameter, _copy_storage],
    aids=[large_models.TO_BACKEND, _add_named_data, _insert],
    relies_on=["torch.storage:_StorageBase.clone"],
    memories=[large_models.SCOPE],
    obstacle=pages.obstacle,
)
