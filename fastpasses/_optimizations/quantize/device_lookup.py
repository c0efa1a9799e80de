"""Scan for a model's device once per prepare or convert, and remember nothing afterwards.

Replaces the ``functools.cache`` on torchao's and torch.ao's device look-ups, which still gives the
old device after ``model.to(...)`` and keeps every model alive. Here upstream's own scan is
remembered only until the prepare or convert that asked has returned, and only in its thread.
Those never move the model, so inside them the answers are those of upstream with an empty cache.
Anywhere else it steps aside from caching, and every call scans.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch
from fastpasses._optimizations.quantize import _stages


def _look_up(target: str) -> Patch:
    patch = Patch(target)

    def stock_attribute(name: str) -> Callable[[], Any]:
        return lambda: getattr(patch.stock, name)()

    def device_of(module: Any) -> Any:
        scan = patch.stock.__wrapped__  # type: ignore[attr-defined]
        found, key = _stages.STAGE.memory, (patch, id(module))
        if found is None:
            return scan(module)
        if key not in found:
            found[key] = module, scan(module)  # Holding the module keeps its id its own.
        return found[key][1]

    for name in ("cache_clear", "cache_info"):
        setattr(device_of, name, stock_attribute(name))
    patch.gate(device_of)
    return patch


OPTIMIZATION = Optimization(
    summary="Scan for a model's device once per prepare or convert, and keep no model alive",
    trigger=_stages.TRIGGER,
    patches=[
        _look_up("torchao.utils:_assert_and_get_unique_device"),
        _look_up("torch.ao.quantization.fx.utils:assert_and_get_unique_device"),
    ],
    aids=_stages.PATCHES,
    relies_on=_stages.RELIES_ON,
    memories=[_stages.STAGE],
)
