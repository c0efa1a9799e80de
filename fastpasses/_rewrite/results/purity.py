"""What an operator's fake kernel reads beside its arguments, which a key has to hold too.

That can't be watched, so only the kernels of torch, of the libraries named here and of a
``Voucher`` are remembered, and never one that somebody else registered. That allows nothing by
itself: what a call *does* is watched each time (see ``effects``).
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from executorch.exir.passes import dim_order_ops_registry
from executorch.exir.program import _program
from torch import _C
from torch._ops import OpOverload
from torch.ao.quantization.fx import _decomposed
from torch.fx.node import Argument, Target

from fastpasses._engine.patch import Patch
from fastpasses._engine.table import Table

RELIES_ON = [
    "executorch.exir.program._program:_register_no_decomp_op",
    "torch.ao.quantization.fx._decomposed:dequantize_per_tensor_meta",
    "torch.ao.quantization.fx._decomposed:quantize_per_tensor_meta",
]

BUILT_IN = ("aten", "prims")
"""Torch's own cache takes these for functions of their arguments too."""
_LIBRARIES = {
    "quantized_decomposed": _decomposed.__file__,
    "dim_order_ops": dim_order_ops_registry.__file__,
}
"""By namespace, the file whose kernels read nothing else. Anyone may add others to a namespace."""
_TWINS = "EDGE_DO_NOT_DECOMP"
_PER_TENSOR = {f"quantized_decomposed::{way}quantize_per_tensor" for way in ("", "de")}

_vouchers: dict[str, Voucher] = {}
VERDICTS: Table[int, tuple[OpOverload, OpOverload, bool]] = Table()
"""By id: an operator, the one whose kernel it runs, and whether that is built in."""
KERNEL_KEYS: Table[str, set[str]] = Table()
"""By the dispatcher's account of an operator."""


class Voucher(Patch):
    """An optimization's word that custom operators' fake kernels read only their arguments.

    ``target`` is the source that the word is about. It replaces nothing, and holds when a patch
    would be reached.

    ``context`` describes whatever else the kernels read, or returns None if that is not known.
    ``keys`` are the dispatch keys that their library registers for: any other kernel is a user's.
    """

    def __init__(
        self,
        target: str,
        *operators: str,
        keys: Sequence[str],
        context: Callable[[], Hashable] = lambda: True,
    ) -> None:
        super().__init__(target)
        self._keys, self._context = (
            {"name", "schema", "debug", "alias analysis kind", *keys},
            context,
        )
        _vouchers.update(dict.fromkeys(operators, self))

    def install(self) -> bool:
        return False

    def context_of(self, op: OpOverload) -> Hashable:
        if not self.guards:
            return None
        self.calls += 1
        holds = any(guard.holds() for guard in self.guards) and self._has_own_kernels(op)
        context = self._context() if holds else None
        self.fall_backs += context is None
        return context

    def _has_own_kernels(self, op: OpOverload) -> bool:
        """The dispatcher lists one a line, with "(inactive)" after a key that was overridden."""
        key = _C._dispatch_dump(op._name)
        return (KERNEL_KEYS.get(key) or KERNEL_KEYS.keep(key, _keys_in(key))) <= self._keys


def _keys_in(dump: str) -> set[str]:
    return {line.partition(":")[0].removesuffix("[alias]") for line in dump.splitlines()}


def original_of(op: OpOverload) -> OpOverload:
    """ExecuTorch hides an operator from a table of decompositions behind a twin that calls it."""
    return _program.transform_op_to_aten_op.get(str(op), op) if op.namespace == _TWINS else op


def _judge(op: OpOverload) -> tuple[OpOverload, OpOverload, bool]:
    original = original_of(op)
    return op, original, original.namespace in BUILT_IN


def _has_only_its_librarys_kernels(op: OpOverload) -> bool:
    if op.namespace not in _LIBRARIES:
        return False
    dump = _C._dispatch_dump(op._name)
    return dump.count("registered at ") == dump.count(f"registered at {_LIBRARIES[op.namespace]}:")


def context_of(op: Target) -> Hashable:
    """Describe what ``op``'s fake result depends on beside its arguments; None if anything may."""
    if type(op) is not OpOverload:
        return None
    _, original, is_built_in = VERDICTS.get(id(op)) or VERDICTS.keep(id(op), _judge(op))
    kernels = len(original.py_kernels)  # Export overrides composite operators for a while.
    if is_built_in or _has_only_its_librarys_kernels(original):
        return kernels
    if (voucher := _vouchers.get(original._schema.name)) is None:
        return None
    key = (kernels, voucher.context_of(original))
    return None if key[1] is None else key


def has_unread_grid(op: OpOverload, args: Sequence[Argument]) -> bool:
    """Whether ``args[1:3]`` are a scale and a zero point, which the fake kernel does not read.

    No two layers have the same, so a key that held them would never be met again.
    """
    return (
        len(args) > 2
        and type(args[1]) is float
        and type(args[2]) is int
        and abs(args[2]) < 2**63
        and op._name in _PER_TENSOR
    )
