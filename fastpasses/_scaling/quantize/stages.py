"""The loops in which quantization's prepare and convert insert observers and buffers.

They never move the model and never delete one of its attributes.
"""

from __future__ import annotations

from fastpasses._engine.scope import Scope

STAGE = Scope()

TRIGGER = "torchao.quantization.pt2e.quantize_pt2e"
PATCHES = [
    STAGE.over("torchao.quantization.pt2e.prepare:prepare"),
    STAGE.over("torchao.quantization.pt2e.convert:_convert_to_reference_decomposed_fx"),
    STAGE.over("torch.ao.quantization.fx.prepare:insert_observers_for_model"),
]
RELIES_ON = [
    "torch.ao.quantization.fx.prepare:_insert_obs_or_fq",
    "torchao.quantization.pt2e.convert:convert",
]
