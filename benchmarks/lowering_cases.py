"""What the lowering benchmark lowers, and which parts of it are timed."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch
from executorch.backends.arm.quantizer import TOSAQuantizer
from executorch.backends.arm.quantizer import get_symmetric_quantization_config as tosa_config
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from executorch.backends.vulkan.partitioner.vulkan_partitioner import VulkanPartitioner
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import XNNPACKQuantizer
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import (
    get_symmetric_quantization_config as xnnpack_config,
)
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from torch.export import Dim
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from benchmarks import language_model, models

Stage = Callable[[str], AbstractContextManager[object]]

FLOOR = "torch.export"
"""The stage that runs inside a language model's, and that fastpasses can do little about."""

_STATIC_MODELS = ("resnet18", "mobilenet", "deit", "conformer", "qwen")
GROUPS = {
    "static": [
        *(f"{model}-{backend}" for backend in ("xnnpack", "tosa") for model in _STATIC_MODELS),
        *(f"{m}-{b}-int8" for b in ("xnnpack", "tosa") for m in ("resnet18", "conformer")),
    ],
    "dynamic": ["qwen-xnnpack-dynamic", "bert-xnnpack-dynamic"],
    "other": ["qwen-xnnpack-methods", "conformer-vulkan"],
    "language": ["llm-8-float", "llm-8"],
    "long": ["llm-135m"],
}
CASES = [case for cases in GROUPS.values() for case in cases]


def _quantizer(backend: str) -> Any:
    if backend == "xnnpack":
        return XNNPACKQuantizer().set_global(xnnpack_config(is_per_channel=True))
    return TOSAQuantizer(TosaCompileSpec("TOSA-1.0+INT")).set_global(tosa_config())


def _partitioner(backend: str, int8: bool) -> Any:
    if backend == "xnnpack":
        return XnnpackPartitioner()
    if backend == "vulkan":
        return VulkanPartitioner()
    return TOSAPartitioner(TosaCompileSpec("TOSA-1.0+INT" if int8 else "TOSA-1.0+FP"))


def export(case: str) -> Any:
    """Do the part of a case that is not timed, and return what ``lower`` takes."""
    if case in language_model.SHAPES:
        folder = tempfile.TemporaryDirectory()
        return language_model.configure(case, Path(folder.name)), folder
    model, inputs = models.build(case.split("-")[0])
    if case.endswith("-methods"):
        one_token = (inputs[0][:, :1].clone(),)
        return {
            "prefill": torch.export.export(model, inputs),
            "decode": torch.export.export(model, one_token),
        }
    length = ({1: Dim("length", min=2, max=128)},) if case.endswith("-dynamic") else None
    return torch.export.export(model, inputs, dynamic_shapes=length)


def _lower_language_model(config: Any, stage: Stage) -> bytes:
    with stage("export_llama"):
        language_model.export(config, lambda: stage(FLOOR))
    return Path(config.export.output_name).read_bytes()


def lower(case: str, program: Any, stage: Stage) -> bytes:
    """Lower a case's program and return the ``.pte``. Each timed step runs in ``stage(name)``."""
    if case in language_model.SHAPES:
        return _lower_language_model(program[0], stage)
    backend, int8 = case.split("-")[1], case.endswith("-int8")
    if int8:
        inputs, _ = program.example_inputs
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
            partitioner=[_partitioner(backend, int8)],
            compile_config=EdgeCompileConfig(_check_ir_validity=backend == "xnnpack" and not int8),
        )
    with stage("emit"):
        return edge.to_executorch().buffer
