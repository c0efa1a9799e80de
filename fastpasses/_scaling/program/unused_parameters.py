"""Take unused parameters out of a signature without searching its list for each.

``remove_unused_parameters_pass`` calls ``list.remove`` on a copy of the input specs, which compares
each spec that stays with each later one that goes: after quantization, every bias with every
weight. Here upstream's pass is shown only the specs that go, so that each is the first when it is
removed. The new signature is a deep copy of the rest, as it is upstream. It steps aside for a
subclass of the signature.
"""

from __future__ import annotations

import copy
import sys

from torch.export import ExportedProgram
from torch.export.graph_signature import ExportGraphSignature, InputKind, InputSpec

from fastpasses._engine.narrowed import Narrowed
from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch

_MODULE = "executorch.exir.passes.remove_unused_parameters_pass"

_remove = Patch(f"{_MODULE}:remove_unused_parameters_pass")


def _with_inputs(signature: ExportGraphSignature, specs: list[InputSpec]) -> ExportGraphSignature:
    edited = copy.copy(signature)
    edited.input_specs = specs
    return edited


@_remove.gate
def _remove_in_one_sweep(ep: ExportedProgram) -> ExportedProgram:
    signature = ep.graph_signature
    if type(signature) is not ExportGraphSignature:
        return _remove.fall_back(ep)
    inputs = {node.target: node for node in ep.graph.find_nodes(op="placeholder")}
    is_used = sys.modules[_MODULE]._is_parameter_used  # The package's attribute is the function.
    going, staying = [], []
    for spec in signature.input_specs:
        if spec.kind != InputKind.PARAMETER or is_used(ep, spec.arg.name, inputs):
            staying.append(spec)
        else:
            going.append(spec)
    _remove.stock(Narrowed(ep, graph_signature=_with_inputs(signature, going)))
    ep._graph_signature = copy.deepcopy(_with_inputs(signature, staying))
    return ep


OPTIMIZATION = Optimization(
    summary="Take unused parameters out of a signature in one sweep",
    trigger=_MODULE,
    patches=[_remove],
)
