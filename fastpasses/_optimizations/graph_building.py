"""Add a node to a graph without a pytree walk over its arguments.

Replaces ``Graph.create_node``, under every replay, copy and trace. It walks the arguments only to
warn about raw symbolic values, and a look at their types settles that. Turning an operator's name
into a node's takes a regular expression, so the answers are kept.

Steps aside for arguments other than nodes, literals and lists of them, and for graphs whose module
watches the creation of nodes.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from torch.fx import Graph, Node
from torch.fx.immutable_collections import immutable_dict, immutable_list

from fastpasses._operators import LITERALS
from fastpasses._optimization import Optimization, Patch

_create_node = Patch("torch.fx.graph:Graph.create_node")
_snake_case = Patch("torch.fx.graph:_snake_case")

_LEAVES = LITERALS | {Node}
_SEQUENCES = (immutable_list, list, tuple)
_NO_KWARGS = immutable_dict()


def _are_plain(values: Iterable[Any]) -> bool:
    for value in values:
        kind = type(value)
        if kind not in _LEAVES and not (kind in _SEQUENCES and _are_plain(value)):
            return False
    return True


@_create_node.stand_in
def _add_node(
    self: Graph,
    op: str,
    target: Any,
    args: Any = None,
    kwargs: Any = None,
    name: str | None = None,
    type_expr: Any = None,
) -> Node:
    if (
        (args and not (type(args) is tuple and _are_plain(args)))
        or (kwargs and not (isinstance(kwargs, dict) and _are_plain(kwargs.values())))
        or getattr(self._owning_module, "_create_node_hooks", None)
    ):
        return _create_node.stock(self, op, target, args, kwargs, name, type_expr)
    names = self._graph_namespace
    name = names.create_name(self._target_to_str(target) if name is None else name, None)
    node = Node(self, name, op, target, args or (), kwargs or _NO_KWARGS, type_expr)
    names.associate_name_with_obj(name, node)
    self._insert(node)
    self._find_nodes_lookup_table.insert(node)
    self._len += 1
    return node


@functools.lru_cache(maxsize=4096)
def _known_snake_case(s: str) -> str:
    return _snake_case.stock(s)


@_snake_case.gate
def _recall_snake_case(s: str) -> str:
    return _known_snake_case(s)


@contextmanager
def _forgetting() -> Iterator[None]:
    try:
        yield
    finally:
        _known_snake_case.cache_clear()


OPTIMIZATION = Optimization(
    summary="add nodes to a graph without walking their arguments as pytrees",
    trigger="executorch.exir",
    patches=[_create_node, _snake_case],
    relies_on=["torch.fx.graph:Graph.owning_module"],
    while_on=_forgetting,
)
