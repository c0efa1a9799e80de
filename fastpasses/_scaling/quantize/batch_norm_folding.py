"""Fold batch norms in ``prepare_pt2e`` without checking the whole graph after each.

torchao eliminates dead code after each fold, which lints the graph and asks every node about side
effects. Here it is linted after the first fold and at the end, and the same nodes are erased from a
worklist. It steps aside where ``dead_code`` does.
"""

from __future__ import annotations

from fastpasses._engine.optimization import Optimization
from fastpasses._scaling import dead_code

_MODULE = "torchao.quantization.pt2e.utils"

OPTIMIZATION = Optimization(
    summary="Fold batch norms without checking the whole graph after each",
    trigger="torchao.quantization.pt2e.quantize_pt2e",
    patches=[
        dead_code.rewrite_loop(f"{_MODULE}:_fuse_conv_bn_"),
        dead_code.rewrite_loop(f"{_MODULE}:_fuse_linear_bn_"),
    ],
    aids=[dead_code.PATCH],
    memories=[dead_code.REWRITE_LOOP],
    bypasses=dead_code.BYPASSES,
)
