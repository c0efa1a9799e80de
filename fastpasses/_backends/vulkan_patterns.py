"""Build Vulkan's rotary-embedding patterns once in a block, not for every search.

Wraps the two functions that search a graph for fusable patterns: the partitioner calls one, and
each partition the other. Both export the patterns anew, as their builders are registered before
``lru_cache`` wraps them. The builders take no arguments, so later searches get the first graphs, if
those still read as they did. Each search still draws the example inputs from torch's global
generator, as a build would.

Steps aside for anyone else's builder, one whose draws are not just its inputs, and other modes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from executorch.backends.vulkan.patterns import pattern_registry, rope, rope_hf
from torch import _C
from torch.fx import GraphModule

from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Wrapper
from fastpasses._engine.table import Table

_PATTERNS = "executorch.backends.vulkan.patterns"

_built: Table[object, tuple[list[GraphModule], list[str]]] = Table()
"""By builder, its graphs and their text."""


def _draw_inputs(graphs: list[GraphModule]) -> None:
    for graph in graphs:
        for node in graph.graph.find_nodes(op="placeholder"):
            torch.randn(node.meta["val"].shape, dtype=node.meta["val"].dtype)


def _texts_of(graphs: list[GraphModule]) -> list[str]:
    return [str(graph.graph) for graph in graphs]


def _graphs_of(build: Callable[[], list[GraphModule]]) -> list[GraphModule]:
    if build in _built:
        graphs, texts = _built[build]
        if _texts_of(graphs) == texts:
            _draw_inputs(graphs)
            return graphs
    state = torch.get_rng_state()
    graphs = build()
    after = torch.get_rng_state()
    with torch.random.fork_rng(devices=[]):
        torch.set_rng_state(state)
        _draw_inputs(graphs)
        if torch.equal(torch.get_rng_state(), after):
            _built.keep(build, (graphs, _texts_of(graphs)))
    return graphs


@contextmanager
def _building_once() -> Iterator[None]:
    builders = [f.__wrapped__ for f in (rope.get_rope_graphs, rope_hf.get_hf_rope_graphs)]
    with ExitStack() as stack:
        for entry in pattern_registry.fusable_patterns.values():
            build = entry.get_graphs_fn
            if build in builders:
                stack.callback(setattr, entry, "get_graphs_fn", build)
                entry.get_graphs_fn = partial(_graphs_of, build)
        yield


def _is_under_a_mode() -> bool:
    return bool(
        _C._len_torch_dispatch_stack()
        or _C._len_torch_function_stack()
        or _C._is_any_autocast_enabled()
    )


def _search(name: str) -> Wrapper:
    wrapper = Wrapper(f"{_PATTERNS}:{name}")

    @wrapper.gate
    def with_built_patterns(*args: object, **kwargs: object) -> object:
        if _is_under_a_mode():
            return wrapper.fall_back(*args, **kwargs)
        with _building_once():
            return wrapper.stock(*args, **kwargs)

    return wrapper


OPTIMIZATION = Optimization(
    summary="build Vulkan's rotary-embedding patterns once, not for every search",
    trigger=_PATTERNS,
    patches=[_search("get_all_fusable_subgraphs"), _search("replace_all_fusable_subgraphs")],
    relies_on=[f"{_PATTERNS}.rope:get_rope_graphs", f"{_PATTERNS}.rope_hf:get_hf_rope_graphs"],
    bypasses=[
        f"{_PATTERNS}.rope:RotaryEmbeddingPattern",
        f"{_PATTERNS}.rope_hf:HfRotaryEmbeddingPattern",
    ],
    memories=[_built],
)
