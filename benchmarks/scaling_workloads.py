"""Narrow models of any depth, and their lowering as a list of stages."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import (
    XNNPACKQuantizer,
    get_symmetric_quantization_config,
)
from executorch.exir import to_edge_transform_and_lower
from torch import nn
from torchao.quantization.pt2e import MinMaxObserver
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

Stages = Iterator[tuple[str, Callable[[], Any]]]
"""Named steps. Each must be run before the next is asked for; what lies between is set-up."""

WIDTH = 8


class Block(nn.Module):
    """A transformer block: two-headed attention and an MLP, each with a norm and a residual."""

    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.mlp = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.Linear(WIDTH, WIDTH))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        normed = self.norm1(x)
        q, k, v = (f(normed).view(1, 4, 2, -1).transpose(1, 2) for f in (self.q, self.k, self.v))
        attended = (q @ k.transpose(2, 3) * 0.5).softmax(-1) @ v
        x = x + self.out(attended.transpose(1, 2).reshape(x.shape))
        return x + self.mlp(self.norm2(x))


def layers(size: int) -> tuple[nn.Module, tuple[torch.Tensor]]:
    """``size`` sibling modules: Linear and ReLU in turn."""
    torch.manual_seed(0)
    stack = (nn.ReLU() if i % 2 else nn.Linear(WIDTH, WIDTH) for i in range(size))
    return nn.Sequential(*stack).eval(), (torch.randn(1, WIDTH),)


def convolutions(size: int) -> tuple[nn.Module, tuple[torch.Tensor]]:
    """``size`` times a convolution, a batch norm and a ReLU."""
    torch.manual_seed(0)
    stack = (nn.Sequential(nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2), nn.ReLU()) for _ in range(size))
    named = OrderedDict((f"c{i}", layer) for i, layer in enumerate(stack))
    return nn.Sequential(named).eval(), (torch.randn(1, 2, 4, 4),)


def blocks(size: int) -> tuple[nn.Module, tuple[torch.Tensor]]:
    """``size`` transformer blocks."""
    torch.manual_seed(0)
    return nn.Sequential(*(Block() for _ in range(size))).eval(), (torch.randn(1, 4, WIDTH),)


def _tosa_partitioner() -> Any:
    from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
    from executorch.backends.arm.tosa.partitioner import TOSAPartitioner

    return TOSAPartitioner(TosaCompileSpec("TOSA-1.0+FP"))


def _stages(
    model: nn.Module, inputs: Any, partitioner: Callable[[], Any] | None, int8: bool = False
) -> Stages:
    value: Any = torch.export.export(model, inputs)

    def step(function: Callable[[Any], Any]) -> Callable[[], Any]:
        def run() -> Any:
            nonlocal value
            value = function(value)
            return value

        return run

    if int8:
        config = get_symmetric_quantization_config(is_per_channel=True)
        quantizer = XNNPACKQuantizer().set_global(_with_min_max(config))
        yield "module", step(lambda program: program.module())
        yield "prepare", step(lambda module: prepare_pt2e(module, quantizer))
        value(*inputs)
        yield "convert", step(convert_pt2e)
        value = torch.export.export(value, inputs)
    partitioners = [partitioner()] if partitioner else None
    yield "lower", step(lambda ep: to_edge_transform_and_lower(ep, partitioner=partitioners))
    yield "emit", step(lambda edge: edge.to_executorch().buffer)


def _with_min_max(config: Any) -> Any:
    """Swap the histogram observers out: their range search is slow enough to hide all else."""
    observer = MinMaxObserver.with_args(eps=2**-12)
    spec = replace(config.input_activation, observer_or_fake_quant_ctr=observer)
    return replace(config, input_activation=spec, output_activation=spec)


WORKLOADS: dict[str, Callable[[int], Stages]] = {
    "layers-int8": lambda size: _stages(*layers(size), XnnpackPartitioner, int8=True),
    "layers-portable": lambda size: _stages(*layers(size), None),
    "blocks-xnnpack": lambda size: _stages(*blocks(size), XnnpackPartitioner),
    "blocks-int8": lambda size: _stages(*blocks(size), XnnpackPartitioner, int8=True),
    "blocks-portable": lambda size: _stages(*blocks(size), None),
    "blocks-tosa": lambda size: _stages(*blocks(size), _tosa_partitioner),
    "conv-xnnpack": lambda size: _stages(*convolutions(size), XnnpackPartitioner),
    "conv-int8": lambda size: _stages(*convolutions(size), XnnpackPartitioner, int8=True),
    "conv-tosa": lambda size: _stages(*convolutions(size), _tosa_partitioner),
}
