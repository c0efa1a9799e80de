"""Don't work a program's range constraints out again while nothing has changed them.

Wraps ``_get_updated_range_constraints``, which runs after every pass on every partition, and hashes
each symbol that the ``ShapeEnv`` ever made. Every replay of an ``item()`` makes one, so a language
model's cost grows with the square of its layers. The answer follows from two of the ``ShapeEnv``'s
tables and the old constraints. Those are compared with what they were, and the answer is copied.
Each partition is also given two deep copies of the constraints. Symbols and ranges are immutable,
so they are now their own copies.

Steps aside for a graph that has no ``ShapeEnv``, or no symbols.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import sympy
from torch._guards import detect_fake_mode
from torch.fx import GraphModule
from torch.utils._sympy.value_ranges import ValueRanges

from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch
from fastpasses._engine.table import Table

_update = Patch("executorch.exir._program_utils:_get_updated_range_constraints")

_Constraints = dict[sympy.Expr, ValueRanges]
_answers: Table[tuple[int, ...], tuple[list[list[object]], _Constraints]] = Table(capacity=8)
"""By the sizes of the tables, their contents and the answer."""


@_update.stand_in
def _updated_or_recalled(
    gm: GraphModule, *old: _Constraints | None, **named: _Constraints | None
) -> _Constraints:
    mode = detect_fake_mode([node.meta.get("val") for node in gm.graph.nodes])
    env = None if mode is None else mode.shape_env
    if env is None or not env.var_to_range:
        return _update.fall_back(gm, *old, **named)
    tables = [env.var_to_range, env.replacements, *filter(None, (*old, *named.values()))]
    # Lists compare their items by identity first, and hash none of them.
    contents = [list(side) for table in tables for side in (table, table.values())]
    sizes = tuple(map(len, tables))
    known = _answers.get(sizes)
    if known is not None and known[0] == contents:
        answer = known[1]
    else:
        answer = _update.fall_back(gm, *old, **named)
    _answers.keep(sizes, (contents, answer))
    return answer.copy()


def _itself(self: object, memo: object) -> object:
    return self


@contextmanager
def _as_their_own_copies() -> Iterator[None]:
    immutable = [sympy.Symbol]
    if "__dataclass_params__" in vars(ValueRanges) and ValueRanges.__dataclass_params__.frozen:
        immutable.append(ValueRanges)
    with ExitStack() as stack:
        for cls in immutable:
            if not hasattr(cls, "__deepcopy__"):
                cls.__deepcopy__ = _itself
                stack.callback(delattr, cls, "__deepcopy__")
        yield


OPTIMIZATION = Optimization(
    summary="keep a program's range constraints while no pass changes them, and share their parts",
    trigger="executorch.exir",
    patches=[_update],
    memories=[_answers],
    while_on=_as_their_own_copies,
)
