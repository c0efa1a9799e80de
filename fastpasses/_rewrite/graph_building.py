"""Add a node to a graph without a pytree walk over its arguments.

Wraps ``Graph.create_node``, under every replay, copy and trace. It walks the arguments only to warn
about raw symbolic values, and a look at their types settles that. So upstream makes the node with
no arguments, and it is given them afterwards. Turning an operator's name into a node's takes five
searches with regular expressions, so the answers are kept.

Steps aside for arguments other than nodes, literals and lists of them, and for graphs whose module
watches the creation of nodes.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from types import SimpleNamespace

from torch.fx import Graph, Node
from torch.fx import graph as fx_graph
from torch.fx.immutable_collections import immutable_list
from torch.fx.node import Argument, Target

from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch, Wrapper
from fastpasses._engine.table import Table
from fastpasses._rewrite.operators import LITERALS

_create_node = Patch("torch.fx.graph:Graph.create_node")
_snake_case = Wrapper("torch.fx.graph:_snake_case")

_LEAVES = LITERALS | {Node}
_SEQUENCES = (immutable_list, list, tuple)
_snake_cases: Table[str, str] = Table()


def _are_plain(values: Iterable[Argument]) -> bool:
    for value in values:
        kind = type(value)
        if kind not in _LEAVES and not (kind in _SEQUENCES and _are_plain(value)):
            return False
    return True


@_create_node.stand_in
def _add_node(
    self: Graph,
    op: str,
    target: Target,
    args: Argument = None,
    kwargs: Argument = None,
    name: str | None = None,
    type_expr: object = None,
) -> Node:
    if (
        (args and not (type(args) is tuple and _are_plain(args)))
        or (kwargs and not (isinstance(kwargs, dict) and _are_plain(kwargs.values())))
        or getattr(self._owning_module, "_create_node_hooks", None)
    ):
        return _create_node.fall_back(self, op, target, args, kwargs, name, type_expr)
    node = _create_node.stock(self, op, target, None, None, name, type_expr)
    if args or kwargs:
        node._update_args_kwargs(args or (), kwargs or {})
    return node


@_snake_case.gate
def _recall_snake_case(s: str) -> str:
    key = s
    return _snake_cases.get(key) or _snake_cases.keep(key, _snake_case.stock(s))


@contextmanager
def _remembered_searches() -> Iterator[None]:
    cache, scope = lru_cache(maxsize=20_000), vars(fx_graph)
    name, illegal = fx_graph._name_regex, fx_graph._illegal_char_regex
    scope["_name_regex"] = SimpleNamespace(match=cache(name.match))
    scope["_illegal_char_regex"] = SimpleNamespace(sub=cache(illegal.sub))
    try:
        yield
    finally:
        scope.update(_name_regex=name, _illegal_char_regex=illegal)


OPTIMIZATION = Optimization(
    summary="add nodes to a graph without walking their arguments as pytrees",
    trigger="executorch.exir",
    patches=[_create_node],
    aids=[_snake_case],
    relies_on=[
        "torch.fx.graph:_Namespace.create_name",
        "torch.fx.node:Node.__init__",
    ],
    memories=[_snake_cases],
    while_on=_remembered_searches,
)
