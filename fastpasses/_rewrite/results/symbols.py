"""What a call on symbolic sizes depends on.

A ``ShapeEnv`` learns as it is used: a call may add a guard, narrow a range or make a symbol.
Torch's cache of fake results fills too, and a hit there gives other ``SymNode`` objects than a
kernel does, which a tracer tells apart. So only a *settled* call is remembered: one that taught the
``ShapeEnv`` nothing and missed nothing in that cache. In the same situation it would do the same
again, and leaving it out loses nothing.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

from torch import _C, SymInt, _ops
from torch.fx.experimental import _config
from torch.fx.experimental.sym_node import SymNode

from fastpasses._engine.table import Table

TRACERS = [
    "torch._ops:_get_dispatch_mode_pre_dispatch",
    "torch.fx.experimental.proxy_tensor:get_proxy_mode",
]
RELIES_ON = [
    *TRACERS,
    "torch._subclasses._fake_tensor_utils:_CacheKeyState.convert_sym_int",
    "torch._subclasses.fake_tensor:FakeTensorMode._get_output_tensor_from_cache_entry",
    "torch.fx.experimental.sym_node:SymNode.__init__",
    "torch.fx.experimental.symbolic_shapes:ShapeEnv._init",
]

_PROXY = _C._TorchDispatchModeKey.PROXY

SYMBOLS: Table[Any, tuple[Any, ...]] = Table()
"""Those of each expression."""


def is_traced() -> bool:
    """Whether a tracer would record a sum: ``get_proxy_mode``, at a third of its cost."""
    return (
        _C._get_dispatch_mode(_PROXY) is not None
        or _ops._mode_stack_state_for_pre_dispatch.get(0) is not None
    )


def _symbols_in(expression: Any) -> tuple[Any, ...]:
    if (found := SYMBOLS.get(expression)) is None:
        found = SYMBOLS.keep(expression, tuple(sorted(expression.free_symbols, key=str)))
    return found


def situation(env: Any, nodes: Sequence[SymNode]) -> tuple[Any, ...]:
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
    symbols: list[Any] = []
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


def key_of(sequences: Sequence[Sequence[Any]]) -> tuple[Any, ...] | None:
    """Describe lists of numbers and their situation; None if a sum on them may leave a trace."""
    key: list[Any] = []
    nodes: list[SymNode] = []
    for numbers in sequences:
        key.append(None)  # Between lists.
        for number in numbers:
            if type(number) is int:
                key.append(number)
            elif type(number) is SymInt and type(node := number.node) is SymNode:
                key.append((node._expr, node._hint))
                nodes.append(node)
            else:
                return None
    if nodes:
        env = nodes[0].shape_env
        if is_traced() or any(node.shape_env is not env or node.fx_node for node in nodes):
            return None
        key.append(situation(env, nodes))
    return tuple(key)
