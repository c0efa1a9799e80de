"""Don't build XNNPACK's attention and upsampling patterns for a graph that can't match them.

The first partition in a process pays for six exports, to get the pattern graphs of
``ConvertToSDPAPass`` and ``ConvertToUpsampleBilinear2d``, and each partition is then searched for
them and printed twice for a debug log. A match needs every operator of its pattern, so a graph
that lacks one goes straight to the replay that both passes end with.

Building the patterns draws their example inputs from torch's global generator. That is done at the
same moment as on stock. Upstream's cache is then given a container that builds the patterns when it
is first read, inside the block or after it, so nothing is drawn twice.

Steps aside when the graph has the operators, and when the pass logs at debug level.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import _lru_cache_wrapper

import torch
from executorch.backends.xnnpack._passes import convert_to_sdpa, convert_to_upsample_bilinear2d
from executorch.backends.xnnpack.partition.graphs import bilinear_2d, sdpa
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass
from torch.fx import GraphModule
from torch.fx.passes.infra.pass_base import PassResult

from fastpasses._backends.lazy import Lazy, LazyDict, LazyList
from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch

_XNNPACK = "executorch.backends.xnnpack"
_sdpa_call = Patch(f"{_XNNPACK}._passes.convert_to_sdpa:ConvertToSDPAPass.call")
_bilinear_call = Patch(
    f"{_XNNPACK}._passes.convert_to_upsample_bilinear2d:ConvertToUpsampleBilinear2d.call"
)


def _given(value: object) -> object:
    return value


def _prime(cached: _lru_cache_wrapper[object], value: object) -> None:
    """``lru_cache`` only keeps what its function returns, so for one call that is ``_given``."""
    function = cached.__wrapped__
    own = function.__code__, function.__defaults__
    function.__code__, function.__defaults__ = _given.__code__, (value,)
    try:
        cached()
    finally:
        function.__code__, function.__defaults__ = own


@dataclass(frozen=True)
class Patterns:
    """One pass's pattern graphs."""

    builder: Callable[[], _lru_cache_wrapper[object]]
    """Looks up upstream's builder, which is under ``lru_cache``."""
    container: type[Lazy]
    needs: tuple[object, ...]
    """Operators that every one of the patterns has."""
    draws: tuple[tuple[int, ...], ...]
    """The shapes of the random inputs that ``build`` makes."""

    def may_match(self, graph_module: GraphModule) -> bool:
        targets = {id(node.target) for node in graph_module.graph.nodes}
        return all(id(op) in targets for op in self.needs)

    def put_off(self) -> None:
        build = self.builder()
        if build.cache_info().currsize:
            return
        state = torch.get_rng_state()
        for shape in self.draws:
            torch.randn(shape)

        def build_as_then() -> object:
            with torch.random.fork_rng(devices=[]):
                torch.set_rng_state(state)
                return build.__wrapped__()

        _prime(build, self.container.built_by(build_as_then))


_aten = ops.edge.aten
SDPA = Patterns(
    lambda: sdpa.get_graphs,
    LazyList,
    needs=(_aten.bmm.default, _aten._softmax.default, _aten.mul.Scalar, _aten.any.dim),
    draws=((8, 16, 32, 64),) * 3,
)
BILINEAR = Patterns(
    lambda: bilinear_2d._get_bilinear_2d_graphs,
    LazyDict,
    needs=(_aten.upsample_bilinear2d.vec,),
    draws=((1, 3, 4, 4),),
)


def _replay_only(patterns: Patterns, base: ExportPass, graph_module: GraphModule) -> PassResult:
    patterns.put_off()
    graph_module.recompile()
    return PassResult(base.call(graph_module).graph_module, True)


@_sdpa_call.stand_in
def _convert_sdpa(self: convert_to_sdpa.ConvertToSDPAPass, graph_module: GraphModule) -> PassResult:
    if SDPA.may_match(graph_module) or convert_to_sdpa.logger.isEnabledFor(logging.DEBUG):
        return _sdpa_call.fall_back(self, graph_module)
    return _replay_only(SDPA, super(convert_to_sdpa.ConvertToSDPAPass, self), graph_module)


@_bilinear_call.stand_in
def _convert_bilinear(
    self: convert_to_upsample_bilinear2d.ConvertToUpsampleBilinear2d, graph_module: GraphModule
) -> PassResult:
    if BILINEAR.may_match(graph_module):
        return _bilinear_call.fall_back(self, graph_module)
    base = super(convert_to_upsample_bilinear2d.ConvertToUpsampleBilinear2d, self)
    return _replay_only(BILINEAR, base, graph_module)


OPTIMIZATION = Optimization(
    summary="build XNNPACK's attention and upsampling patterns only for graphs that may match",
    trigger=f"{_XNNPACK}._passes",
    patches=[_sdpa_call, _bilinear_call],
    relies_on=[
        f"{_XNNPACK}.partition.graphs.bilinear_2d:_get_bilinear_2d_graphs",
        f"{_XNNPACK}.partition.graphs.bilinear_2d:get_graphs_dict",
        f"{_XNNPACK}.partition.graphs.sdpa:get_graphs",
        f"{_XNNPACK}.utils.configs:get_xnnpack_edge_compile_config",
        "executorch.exir.tracer:_default_decomposition_table",
        "torch._decomp.decompositions:safe_softmax",
        "torch._decomp.decompositions:scaled_dot_product_flash_attention_for_cpu",
        "torch.export.decomp_utils:PRESERVED_ATEN_CIA_OPS",
    ],
    bypasses=["torch.fx.passes.utils.matcher_utils:SubgraphMatcher"],
)
