"""Eliminate dead code without asking every node about side effects.

Replaces ``Graph.eliminate_dead_code`` with the worklist in ``_mechanisms.dead_code``, which erases
the same nodes in the same order after the same lint. It steps aside for a custom test of side
effects, a graph with no module or with control-flow bodies, under tracing, and while FX's info log
is on.
"""

from __future__ import annotations

from fastpasses._engine.optimization import Optimization
from fastpasses._mechanisms import dead_code

OPTIMIZATION = Optimization(
    summary="Eliminate dead code from a worklist of the nodes without users",
    trigger="executorch.exir",
    patches=[dead_code.PATCH],
    relies_on=dead_code.RELIES_ON,
)
