"""What is known about a program while its partitions are handed to backends."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

from torch.export import ExportedProgram
from torch.export.graph_signature import InputSpec
from torch.fx import Graph, Node


class Owner:
    """Inputs only leave the program meanwhile. Their specs are dropped together, by ``settle``."""

    def __init__(self, program: ExportedProgram) -> None:
        self.program = program
        self._by_name: dict[str, list[InputSpec]] = {}
        self._by_target: dict[str | None, list[InputSpec]] = {}
        for spec in program.graph_signature.input_specs:
            self._by_name.setdefault(spec.arg.name, []).append(spec)
            self._by_target.setdefault(spec.target, []).append(spec)
        self._dropped: set[str] = set()
        self._is_settled = True
        self._indexed: Graph | None = None
        self._placeholders: dict[str, Node] = {}

    @cached_property
    def highest_debug_handle(self) -> int:
        """Whoever puts a delegate call in the top-level graph adds one."""
        return max(0, *(node.meta.get("debug_handle", 0) for node in self.program.graph.nodes))

    def specs_named(self, names: Iterable[str]) -> list[InputSpec]:
        left = (name for name in names if name not in self._dropped)
        return [spec for name in left for spec in self._by_name.get(name, ())]

    def specs_sharing_targets(self, specs: Iterable[InputSpec]) -> list[InputSpec]:
        sharing = (other for spec in specs for other in self._by_target.get(spec.target, ()))
        return [spec for spec in sharing if spec.arg.name not in self._dropped]

    def has_placeholder(self, names: Iterable[str]) -> bool:
        if self._indexed is not self.program.graph:
            self._indexed = self.program.graph
            placeholders = self._indexed.find_nodes(op="placeholder", sort=False)
            self._placeholders = {node.name: node for node in placeholders}
        return any(n in self._placeholders and not self._placeholders[n]._erased for n in names)

    def drop(self, names: Iterable[str]) -> None:
        self._dropped.update(names)
        self._is_settled = False

    def settle(self) -> None:
        if not self._is_settled:
            signature = self.program.graph_signature
            kept = [spec for spec in signature.input_specs if spec.arg.name not in self._dropped]
            signature.input_specs = kept
            self._is_settled = True
