"""What the lowering benchmark lowers, and which parts of it are timed."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from executorch.backends.arm.quantizer import TOSAQuantizer
from executorch.backends.arm.quantizer import get_symmetric_quantization_config as tosa_config
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import XNNPACKQuantizer
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import (
    get_symmetric_quantization_config as xnnpack_config,
)
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from torch.export import ExportedProgram
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from benchmarks import models

Stage = Callable[[str], AbstractContextManager[object]]

CASES = [f"{model}-{backend}" for backend in ("xnnpack", "tosa") for model in models.MODELS] + [
    f"{model}-{backend}-int8"
    for backend in ("xnnpack", "tosa")
    for model in ("resnet18", "conformer")
]


def _quantizer(backend: str) -> Any:
    if backend == "xnnpack":
        return XNNPACKQuantizer().set_global(xnnpack_config(is_per_channel=True))
    return TOSAQuantizer(TosaCompileSpec("TOSA-1.0+INT")).set_global(tosa_config())


def _partitioner(backend: str, int8: bool) -> Any:
    if backend == "xnnpack":
        return XnnpackPartitioner()
    return TOSAPartitioner(TosaCompileSpec("TOSA-1.0+INT" if int8 else "TOSA-1.0+FP"))


def export(case: str) -> ExportedProgram:
    """Build a case's model and export it."""
    return torch.export.export(*models.build(case.split("-")[0]))


def lower(case: str, program: ExportedProgram, stage: Stage) -> bytes:
    """Lower a case's program and return the ``.pte``. Each timed step runs in ``stage(name)``."""
    _, backend, *int8 = case.split("-")
    inputs, _ = program.example_inputs
    if int8:
        module = program.module(check_guards=False)
        with stage("prepare"):
            module = prepare_pt2e(module, _quantizer(backend))
        with torch.no_grad():
            module(*inputs)
        with stage("convert"):
            module = convert_pt2e(module)
        program = torch.export.export(module, inputs)
    with stage("lower"):
        edge = to_edge_transform_and_lower(
            program,
            partitioner=[_partitioner(backend, bool(int8))],
            compile_config=EdgeCompileConfig(_check_ir_validity=backend == "xnnpack" and not int8),
        )
    with stage("emit"):
        return edge.to_executorch().buffer
