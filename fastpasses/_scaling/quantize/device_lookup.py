"""Remember a model's device for prepare and convert without keeping the model alive.

Replaces the ``functools.cache`` on torchao's and torch.ao's device look-ups, which keeps every
model alive and still gives the old device after ``model.to(...)``. Prepare and convert put new
tensors on that device, so they are given upstream's answer, the first one, from a table that holds
no model. Nothing that is lowered depends on any other caller, and each of those gets a new scan.
"""

from __future__ import annotations

import weakref

import torch

from fastpasses._engine.optimization import Memory, Optimization
from fastpasses._engine.patch import Patch
from fastpasses._scaling.quantize import stages


class _Devices(weakref.WeakKeyDictionary[torch.nn.Module, torch.device | None], Memory):
    """By model, the first answer."""

    def close(self) -> None:
        super().close()
        self.clear()


_of_torchao, _of_torch = _Devices(), _Devices()


def _look_up(target: str, first_answers: _Devices) -> Patch:
    patch = Patch(target)

    def device_of(module: torch.nn.Module) -> torch.device | None:
        in_stage = stages.STAGE.memory is not None
        if in_stage and module in first_answers:
            return first_answers[module]
        scan = patch.stock.__wrapped__  # type: ignore[attr-defined]
        device = scan(module)
        first_answers.setdefault(module, device)
        return device

    def cache_clear() -> None:
        first_answers.clear()
        patch.stock.cache_clear()  # type: ignore[attr-defined]

    def cache_info() -> object:
        return patch.stock.cache_info()  # type: ignore[attr-defined]

    vars(device_of).update(cache_clear=cache_clear, cache_info=cache_info)
    patch.gate(device_of)
    return patch


OPTIMIZATION = Optimization(
    summary="Scan for a model's device once per prepare or convert, and keep no model alive",
    trigger=stages.TRIGGER,
    patches=[
        _look_up("torchao.utils:_assert_and_get_unique_device", _of_torchao),
        _look_up("torch.ao.quantization.fx.utils:assert_and_get_unique_device", _of_torch),
    ],
    aids=stages.PATCHES,
    memories=[stages.STAGE, _of_torchao, _of_torch],
)
