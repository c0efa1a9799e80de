"""Put a program's tensors back into its modules without matching every sibling's name.

Replaces the walk in ``torch.export.unflatten._assign_attr``, under ``program.module()`` and every
``run_decompositions``. At each step of a path it tries a regular expression on all siblings, to
find the copies ``name@1``, ``name@2`` of a module that is called several times. Where no sibling
has such a name, only ``name`` itself can match. Upstream's code still assigns the tensor, and it
takes over the rest of the path at any module that may hold copies.
"""

from __future__ import annotations

from torch.nn import Module

from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch
from fastpasses._engine.scope import Scope

_assign = Patch("torch.export.unflatten:_assign_attr")
_registering = Scope()
"""While it is open, modules gain children through ``_assign_attr`` only."""


def _may_name_a_copy(text: str) -> bool:
    return "@" in text or "\n" in text  # Upstream's pattern ends in `$`, which allows a newline.


@_assign.gate
def _assign_at_the_leaf(
    from_obj: object, to_module: Module, target: str, attr_kind: object, persistent: bool = True
) -> object:
    without_copies = {} if _registering.memory is None else _registering.memory
    if _may_name_a_copy(target):
        without_copies.clear()
        return _assign.fall_back(from_obj, to_module, target, attr_kind, persistent)
    while "." in target and isinstance(to_module, Module):
        key = id(to_module)
        if key not in without_copies:
            if _may_name_a_copy("".join(to_module._modules)):
                break
            without_copies[key] = to_module
        name, rest = target.split(".", 1)
        if not hasattr(to_module, name):
            setattr(to_module, name, Module())
        if name not in to_module._modules:
            break
        to_module, target = to_module._modules[name], rest
    return _assign.stock(from_obj, to_module, target, attr_kind, persistent)


OPTIMIZATION = Optimization(
    summary="Rebuild a program's modules without matching every sibling's name",
    trigger="torch.export._unlift",
    patches=[_assign],
    aids=[_registering.over("torch.export._unlift:_register_attrs_to_new_gm")],
    relies_on=["torch.export.unflatten:_is_call_name"],
    memories=[_registering],
)
