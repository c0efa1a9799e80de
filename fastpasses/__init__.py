"""Cheaper ExecuTorch lowering with the same result.

``enabled()`` applies the optimizations to the installed libraries. The other names are building
blocks for a backend's own passes. Importing this package imports no torch.
"""

from __future__ import annotations

from importlib import import_module
from typing import Any

from fastpasses._switch import Status, disable, enable, enabled, status

__all__ = [
    "Status",
    "disable",
    "enable",
    "enabled",
    "status",
]

# Public names whose modules import torch, and so load on first use.
_LAZY: dict[str, str] = {}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
