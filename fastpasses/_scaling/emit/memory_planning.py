"""Plan memory without comparing each tensor's lifetime with that of every earlier one.

Replaces the two questions that the greedy planner asks of a shared buffer: whether it is free
during a lifetime, and how far it is filled then. Both read every allocation in the buffer. Here
each buffer has a skyline, its fill level over time, which gives the same two answers by bisection.
The planner only appends allocations, and changes no tensor that it has placed.

It steps aside for a suite with any other algorithm than upstream's, for ``greedy`` called on its
own, and for a buffer that holds a tensor whose lifetime is unset or backwards.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from functools import partial

from executorch.exir import memory_planning as upstream
from executorch.exir.memory_planning import SharedObject
from executorch.exir.tensor import TensorSpec

from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch
from fastpasses._engine.scope import Scope

_MODULE = upstream.__name__
_FREE = -1  # An empty tensor fills a buffer to 0, and still occupies it.

_is_free = Patch(f"{_MODULE}:_does_not_overlap")
_filled_to = Patch(f"{_MODULE}:_find_max_overlapping_allocations_offset")
_planning = Scope()


class _Skyline:
    """A step function of time: ``levels[i]`` holds from ``times[i]`` until the next."""

    def __init__(self, buffer: SharedObject) -> None:
        self.buffer = buffer
        self.allocations = 0
        self._times = [0]
        self._levels = [_FREE]

    def raise_to(self, level: int, first: int, last: int) -> None:
        for step in range(self._split(first), self._split(last + 1)):
            self._levels[step] = max(self._levels[step], level)

    def peak(self, first: int, last: int) -> int:
        times = self._times
        return max(self._levels[bisect_right(times, first) - 1 : bisect_right(times, last)])

    def _split(self, time: int) -> int:
        step = bisect_left(self._times, time)
        if self._times[step : step + 1] != [time]:
            self._times.insert(step, time)
            self._levels.insert(step, self._levels[step - 1])
        return step


def _is_interval(lifetime: list[int]) -> bool:
    first, last = lifetime
    return type(first) is int and type(last) is int and 0 <= first <= last


def _peak(buffer: SharedObject, spec: TensorSpec) -> int | None:
    """Return the buffer's highest level while ``spec`` lives; None if upstream has to answer."""
    skylines = _planning.memory
    if skylines is None or not _is_interval(spec.lifetime):
        return None
    key = id(buffer)
    if key not in skylines:
        skylines[key] = _Skyline(buffer)
    skyline = skylines[key]
    for allocation in buffer.allocations[skyline.allocations :]:
        placed = allocation.spec
        if not _is_interval(placed.lifetime):
            return None
        skyline.raise_to(allocation.offset + placed.allocated_memory, *placed.lifetime)
        skyline.allocations += 1
    return skyline.peak(*spec.lifetime)


@_is_free.stand_in
def _is_free_by_skyline(sobj: SharedObject, spec: TensorSpec) -> bool:
    peak = _peak(sobj, spec)
    return _is_free.fall_back(sobj, spec) if peak is None else peak == _FREE


@_filled_to.stand_in
def _filled_to_by_skyline(sobj: SharedObject, spec: TensorSpec) -> int:
    peak = _peak(sobj, spec)
    return _filled_to.fall_back(sobj, spec) if peak is None else max(peak, 0)


def _has_stock_algorithms(
    suite: upstream.MemoryPlanningAlgorithmSuite, /, *args: object, **kwargs: object
) -> bool:
    functions = (a.func if isinstance(a, partial) else a for a in suite.algo_list)
    return all(function in (upstream.greedy, upstream.naive) for function in functions)


OPTIMIZATION = Optimization(
    summary="Plan memory without comparing every pair of lifetimes",
    trigger=_MODULE,
    patches=[_is_free, _filled_to],
    aids=[
        _planning.over(f"{_MODULE}:MemoryPlanningAlgorithmSuite.__call__", _has_stock_algorithms)
    ],
    memories=[_planning],
    relies_on=[f"{_MODULE}:greedy", f"{_MODULE}:pick_shared_obj"],
)
