"""Take unused parameters out of a signature without searching its list for each.

``remove_unused_parameters_pass`` calls ``list.remove`` on a copy of the input specs, which compares
each spec that stays with each later one that goes: after quantization, every bias with every
weight. Here upstream's pass is shown only the specs that go, so that each is the first when it is
removed. The new signature is a deep copy of the rest, as it is upstream. It steps aside for a
subclass of the signature.
"""

from __future__ import annotations

import copy
from typing import Any

from torch.export.graph_signature import ExportGraphSignature, InputKind

from fastpasses._engine.narrowed import Narrowed
from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch

_MODULE = "executorch.exir.passes.remove_unused_parameters_pass"

_remove = Patch(f"{_MODULE}:remove_unused_parameters_pass")


@_remove.gate
def _remove_in_one_sweep(ep: Any) -> Any:
    signature = ep.graph_signature
    if type(signature) is not ExportGraphSignature:
        return _remove.fall_back(ep)
    users = {node.target: node.users for node in ep.graph.find_nodes(op="placeholder")}
    going: list[Any] = []
    staying: list[Any] = []
    for spec in signature.input_specs:
        goes = spec.kind == InputKind.PARAMETER and not users.get(spec.arg.name)
        (going if goes else staying).append(spec)
    _remove.stock(Narrowed(ep, graph_signature=ExportGraphSignature(going, [])))
    ep._graph_signature = copy.deepcopy(ExportGraphSignature(staying, signature.output_specs))
    return ep


OPTIMIZATION = Optimization(
    summary="Take unused parameters out of a signature in one sweep",
    trigger=_MODULE,
    patches=[_remove],
    relies_on=[
        f"{_MODULE}:_is_parameter_used",
        "torch.export.graph_signature:ExportGraphSignature.__post_init__",
    ],
)
