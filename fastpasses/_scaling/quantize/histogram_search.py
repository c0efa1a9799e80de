"""Find a HistogramObserver's range by bisection.

Replaces ``_non_linear_param_search`` in torchao and torch.ao. It narrows a pair of quantiles in
steps of 1e-5, with several tensor operations per step, and on little calibration data nearly all
of its 100,000 steps move neither end of the range. This jumps to the next step that moves one. The
quantiles are the same sums, compared in float32 as torch compares them, and each candidate range
is still judged by upstream's ``_compute_quantization_error``.

Steps aside unless the histogram is a plain float32 tensor on the CPU with finite counts, and for
an observer that is to consider the full range too.
"""

from __future__ import annotations

import math
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from ctypes import c_float
from itertools import accumulate, repeat
from typing import TYPE_CHECKING

import torch

from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch
from fastpasses._engine.table import Table

if TYPE_CHECKING:
    from torch.ao.quantization.observer import HistogramObserver

_METHOD = "HistogramObserver._non_linear_param_search"
_torchao = Patch(f"torchao.quantization.pt2e.observer:{_METHOD}")
_torch_ao = Patch(f"torch.ao.quantization.observer:{_METHOD}")

_STEP = 1e-5
_quantiles: Table[float, array[float]] = Table()


def _upper_quantiles() -> array[float]:
    """Return every value of the upper quantile, with the rounding of repeated subtraction."""
    return array("d", accumulate(repeat(-_STEP, round(1 / _STEP) + 2), initial=1.0))


def _ranges(running: list[float], total: float) -> Iterator[tuple[int, int]]:
    """Yield ever narrower ranges of bins, given the running sum of the counts."""
    uppers = _quantiles.get(_STEP) or _quantiles.keep(_STEP, _upper_quantiles())
    first, last = 0, len(running) - 1
    lower, steps = 0.0, 0

    def count(quantile: float) -> float:
        return c_float(quantile * total).value

    while first < last and lower < uppers[steps]:
        left = bisect_left(running, count(lower + _STEP), first, last)
        right = bisect_right(running, count(uppers[steps + 1]), first + 1, last + 1) - 1
        if left - first > last - right:
            first, lower = left, lower + _STEP
        elif right < last:
            last, steps = right, steps + 1
        else:  # Only the upper quantile goes on, until it falls below the last bin's sum.
            steps = bisect_right(uppers, -running[last], steps + 1, key=lambda q: -count(q)) - 1
            continue
        yield first, last


def _search(observer: HistogramObserver) -> tuple[torch.Tensor, torch.Tensor] | None:
    histogram = observer.histogram
    if not (
        type(histogram) is torch.Tensor
        and not getattr(observer, "consider_full_range", False)
        and histogram.dtype is torch.float32
        and histogram.is_cpu
        and histogram.shape == (observer.bins,)
    ):
        return None
    total = histogram.sum().item()
    if not (0 < total < math.inf and histogram.min() >= 0):
        return None
    best, least = (0, observer.bins - 1), math.inf
    for candidate in _ranges(histogram.cumsum(0).tolist(), total):
        error = observer._compute_quantization_error(*candidate)
        if error > least:
            break
        best, least = candidate, error
    width = (observer.max_val - observer.min_val) / observer.bins
    return observer.min_val + width * best[0], observer.min_val + width * (best[1] + 1)


@_torchao.stand_in
def _search_torchao(self: HistogramObserver) -> tuple[torch.Tensor, torch.Tensor]:
    return _search(self) or _torchao.fall_back(self)


@_torch_ao.stand_in
def _search_torch_ao(self: HistogramObserver) -> tuple[torch.Tensor, torch.Tensor]:
    return _search(self) or _torch_ao.fall_back(self)


OPTIMIZATION = Optimization(
    summary="find a HistogramObserver's range by bisection, not in 100,000 steps",
    trigger="torchao.quantization.pt2e.observer",
    patches=[_torchao, _torch_ao],
    memories=[_quantiles],
)
