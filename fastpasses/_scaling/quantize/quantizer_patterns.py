"""Don't export conv and batch norm patterns for a model that has no batch norm left.

XNNPACK's quantizer exports twelve pattern graphs in every ``prepare_pt2e``, all with a batch norm,
although post-training quantization has folded the model's own by then. With none in the graph
nothing can match, so ``_do_annotate_conv_bn`` now only tidies the graph as it did, makes the same
draws from torch's global generator, and takes the serial numbers of the patterns' code.

Steps aside when any node's operator has ``batch_norm`` in its name.
"""

from __future__ import annotations

import torch
from torch.fx import GraphModule, Node

from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch
from fastpasses._rewrite import serials

_UTILS = "executorch.backends.xnnpack.quantizer.xnnpack_quantizer_utils"
_annotate = Patch(f"{_UTILS}:_do_annotate_conv_bn")

# The example inputs of the 1-d and the 2-d patterns: input, weight and five vectors.
_DRAWS = [(1, 1, 3), (1, 1, 1), *[(1,)] * 5, (1, 1, 3, 3), (1, 1, 1, 1), *[(1,)] * 5]
_RECOMPILES_PER_PATTERN = 18


@_annotate.stand_in
def _annotate_if_any(
    gm: GraphModule,
    quantization_config: object,
    filter_fn: object,
    has_relu: bool,
    *args: object,
    **kwargs: object,
) -> list[list[Node]]:
    if any("batch_norm" in getattr(node.target, "__name__", "") for node in gm.graph.nodes):
        return _annotate.fall_back(gm, quantization_config, filter_fn, has_relu, *args, **kwargs)
    for shape in _DRAWS:
        torch.randn(shape)
    gm.graph.eliminate_dead_code()
    gm.recompile()
    patterns = 2 * (2 if has_relu else 1) * (2 if torch.cuda.is_available() else 1)
    serials.take(patterns * _RECOMPILES_PER_PATTERN)
    return []


OPTIMIZATION = Optimization(
    summary="build the XNNPACK quantizer's batch norm patterns only for models that have one",
    trigger=_UTILS,
    patches=[_annotate],
    relies_on=[
        *serials.RELIES_ON,
        "torchao.quantization.pt2e.utils:_get_aten_graph_module_for_pattern",
    ],
    bypasses=["torch.fx.passes.utils.matcher_utils:SubgraphMatcher"],
)
