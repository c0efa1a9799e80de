"""An ExportPass that does not retrace a graph with nothing for it."""

from __future__ import annotations

from collections.abc import Collection, Iterator

import torch
from executorch.exir.dialects.edge._ops import EdgeOpOverloadPacket
from executorch.exir.pass_base import ExportPass, PassResult
from torch.fx import GraphModule, Node


class TargetedPass(ExportPass):
    """Runs only if the graph, or a control-flow body at any depth, has a node for it.

    Name the operators in ``targets``, override ``matches``, or both. A skipped pass returns
    ``PassResult(graph_module, False)`` with the very module that it was given, so it neither
    refreshes ``meta["val"]`` nor renames nodes as a retrace would. ``requires`` and ``ensures``
    run either way.
    """

    targets: Collection[object] = ()
    """The operators as they appear in the graph. A packet stands for all of its overloads."""

    def matches(self, node: Node) -> bool:
        """Say whether the pass has work at ``node``.

        It is asked about the calls of ``targets``, or about every node if there are no targets.
        """
        return True

    def should_run(self, graph_module: GraphModule) -> bool:
        """Say whether any node matches. With ``targets``, no other node is visited."""
        if not isinstance(graph_module, GraphModule):
            raise TypeError(
                f"{type(self).__name__} runs on a GraphModule, not {type(graph_module).__name__}"
            )
        operators = self._operators()
        return any(
            self.matches(node)
            for module in graph_module.modules()
            if isinstance(module, GraphModule)
            for node in _candidates(module.graph, operators)
        )

    def __call__(self, graph_module: GraphModule) -> PassResult | None:
        self.requires(graph_module)
        if self._call_is_overridden() and not self.should_run(graph_module):
            result = PassResult(graph_module, False)
        else:
            result = self.call(graph_module)
        self.ensures(graph_module)
        return result

    def call(self, graph_module: GraphModule) -> PassResult:
        """Retrace if there is work.

        Reached through ``super().call()`` it always retraces: the override may have just replaced
        the last target by hand, and needs its metadata refreshed.
        """
        if self._call_is_overridden() or self.should_run(graph_module):
            return super().call(graph_module)
        return PassResult(graph_module, False)

    def _call_is_overridden(self) -> bool:
        return type(self).call is not TargetedPass.call

    def _operators(self) -> list[object]:
        name, targets = type(self).__name__, self.targets
        if callable(targets) or isinstance(targets, str) or not isinstance(targets, Collection):
            raise TypeError(f"{name}.targets must be a collection of operators, not {targets!r}")
        for target in targets:
            if not callable(target):
                raise TypeError(f"{name}.targets holds {target!r}, which is no operator")
        if not targets and type(self).matches is TargetedPass.matches:
            raise TypeError(f"{name} names nothing to look for: set targets or override matches()")
        return [operator for target in targets for operator in (target, *_overloads(target))]


def _overloads(target: object) -> list[object]:
    if isinstance(target, EdgeOpOverloadPacket):
        names = target._parent_overload_packet.overloads()
    elif isinstance(target, torch._ops.OpOverloadPacket):
        names = target.overloads()
    else:
        return []
    return [getattr(target, name) for name in names if hasattr(target, name)]


def _candidates(graph: torch.fx.Graph, operators: list[object]) -> Iterator[Node]:
    if not operators:
        yield from graph.nodes
    for operator in operators:
        yield from graph.find_nodes(op="call_function", target=operator, sort=False)
