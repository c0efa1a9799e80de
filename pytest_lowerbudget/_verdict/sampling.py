"""Which sizes to measure, and when to stop."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

_T = TypeVar("_T")

SIZES = (4, 8, 16, 32)
"""The first sizes, unless the user or a ready-made workload has others."""
_FURTHER = (2, 5, 7, 11, 14, 19, 22, 27, 41, 52, 64, 80, 96, 112, 128)
"""For a largest first size of 32. Cheapest first, and spaced unevenly, to fall on no one period."""
_AS_GOOD_AS_ALL = 17, 100
"""So many sizes, up to one so large, say as much as all the further ones would."""


def further_sizes(first: tuple[int, ...]) -> tuple[int, ...]:
    """Return the limit of work: at most 15 sizes, up to four times the largest of the first."""
    scaled = (max(round(size * first[-1] / 32), 1) for size in _FURTHER)
    return tuple(size for size in dict.fromkeys(scaled) if size not in first)


@dataclass
class Samples(Generic[_T]):
    """What was measured at each size: at the first sizes, and then at as many further as needed."""

    first: tuple[int, ...]
    are_given: bool
    """Whether the user chose the first sizes, so that no other may be built."""
    by_size: dict[int, _T] = field(default_factory=dict)
    errors: dict[int, Exception] = field(default_factory=dict)
    """By further size, why it could not be measured."""

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(sorted(self.by_size))

    @property
    def values(self) -> list[_T]:
        return [self.by_size[size] for size in self.sizes]

    @property
    def missing(self) -> tuple[int, ...]:
        return tuple(size for size in further_sizes(self.first) if size not in self.by_size)

    @property
    def is_final(self) -> bool:
        """Whether the sizes reach as far as they are ever taken."""
        if self.are_given or self.errors:
            many, large = _AS_GOOD_AS_ALL
            return len(self.by_size) >= many and max(self.by_size) >= large
        return not self.missing

    def extend(self, measure: Callable[[int], _T], is_open: Callable[[], bool]) -> None:
        """Measure one further size after another, until nothing is open or none is left."""
        for size in () if self.are_given else self.missing:
            if not is_open():
                return
            try:
                self.by_size[size] = measure(size)
            except Exception as error:  # Nobody promised that this size can be built.
                self.errors[size] = error

    def way_out(self) -> str:
        """Say which sizes would decide what these leave open."""
        if self.is_final:
            larger = ", ".join(str(self.sizes[-1] * halves // 2) for halves in (3, 4, 6, 8))
            return f"To decide, pass all these sizes as sizes=, and add {larger}."
        advice = f"These further sizes would decide: {', '.join(map(str, self.missing))}."
        if self.errors:
            size, error = next(iter(self.errors.items()))
            return f"{advice} But n = {size} could not be measured: {error!r}"
        return f"{advice} The first few often do. Add them to sizes=, or leave sizes= out."
