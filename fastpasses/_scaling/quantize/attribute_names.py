"""Number observers and quantization buffers without counting up from zero for each.

Replaces ``get_new_attr_name_with_prefix`` in torchao and torch.ao. It gives the lowest number that
is free, gaps included. Prepare and convert only add attributes, so inside them a search can resume
where the last one ended. It steps aside anywhere else, and for a model with an observer that
converts itself, since that one's code may delete anything.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch
from fastpasses._scaling.quantize import stages


def _numbers_reached(module: Any) -> dict[str, int]:
    """By prefix, a number below which all are taken."""
    memory, key = stages.STAGE.memory, id(module)
    if memory is None:
        return {}
    if key not in memory:
        memory[key] = module, {}, any(hasattr(child, "convert") for child in module.children())
    _, reached, runs_foreign_code = memory[key]
    return {} if runs_foreign_code else reached


def _namer(prefix: str) -> Callable[[Any], str]:
    stem = prefix.replace(".", "_")

    def free_name(module: Any) -> str:
        reached, key = _numbers_reached(module), stem
        number = reached.get(key, 0)
        while hasattr(module, f"{stem}{number}"):
            number += 1
        reached[key] = number
        return f"{stem}{number}"

    return free_name


_torchao = Patch("torchao.quantization.pt2e.utils:get_new_attr_name_with_prefix")
_torch_ao = Patch("torch.ao.quantization.fx.utils:get_new_attr_name_with_prefix")


@_torchao.stand_in
def _torchao_namer(prefix: str) -> Callable[[Any], str]:
    return _namer(prefix)


@_torch_ao.stand_in
def _torch_ao_namer(prefix: str) -> Callable[[Any], str]:
    return _namer(prefix)


OPTIMIZATION = Optimization(
    summary="Number observers and quantization buffers without counting up from zero",
    trigger=stages.TRIGGER,
    patches=[_torchao, _torch_ao],
    aids=stages.PATCHES,
    relies_on=stages.RELIES_ON,
    memories=[stages.STAGE],
)
