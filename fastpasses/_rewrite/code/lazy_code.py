"""Generate a GraphModule's Python code when something first needs it.

Replaces ``GraphModule.recompile``, which lowering calls several times per pass for code that
never runs. It now takes a snapshot of the graph, and puts hooks on the module's own class in place
of ``forward``, ``__call__``, the code attributes and pickling. The first use of one runs upstream's
``recompile`` on the snapshot, so the code is that of the graph as it was, under the serial number
that it would have had. Modules that are still alive when the block ends get their code then.

Steps aside unless the code is sure to compile, so that errors and warnings come when they did: for
unusual arguments, names and annotations, custom code generators, and profiler metadata.
"""

from __future__ import annotations

import gc
import inspect
import os
import sys
import threading
import weakref
from types import MethodType, SimpleNamespace

import torch
from torch.fx import GraphModule
from torch.fx.experimental import _config as fx_config
from torch.fx.graph import PythonCode

from fastpasses._engine.optimization import Memory, Optimization
from fastpasses._engine.patch import Patch, Wrapper
from fastpasses._rewrite import serials
from fastpasses._rewrite.code.graph_snapshot import PRINTABLE, Snapshot, has_stock_codegen
from fastpasses._rewrite.code.lookup_order import sort_lookup_table

_recompile = Patch("torch.fx.graph_module:GraphModule.recompile")
_wrap_module = Wrapper("torch._dynamo.variables.builder:VariableBuilder.wrap_module")
_bind = Patch("torch._export.utils:_bind_signature_to_inputs")

_ON_MODULE = ("_code", "_lineno_map", "_prologue_start")
_ON_CLASS = ("forward", "__call__")
_HOOKED = (*_ON_MODULE, *_ON_CLASS, "__reduce__", "__reduce_package__")
_BLOCKS_PER_NODE = 400
"""A full collection walks this many blocks of memory in the time that a node's code takes."""


class _Hook:
    """Stands for one attribute of a module whose code is pending."""

    __slots__ = ("name", "pending")

    def __init__(self, pending: _Pending, name: str) -> None:
        self.pending = pending
        self.name = name

    @torch._disable_dynamo
    def __get__(self, instance: object, owner: type | None = None) -> object:
        if self.name in _ON_MODULE and instance is None:
            raise AttributeError(self.name)
        self.pending.settle()
        if self.name in _ON_MODULE:
            return getattr(instance, self.name)
        found = inspect.getattr_static(self.pending.cls, self.name)
        return found.__get__(instance, owner) if hasattr(found, "__get__") else found


class _Pending:
    """The code that one module is owed. Only its hooks keep it alive."""

    def __init__(self, module: GraphModule) -> None:
        self.module = module
        self.cls = type(module)
        self.lock = threading.RLock()
        self.snapshot: Snapshot | None = None
        self.serial = 0
        self.generated: tuple[Snapshot, PythonCode] | None = None

    def owe(self, snapshot: Snapshot) -> None:
        with self.lock:
            self.snapshot, self.serial = snapshot, serials.take(1)
            for name in _HOOKED:
                if not self.is_hooked(name):
                    setattr(self.cls, name, _Hook(self, name))
            for name in _ON_MODULE:
                vars(self.module).pop(name, None)
            _owed.add(self)

    def settle(self) -> None:
        with self.lock:
            if self.snapshot is None:
                return
            own = vars(self.cls)
            overridden = {n: own[n] for n in _ON_CLASS if n in own and not self.is_hooked(n)}
            # Upstream writes `forward` to the class, which this bare double shares.
            double = object.__new__(self.cls)
            self.unhook("__call__")
            with serials.starting_at(self.serial), OPTIMIZATION.guard.undisplaced():
                vars(double).update(_graph=self.snapshot.restore(), _modules={})
                self.generated = self.snapshot, _recompile.stock(double)
            for name in _ON_MODULE:
                vars(self.module).setdefault(name, vars(double)[name])
            for name, value in overridden.items():
                setattr(self.cls, name, value)
            self.cancel()

    def cancel(self) -> None:
        self.snapshot = None
        for name in _HOOKED:
            self.unhook(name)
        _owed.pending.discard(self)

    def unhook(self, name: str) -> None:
        if self.is_hooked(name):
            delattr(self.cls, name)

    def is_hooked(self, name: str) -> bool:
        return type(vars(self.cls).get(name)) is _Hook


