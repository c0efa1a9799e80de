"""Cheaper ExecuTorch lowering with the same result.

``enabled()`` applies the optimizations to the installed libraries. The other names are building
blocks for a backend's own passes. Importing this package imports no torch.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastpasses._switch import Status, disable, enable, enabled, status

if TYPE_CHECKING:
    from fastpasses._device import unique_device
    from fastpasses._param_index import ParamIndex
    from fastpasses._plain_tensors import get_plain_tensors
    from fastpasses._targeted_pass import TargetedPass
    from fastpasses._verify import verify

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
    "ParamIndex": "_param_index",
    "TargetedPass": "_targeted_pass",
    "get_plain_tensors": "_plain_tensors",
    "unique_device": "_device",
    "verify": "_verify",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
