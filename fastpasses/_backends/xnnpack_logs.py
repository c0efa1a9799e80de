"""Don't print a graph for a debug log that is off.

Wraps ``GraphModule.print_readable``. XNNPACK's ``ConvertToLinearPass`` and ``ConvertToSDPAPass``
call it before and after their work, on each partition, and hand the text straight to
``logger.debug``. It formats every node with its shape and its stack trace.

Steps aside for any other caller, while those passes log at debug level or to a mock, and for a
graph with a code generator or a hook of its own.
"""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterator
from typing import Any

from torch.fx import Graph, GraphModule
from torch.fx.graph import CodeGen

from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch
from fastpasses._rewrite.code.lookup_order import sort_lookup_table

_PASSES = "executorch.backends.xnnpack._passes"
_CALLERS = {
    f"{_PASSES}.convert_to_linear": "ConvertToLinearPass",
    f"{_PASSES}.convert_to_sdpa": "ConvertToSDPAPass",
}
_print = Patch("torch.fx.graph_module:GraphModule.print_readable")


def _graphs_in(module: GraphModule) -> Iterator[Graph]:
    yield module.graph
    for child in module.children():
        if isinstance(child, GraphModule):
            yield from _graphs_in(child)


def _is_heard(logger: logging.Logger) -> bool:
    return logger.isEnabledFor(logging.DEBUG) or "debug" in vars(logger)


def _has_own_codegen(graph: Graph) -> bool:
    return type(graph._codegen) is not CodeGen or graph._codegen._body_transformer is not None


@_print.gate
def _print_if_logged(self: GraphModule, *args: Any, **kwargs: Any) -> str:
    caller = sys._getframe(2)  # Past the switch.
    if (
        caller.f_globals.get("__name__") not in _CALLERS
        or caller.f_code.co_name != "call"
        or _is_heard(caller.f_globals["logger"])
        or any(map(_has_own_codegen, _graphs_in(self)))
    ):
        return _print.fall_back(self, *args, **kwargs)
    for graph in _graphs_in(self):
        sort_lookup_table(graph)
    return ""


OPTIMIZATION = Optimization(
    summary="print no graph for XNNPACK's debug log while that is off",
    trigger=_PASSES,
    patches=[_print],
    relies_on=[
        *(f"{module}:{name}.call" for module, name in _CALLERS.items()),
        "torch.fx.graph:Graph.python_code",
        "torch.fx.graph_module:_print_readable",
        "torch.fx.node:Node.__setattr__",
    ],
)
