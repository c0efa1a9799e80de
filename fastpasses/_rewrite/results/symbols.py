"""What a call on symbolic sizes depends on.

A ``ShapeEnv`` learns as it is used: a call may add a guard, narrow a range or make a symbol.
Torch's cache of fake results fills too, and a hit there gives other ``SymNode`` objects than a
kernel does, which a tracer tells apart. So only a *settled* call is remembered: one that taught the
``ShapeEnv`` nothing and missed nothing in that cache. In the same situation it would do the same
again, and leaving it out loses nothing.
"""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Callable, Sequence

from sympy import Expr, Symbol
from torch.fx.experimental import _config
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from fastpasses._engine.table import Table

SYMBOLS: Table[Expr, tuple[Symbol, ...]] = Table()
"""Those of each expression."""


def _require(constructor: Callable[..., None], attributes: str) -> None:
    """Fail to load if upstream no longer sets an attribute that a key reads."""
    missing = set(attributes.split()) - set(inspect.unwrap(constructor).__code__.co_names)
    if missing:
        raise AttributeError(f"{constructor.__qualname__} sets no {min(missing)}")


_require(SymNode.__init__, "_expr _hint constant fx_node shape_env")
_require(
    ShapeEnv._init,
    "deferred_runtime_asserts divisible frozen guards num_deferred_runtime_asserts replacements "
    "runtime_asserts_frozen var_to_range",
)


def _symbols_in(expression: Expr) -> tuple[Symbol, ...]:
    if (found := SYMBOLS.get(expression)) is None:
        found = SYMBOLS.keep(expression, tuple(sorted(expression.free_symbols, key=str)))
    return found


def situation(env: ShapeEnv, nodes: Sequence[SymNode]) -> tuple[object, ...]:
    """Return which of ``nodes`` are one object, and all that ``env`` knows about their symbols.

    What it knows about other symbols is left out, as each ``item()`` in a graph adds to that.
    """
    asserts = env.deferred_runtime_asserts
    key = [
        weakref.ref(env),
        tuple(map(nodes.index, nodes)),
        len(env.guards),
        len(env.divisible),
        len(asserts.get(None, ())),
        env.frozen,
        env.runtime_asserts_frozen,
        env._suppress_guards_tls(),
        _config.backed_size_oblivious,
    ]
    symbols: list[Symbol] = []
    for node in nodes:
        symbols += _symbols_in(node._expr)
    symbols = list(dict.fromkeys(symbols))
    for symbol in symbols:
        replacement, bounds = env.replacements.get(symbol), env.var_to_range.get(symbol)
        key += (
            replacement,
            bounds and bounds.lower,
            bounds and bounds.upper,
            len(asserts.get(symbol, ())),
            symbol in getattr(env, "size_like", ()),  # Until torch 2.16.
        )
        if replacement is not None:
            symbols += [other for other in _symbols_in(replacement) if other not in symbols]
    return tuple(key)
