"""Bit masks as sets of small integers, such as partitions."""

from __future__ import annotations

from collections.abc import Iterator


def lowest(mask: int) -> int:
    """Return the least member of a mask that is not empty."""
    return (mask & -mask).bit_length() - 1


def members(mask: int) -> Iterator[int]:
    """Yield the members in rising order."""
    while mask:
        yield lowest(mask)
        mask &= mask - 1


class UnionTree:
    """A row of masks that only grow. The union over a run of them costs O(log n)."""

    def __init__(self, capacity: int) -> None:
        self._leaves = 1 << capacity.bit_length()
        self._tree = [0] * (2 * self._leaves)
        self._answers: dict[int, int] = {}

    def add(self, index: int, mask: int) -> None:
        """Add ``mask`` to the one at ``index``."""
        at = self._leaves + index
        while at and mask & ~self._tree[at]:
            self._tree[at] |= mask
            self._answers.clear()
            at >>= 1

    def union(self, indices: int) -> int:
        """Return the union of the masks at the members of ``indices``."""
        if indices not in self._answers:
            result = 0
            boundaries = members(indices ^ (indices << 1))
            for start in boundaries:
                left, right = self._leaves + start, self._leaves + next(boundaries)
                while left < right:
                    if left & 1:
                        result |= self._tree[left]
                    if right & 1:
                        result |= self._tree[right - 1]
                    left, right = (left + 1) >> 1, right >> 1
            self._answers[indices] = result
        return self._answers[indices]
