"""Cut the fixed cost of ``run_decompositions``, which is most of it on a small graph.

Each call lists the composite operators twice, and loads every one of them again for each operator
namespace. Loading is idempotent, so it now happens once per listing. Each call then registers some
ten thousand kernels through ``py_impl``, which spends its time evaluating type annotations; a
registration under a free dispatch key is now the two writes that it comes to. The graph is still
traced: even an empty table functionalizes, renames and refreshes metadata.

Steps aside for every other kind of registration, and for one that upstream would refuse.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from torch._C import DispatchKey

from fastpasses._optimization import Optimization, Patch

_collect = Patch("torch._export.utils:_collect_all_valid_cia_ops")
_materialize = Patch("torch._export.utils:_materialize_cpp_cia_ops")
_py_impl = Patch("torch._ops:OperatorBase.py_impl")

_PYTHON_KEY = DispatchKey.Python


class _Listing(threading.local):
    under_way = False
    loaded = False


_listing = _Listing()


@_collect.stand_in
def _list_composites() -> set[Any]:
    _listing.under_way = True
    try:
        return _collect.stock()
    finally:
        _listing.under_way = _listing.loaded = False


@_materialize.gate
def _load_once_per_listing() -> None:
    if not _listing.loaded:
        _materialize.stock()
        _listing.loaded = _listing.under_way


@_py_impl.stand_in
def _registrar(self: Any, k: Any) -> Callable[[Any], Any]:
    if type(k) is not DispatchKey or k == _PYTHON_KEY:
        return _py_impl.stock(self, k)

    def register(fn: Any) -> Any:
        if k in self.py_kernels:
            return _py_impl.stock(self, k)(fn)
        self.py_kernels[k] = fn
        self._dispatch_cache.clear()
        return fn

    return register


OPTIMIZATION = Optimization(
    summary="set up run_decompositions without reloading every composite operator",
    trigger="executorch.exir",
    patches=[_collect, _materialize, _py_impl],
    relies_on=["torch._export.utils:_collect_all_valid_cia_ops_for_namespace"],
)
