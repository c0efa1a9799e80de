"""Tell constants from activations in Arm's permute pass without ``is_param_node``.

Replaces ``RemovePermutesAroundElementwiseTosaOps._is_constant``, which on ExecuTorch 1.4 calls
``is_param_node`` for every node that it visits. The answer comes from one set of names instead,
made from the same three mappings of the pass's current program, and made again whenever its specs
change (see ``spec_views``). It is not needed where upstream has a set of its own.
"""

from __future__ import annotations

import sys

from executorch.exir.pass_base import ExportPass
from torch.export import ExportGraphSignature
from torch.fx import Node

from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch
from fastpasses._scaling import spec_views

_MODULE = "executorch.backends.arm._passes.remove_permutes_around_elementwise_tosa_ops"
_PASS = "RemovePermutesAroundElementwiseTosaOps"

_is_constant = Patch(f"{_MODULE}:{_PASS}._is_constant")


def _constant_names(signature: ExportGraphSignature) -> set[str]:
    return {
        *signature.inputs_to_parameters,
        *signature.inputs_to_buffers,
        *signature.inputs_to_lifted_tensor_constants,
    }


@_is_constant.stand_in
def _is_constant_by_name(self: ExportPass, node: Node) -> bool:
    if super(getattr(sys.modules[_MODULE], _PASS), self)._is_constant(node):
        return True
    signature = self.exported_program.graph_signature
    constants = spec_views.view(signature, "input_specs", _constant_names)
    return node.op == "get_attr" or node.name in constants


OPTIMIZATION = Optimization(
    summary="Tell constants apart in Arm's permute pass with one set of names",
    trigger=_MODULE,
    patches=[_is_constant],
    relies_on=[
        *spec_views.CONSTANT_MAPPINGS,
        "executorch.backends.arm._passes.arm_pass_utils:is_param_node",
        "executorch.backends.arm._passes.arm_pass_utils:is_get_attr_node",
        "torch._export.utils:is_param",
        "torch._export.utils:is_buffer",
        "torch._export.utils:is_lifted_tensor_constant",
    ],
    bypasses=spec_views.BYPASSES,
    needed=lambda: hasattr(sys.modules[_MODULE], "is_param_node"),
    memories=[spec_views.WATCH],
)
