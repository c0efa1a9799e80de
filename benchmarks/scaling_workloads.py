"""The lowerings that ``benchmarks.scaling`` times, each as a list of stages."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import (
    XNNPACKQuantizer,
    get_symmetric_quantization_config,
)
from executorch.exir import to_edge_transform_and_lower
from torchao.quantization.pt2e import MinMaxObserver
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from pytest_lowerbudget import workloads

Timer = Callable[[str, Callable[[], Any]], Any]
"""Runs a named stage and returns its result. What happens between stages is set-up."""


def _min_max_quantizer() -> Any:
    """The default histogram observers have a range search slow enough to hide all else."""
    config = get_symmetric_quantization_config(is_per_channel=True)
    observer = MinMaxObserver.with_args(eps=2**-12)
    spec = replace(config.input_activation, observer_or_fake_quant_ctr=observer)
    return XNNPACKQuantizer().set_global(
        replace(config, input_activation=spec, output_activation=spec)
    )


@dataclass(frozen=True)
class Case:
    title: str
    unit: str
    model: Callable[[int], Any]
    sizes: tuple[int, ...]
    stock_sizes: tuple[int, ...]
    delegates: bool = True
    int8: bool = False

    def lower(self, size: int, timed: Timer) -> bytes:
        program = self.model(size)
        if self.int8:
            inputs, quantizer = program.example_inputs[0], _min_max_quantizer()
            observed = timed("prepare", lambda: prepare_pt2e(program.module(), quantizer))
            observed(*inputs)
            program = torch.export.export(timed("convert", lambda: convert_pt2e(observed)), inputs)
        backends = [XnnpackPartitioner()] if self.delegates else None
        edge = timed("lower", lambda: to_edge_transform_and_lower(program, partitioner=backends))
        return timed("emit", lambda: edge.to_executorch().buffer)


_LAYERS = (200, 600, 2000)
CASES = {
    "int8": Case(
        "Linear, XNNPACK int8", "layers", workloads.parameters, _LAYERS, (60, 200), int8=True
    ),
    "portable": Case(
        "Linear, no delegate", "layers", workloads.parameters, _LAYERS, (200, 600), False
    ),
    "transformer": Case(
        "Transformer, XNNPACK", "blocks", workloads.transformer, (8, 24, 80), (8, 24)
    ),
}
