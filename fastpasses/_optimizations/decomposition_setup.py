"""Cut the fixed cost of ``run_decompositions``, which is most of it on a small graph.

Each call lists the composite operators twice, and loads every one of them again for each operator
namespace. Loading is idempotent, so it now happens once per listing, and an operator whose schema
rules it out is not examined again. Each call then registers some ten thousand kernels one at a time
through ``py_impl``; all of an operator's kernels now go in with one update of its table. The graph
is still traced: even an empty table functionalizes, renames and refreshes metadata.

Steps aside for operators that take script objects, which register kernels in their own way.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from torch import _C
from torch._export.utils import _get_decomp_for_cia
from torch._higher_order_ops.utils import autograd_not_implemented
from torch._ops import OpOverload
from torch._subclasses import fake_impls
from torch.export import exported_program

from fastpasses._optimization import Optimization, Patch

_collect = Patch("torch._export.utils:_collect_all_valid_cia_ops")
_materialize = Patch("torch._export.utils:_materialize_cpp_cia_ops")
_may_preserve = Patch("torch._export.utils:_check_valid_to_preserve")
_override = Patch("torch.export.exported_program:_override_composite_implicit_decomp")

_COMPOSITE = _C.DispatchKey.CompositeImplicitAutograd
_preservable: dict[OpOverload, bool] = {}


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


@_may_preserve.stand_in
def _may_be_preserved(op_overload: Any) -> bool:
    if type(op_overload) is not OpOverload or not OPTIMIZATION.active:
        return _may_preserve.stock(op_overload)
    # Schema and tags are fixed. Only a library's end takes its operator out of the dispatcher.
    if (known := _preservable.get(op_overload)) is None:
        known = _may_preserve.stock(op_overload)
        if known or _C._dispatch_has_kernel(op_overload.name()):
            _preservable[op_overload] = known
        return known
    return known and _C._dispatch_has_kernel(op_overload.name())


def _run_original(original: Any, mode: Any, op: Any, /, *args: Any, **kwargs: Any) -> Any:
    with mode:
        return original(*args, **kwargs)


@contextmanager
def _overriding(
    kernels: dict[OpOverload, Any], rest: AbstractContextManager[None]
) -> Iterator[None]:
    # A dict made from a dict's keys reuses their hashes, and dispatch keys are slow to hash.
    autograd_keys = dict.fromkeys(exported_program._AUTOGRAD_ALIAS_BACKEND_KEYS_TO_OVERRIDE)
    backend_keys = dict.fromkeys(exported_program._BACKEND_KEYS_TO_OVERRIDE)
    before = []
    try:
        for op, kernel in kernels.items():
            own, original = op.py_kernels.copy(), _get_decomp_for_cia(op)
            before.append((op, own))
            refusal = autograd_not_implemented(op, deferred_error=True)
            op.py_kernels.update(dict.fromkeys(backend_keys, original))
            op.py_kernels.update(dict.fromkeys(autograd_keys, refusal))
            op.py_kernels.update(own)
            op.py_kernels[_COMPOSITE] = kernel
            op._dispatch_cache.clear()
            if not fake_impls._is_op_registered_to_fake_rule(op):
                fake_impls.register_op_impl(op)(functools.partial(_run_original, original))
        with rest:
            yield
    finally:
        for op, own in before:
            op.py_kernels.clear()
            op.py_kernels.update(own)
            op._dispatch_cache.clear()
            fake_impls._deregister_op_impl(op)


@_override.stand_in
def _override_composites(cia_ops_to_callable: dict[Any, Any]) -> AbstractContextManager[None]:
    plain = {op: fn for op, fn in cia_ops_to_callable.items() if type(op) is OpOverload}
    others = {op: fn for op, fn in cia_ops_to_callable.items() if type(op) is not OpOverload}
    return _overriding(plain, _override.stock(others))


@contextmanager
def _forgetting() -> Iterator[None]:
    try:
        yield
    finally:
        _preservable.clear()


OPTIMIZATION = Optimization(
    summary="set up run_decompositions without reloading every composite operator",
    trigger="executorch.exir",
    patches=[_collect, _materialize, _may_preserve, _override],
    relies_on=[
        "torch._decomp:_should_decompose_because_unsafe_op",
        "torch._export.utils:_collect_all_valid_cia_ops_for_namespace",
        "torch._ops:OperatorBase.py_impl",
    ],
    while_on=_forgetting,
)
