"""Watching a call on fake tensors for anything that it does beside returning a result.

A recalled call does nothing else, so only a call that was seen to do nothing else is remembered.
No tag or schema is asked: ``aten.where.default`` makes a new symbol, and has no tag that says so.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import _C
from torch.fx.experimental.symbolic_shapes import ShapeEnv

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def _random_state() -> bytes:
    """Return the state of the generator that a kernel draws from if it runs on real tensors."""
    with _C._DisableTorchDispatch(), _C.DisableTorchFunction():
        return torch.default_generator.get_state().numpy().tobytes()


def _knowledge(env: ShapeEnv | None) -> tuple[int, ...]:
    """Count a ``ShapeEnv``'s symbols and what it has learned about them. It forgets nothing."""
    if env is None:
        return ()
    return (
        len(env.var_to_range),
        len(env.guards),
        len(env.replacements),
        len(env.divisible),
        env.num_deferred_runtime_asserts,
    )


def _holds_a_symbol(tensor: torch.Tensor) -> bool:
    """A fake tensor keeps the symbol of its ``item()`` or ``nonzero()``, and gives it out again.

    Such a call makes no symbol this time, but would for any other tensor of that shape.
    """
    return any(isinstance(kept, _SYMBOLIC) for kept in vars(tensor).values())


class Effects:
    """Made just before a call, and asked just after it."""

    def __init__(self, shape_env: ShapeEnv | None, inputs: Sequence[torch.Tensor]) -> None:
        self._env, self._inputs = shape_env, inputs
        self._knowledge = _knowledge(shape_env)
        self._versions = self._versions_now()
        self._random_state = _random_state()

    def _versions_now(self) -> list[int]:
        return [tensor._version for tensor in self._inputs if not tensor.is_inference()]

    def are_none(self) -> bool:
        """Whether it left no symbol, guard, write to an input or random draw behind."""
        return (
            self._knowledge == _knowledge(self._env)
            and not any(map(_holds_a_symbol, self._inputs))
            and self._versions == self._versions_now()
            and self._random_state == _random_state()
        )