class _LaterCode(PythonCode):
    """What ``recompile`` returns: the code, generated if anybody looks."""

    def __init__(self, pending: _Pending, snapshot: Snapshot) -> None:
        self._source = pending, snapshot

    def __getattribute__(self, name: str) -> object:
        state = object.__getattribute__(self, "__dict__")
        if "_source" in state:
            pending, snapshot = state["_source"]
            if pending.snapshot is snapshot:
                pending.settle()
            if pending.generated is not None and pending.generated[0] is snapshot:
                code = pending.generated[1]
            else:
                with OPTIMIZATION.guard.undisplaced():
                    code = snapshot.restore().python_code(root_module="self")
            state.update(vars(code))
            state.pop("_source", None)
            self.__class__ = PythonCode
        return object.__getattribute__(self, name)


class _Owed(Memory):
    """The modules whose code is pending."""

    def __init__(self) -> None:
        self.pending: weakref.WeakSet[_Pending] = weakref.WeakSet()

    def add(self, pending: _Pending) -> None:
        self.pending.add(pending)
        if not self.is_open:  # Another thread has ended the block meanwhile.
            pending.settle()

    def close(self) -> None:
        super().close()
        # Modules die in cycles, and most are dead by now. They need no code.
        if self.pending:
            gc.collect(1)
        nodes = sum(pending.snapshot.size for pending in self.pending if pending.snapshot)
        if nodes * _BLOCKS_PER_NODE > sys.getallocatedblocks():
            gc.collect()
        while owed := self.pending.copy():
            for pending in owed:
                pending.settle()


_owed = _Owed()


def _pending_of(module: object) -> _Pending | None:
    hook = vars(type(module)).get("_code")
    return hook.pending if type(hook) is _Hook else None


def _can_wait(module: GraphModule) -> bool:
    cls = type(module)
    return (
        cls.__qualname__.endswith(".GraphModuleImpl")  # A class made for this one module.
        and cls.recompile is _recompile.installed
        and cls.__setattr__ is torch.nn.Module.__setattr__
        and not hasattr(cls, "__del__")
        and has_stock_codegen(module._graph)
        and not fx_config.enrich_profiler_metadata
        and "FX_GRAPH_SHOW_META" not in os.environ
    )


@_recompile.gate
def _put_off(self: GraphModule) -> PythonCode:
    pending = _pending_of(self)
    snapshot = Snapshot(self._graph) if _can_wait(self) else None
    if snapshot is None or not snapshot.is_sure_to_compile(pending.snapshot if pending else None):
        if pending is not None:
            pending.settle()  # Should the new code not compile, the module keeps the old.
        return _recompile.fall_back(self)
    if (info := getattr(self._graph._codegen, "pytree_info", None)) is not None:
        self._in_spec, self._out_spec = info.in_spec, info.out_spec
    sort_lookup_table(self._graph)
    pending = pending or _Pending(self)
    pending.owe(snapshot)
    self._recompile_submodules()
    return _LaterCode(pending, snapshot)


@_wrap_module.stand_in
def _settle_for_dynamo(self: object, value: torch.nn.Module) -> object:
    """Dynamo reads a module's class without running descriptors, so it must find no hook."""
    if (pending := _pending_of(value)) is not None:
        pending.settle()
    return _wrap_module.stock(self, value)


@_bind.stand_in
def _bind_by_header(mod: torch.nn.Module, fake_args: object, fake_kwargs: object) -> object:
    """Export reads ``forward`` only for the names of its parameters."""
    pending = _pending_of(mod)
    if pending is not None and pending.is_hooked("forward") and "forward" not in vars(mod):
        snapshot = pending.snapshot
        if snapshot is not None and (header := snapshot.bare_forward()) is not None:
            mod = SimpleNamespace(forward=MethodType(header, mod))
    return _bind.stock(mod, fake_args, fake_kwargs)


OPTIMIZATION = Optimization(
    summary="generate a GraphModule's Python code only when it is run or read",
    trigger="executorch.exir",
    patches=[_recompile],
    aids=[_wrap_module, _bind],
    relies_on=[
        *serials.RELIES_ON,
        # How generating code reorders a graph's table of nodes.
        "torch.fx.graph:Graph.python_code",
        "torch.fx.node:Node.__setattr__",
        # Each module has a class of its own, and no copy reads its code past the hooks.
        "torch.fx.graph_module:GraphModule.__new__",
        "torch.fx.graph_module:GraphModule.__copy__",
        "torch.fx.graph_module:GraphModule.__deepcopy__",
    ],
    bypasses=[
        # These still make the code, only later.
        "torch.fx.graph:Graph._python_code",
        "torch.fx.graph:CodeGen._gen_python_code",
        "torch.fx.graph:CodeGen.additional_globals",
        *(
            f"torch.fx.graph:{cls}.{method}"
            for cls in ("CodeGen", "_PyTreeCodeGen")
            for method in ("gen_fn_def", "generate_output")
        ),
        "torch.fx.graph_module:_exec_with_source",
        "torch.fx.graph_module:_forward_from_src",
    ],
    memories=[_owed, PRINTABLE],
)
