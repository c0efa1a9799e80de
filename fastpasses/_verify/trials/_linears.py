"""Stacks of linear layers, on their way through quantization."""

from __future__ import annotations

import torch
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import (
    get_symmetric_quantization_config,
)
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer_utils import OP_TO_ANNOTATOR
from torch.fx import GraphModule
from torchao.quantization.pt2e.quantize_pt2e import prepare_pt2e
from torchao.quantization.pt2e.quantizer import Quantizer


class LinearQuantizer(Quantizer):
    """XNNPACK's, less the seconds that it spends on patterns of other operators."""

    def annotate(self, model: GraphModule) -> GraphModule:
        config = get_symmetric_quantization_config(is_per_channel=True, is_qat=True)
        OP_TO_ANNOTATOR["linear"](model, config, None)
        return model

    def validate(self, model: GraphModule) -> None:
        pass


def captured(layers: int) -> GraphModule:
    model = torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(layers)))
    return torch.export.export(model, (torch.ones(1, 4),)).module()


def prepared(model: GraphModule) -> GraphModule:
    """Return the model with its observers, calibrated."""
    model = prepare_pt2e(model, LinearQuantizer())
    model(torch.ones(1, 4))
    return model
