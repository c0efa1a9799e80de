"""Record where a node came from without copying its whole history.

Replaces ``NodeSource.__init__``, which every interpreter calls for every node. It formats the
operator's schema each time, and torch 2.13 also deep-copies the node's history, which grows with
each pass. Records are never edited, so the new one shares the older ones, as torch 2.15's does,
and each operator's text is formatted once.

Steps aside unless it is given a node and one action.
"""

from __future__ import annotations

from torch.fx import Node
from torch.fx.traceback import NodeSource, NodeSourceAction

from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch
from fastpasses._engine.table import Table
from fastpasses._rewrite.operators import OPERATORS

_init = Patch("torch.fx.traceback:NodeSource.__init__")

# By id, as operators hash in Python. Holding the operator keeps its id its own.
_texts: Table[int, tuple[str, object]] = Table()


def _text_of(target: object) -> str:
    key = id(target)
    if known := _texts.get(key):
        return known[0]
    return _texts.keep(key, (str(target), target))[0] if type(target) in OPERATORS else str(target)


@_init.stand_in
def _record(
    self: NodeSource,
    node: Node | None,
    pass_name: str = "",
    action: NodeSourceAction | list[NodeSourceAction] | None = None,
) -> None:
    if node is None or type(node) is not Node or type(action) is not NodeSourceAction:
        return _init.fall_back(self, node, pass_name, action)
    history = node.meta.get("from_node", [])
    if type(history) is not list:
        return _init.fall_back(self, node, pass_name, action)
    self.pass_name = pass_name
    self.action = [action]
    self.node_info = self.NodeInfo(node.name, _text_of(node.target), id(node.graph))
    self.from_node = history.copy()
    self._action_string = self._dict = None


OPTIMIZATION = Optimization(
    summary="record a node's origin without copying its history or formatting its operator again",
    trigger="executorch.exir",
    patches=[_init],
    relies_on=[
        "executorch.exir.dialects.edge._ops:EdgeOpOverload.__repr__",
        "torch.fx.traceback:NodeSource.NodeInfo",
    ],
    memories=[_texts],
)
