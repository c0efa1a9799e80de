"""A signature's inputs in columns, from which the next signature's mappings are derived.

Upstream's interface gives each edit a new signature with immutable mappings, so one edit has to
copy one mapping. That is a block copy; nothing here runs Python code for each input.
"""

from __future__ import annotations

from collections import Counter
from itertools import islice
from types import MappingProxyType

from torch.export.graph_signature import ExportGraphSignature, InputKind, InputSpec, TensorArgument

from fastpasses._scaling import spec_views
from fastpasses._scaling.spec_views import Views

_SIDE = "input_specs"
_MAPPINGS = {
    InputKind.PARAMETER: "inputs_to_parameters",
    InputKind.BUFFER: "inputs_to_buffers",
    InputKind.CONSTANT_TENSOR: "inputs_to_lifted_tensor_constants",
}
_CODES = {kind: code for code, kind in enumerate(InputKind)}
_NO_CONSTANT_CHANGES = ("user_inputs", "input_tokens", "inputs_to_lifted_custom_objs")

_SIGNATURE = "torch.export.graph_signature:ExportGraphSignature"
RELIES_ON = [*spec_views.CONSTANT_MAPPINGS, f"{_SIGNATURE}.__post_init__"]
"""The getters whose answers are derived here, and what a new signature does with its specs."""
BYPASSES = [f"{_SIGNATURE}.{name}" for name in (*_NO_CONSTANT_CHANGES, "non_persistent_buffers")]
"""The getters whose answers are carried over an edit that does not concern them."""


def _is_regular(spec: InputSpec) -> bool:
    if spec.kind not in _MAPPINGS:
        return spec.kind in _CODES
    return type(spec.arg) is TensorArgument and type(spec.target) is str


class InputTable:
    """It belongs to one signature at a time: an edit moves it on to the new one."""

    def __init__(self, specs: list[InputSpec], known: Views) -> None:
        self._known = known
        self._names = [spec.arg.name for spec in specs]
        self._kinds = bytearray(_CODES[spec.kind] for spec in specs)
        self._targets = {spec.arg.name: spec.target for spec in specs}
        self._holders = Counter(spec.target for spec in specs)

    @classmethod
    def of(cls, signature: ExportGraphSignature) -> InputTable | None:
        """Return the signature's table; None if it is too irregular to have one."""
        known = spec_views.views(signature, _SIDE)
        if known is None:
            return None
        if cls not in known:
            specs = signature.input_specs
            has_unique_names = len({spec.arg.name for spec in specs}) == len(specs)
            is_regular = has_unique_names and all(map(_is_regular, specs))
            known[cls] = cls(specs, known) if is_regular else None
        return known[cls]

    def has_user_input_before(self, at: int) -> bool:
        return self._kinds.find(_CODES[InputKind.USER_INPUT], 0, at) >= 0

    def sole_holder(self, name: str) -> int | None:
        """Return the index of the input called ``name``, if no other has its target."""
        if name in self._targets and self._holders[self._targets[name]] == 1:
            return self._names.index(name)
        return None

    def insert(self, old: ExportGraphSignature, at: int, spec: InputSpec) -> ExportGraphSignature:
        """Insert a constant into the list of ``old``; return a new signature with that list."""
        at, name = min(at, len(self._names)), spec.arg.name
        old.input_specs.insert(at, spec)
        new = ExportGraphSignature(old.input_specs, old.output_specs)
        if name in self._targets or not _is_regular(spec):
            return new
        known = self._unaffected_by(spec)
        before = self._known.get(_MAPPINGS[spec.kind])
        if before is not None:
            rank = self._kinds.count(_CODES[spec.kind], 0, at)
            mapping = dict(islice(before.items(), rank))
            mapping[name] = spec.target
            mapping.update(before.copy())
            known[_MAPPINGS[spec.kind]] = MappingProxyType(mapping)
        self._names.insert(at, name)
        self._kinds.insert(at, _CODES[spec.kind])
        self._targets[name] = spec.target
        self._holders[spec.target] += 1
        return self._move(old, new, at, 1, known)

    def remove(self, old: ExportGraphSignature, at: int) -> ExportGraphSignature:
        """Return a new signature with the inputs of ``old``, less the constant at ``at``."""
        specs = old.input_specs.copy()
        spec = specs.pop(at)
        known = self._unaffected_by(spec)
        before = self._known.get(_MAPPINGS[spec.kind])
        if before is not None:
            mapping = before.copy()
            del mapping[spec.arg.name]
            known[_MAPPINGS[spec.kind]] = MappingProxyType(mapping)
        del self._names[at], self._kinds[at], self._targets[spec.arg.name]
        self._holders[spec.target] -= 1
        return self._move(old, ExportGraphSignature(specs, old.output_specs), at, -1, known)

    def _unaffected_by(self, spec: InputSpec) -> Views:
        names = [*_NO_CONSTANT_CHANGES, *(m for k, m in _MAPPINGS.items() if k is not spec.kind)]
        if spec.kind is not InputKind.BUFFER or spec.persistent is not False:
            names.append("non_persistent_buffers")
        return {name: self._known[name] for name in names if name in self._known}

    def _move(
        self, old: ExportGraphSignature, new: ExportGraphSignature, at: int, step: int, known: Views
    ) -> ExportGraphSignature:
        self._known.clear()
        self._known = known
        known[type(self)] = self
        spec_views.hand_over(old, new, at, step, known)
        return new
