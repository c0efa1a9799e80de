"""Passing a node's fake result down from one replay to the next, where it would come out the same.

Most replays change nothing, and making each result again, with its place in autograd's graph, is
most of what they cost. In ``to_edge`` and in ExecuTorch's own backends, the graph that one pass
made is dropped after the next, so the tensor can go to the new node. It must be from the recipe
that a new one would be, and untouched since. A graph from before the step gives no tensor away.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import _C
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import traceback as fx_traceback

from fastpasses._mechanisms.fake_history import Call
from fastpasses._mechanisms.fake_recipes import Recipe
from fastpasses._mechanisms.scope import Scope

STEP = Scope()
PATCHES = [
    STEP.over("executorch.exir.program._program:_generate_edge_program"),
    STEP.over(
        "executorch.exir.backend.backend_details:BackendDetails.preprocess_multimethod",
        when=lambda backend, *args, **kwargs: backend.__module__.startswith("executorch."),
    ),
]


def _state(fake: FakeTensor) -> tuple[Any, ...]:
    """All that an edit in place could change."""
    layout = fake.dtype, fake.shape, fake.stride(), fake.storage_offset(), _C._storage_id(fake)
    return layout, fake._version, fake.requires_grad, fake.grad_fn, [*vars(fake).values()]


class _Replay:
    def __init__(self, interpreter: object, before: _Replay | None) -> None:
        self.interpreter = interpreter
        self.made: dict[int, tuple[FakeTensor, Recipe, tuple[Any, ...]]] = {}
        """By id: a tensor, its recipe and its state."""
        self.on_offer = before.made if before else {}


def result_of(recipe: Recipe, call: Call, interpreter: object) -> Any:
    """Return what ``recipe.make(call)`` does, or the last replay's tensor for this node."""
    if (
        (memory := STEP.memory) is None
        or call.sizes  # Such a tensor keeps what it is asked: see ``lazy_facts``.
        or not fx_traceback.should_preserve_node_meta
        or torch.is_inference_mode_enabled()
    ):
        return recipe.make(call)
    replay = memory.get(_Replay)
    if replay is None or replay.interpreter is not interpreter:
        replay = memory[_Replay] = _Replay(interpreter, replay)
    offer = replay.on_offer.pop(id(fx_traceback.current_meta.get("val")), None)
    if offer is None or offer[1] is not recipe or not _is_untouched(offer[0], offer[2], call):
        if type(result := recipe.make(call)) is not FakeTensor:
            return result
        offer = result, recipe, _state(result)
    replay.made[id(offer[0])] = offer
    return offer[0]


def _is_untouched(fake: FakeTensor, state: tuple[Any, ...], call: Call) -> bool:
    return (
        fake.fake_mode is call.mode
        and fake.constant is None
        and not fake._has_symbolic_sizes_strides
        and _state(fake) == state
    )
