"""Putting large byte vectors into a flatbuffer that was built with short stubs in their place.

A flatbuffer differs from one with longer vectors only in the vectors, and in the 32-bit words that
measure across them: lengths, and offsets, which all point forwards. Building it twice, with stubs
of two lengths, shows which words those are, so no schema is needed. Each stub is shorter than its
vector by a multiple of ``STEP``, which no alignment exceeds, so all padding is the same.
"""

from __future__ import annotations

import hashlib
from bisect import bisect
from collections.abc import Sequence
from itertools import accumulate

import numpy

STEP = 64


def stub(index: int, vector: bytes, *, is_long: bool = False) -> bytes:
    """Return what stands for the vector with this index. It starts with a mark of its own."""
    mark = hashlib.sha256(b"fastpasses stub %d" % index).digest()
    return mark.ljust(STEP * (2 if is_long else 1) + len(vector) % STEP, b"\0")


def pieces(short: bytes, long: bytes, vectors: Sequence[bytes]) -> list[bytes] | None:
    """Return the pieces of the flatbuffer with the real vectors, given it with each kind of stub.

    Return None unless every difference between the two is explained.
    """
    stubs = [stub(index, vector) for index, vector in enumerate(vectors)]
    places = sorted((short.find(each), index) for index, each in enumerate(stubs))
    starts = [start for start, _ in places]
    if starts[0] < 0 or len(long) != len(short) + STEP * len(stubs) or len(short) % 4:
        return None

    cut = bytearray(long)
    for start in starts:
        del cut[start + STEP : start + 2 * STEP]
    words = numpy.frombuffer(short, "<i4").copy()
    stretched = numpy.frombuffer(cut, "<i4")
    added = [0, *accumulate(len(vectors[index]) - len(stubs[index]) for _, index in places)]
    for word in numpy.flatnonzero(words != stretched).tolist():
        value = int(words[word])
        sign = -1 if value < 0 else 1  # The offset from a table to its vtable is stored negated.
        first, last = bisect(starts, 4 * word), bisect(starts, 4 * word + abs(value))
        if stretched[word] != value + sign * STEP * (last - first):
            return None
        words[word] = value + sign * (added[last] - added[first])

    frame, result, done = words.tobytes(), [], 0
    for start, index in places:
        result += [frame[done:start], vectors[index]]
        done = start + len(stubs[index])
    return [*result, frame[done:]]
