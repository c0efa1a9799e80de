"""Add a node to a graph without a pytree walk over its arguments.

Replaces ``Graph.create_node``, under every replay, copy and trace. It walks the arguments only to
warn about raw symbolic values, and a look at their types settles that. Turning an operator's name
into a node's takes two regular expressions, so the answers are kept.

Steps aside for arguments other than nodes, literals and lists of them, and for graphs whose module
watches the creation of nodes.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from torch.fx import Graph, Node
from torch.fx import graph as fx_graph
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


@functools.lru_cache(maxsize=16_384)
def _stem_and_number(name: str) -> tuple[str, int | None] | None:
    """Split ``add_3`` into its parts; None for a name that upstream would have to repair."""
    if (match := fx_graph._name_regex.match(name)) is None or name in fx_graph._illegal_names:
        return None
    return match[1], None if match[2] is None else int(match[2])


def _claim(names: Any, wish: str) -> str:
    """Take ``wish`` or, if that is in use, its stem with the next free number."""
    if not OPTIMIZATION.active or type(wish) is not str or not (parts := _stem_and_number(wish)):
        return names.create_name(wish, None)
    (stem, number), used, name = parts, names._used_names, wish
    if number is None or wish in used:
        number = names._base_count.get(stem, 0)
    while name in used:
        number += 1
        name = f"{stem}_{number}"
    used.add(name)
    names._base_count[stem] = number
    return name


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
    name = _claim(names, self._target_to_str(target) if name is None else name)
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
        _stem_and_number.cache_clear()


OPTIMIZATION = Optimization(
    summary="add nodes to a graph without walking their arguments as pytrees",
    trigger="executorch.exir",
    patches=[_create_node, _snake_case],
    relies_on=[
        "torch.fx.graph:Graph.owning_module",
        "torch.fx.graph:_Namespace.create_name",
        "torch.fx.graph:_name_regex",
    ],
    while_on=_forgetting,
)
