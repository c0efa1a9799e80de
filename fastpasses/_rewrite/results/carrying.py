"""Carrying a node's value over from one replay to the next.

Most nodes come through a pass with their operator, arguments and inputs unchanged. Such a node
keeps the value that the replay before gave it, and only the others need a new one.

Stock gives every graph tensors of its own, so the graph that is left behind must be one that nobody
keeps. So values are carried only within one stage of ExecuTorch's, from one of its own passes to
the next, with no one else's code on the stack. A value that was edited in between is made again.
"""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from types import FrameType

from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import traceback as fx_traceback
from torch.fx.experimental.sym_node import SymNode
from torch.fx.node import Argument

from fastpasses._engine.patch import Wrapper
from fastpasses._engine.scope import Scope
from fastpasses._rewrite.identity import are_identical
from fastpasses._rewrite.results.history import Call
from fastpasses._rewrite.results.recipes import Indescribable, Key, check_follows_from, describe

_STAGES = (
    "executorch.exir.program._program:_generate_edge_program",
    "executorch.exir.backend.backend_details:BackendDetails.preprocess_multimethod",
)
_REPLAYS = (
    "executorch.exir.pass_base:_ExportPassBase.call_submodule",
    "torch._export.pass_base:_ExportPassBaseDeprecatedDoNotUse.call_submodule",
)
_UPSTREAM = {"torch", "torchao", "executorch", "fastpasses", *sys.stdlib_module_names}

SCOPE = Scope()


@dataclass(slots=True)
class _Value:
    """A call's result, with all that is needed to tell that the call would give it again."""

    result: Argument
    key: Key
    inputs: list[FakeTensor | SymNode] | None
    """The very tensors and sizes that it needs; None if any like them will do."""
    facts: list[object]
    parts: list[object]
    """Its tensors and their attributes, which are compared by identity."""


def _state(result: Argument, call: Call) -> tuple[list[object], list[object]]:
    """Return the ``facts`` and ``parts`` of a result, unless it can't be carried."""
    facts: list[object] = []
    tensors: list[FakeTensor] = []
    sizes: list[SymNode] = []
    describe((result,), call.mode, facts, tensors, sizes)
    for size in sizes:
        if size not in call.sizes:
            check_follows_from(size, call.sizes)
    parts: list[object] = [*tensors]
    for tensor in tensors:
        if tensor.is_inference():  # It keeps no count of writes.
            raise Indescribable
        facts.append(tensor._version)
        parts += vars(tensor).values()
    return facts, parts


def _identity(result: Argument) -> int:
    """A node's metadata holds a copy of a list of tensors, so a list goes by its first."""
    return id(result[0] if type(result) in (tuple, list) and result else result)


@dataclass
class Replay:
    """One replay by a pass of upstream's."""

    earlier: dict[int, _Value]
    values: dict[int, _Value] = field(default_factory=dict)
    """Both are by ``_identity``."""

    def carry(self, key: Key, call: Call) -> Argument:
        """Return the value of the node that is being replayed, if it is this call's; or None."""
        identity = _identity(fx_traceback.current_meta.get("val"))
        old = self.earlier.get(identity)
        if old is None or old.key != key:
            return None
        if old.inputs is not None and not are_identical(old.inputs, call.inputs + call.sizes):
            return None
        try:
            facts, parts = _state(old.result, call)
        except Indescribable:
            return None
        if facts != old.facts or not are_identical(parts, old.parts):
            return None
        self.values[identity] = self.earlier.pop(identity)  # No second node may get it.
        return old.result

    def offer(self, key: Key, call: Call, result: Argument) -> None:
        """Keep the result of a repeatable call for the next replay."""
        try:
            facts, parts = _state(result, call)
        except Indescribable:
            return
        inputs = None if call.stands_alone else call.inputs + call.sizes
        self.values[_identity(result)] = _Value(result, key, inputs, facts, parts)


@dataclass
class _Stage:
    frame: FrameType
    latest: Replay | None = None
    current: Replay | None = None


def current_replay() -> Replay | None:
    """Return the replay that this thread is in, if it may carry values over."""
    memory = SCOPE.memory
    return memory[_Stage].current if memory else None


def _is_upstreams(module: str) -> bool:
    return module.partition(".")[0] in _UPSTREAM and not module.startswith("fastpasses._verify")


def _only_upstream_runs_in(stage: _Stage) -> bool:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame is not stage.frame:
        if not _is_upstreams(frame.f_globals.get("__name__", "")):
            return False
        frame = frame.f_back
    return True


def _around_stage(target: str) -> Wrapper:
    patch = Wrapper(target)

    @patch.gate
    def stage(*args: object, **kwargs: object) -> object:
        with SCOPE.holding({_Stage: _Stage(sys._getframe())}):
            return patch.stock(*args, **kwargs)

    return patch


def _around_replay(target: str) -> Wrapper:
    patch = Wrapper(target)

    @patch.gate
    def replay(self: object, *args: object, **kwargs: object) -> object:
        if not SCOPE.memory:
            return patch.stock(self, *args, **kwargs)
        stage: _Stage = SCOPE.memory[_Stage]
        outer, stage.current = stage.current, None
        if _is_upstreams(type(self).__module__) and _only_upstream_runs_in(stage):
            stage.current = Replay(stage.latest.values if stage.latest else {})
        try:
            return patch.stock(self, *args, **kwargs)
        finally:
            stage.latest, stage.current = stage.current, outer

    return patch


PATCHES = [*map(_around_stage, _STAGES), *map(_around_replay, _REPLAYS)]
