"""Facts about tensors, read without running any tensor operation."""

from __future__ import annotations

import sys
from typing import Any

_WITHOUT_DATA = ("FakeTensor", "FunctionalTensor")


def _unobserved() -> Any:
    return sys.modules["torch"]._C.DisableTorchFunction()


def is_really_copied(tensor: Any, memo: Any = (), *rest: object) -> bool:
    if id(tensor) in memo or any(base.__name__ in _WITHOUT_DATA for base in type(tensor).__mro__):
        return False
    with _unobserved():
        return not tensor.is_meta


def size_in_bytes(tensor: Any, *rest: object) -> int:
    with _unobserved():
        return tensor.numel() * tensor.element_size()


def outline(value: Any) -> object:
    """Return a tensor's type and its static sizes. Asking a symbol for more would add a guard."""
    if not any(base.__name__ == "TensorBase" for base in type(value).__mro__):
        return None
    with _unobserved():
        return str(value.dtype), [size if type(size) is int else None for size in value.shape]
