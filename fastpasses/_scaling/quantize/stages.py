"""The loops in which quantization's prepare and convert insert observers and buffers."""

from __future__ import annotations

from fastpasses._engine.patch import Wrapper
from fastpasses._engine.scope import Scope

STAGE = Scope()

TRIGGER = "torchao.quantization.pt2e.quantize_pt2e"


PATCHES = [
    STAGE.over("torchao.quantization.pt2e.prepare:prepare", kind=Wrapper),
    STAGE.over(
        "torchao.quantization.pt2e.convert:_convert_to_reference_decomposed_fx", kind=Wrapper
    ),
    STAGE.over("torch.ao.quantization.fx.prepare:insert_observers_for_model", kind=Wrapper),
]
