"""Trials of whole lowerings, with every optimization on."""

from __future__ import annotations

import torch
from executorch.exir import (
    EdgeCompileConfig,
    ExecutorchBackendConfig,
    ExecutorchProgramManager,
    to_edge_transform_and_lower,
)
from executorch.exir.backend.partitioner import Partitioner
from executorch.exir.pass_manager import PassType
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.fx import GraphModule, symbolic_trace
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.quantization.pt2e.quantizer import Quantizer

from fastpasses._verify.trials import trial
from fastpasses._verify.trials._models import PROGRAMS, Module, conv_net, random_program, thrice


def partitioners(backend: str) -> list[Partitioner]:
    """Return new partitioners for "portable", "xnnpack", "vulkan", "tosa" or "tosa-int"."""
    if backend == "portable":
        return []
    if backend == "xnnpack":
        from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

        return [XnnpackPartitioner()]
    if backend == "vulkan":
        from executorch.backends.vulkan.partitioner.vulkan_partitioner import VulkanPartitioner

        return [VulkanPartitioner()]
    from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
    from executorch.backends.arm.tosa.partitioner import TOSAPartitioner

    spec = {"tosa": "TOSA-1.0+FP", "tosa-int": "TOSA-1.0+INT"}[backend]
    return [TOSAPartitioner(TosaCompileSpec(spec))]


def lower(
    programs: ExportedProgram | dict[str, ExportedProgram],
    backend: str = "portable",
    *,
    passes: list[PassType] | None = None,
    etrecord: bool = True,
    check: bool = True,
    traces: bool = False,
) -> ExecutorchProgramManager:
    """Lower an exported program, or a dict of them, all the way."""
    edge = to_edge_transform_and_lower(
        programs,
        transform_passes=passes,
        partitioner=partitioners(backend),
        compile_config=EdgeCompileConfig(_check_ir_validity=check),
        generate_etrecord=etrecord,
    )
    return edge.to_executorch(ExecutorchBackendConfig(emit_stacktrace=traces))


def _quantizer(backend: str) -> Quantizer:
    if backend == "xnnpack":
        from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as module

        quantizer = module.XNNPACKQuantizer()
    else:
        from executorch.backends.arm import quantizer as module
        from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec

        quantizer = module.TOSAQuantizer(TosaCompileSpec("TOSA-1.0+INT"))
    return quantizer.set_global(module.get_symmetric_quantization_config())


def _quantize(model: nn.Module, inputs: tuple[Tensor], backend: str) -> GraphModule:
    module = torch.export.export(model, inputs).module(check_guards=False)
    module = prepare_pt2e(module, _quantizer(backend))
    module(torch.randn_like(inputs[0]))  # Drawn after prepare, which draws too.
    return convert_pt2e(module)


def quantized(backend: str) -> object:
    model, inputs = conv_net()
    module = _quantize(model, inputs, backend)
    return module, lower(torch.export.export(module, inputs), backend, check=False)


@trial()
def portable() -> object:
    names = "dynamic_shapes", "cond", "mutated_buffers", "views_and_aliasing", "equal_scalars"
    return [lower(PROGRAMS[name]()) for name in names]


@trial()
def a_traced_submodule() -> object:
    """Its stack traces name generated code."""
    inner = symbolic_trace(nn.Sequential(nn.ReLU()))
    inner.recompile()
    return lower(thrice(lambda m, x: m.inner(x), inner=inner), traces=True)


@trial()
def a_quantized_submodule() -> object:
    """Its stack traces name code that was generated after all of quantization's."""
    inputs = (torch.randn(1, 4),)
    # ExecuTorch can emit the trace of an operator only if no delegate comes before it.
    inner = Module(lambda m, x: m.linear(x.cumsum(1)), linear=nn.Linear(4, 4))
    model = Module(lambda m, x: m.inner(x))
    model.inner = _quantize(inner, inputs, "xnnpack")
    program = lower(torch.export.export(model, inputs), "xnnpack", check=False, traces=True)
    assert b"<eval_with_key>." in program.buffer
    return program


@trial()
def xnnpack() -> object:
    return quantized("xnnpack"), lower(random_program("xnnpack", steps=16), "xnnpack")


@trial()
def tosa() -> object:
    return lower(PROGRAMS["convolutions"](), "tosa")
