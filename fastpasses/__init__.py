"""Cheaper ExecuTorch lowering with the same result.

``enabled()`` applies the optimizations to the installed libraries. The other names are building
blocks for a backend's own passes. Importing this package imports no torch.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastpasses._engine.status import Status
from fastpasses._engine.switch import disable, enable, enabled, status

if TYPE_CHECKING:
    from fastpasses._blocks.device import unique_device
    from fastpasses._blocks.param_index import ParamIndex
    from fastpasses._blocks.plain_tensors import get_plain_tensors
    from fastpasses._blocks.targeted_pass import TargetedPass
    from fastpasses._verify.verify import verify

__all__ = [
    "ParamIndex",
    "Status",
    "TargetedPass",
    "disable",
    "enable",
    "enabled",
    "get_plain_tensors",
    "status",
    "unique_device",
    "verify",
]

# Public names whose modules may import torch, and so load on first use.
_LAZY = {
    "ParamIndex": "_blocks.param_index",
    "TargetedPass": "_blocks.targeted_pass",
    "get_plain_tensors": "_blocks.plain_tensors",
    "unique_device": "_blocks.device",
    "verify": "_verify.verify",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
