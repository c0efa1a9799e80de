"""Number observers and quantization buffers without counting up from zero for each.

Replaces ``get_new_attr_name_with_prefix`` in torchao and torch.ao. It gives the lowest number that
is free, gaps included. Prepare and convert only add attributes, so inside them a search can resume
where the last one ended. It steps aside anywhere else, and for a model with an observer that
converts itself, since that one's code may delete anything.
"""

from __future__ import annotations

from collections.abc import Callable

from torch.nn import Module

from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch
from fastpasses._scaling.quantize import stages


def _numbers_reached(module: Module) -> dict[str, int]:
    """By prefix, a number below which all are taken."""
    memory = stages.STAGE.memory
    key = id(module)
    if memory is None:
        return {}
    if key not in memory:
        memory[key] = module, {}, any(hasattr(child, "convert") for child in module.children())
    _, reached, runs_foreign_code = memory[key]
    return {} if runs_foreign_code else reached


def _namer(prefix: str) -> Callable[[Module], str]:
    stem = prefix.replace(".", "_")

    def free_name(module: Module) -> str:
        reached = _numbers_reached(module)
        key = stem
        number = reached.get(key, 0)
        while hasattr(module, f"{stem}{number}"):
            number += 1
        reached[key] = number
        return f"{stem}{number}"

    return free_name


_torchao = Patch("torchao.quantization.pt2e.utils:get_new_attr_name_with_prefix")
_torch_ao = Patch("torch.ao.quantization.fx.utils:get_new_attr_name_with_prefix")


@_torchao.stand_in
def _torchao_namer(prefix: str) -> Callable[[Module], str]:
    return _namer(prefix)


@_torch_ao.stand_in
def _torch_ao_namer(prefix: str) -> Callable[[Module], str]:
    return _namer(prefix)


OPTIMIZATION = Optimization(
    summary="Number observers and quantization buffers without counting up from zero",
    trigger=stages.TRIGGER,
    patches=[_torchao, _torch_ao],
    aids=stages.PATCHES,
    relies_on=[
        *(stage.target for stage in stages.PATCHES),
        "torch.ao.quantization.fx.prepare:_insert_obs_or_fq",
        "torchao.quantization.pt2e.convert:convert",
    ],
    memories=[stages.STAGE],
)
