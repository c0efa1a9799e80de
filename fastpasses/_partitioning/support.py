"""Asking a partitioner which nodes it supports."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner


def inherits(instance: object, base: type, *names: str) -> bool:
    """Whether each method of ``instance`` is still the one that ``base`` has."""
    return all(
        name not in vars(instance) and getattr(type(instance), name, 0) is getattr(base, name, 0)
        for name in names
    )


def support_test(partitioner: Any) -> Callable[[Any], Any]:
    """Return ``partitioner._is_node_supported``, less its walk over all submodules per node."""
    if not inherits(partitioner, CapabilityBasedPartitioner, "_is_node_supported"):
        return partitioner._is_node_supported
    submodules = dict(partitioner.graph_module.named_modules())
    return lambda node: partitioner.operator_support.is_node_supported(submodules.copy(), node)
