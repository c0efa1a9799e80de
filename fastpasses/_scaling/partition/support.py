"""Asking a partitioner which nodes it supports."""

from __future__ import annotations

from collections.abc import Callable

from torch.fx import Node
from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner

from fastpasses._engine.inheritance import inherits


def support_test(partitioner: CapabilityBasedPartitioner) -> Callable[[Node], bool]:
    """Return ``partitioner._is_node_supported``, less its walk over all submodules per node."""
    if not inherits(partitioner, CapabilityBasedPartitioner, "_is_node_supported"):
        return partitioner._is_node_supported
    submodules = dict(partitioner.graph_module.named_modules())
    return lambda node: partitioner.operator_support.is_node_supported(submodules.copy(), node)
