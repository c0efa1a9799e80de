"""The parts of a lowering that work is blamed on: passes, stages and one-time set-up."""

from __future__ import annotations

from pytest_lowerbudget._catalogue.model import Overrides

PACKAGES = ("executorch", "torch", "torchao")

PASS_ENTRIES = ("__call__", "call")
PASSES = (
    Overrides("torch.fx.passes.infra.pass_base:PassBase", PASS_ENTRIES),
    Overrides("executorch.exir.pass_base:ExportedProgramPassBase", PASS_ENTRIES),
)
PASS_MANAGERS = (
    Overrides("torch.fx.passes.infra.pass_manager:PassManager", ("__call__",)),
    Overrides("torch.fx.passes.pass_manager:PassManager", ("__call__",)),
)
"""Their ``passes`` lists are where passes that are plain functions are found."""

_PT2E = "torchao.quantization.pt2e.quantize_pt2e"
_FX = "torch.ao.quantization.quantize_fx"
_PROGRAM = "executorch.exir.program._program"
_BACKEND = "executorch.exir.backend"

EXPORT = "export"
STAGES: dict[str, tuple[object, ...]] = {
    EXPORT: ("torch.export:export",),
    "prepare": (f"{_PT2E}:prepare_pt2e", f"{_PT2E}:prepare_qat_pt2e", f"{_FX}:_prepare_fx"),
    "convert": (f"{_PT2E}:convert_pt2e", f"{_FX}:_convert_fx"),
    "to_edge": (f"{_PROGRAM}:to_edge", f"{_PROGRAM}:_gen_edge_manager_for_partitioners"),
    "to_backend": (f"{_PROGRAM}:EdgeProgramManager.to_backend",),
    "partition": (Overrides(f"{_BACKEND}.partitioner:Partitioner", ("__call__", "partition")),),
    "preprocess": (
        Overrides(
            f"{_BACKEND}.backend_details:BackendDetails", ("preprocess", "preprocess_multimethod")
        ),
    ),
    "emit": (f"{_PROGRAM}:EdgeProgramManager.to_executorch",),
}

SETUP = (
    "executorch.backends.vulkan.patterns.rope:get_rope_graphs",
    "executorch.backends.vulkan.patterns.rope_hf:get_hf_rope_graphs",
    "executorch.backends.xnnpack.partition.graphs.bilinear_2d:_get_bilinear_2d_graphs",
    "executorch.backends.xnnpack.partition.graphs.sdpa:get_graphs",
)
"""Upstream functions that build pattern graphs once per process."""
