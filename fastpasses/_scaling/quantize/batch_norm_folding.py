"""Fold batch norms in ``prepare_pt2e`` without checking the whole graph after each.

torchao eliminates dead code after each fold, which lints the graph and asks every node about side
effects. A fold only rewires one node's users to its input and may add a bias, so the graph stays
valid: it is linted once, and the same nodes are erased from a worklist. It steps aside where
``dead_code`` does.
"""

from __future__ import annotations

from fastpasses._engine.optimization import Optimization
from fastpasses._scaling import dead_code

_MODULE = "torchao.quantization.pt2e.utils"

OPTIMIZATION = Optimization(
    summary="Fold batch norms without checking the whole graph after each",
    trigger="torchao.quantization.pt2e.quantize_pt2e",
    patches=[
        dead_code.REWRITE_LOOP.over(f"{_MODULE}:_fuse_conv_bn_"),
        dead_code.REWRITE_LOOP.over(f"{_MODULE}:_fuse_linear_bn_"),
    ],
    aids=[dead_code.PATCH],
    memories=[dead_code.REWRITE_LOOP],
    relies_on=[
        *dead_code.RELIES_ON,
        f"{_MODULE}:fold_bn_weights_into_conv_node",
        f"{_MODULE}:fold_bn_weights_into_linear_node",
    ],
)
