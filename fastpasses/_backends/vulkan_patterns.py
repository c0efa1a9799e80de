"""Build Vulkan's rotary-embedding patterns once in a block, not for every search.

Wraps the two functions that search a graph for fusable patterns: the partitioner calls one, and
each partition the other. Both export the patterns anew, as their builders are registered before
``lru_cache`` wraps them. The builders take no arguments and a search only reads the graphs, so
later searches get the first ones. Each still draws the example inputs from torch's global generator
and takes the serial numbers of the code, as a build would.

Steps aside for anyone else's builder, one whose draws are not just its inputs, and other modes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from executorch.backends.vulkan.patterns import pattern_registry, rope, rope_hf
from torch import _C
from torch.fx import GraphModule

from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch
from fastpasses._engine.table import Table
from fastpasses._rewrite import serials

_PATTERNS = "executorch.backends.vulkan.patterns"
_find = Patch(f"{_PATTERNS}:get_all_fusable_subgraphs")
_replace = Patch(f"{_PATTERNS}:replace_all_fusable_subgraphs")

_built: Table[object, tuple[list[GraphModule], int]] = Table()
"""By builder, its graphs and how many serial numbers it took."""


def _draw_inputs(graphs: list[GraphModule]) -> None:
    for graph in graphs:
        for node in graph.graph.find_nodes(op="placeholder"):
            torch.randn(node.meta["val"].shape, dtype=node.meta["val"].dtype)


def _graphs_of(build: Callable[[], list[GraphModule]]) -> list[GraphModule]:
    if (known := _built.get(build)) is not None:
        _draw_inputs(known[0])
        serials.take(known[1])
        return known[0]
    state, first_serial = torch.get_rng_state(), serials.upcoming()
    graphs = build()
    after = torch.get_rng_state()
    with torch.random.fork_rng(devices=[]):
        torch.set_rng_state(state)
        _draw_inputs(graphs)
        if torch.equal(torch.get_rng_state(), after):
            _built.keep(build, (graphs, serials.upcoming() - first_serial))
    return graphs


@contextmanager
def _building_once() -> Iterator[None]:
    builders = [f.__wrapped__ for f in (rope.get_rope_graphs, rope_hf.get_hf_rope_graphs)]
    with ExitStack() as stack:
        for entry in pattern_registry.fusable_patterns.values():
            if (build := entry.get_graphs_fn) in builders:
                stack.callback(setattr, entry, "get_graphs_fn", build)
                entry.get_graphs_fn = partial(_graphs_of, build)
        yield


def _is_under_a_mode() -> bool:
    return bool(
        _C._len_torch_dispatch_stack()
        or _C._len_torch_function_stack()
        or _C._is_any_autocast_enabled()
    )


@_find.stand_in
def _find_patterns(*args: Any, **kwargs: Any) -> Any:
    if _is_under_a_mode():
        return _find.fall_back(*args, **kwargs)
    with _building_once():
        return _find.stock(*args, **kwargs)


@_replace.stand_in
def _replace_patterns(*args: Any, **kwargs: Any) -> Any:
    if _is_under_a_mode():
        return _replace.fall_back(*args, **kwargs)
    with _building_once():
        return _replace.stock(*args, **kwargs)


OPTIMIZATION = Optimization(
    summary="build Vulkan's rotary-embedding patterns once, not for every search",
    trigger=_PATTERNS,
    patches=[_find, _replace],
    relies_on=[
        f"{_PATTERNS}:all_fusable_graph_patterns",
        f"{_PATTERNS}:create_replacement_for_pattern",
        f"{_PATTERNS}.rope:RotaryEmbeddingPattern",
        f"{_PATTERNS}.rope:get_rope_graphs",
        f"{_PATTERNS}.rope_hf:HfRotaryEmbeddingPattern",
        f"{_PATTERNS}.rope_hf:get_hf_rope_graphs",
        *serials.RELIES_ON,
    ],
    memories=[_built],
)
