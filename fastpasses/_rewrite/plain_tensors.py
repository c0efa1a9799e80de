"""Take each tensor subclass instance apart once.

Replaces torch's ``get_plain_tensors``, which flattens an inner subclass again for every place that
holds it and makes two Python calls for each plain tensor. ``fastpasses.get_plain_tensors`` walks
depth first in the same order, with the same test for a wrapper subclass, and
``__tensor_flatten__`` only names attributes, so the list is the same. It never steps aside.
"""

from __future__ import annotations

from torch import Tensor

from fastpasses._blocks.plain_tensors import get_plain_tensors
from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch

_get = Patch("torch._subclasses.fake_tensor:get_plain_tensors")


@_get.stand_in
def _get_plain_tensors(subclass: Tensor, *, out: list[object]) -> list[object]:
    return get_plain_tensors(subclass, out=out)


OPTIMIZATION = Optimization(
    summary="Take each tensor subclass instance apart once",
    trigger="torch",
    patches=[_get],
    relies_on=[
        "torch.utils._python_dispatch:is_traceable_wrapper_subclass",
        "torch.utils._python_dispatch:_has_traceable_wrapper_subclass_protocol",
    ],
)
