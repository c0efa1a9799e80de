"""The kinds of call target and of literal argument that the optimizations know."""

from __future__ import annotations

import torch
from executorch.exir.dialects.backend._ops import BackendOpOverload
from executorch.exir.dialects.edge._ops import EdgeOpOverload
from torch._ops import OpOverload

EDGE_OPERATORS = frozenset({EdgeOpOverload, BackendOpOverload})
"""Wrappers that pass a call on to the overload in their ``_op``. Subclasses may not."""

OPERATORS = EDGE_OPERATORS | {OpOverload}

LITERALS = frozenset(
    {int, float, bool, str, type(None)}
    | {torch.dtype, torch.device, torch.layout, torch.memory_format}
)
"""Immutable, hashable leaves that FX stores as they are and prints as valid Python."""
