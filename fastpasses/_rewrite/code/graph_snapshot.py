"""A cheap record of all that code generation reads from a graph."""

from __future__ import annotations

import copy
import keyword
import operator
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, repeat
from types import BuiltinFunctionType, FunctionType

import torch
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch.fx import Graph, Node
from torch.fx.graph import CodeGen, _PyTreeCodeGen, inplace_methods, magic_methods
from torch.fx.immutable_collections import immutable_dict, immutable_list
from torch.fx.node import Argument, Target, _get_qualified_name, map_arg

from fastpasses._engine.table import Table
from fastpasses._rewrite.identity import are_identical
from fastpasses._rewrite.operators import LITERALS, OPERATORS

# FX replaces a node's arguments and never edits them, so keeping the objects keeps their content.
_FIELDS = ("name", "op", "target", "_args", "_kwargs", "type")
_fields_of = operator.attrgetter(*_FIELDS)
_meta_of = operator.attrgetter("meta")
_META_READ_BY_CODEGEN = ("is_wrapped", "boxed_arg_indices")
"""A graph with these does not wait. The rest is passed on, in case a later torch reads it."""

_LEAVES = LITERALS | {Node, type(...)}
_SEQUENCES = (tuple, immutable_list, torch.Size)
_CALLABLES = (*OPERATORS, OpOverloadPacket, HigherOrderOperator, BuiltinFunctionType, FunctionType)
_ANNOTATIONS = (torch.Tensor, int, float, bool)
_ATTRIBUTE_PATH = re.compile(r"[\w.-]+", re.ASCII)


class Snapshot:
    """A graph as it was at one moment."""

    def __init__(self, graph: Graph) -> None:
        self._nodes = list(graph.nodes)
        self.size = len(self._nodes)
        self._fields = list(chain.from_iterable(map(_fields_of, self._nodes)))
        self._metas = list(map(_meta_of, self._nodes))
        self._co_fields = dict(graph._co_fields)
        self._signature = None
        if (info := getattr(graph._codegen, "pytree_info", None)) is not None:
            self._signature = info._replace(orig_args=copy.copy(info.orig_args))

    def _rows(self) -> Iterator[tuple[Argument, ...]]:
        return zip(*[iter(self._fields)] * len(_FIELDS), strict=True)

    def _codegen(self) -> CodeGen:
        return CodeGen() if self._signature is None else _PyTreeCodeGen(self._signature)

    def restore(self) -> Graph:
        """Build a graph that generates the code which the original did."""
        graph = Graph()
        graph.set_codegen(self._codegen())
        graph._co_fields = self._co_fields
        twins = {}
        for node, row, meta in zip(self._nodes, self._rows(), self._metas, strict=True):
            name, op, target, _, _, annotation = row
            twins[node] = Node(graph, name, op, target, (), {}, annotation)
            twins[node].meta.update(
                (k, v) for k, v in meta.items() if k not in _META_READ_BY_CODEGEN
            )
            graph._insert(twins[node])
        graph._len = len(twins)

        def twin(node: Node) -> Node:
            if node not in twins:  # Erased or of another graph: the code only names it.
                twins[node] = Node(graph, node.name, "placeholder", node.name, (), {})
            return twins[node]

        for node, (_, _, _, args, kwargs, _) in zip(self._nodes, self._rows(), strict=True):
            twins[node]._update_args_kwargs(map_arg(args, twin), map_arg(kwargs, twin))
        return graph

    def is_sure_to_compile(self, sure: Snapshot | None) -> bool:
        """Whether its code would compile without error or warning, as that of ``sure`` would."""
        for key in _META_READ_BY_CODEGEN:
            if any(map(operator.contains, self._metas, repeat(key))):
                return False
        if self._signature is not None and not self._header_compiles():
            return False
        if sure is not None and are_identical(self._fields, sure._fields):
            return True
        return not self._nodes or _body_compiles(self._rows())

    def bare_forward(self) -> Callable[..., None] | None:
        """Return a function with the parameters of ``forward``, if they are a list of names."""
        if self._signature is None or not all(map(_is_name, self._signature.orig_args)):
            return None
        scope: dict[str, Callable[..., None]] = {}
        exec(self._header(), scope)
        return scope["forward"]

    def _header(self) -> str:
        return self._codegen().gen_fn_def(["flat"], "") + "\n    pass"

    def _header_compiles(self) -> bool:
        try:
            compile(self._header(), "<header>", "exec")
        except Exception:
            return False
        return True


def has_stock_codegen(graph: Graph) -> bool:
    """Whether a snapshot holds everything that this graph's code depends on."""
    codegen = graph._codegen
    if type(graph) is not Graph or type(codegen) not in (CodeGen, _PyTreeCodeGen):
        return False
    state = {name: value for name, value in vars(codegen).items() if name != "pytree_info"}
    return state == {"_body_transformer": None, "_func_name": "forward"} and (
        type(codegen) is CodeGen or codegen.pytree_info is not None
    )


def _body_compiles(rows: Iterable[tuple[Argument, ...]]) -> bool:
    parameters = {"self"}
    op = None
    for _, op, target, args, kwargs, annotation in rows:
        if annotation is not None and not any(annotation is known for known in _ANNOTATIONS):
            return False
        if op == "placeholder":
            if args or not _is_name(target) or target in parameters:
                return False
            parameters.add(target)
            continue
        if op == "call_function":
            fine = id(target) in PRINTABLE or _call_prints(target, args)
        elif op == "output":
            fine = len(args) == 1
        else:
            fine = op in ("get_attr", "call_module") and _is_path(target)
        if not (fine and _values_print(args)):
            return False
        if kwargs and not (all(map(_is_name, kwargs)) and _values_print(kwargs.values())):
            return False
    return op == "output"


def _is_name(name: object) -> bool:
    return type(name) is str and name.isascii() and name.isidentifier() and name not in _RESERVED


_RESERVED = frozenset({*keyword.kwlist, "__debug__"})


def _is_path(path: object) -> bool:
    return (
        type(path) is str
        and _ATTRIBUTE_PATH.fullmatch(path) is not None
        and _RESERVED.isdisjoint(path.split("."))
    )


def _values_print(values: Iterable[Argument]) -> bool:
    for value in values:
        kind = type(value)
        if kind in _LEAVES:
            continue
        if kind in _SEQUENCES:
            inner = value
        elif kind is immutable_dict:
            inner = value.items()
        elif kind is slice:
            inner = (value.start, value.stop, value.step)
        elif kind is OpOverload and (id(value) in PRINTABLE or _call_prints(value, ())):
            continue  # It is named as the target of a call is.
        else:
            return False
        if not _values_print(inner):
            return False
    return True


PRINTABLE: Table[int, object] = Table()
"""Operators that are known to print, by id, as they hash in Python."""


def _call_prints(target: Target, args: tuple[Argument, ...]) -> bool:
    if target is getattr or not isinstance(target, _CALLABLES):
        return False
    if getattr(target, "__module__", None) == "_operator":
        name = target.__name__
        if name in magic_methods:  # Printed as an expression, and `1[0]` draws a warning.
            arity = magic_methods[name].count("{}")
            return len(args) == arity and (name != "getitem" or type(args[0]) is Node)
        return name not in inplace_methods
    if hasattr(target, "_boxed_arg_indices") or target.__name__ == "<lambda>":
        return False
    try:
        fine = all(map(_is_name, _get_qualified_name(target).split(".")))
    except Exception:
        return False
    if fine and type(target) in OPERATORS:
        PRINTABLE.keep(id(target), target)
    return fine
