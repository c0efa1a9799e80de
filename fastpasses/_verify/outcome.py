"""What a lowering produced, in a form that two runs can be compared by."""

from __future__ import annotations

import hashlib
import io
import itertools
import random
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar
from unittest import mock

if TYPE_CHECKING:
    from executorch.devtools import ETRecord
    from executorch.exir import ExecutorchProgramManager

_T = TypeVar("_T")

Parts = dict[str, object]
"""Each thing that is compared, under the name by which a message refers to it."""

WARNINGS = "the warnings"

# What no user relies on: addresses, ids of graphs, and the serial numbers of generated code.
_INCIDENTAL = re.compile(r'(?<= at )0x[0-9a-f]+|graph_id[\\":= ]+\d+|(?<=<eval_with_key>\.)\d+')

# With ``emit_stacktrace``, a .pte holds serial numbers, so there they count. Runs that share a
# process can't share names for their code, so each numbers it from a million of its own.
_MILLIONS = itertools.count(100)
_MILLION = re.compile(rb"(?<=<eval_with_key>\.)\d{3}(?=\d{6}\b)")


@dataclass
class Description:
    """All that the promise covers of one run, as plain data."""

    parts: Parts

    def differences(self, other: Description) -> list[str]:
        """Name the parts that are not the same in both."""
        names = {**self.parts, **other.parts}
        return [name for name in names if self.parts.get(name) != other.parts.get(name)]


@dataclass
class Outcome(Description):
    """One run of a lowering, with what it raised."""

    error: Exception | None = None


def run(lower: Callable[[], _T], parts_of: Callable[[_T], Parts]) -> Outcome:
    """Call ``lower``, and describe what came of it."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result, error = lower(), None
        except Exception as raised:
            error = raised
    parts: Parts = parts_of(result) if error is None else {"the error": _chain(error)}
    parts[WARNINGS] = sorted({_text(w.category, w.message) for w in caught})
    return Outcome(parts, error)


def parts_of_program(program: ExecutorchProgramManager | bytes) -> Parts:
    """Describe what ``to_executorch()`` returns, or the bytes of a ``.pte``."""
    if isinstance(program, (bytes, bytearray)):
        return {"the .pte": digest(program)}
    if not hasattr(program, "debug_handle_map"):
        raise TypeError(
            "the lowering must return what to_executorch() returns, or the bytes of a .pte; "
            f"it returned {type(program).__name__}"
        )
    parts: Parts = {
        "the .pte": digest(program.buffer),
        "the debug handles": program.debug_handle_map,
        "the delegate map": program.delegate_map,
    }
    for name, data in (program._tensor_data or {}).items():
        parts[f"the tensor data {name}"] = digest(bytes(data))
    if program._etrecord is not None:
        parts.update(_parts_of_etrecord(program._etrecord))
    return parts


def without_incidentals(text: str) -> str:
    """Blank out what the promise does not cover."""
    return _INCIDENTAL.sub("_", text)


def _parts_of_etrecord(etrecord: ETRecord) -> Iterator[tuple[str, object]]:
    saved = io.BytesIO()
    etrecord.save(saved)
    with zipfile.ZipFile(saved) as archive:
        for name in archive.namelist():
            content = archive.read(name)
            if content.startswith(b"{"):
                content = without_incidentals(content.decode()).encode()
            if name != "export_graph_id":
                yield f"the ETRecord's {name}", digest(content)


def digest(data: bytes | bytearray) -> str:
    if b"<eval_with_key>" in data:
        data = _MILLION.sub(b"___", data)
    return f"{len(data)} bytes, sha256 {hashlib.sha256(data).hexdigest()[:16]}"


def _text(kind: type, message: object) -> str:
    return without_incidentals(f"{kind.__name__}: {message}")


def _chain(error: BaseException | None) -> list[str]:
    """Pass managers wrap an error in another, so the causes count too."""
    texts: list[str] = []
    while error is not None and len(texts) < 20:
        texts.append(_text(type(error), error))
        error = error.__cause__
    return texts


@contextmanager
def repeatably() -> Iterator[None]:
    """Leave the random generators and the serial numbers of generated code as they were."""
    import numpy
    import torch
    from torch.fx.graph_module import _loader

    serials = mock.patch.object(_loader, "next_id", next(_MILLIONS) * 10**6)
    states = random.getstate(), numpy.random.get_state()
    try:
        with serials, torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(states[0])
        numpy.random.set_state(states[1])
