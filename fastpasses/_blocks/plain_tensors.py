"""Taking tensor subclasses apart into the plain tensors inside them."""

from __future__ import annotations

from torch import Tensor


def get_plain_tensors(tensor: object, *, out: list[object] | None = None) -> list[object]:
    """Append the plain tensors inside ``tensor`` to ``out``, in torch's order, and return ``out``.

    Whatever is not a traceable wrapper subclass is appended as it is. Each instance has
    ``__tensor_flatten__`` called once, even one that is held in several places.
    """
    if out is None:
        out = []
    # This test is written out here and below, to save a call for each tensor at run time.
    if (
        type(tensor) is Tensor
        or not isinstance(tensor, Tensor)
        or not hasattr(tensor, "__tensor_flatten__")
        or not hasattr(tensor, "__tensor_unflatten__")
    ):
        out.append(tensor)
        return out
    # The instance is kept beside its inner values so that its id can't be reused.
    opened: dict[int, tuple[object, list[object]]] = {}
    pending = []
    for name in tensor.__tensor_flatten__()[0]:
        inner = getattr(tensor, name)
        if type(inner) is Tensor:
            out.append(inner)
            continue
        pending.append(inner)
        while pending:
            value = pending.pop()
            if (
                type(value) is Tensor
                or not isinstance(value, Tensor)
                or not hasattr(value, "__tensor_flatten__")
                or not hasattr(value, "__tensor_unflatten__")
            ):
                out.append(value)
            elif id(value) in opened:
                pending += opened[id(value)][1]
            else:
                last_first = []
                for key in reversed(value.__tensor_flatten__()[0]):
                    last_first.append(getattr(value, key))
                opened[id(value)] = value, last_first
                pending += last_first
    return out
