"""The lowerings that go by a name. Each imports its backend only when asked for."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pytest_lowerbudget._errors import MeasurementError, suggestion

Lower = Callable[[Any], bytes]


def _quantized(program: Any, quantizer: Any) -> Any:
    import torch
    from torchao.quantization.pt2e import quantize_pt2e

    if isinstance(program, dict):
        return {method: _quantized(own, quantizer) for method, own in program.items()}
    inputs, keywords = program.example_inputs
    prepared = quantize_pt2e.prepare_pt2e(program.module(check_guards=False), quantizer)
    prepared(*inputs, **keywords)
    return torch.export.export(quantize_pt2e.convert_pt2e(prepared), inputs, keywords)


def _lower(partitioner: Any, quantizer: Any, program: Any) -> bytes:
    from executorch import exir

    if quantizer is not None:
        program = _quantized(program, quantizer)
    partitioners = None if partitioner is None else [partitioner]
    return (
        exir.to_edge_transform_and_lower(program, partitioner=partitioners).to_executorch().buffer
    )


def _with_min_max(config: Any) -> Any:
    """The default observers search a histogram for 0.4 s each, whatever the graph's size."""
    from torchao.quantization.pt2e import MinMaxObserver

    observer = MinMaxObserver.with_args(eps=2**-12)
    spec = replace(config.input_activation, observer_or_fake_quant_ctr=observer)
    return replace(config, input_activation=spec, output_activation=spec)


def _xnnpack(int8: bool) -> Lower:
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer

    quantizer = None
    if int8:
        config = xnnpack_quantizer.get_symmetric_quantization_config(is_per_channel=True)
        quantizer = xnnpack_quantizer.XNNPACKQuantizer().set_global(_with_min_max(config))
    return functools.partial(_lower, XnnpackPartitioner(), quantizer)


def _tosa(int8: bool) -> Lower:
    from executorch.backends.arm.quantizer import TOSAQuantizer, get_symmetric_quantization_config
    from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
    from executorch.backends.arm.tosa.partitioner import TOSAPartitioner

    spec = TosaCompileSpec("TOSA-1.0+INT" if int8 else "TOSA-1.0+FP")
    quantizer = None
    if int8:
        quantizer = TOSAQuantizer(spec)
        quantizer.set_global(_with_min_max(get_symmetric_quantization_config()))
    return functools.partial(_lower, TOSAPartitioner(spec), quantizer)


def _vulkan() -> Lower:
    from executorch.backends.vulkan.partitioner.vulkan_partitioner import VulkanPartitioner

    return functools.partial(_lower, VulkanPartitioner(), None)


BACKENDS: dict[str, Callable[[], Lower]] = {
    "portable": lambda: functools.partial(_lower, None, None),
    "xnnpack": lambda: _xnnpack(int8=False),
    "xnnpack-int8": lambda: _xnnpack(int8=True),
    "tosa": lambda: _tosa(int8=False),
    "tosa-int8": lambda: _tosa(int8=True),
    "vulkan": _vulkan,
}


def named(backend: str) -> Callable[[], Lower]:
    if backend not in BACKENDS:
        hint = suggestion(str(backend), BACKENDS) or f" There are {', '.join(BACKENDS)}."
        raise MeasurementError(f"there is no backend named {backend!r}.{hint}")
    return BACKENDS[backend]
