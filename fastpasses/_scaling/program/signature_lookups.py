"""Build each mapping of a graph signature once, until its specs change.

Replaces the properties of ``ExportGraphSignature`` (``inputs_to_parameters`` and its kin), which
``is_param_node`` rebuilds up to three times for each node. Upstream's own getter still computes
each value, which is immutable, and it is handed out again only while no spec has been written to
and the list holds the same specs (see ``spec_views``). It steps aside for a subclass of the
signature, of a spec or of an argument, and for specs that are not in a plain list.
"""

from __future__ import annotations

from typing import Any

from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch
from fastpasses._scaling import spec_views

_OF_INPUTS = (
    "parameters",
    "buffers",
    "non_persistent_buffers",
    "lifted_tensor_constants",
    "lifted_custom_objs",
    "user_inputs",
    "inputs_to_parameters",
    "inputs_to_buffers",
    "inputs_to_lifted_tensor_constants",
    "inputs_to_lifted_custom_objs",
    "input_tokens",
)
_OF_OUTPUTS = (
    "user_outputs",
    "buffers_to_mutate",
    "parameters_to_mutate",
    "user_inputs_to_mutate",
    "output_tokens",
)


def _remembered(name: str, side: str) -> Patch:
    patch = Patch(f"torch.export.graph_signature:ExportGraphSignature.{name}")

    @patch.gate
    def getter(self: Any) -> Any:
        known, key = spec_views.views(self, side), name
        if known is None:
            return patch.fall_back(self)
        if key not in known:
            known[key] = patch.stock(self)
        return known[key]

    return patch


OPTIMIZATION = Optimization(
    summary="Build each mapping of a graph signature once, until its specs change",
    trigger="torch",
    patches=[
        *(_remembered(name, "input_specs") for name in _OF_INPUTS),
        *(_remembered(name, "output_specs") for name in _OF_OUTPUTS),
    ],
    relies_on=[*spec_views.RELIES_ON, "torch.export.graph_signature:_immutable_dict"],
    memories=[spec_views.WATCH],
)
