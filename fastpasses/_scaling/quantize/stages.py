"""The loops in which quantization's prepare and convert insert observers and buffers."""

from __future__ import annotations

from fastpasses._engine.patch import Wrapper
from fastpasses._engine.scope import Scope

STAGE = Scope()

TRIGGER = "torchao.quantization.pt2e.quantize_pt2e"


def _stage(target: str) -> Wrapper:
    wrapper = Wrapper(target)

    @wrapper.gate
    def in_a_stage(*args: object, **kwargs: object) -> object:
        with STAGE.holding({}):
            return wrapper.stock(*args, **kwargs)

    return wrapper


PATCHES = [
    _stage("torchao.quantization.pt2e.prepare:prepare"),
    _stage("torchao.quantization.pt2e.convert:_convert_to_reference_decomposed_fx"),
    _stage("torch.ao.quantization.fx.prepare:insert_observers_for_model"),
]
