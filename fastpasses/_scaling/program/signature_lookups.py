"""Build each mapping of a graph signature once, until its specs change.

Replaces the properties of ``ExportGraphSignature`` (``inputs_to_parameters`` and its kin), which
``is_param_node`` rebuilds up to three times for each node. Upstream's own getter still computes
each value, and is shown nothing but the one list of specs. An immutable value is handed out again
while no spec has been written to and the list holds the same specs (see ``spec_views``).

It steps aside for a getter that reads more than that list, for a subclass of the signature, of a
spec or of an argument, and for specs that are not in a plain list.
"""

from __future__ import annotations

from types import MappingProxyType, SimpleNamespace

from torch.export import ExportGraphSignature

from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Wrapper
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


def _remembered(name: str, side: str) -> Wrapper:
    wrapper = Wrapper(f"torch.export.graph_signature:ExportGraphSignature.{name}")

    @wrapper.gate
    def getter(self: ExportGraphSignature) -> object:
        known = spec_views.views(self, side)
        key = name
        if known is None:
            return wrapper.fall_back(self)
        if key in known:
            return known[key]
        try:
            value = wrapper.stock(SimpleNamespace(**{side: getattr(self, side)}))
        except AttributeError:
            return wrapper.fall_back(self)
        if type(value) in (tuple, MappingProxyType):
            known[key] = value
        return value

    return wrapper


OPTIMIZATION = Optimization(
    summary="Build each mapping of a graph signature once, until its specs change",
    trigger="torch",
    patches=[
        *(_remembered(name, "input_specs") for name in _OF_INPUTS),
        *(_remembered(name, "output_specs") for name in _OF_OUTPUTS),
    ],
    bypasses=spec_views.BYPASSES,
    memories=[spec_views.WATCH],
)
