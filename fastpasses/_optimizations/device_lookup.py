"""Scan for a model's device once per prepare or convert, and remember nothing afterwards.

Replaces the ``functools.cache`` on torchao's and torch.ao's device look-ups, which still gives the
old device after ``model.to(...)`` and keeps every model alive. Here upstream's own scan is
remembered only until the prepare or convert that asked has returned, and only in its thread.
Those never move the model, so inside them the answers are those of upstream with an empty cache.
Anywhere else it steps aside from caching, and every call scans.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from fastpasses._optimization import Optimization, Patch


class _Stage(threading.local):
    found: dict[tuple[Patch, int], tuple[Any, Any]] | None = None
    """While a stage runs: by look-up and id of a module, that module and its device."""


_stage = _Stage()


def _look_up(target: str) -> Patch:
    patch = Patch(target)

    def stock_attribute(name: str) -> Callable[[], Any]:
        return lambda: getattr(patch.stock, name)()

    def device_of(module: Any) -> Any:
        scan = patch.stock.__wrapped__  # type: ignore[attr-defined]
        found, key = _stage.found, (patch, id(module))
        if found is None:
            return scan(module)
        if key not in found:
            found[key] = module, scan(module)
        return found[key][1]

    for name in ("cache_clear", "cache_info"):
        setattr(device_of, name, stock_attribute(name))
    patch.gate(device_of)
    return patch


def _remembering(target: str) -> Patch:
    patch = Patch(target)

    @patch.gate
    def run_stage(*args: Any, **kwargs: Any) -> Any:
        outer, _stage.found = _stage.found, {}
        try:
            return patch.stock(*args, **kwargs)
        finally:
            _stage.found = outer

    return patch


OPTIMIZATION = Optimization(
    summary="Scan for a model's device once per prepare or convert, and keep no model alive",
    trigger="torchao.quantization.pt2e.quantize_pt2e",
    patches=[
        _look_up("torchao.utils:_assert_and_get_unique_device"),
        _look_up("torch.ao.quantization.fx.utils:assert_and_get_unique_device"),
        _remembering("torchao.quantization.pt2e.prepare:prepare"),
        _remembering("torchao.quantization.pt2e.convert:_convert_to_reference_decomposed_fx"),
        _remembering("torch.ao.quantization.fx.prepare:insert_observers_for_model"),
    ],
    relies_on=[
        "torch.ao.quantization.fx.prepare:_insert_obs_or_fq",
        "torchao.quantization.pt2e.convert:convert",
    ],
)
