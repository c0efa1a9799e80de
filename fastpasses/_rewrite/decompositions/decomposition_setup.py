"""Cut the fixed cost of ``run_decompositions``, which is most of it on a small graph.

Each call lists the composite operators twice, and loads every one of them again for each operator
namespace. Loading is idempotent, so it now happens once per listing, and an operator whose schema
rules it out is not examined again. Each call then registers some ten thousand kernels one at a time
through ``py_impl``. Upstream's own code is now shown no backends to register for, and their
kernels then go in with one update of each table, which upstream puts back as before. The graph
is still traced: even an empty table functionalizes, renames and refreshes metadata.

Steps aside for operators that take script objects, which register kernels in their own way.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FunctionType

from torch import _C
from torch._ops import OpOverload
from torch.export import exported_program

from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch
from fastpasses._engine.scope import Scope
from fastpasses._engine.table import Table

_materialize = Patch("torch._export.utils:_materialize_cpp_cia_ops")
_may_preserve = Patch("torch._export.utils:_check_valid_to_preserve")
_override = Patch("torch.export.exported_program:_override_composite_implicit_decomp")

_PER_BACKEND = ("_AUTOGRAD_ALIAS_BACKEND_KEYS_TO_OVERRIDE", "_BACKEND_KEYS_TO_OVERRIDE")
_preservable: Table[OpOverload, bool] = Table()
_listing = Scope()


@_materialize.gate
def _load_once_per_listing() -> None:
    if not (done := _listing.memory):
        _materialize.stock()
        if done is not None:
            done[_materialize] = True


@_may_preserve.stand_in
def _may_be_preserved(op_overload: OpOverload) -> bool:
    if type(op_overload) is not OpOverload:
        return _may_preserve.fall_back(op_overload)
    # Schema and tags are fixed. Only a library's end takes its operator out of the dispatcher.
    key = op_overload
    if (known := _preservable.get(key)) is None:
        known = _may_preserve.stock(op_overload)
        if known or _C._dispatch_has_kernel(op_overload.name()):
            _preservable.keep(key, known)
        return known
    return known and _C._dispatch_has_kernel(op_overload.name())


def _without_backends() -> Callable[..., AbstractContextManager[None]]:
    """Return upstream's context manager as it would be if its two lists of keys were empty."""
    body = inspect.unwrap(_override.stock)
    return contextmanager(
        FunctionType(body.__code__, body.__globals__ | dict.fromkeys(_PER_BACKEND, ()))
    )


@_override.gate
@contextmanager
def _override_composites(
    cia_ops_to_callable: dict[OpOverload, Callable[..., object]],
) -> Iterator[None]:
    plain = {op: fn for op, fn in cia_ops_to_callable.items() if type(op) is OpOverload}
    others = {op: fn for op, fn in cia_ops_to_callable.items() if op not in plain}
    # A dict made from a dict's keys reuses their hashes, and dispatch keys are slow to hash.
    autograd, backends = (dict.fromkeys(getattr(exported_program, name)) for name in _PER_BACKEND)
    defaults = [
        dict.fromkeys(autograd, exported_program.autograd_not_implemented(op, deferred_error=True))
        | dict.fromkeys(backends, exported_program._get_decomp_for_cia(op))
        for op in plain
    ]
    with _without_backends()(plain), _override.stock(others):
        for op, kernels in zip(plain, defaults, strict=True):
            op.py_kernels.update(kernels | op.py_kernels)
        yield


OPTIMIZATION = Optimization(
    summary="set up run_decompositions without reloading every composite operator",
    trigger="executorch.exir",
    patches=[_materialize, _may_preserve, _override],
    aids=[_listing.over("torch._export.utils:_collect_all_valid_cia_ops")],
    relies_on=[
        "torch._decomp:_should_decompose_because_unsafe_op",
        "torch._export.utils:_collect_all_valid_cia_ops_for_namespace",
        "torch._ops:OperatorBase.py_impl",
    ],
    memories=[_preservable, _listing],
)
