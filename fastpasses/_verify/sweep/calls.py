"""From sample calls to programs that repeat them, and all that comes of lowering those."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import torch
from executorch.exir import EdgeCompileConfig, EdgeProgramManager, to_edge_transform_and_lower
from executorch.exir.pass_base import ExportPass
from torch import Tensor, nn
from torch._export.pass_base import _ExportPassBaseDeprecatedDoNotUse as TorchPass
from torch.export import Dim, ExportedProgram
from torch.utils._pytree import tree_leaves, tree_map_only

from fastpasses._verify import description, outcome
from fastpasses._verify.outcome import Parts as Parts
from fastpasses._verify.trials.lowerings import partitioners

REACHED = "the operators reached"
FINISHED = "the samples that went all the way"
"""Two parts for the reader's totals: a list of overloads, and one of samples' names."""

REPLAYED, DECOMPOSED = "replayed", "decomposed"

_T = TypeVar("_T")
_RESULTS = (Tensor, torch.SymInt, torch.SymBool, torch.SymFloat)


@dataclass(frozen=True)
class Sample:
    """One call of a function or a module."""

    name: str
    function: Callable[..., object]
    args: Sequence[object]
    kwargs: dict[str, object]

    @property
    def tensors(self) -> list[Tensor]:
        leaves = tree_leaves((self.args, self.kwargs))
        return [leaf for leaf in leaves if isinstance(leaf, Tensor)]


class _Repeats(nn.Module):
    """Makes each call several times, on other tensors with the same metadata and symbols."""

    def __init__(self, samples: Sequence[Sample], times: int) -> None:
        super().__init__()
        self.samples, self.times = samples, times
        self.layers = nn.ModuleList(
            s.function for s in samples if isinstance(s.function, nn.Module)
        )

    def forward(self, inputs: list[list[Tensor]]) -> list[object]:
        results = []
        for sample, tensors in zip(self.samples, inputs, strict=True):
            for _ in range(self.times):
                results += self._call(sample, [tensor.clone() for tensor in tensors])
        return results

    def _call(self, sample: Sample, tensors: list[Tensor]) -> list[object]:
        unused = iter(tensors)
        args, kwargs = tree_map_only(Tensor, lambda _: next(unused), (sample.args, sample.kwargs))
        returned = tree_leaves(sample.function(*args, **kwargs))
        # A call that returns nothing may have written to its arguments.
        return [leaf for leaf in returned if isinstance(leaf, _RESULTS)] or tensors


def _dynamic_shape(tensor: Tensor) -> dict[int, Dim]:
    """Let the first size vary that can. With all of them, one convolution takes a minute."""
    varying = [(index, size) for index, size in enumerate(tensor.shape) if size > 1][:1]
    return {index: Dim.AUTO(max=4 * size) for index, size in varying}


def _export(samples: Sequence[Sample], is_dynamic: bool, times: int = 2) -> ExportedProgram:
    inputs = [[tensor.detach().clone() for tensor in sample.tensors] for sample in samples]
    shapes = [[_dynamic_shape(tensor) for tensor in tensors] for tensors in inputs]
    has_sizes = is_dynamic and any(inputs)
    model = _Repeats(samples, times)
    return torch.export.export(model, (inputs,), dynamic_shapes=(shapes,) if has_sizes else None)


def _replayed(program: ExportedProgram) -> object:
    """A call on symbolic sizes is first recalled the third time, so there are two replays."""
    return program, ExportPass()(TorchPass()(program.graph_module).graph_module)


class Lowerings:
    """All that came of some programs, under the names of the program and of the stage."""

    def __init__(self) -> None:
        self._parts: Parts = {}
        self._reached: set[str] = set()
        self.finished: list[str] = []

    @property
    def parts(self) -> Parts:
        return self._parts | {REACHED: sorted(self._reached), FINISHED: self.finished}

    def stage(self, title: str, run: Callable[[], _T]) -> _T | None:
        """Note all that ``run`` gives, and return its result; None if it raises."""
        results = []

        def parts_of(result: _T) -> Parts:
            results.append(result)
            return description.parts_of(result)

        parts = outcome.run(run, parts_of).parts
        self._parts |= {f"{title}: {name}": part for name, part in parts.items()}
        return results[0] if results else None

    def exports(self, title: str, export: Callable[[], ExportedProgram], replays: bool) -> bool:
        """Export it, and replay it as a pass would if asked to. Return whether it exports."""
        if (program := self.stage(f"{title}: export", export)) is None:
            return False
        self._note_operators(program)
        if replays:
            self.stage(f"{title}: replays", lambda: _replayed(program))
        return True

    def decomposes(self, title: str, export: Callable[[], ExportedProgram]) -> bool:
        """Take it to the core operators. Return whether that worked."""
        return self.stage(f"{title}: core", lambda: export().run_decompositions()) is not None

    def lowers(self, title: str, export: Callable[[], ExportedProgram], backend: str) -> bool:
        """Take it to a ``.pte``. Return whether that worked."""

        def to_edge() -> EdgeProgramManager:
            config = EdgeCompileConfig(_check_ir_validity=False)
            return to_edge_transform_and_lower(
                export(), partitioner=partitioners(backend), compile_config=config
            )

        if (edge := self.stage(f"{title}: to_edge", to_edge)) is None:
            return False
        self._note_operators(edge.exported_program())
        return self.stage(f"{title}: to_executorch", edge.to_executorch) is not None

    def _note_operators(self, program: ExportedProgram) -> None:
        for node in program.graph.nodes:
            if (schema := getattr(node.target, "_schema", None)) is not None:
                self._reached.add(f"{schema.name}.{schema.overload_name}".removesuffix("."))


def lower_all(samples: Sequence[Sample], is_dynamic: bool, goal: str) -> Parts:
    """Export each sample, and take those that export to the goal.

    That is ``REPLAYED``, ``DECOMPOSED``, which is replayed too, or the name of a backend.
    """
    replays = goal in (REPLAYED, DECOMPOSED)
    lowerings = Lowerings()

    def together(group: Sequence[Sample]) -> None:
        """Most of a small lowering's cost is fixed, so they share one. If it fails, halve it."""
        names = [sample.name for sample in group]
        export = partial(_export, group, is_dynamic, times=3 if is_dynamic else 2)
        if goal == REPLAYED:
            has_worked = True
        elif goal == DECOMPOSED:
            has_worked = lowerings.decomposes(" + ".join(names), export)
        else:
            has_worked = lowerings.lowers(" + ".join(names), export, goal)
        if has_worked:
            lowerings.finished += names
        elif len(group) > 1:
            together(group[: len(group) // 2])
            together(group[len(group) // 2 :])

    exported = [
        sample
        for sample in samples
        if lowerings.exports(sample.name, partial(_export, [sample], is_dynamic), replays)
    ]
    if exported:
        together(exported)
    return lowerings.parts
