"""Giving a recalled fake tensor its place in autograd's graph.

Its ``grad_fn`` has the real one's name and leads to the same tensors. Should anybody run it, it
makes the call that was saved, and has autograd differentiate that.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import _C
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.autograd.function import FunctionCtx
from torch.fx.experimental.sym_node import SymNode
from torch.fx.node import Argument
from torch.utils._pytree import tree_leaves, tree_map_only

from fastpasses._engine.table import Table
from fastpasses._rewrite.results.effects import Effects
from fastpasses._rewrite.results.lazy_facts import InputQuestions

FUNCTIONS: Table[str, Callable[..., FakeTensor]] = Table()
"""By the name of a ``grad_fn``."""


@dataclass(slots=True)
class Call:
    """One call on fake tensors."""

    function: Callable[..., Argument]
    args: Sequence[Argument]
    kwargs: Mapping[str, Argument]
    mode: FakeTensorMode
    inputs: list[torch.Tensor]
    """The tensors among the arguments, in order."""
    sizes: list[SymNode] = field(default_factory=list)
    """The node of each symbolic number in the arguments, in order."""
    effects: Effects | None = None
    cache_misses: int = 0
    questions: InputQuestions | None = None
    """These three are noted before a call that may be remembered: the last, on symbolic sizes."""
    is_repeatable: bool = False
    """Whether the same call would give the same result, and do nothing else."""
    stands_alone: bool = False
    """Whether that result shares no storage and no symbolic size with the inputs."""


def attach(fake: FakeTensor, name: str, call: Call, position: int) -> FakeTensor:
    """Return ``fake`` as the result at that position of the call."""
    apply = FUNCTIONS.get(name) or FUNCTIONS.keep(name, _function_called(name))
    with _C._DisableTorchDispatch(), _C._DisablePythonDispatcher():
        return apply([fake, call, position], *call.inputs)


def _function_called(name: str) -> Callable[..., FakeTensor]:
    class Recalled(torch.autograd.Function):
        @staticmethod
        def forward(
            ctx: FunctionCtx, boxed: list[FakeTensor | Call | int], *sources: torch.Tensor
        ) -> FakeTensor:
            fake, *ctx.origin = boxed
            return fake

        @staticmethod
        def backward(ctx: FunctionCtx, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
            return None, *_gradients(gradient, *ctx.origin)

    Recalled._backward_cls.__name__ = name
    return vars(_C._FunctionBase)["apply"].__get__(None, Recalled)


def _gradients(gradient: torch.Tensor, call: Call, position: int) -> list[torch.Tensor | None]:
    goes_on = torch.is_grad_enabled()
    with torch.enable_grad(), call.mode:
        # One input may have come from another. Each gets a view, at which its gradient stops.
        views = [t.view_as(t) for t in call.inputs]
        pending = iter(views)
        args, kwargs = tree_map_only(
            torch.Tensor, lambda _: next(pending), (call.args, call.kwargs)
        )
        result = tree_leaves(call.function(*args, **kwargs))[position]
        wanted = [view for view in views if view.requires_grad]
        found = iter(
            torch.autograd.grad(result, wanted, gradient, allow_unused=True, create_graph=goes_on)
        )
    return [next(found) if view.requires_grad else None for view in views]
