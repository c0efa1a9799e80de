"""Record where a node came from without copying its whole history.

Replaces ``NodeSource.__init__``, which every interpreter calls for every node. It formats the
operator's schema each time, and torch 2.13 also deep-copies the node's history, which grows with
each pass. Records are never edited, so the new one shares the older ones, as torch 2.15's does,
and each operator's text is formatted once.

Steps aside unless it is given a node and one action.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch.fx import Node
from torch.fx.traceback import NodeSource, NodeSourceAction

from fastpasses._operators import OPERATORS
from fastpasses._optimization import Optimization, Patch

_init = Patch("torch.fx.traceback:NodeSource.__init__")

# By id, as operators hash in Python. Holding the operator keeps its id its own.
_texts: dict[int, tuple[str, object]] = {}


def _text_of(target: object) -> str:
    text = str(target)
    if type(target) in OPERATORS and OPTIMIZATION.active:
        _texts[id(target)] = text, target
    return text


@_init.stand_in
def _record(self: NodeSource, node: Any, pass_name: str = "", action: Any = None) -> None:
    if type(node) is not Node or type(action) is not NodeSourceAction:
        return _init.stock(self, node, pass_name, action)
    history = node.meta.get("from_node", [])
    if type(history) is not list:
        return _init.stock(self, node, pass_name, action)
    text = known[0] if (known := _texts.get(id(node.target))) else _text_of(node.target)
    self.pass_name = pass_name
    self.action = [action]
    self.node_info = self.NodeInfo(node.name, text, id(node.graph))
    self.from_node = history.copy()
    self._action_string = self._dict = None


@contextmanager
def _forgetting() -> Iterator[None]:
    try:
        yield
    finally:
        _texts.clear()


OPTIMIZATION = Optimization(
    summary="record a node's origin without copying its history or formatting its operator again",
    trigger="executorch.exir",
    patches=[_init],
    relies_on=[
        "executorch.exir.dialects.edge._ops:EdgeOpOverload.__repr__",
        "torch.fx.traceback:NodeSource",
    ],
    while_on=_forgetting,
)
