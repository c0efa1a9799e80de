"""Stacks of linear layers, on their way through quantization."""

import torch
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import (
    get_symmetric_quantization_config,
)
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer_utils import OP_TO_ANNOTATOR
from torchao.quantization.pt2e.quantize_pt2e import prepare_pt2e
from torchao.quantization.pt2e.quantizer import Quantizer

from pytest_lowerbudget import workloads


class LinearQuantizer(Quantizer):
    """XNNPACK's, less the seconds that it spends on patterns of other operators."""

    def annotate(self, model):
        config = get_symmetric_quantization_config(is_per_channel=True, is_qat=True)
        OP_TO_ANNOTATOR["linear"](model, config, None)
        return model

    def validate(self, model):
        pass


def captured(layers):
    return workloads.parameters(layers).module()


def prepared(model):
    """Return the model with its observers, calibrated."""
    model = prepare_pt2e(model, LinearQuantizer())
    model(torch.ones(1, 4))
    return model
