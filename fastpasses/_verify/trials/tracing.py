"""Trials of running graphs on fake tensors."""

from __future__ import annotations

import itertools
import logging
from functools import partial
from typing import Any
from unittest import mock

import torch
from executorch.exir import to_edge
from executorch.exir.dialects._ops import ops as exir_ops
from executorch.exir.pass_base import ExportPass
from torch import Tensor, nn
from torch._dynamo import guards
from torch._export.pass_base import _ExportPassBaseDeprecatedDoNotUse as TorchPass
from torch._subclasses import fake_tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import Dim, ExportedProgram, default_decompositions
from torch.fx import Graph, Interpreter
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.nn import functional as F

from fastpasses._verify.description import describe
from fastpasses._verify.trials import trial
from fastpasses._verify.trials._dynamic import knowledge, random_decoder
from fastpasses._verify.trials._graphs import or_refusal
from fastpasses._verify.trials._models import PROGRAMS, Module, random_program, thrice

aten, edge = torch.ops.aten, exir_ops.edge.aten


def replayed_call(op: Any, *args: Any, **kwargs: Any) -> Any:
    return Interpreter(nn.Module(), graph=Graph()).call_function(op, args, kwargs)


def decomposed(program: ExportedProgram, table: Any = None) -> Any:
    functional = program.run_decompositions({})
    return functional, functional.run_decompositions(table or default_decompositions())


@trial("fake_results")
def calls_that_are_nearly_alike() -> Any:
    weight = nn.Parameter(torch.ones(3))
    with FakeTensorMode(allow_non_fake_inputs=True):
        x = torch.empty(3, 3)
        tensors = [x, x.t(), x.int(), x.bool(), x[1:], x[:2], x.clone().requires_grad_()]
        others = [1, 1.0, True, x, torch.tensor(2.0), weight, weight.detach()]
        calls: list[Any] = [(aten.mul.Tensor, a, b) for a in tensors for b in others if len(a) == 3]
        unary = aten.t.default, aten.clone.default, aten.sin.default
        calls += [(op, a) for a in tensors for op in unary]
        calls += [(aten._neg_view.default, x), (aten._conj.default, x.cfloat())]
        results = [replayed_call(*arguments) for arguments in calls * 3]
        with torch.no_grad():
            results += [replayed_call(*arguments) for arguments in calls]
    return describe([tensors, results]), [sorted(vars(result)) for result in results]


@trial("fake_results")
def calls_with_constants() -> Any:
    """``index`` broadcasts its constant, which then forgets its value."""
    results = []
    with FakeTensorMode():
        x, rows = torch.empty(4, 3), torch.empty(2, dtype=torch.long)
        for value in (1, 1, 1, 2, 2, 2):
            start, column = torch.tensor(value), torch.tensor([value])
            results += [replayed_call(aten.div.Tensor, x, other) for other in (start, column)]
            results += [replayed_call(aten.index.Tensor, x, [rows, column])]
            results += [replayed_call(aten.add.Tensor, start, start), start, column]
        packed = torch.tensor([1], dtype=torch.uint8).view(torch.bits8)
        results += [packed.view(torch.uint8)]
    assert results[5].constant is None
    return describe(results), [result.constant for result in results]


@trial("fake_results")
def gradients_of_recalled_results() -> Any:
    with FakeTensorMode():
        x, scale, unused = (torch.empty(size, requires_grad=True) for size in ((2, 3), 3, 3))
        y = x
        for _ in range(3):
            y = replayed_call(aten.mul.Tensor, replayed_call(aten.sin.default, y), y)
            y = replayed_call(aten.native_layer_norm.default, y, [3], scale, None, 0.1)[0]
        first = torch.autograd.grad(y.sum(), [x, unused], create_graph=True, allow_unused=True)
        (first[0].sum() + y.sum()).backward()
    return [g if g is None else (g.shape, g.dtype, g.device) for g in (*first, x.grad, scale.grad)]


@trial("fake_results")
@trial("decomposition_trace")
@trial("fake_results", "decomposition_trace")
def offsets_and_aliases() -> Any:
    """Torch's cache answers these calls otherwise than their kernels do."""

    def forward(m: Module, x: Tensor, y: Tensor) -> Tensor:
        return torch.einsum("ij->ji", x) + torch.einsum("ij->ji", x + 1)

    def assign(m: Module, x: Tensor, y: Tensor) -> Tensor:
        x = x * 1
        x[2:] = y
        return x + 1

    inputs = torch.ones(4, 4), torch.ones(2, 4)
    return [
        torch.export.export(Module(f), inputs).run_decompositions({}) for f in (forward, assign)
    ]


@trial("decomposition_trace", "decomposition_setup")
def a_random_program() -> Any:
    return decomposed(random_program("decompose", steps=40))


def traced_and_replayed(program: ExportedProgram) -> Any:
    functional, core = decomposed(program)
    return functional, core, ExportPass()(functional.graph_module), knowledge(core)


@trial("decomposition_trace", "fake_results", "affine_results")
def a_random_decoder() -> Any:
    return traced_and_replayed(random_decoder(9))


@trial("fake_results")
@trial("decomposition_trace")
def what_symbolic_tensors_are_asked() -> Any:
    """Attention's decomposition asks its views whether they are contiguous."""
    return traced_and_replayed(random_decoder(27, layers=3))


@trial("decomposition_trace", "fake_results", "replay")
def quantization_on_other_grids() -> Any:
    from torch.ao.quantization.fx import _decomposed  # noqa: F401

    def step(m: Module, x: Tensor) -> Tensor:
        grid = 0.5 ** (zero := next(counter)), zero, -128, 127, torch.int8
        return ops.dequantize_per_tensor(ops.quantize_per_tensor(x, *grid), *grid)

    counter, ops = itertools.count(), torch.ops.quantized_decomposed
    functional, core = decomposed(thrice(step))
    return functional, core, ExportPass()(core.graph_module)


@trial("fake_results", "replay")
def graphs_that_a_backend_keeps() -> Any:
    """Each replay's graph has tensors of its own, so an edit to one reaches no other."""
    from executorch.exir.backend.backend_details import BackendDetails

    class Replaying(BackendDetails):
        __module__ = "executorch.trial"

        @staticmethod
        def preprocess(program: ExportedProgram, specs: Any) -> Any:
            modules = [program.graph_module]
            for _ in range(3):
                modules.append(ExportPass()(modules[-1]).graph_module)
            sines = modules[-1].graph.find_nodes(op="call_function", target=edge.sin.default)
            sines[0].meta["val"].t_()
            return modules

    program = to_edge(thrice(lambda m, x: x.sin().sin() * m.w, w=nn.Parameter(torch.ones(4))))
    return Replaying.preprocess_multimethod({"f": [program.exported_program()]}, {"f": [[]]})


@trial("fake_results")
def results_that_are_views() -> Any:
    """Of a tensor that the operator makes for itself, and of a real one."""
    weight = nn.Parameter(torch.ones(3))
    with FakeTensorMode(allow_non_fake_inputs=True):
        x = torch.empty(2, 3, 3)
        results = [replayed_call(aten.avg_pool1d.default, x, [2]) for _ in range(3)]
        with torch.inference_mode():  # Autograd then keeps no record of a view.
            x = torch.empty(3)
            results += [replayed_call(aten.type_as.default, x, weight) for _ in range(3)]
            results += [replayed_call(aten.meshgrid.default, [x, weight])[1] for _ in range(3)]
    assert results[2]._base is not None
    return describe(results)


@trial("guard_code")
def a_strict_export() -> Any:
    """The second export breaks its constraint."""

    def capture(least: int) -> Any:
        shapes = (({0: Dim("rows", min=least, max=9)},),)
        model = Module(lambda m, x: x[:3] * m.gain if x.shape[0] > 3 else x, gain=torch.ones(4))
        return torch.export.export(model, (torch.ones(5, 4),), dynamic_shapes=shapes, strict=True)

    with mock.patch.object(logging.getLogger("torch._guards"), "disabled", True):
        return capture(4), or_refusal(capture, 2)


@trial("guard_code")
def answers_of_an_exports_guards() -> Any:
    parts, scope = ["L['x'].real.real > 2", "L['x'].real.real < 5"], dict[str, Any]()
    with mock.patch.object(torch.compiler, "is_exporting", return_value=True):
        exec(guards.build_guard_function(parts, "")[1], scope)
    return [scope["___make_guard_fn"]()({"x": x}) for x in range(7)]


@trial("decomposition_trace")
def repeated_decompositions() -> Any:
    def step(m: Module, x: Tensor) -> Tensor:
        y = F.glu(torch.cat([m.norm(x), m.linear(x)], 1)).to(torch.float32)
        return y * 0.0 + y * -0.0 + y * y + y * x

    return decomposed(thrice(step, norm=nn.LayerNorm(4), linear=nn.Linear(4, 4)))


@trial("decomposition_trace")
def a_weight_and_a_buffer_of_one_shape() -> Any:
    """``matmul`` decomposes by whether its operand requires grad."""

    def step(m: Module, x: Tensor) -> Tensor:
        batch = torch.stack([x, x], 2).permute(2, 1, 0)
        return (batch @ m.table + batch @ m.weight).sum(0)

    return decomposed(thrice(step, table=torch.ones(4, 4), weight=nn.Parameter(torch.ones(4, 4))))


@trial("decomposition_trace")
def writes_to_views_of_repeated_calls() -> Any:
    def step(m: Module, x: Tensor) -> Tensor:
        y = x.sin()
        row, flat = y[0], m.linear(y[None])
        y.t().add_(1)
        flat.relu_()
        return y + row + flat[0]

    return decomposed(thrice(step, linear=nn.Linear(4, 4)))


@trial("decomposition_setup")
def kernels_of_composite_operators() -> Any:
    from torch._export import utils
    from torch._subclasses import fake_impls
    from torch.export import exported_program

    composites = sorted(utils._collect_all_valid_cia_ops(), key=str)

    def kernels() -> Any:
        return [
            (
                str(op),
                fake_impls._is_op_registered_to_fake_rule(op),
                sorted((str(key), _name_of(kernel)) for key, kernel in op.py_kernels.items()),
            )
            for op in composites
        ]

    with exported_program._override_composite_implicit_decomp(dict.fromkeys(composites, print)):
        inside = kernels()
    return inside, kernels(), len(utils._collect_all_valid_cia_ops())


def _name_of(kernel: Any) -> str:
    return getattr(getattr(kernel, "func", kernel), "__qualname__", "")


@trial("replay")
def replays() -> Any:
    def noting(base: type) -> Any:
        class Noting(base):
            def call_operator(self, op: Any, args: Any, kwargs: Any, meta: Any) -> Any:
                seen.append((self.node_debug_str, sorted(meta.data), type(args), type(kwargs)))
                if "sigmoid" in str(op):
                    args = (super().call_operator(op, args, kwargs, type(meta)({})),)
                return super().call_operator(op, args, kwargs, meta)

        return Noting()

    seen: list[Any] = []
    results = []
    for build in (partial(random_program, "replay", steps=30), PROGRAMS["data_dependent_shapes"]):
        edge = to_edge(build()).exported_program()
        for base, source in ((TorchPass, build().run_decompositions({})), (ExportPass, edge)):
            replay = noting(base)
            results += [replay(source.graph_module), replay.node_debug_str, sorted(vars(replay))]
    return results, seen


@trial("frame_stack")
@trial("fake_results")
def the_line_that_an_error_blames() -> Any:
    mode, graph = FakeTensorMode(shape_env=(env := ShapeEnv())), Graph()
    x, doubt = graph.placeholder("x"), graph.placeholder("doubt")
    for _ in range(3):
        x = graph.call_function(torch.ops.aten.sin.default, (x,))
    graph.output(graph.call_function(bool, (doubt,)))
    with mode:
        run = Interpreter(torch.nn.Module(), graph=graph).run
        _, text = or_refusal(run, torch.ones(2), env.create_unbacked_symint() > 2)
    assert "Caused by" in text
    return text


@trial("plain_tensors")
def nested_subclasses() -> Any:
    class Pair(Tensor):
        @staticmethod
        def __new__(cls: Any, a: Tensor, b: Tensor) -> Any:
            pair = Tensor._make_wrapper_subclass(cls, a.shape)
            vars(pair).update(a=a, b=b)
            return pair

        def __tensor_flatten__(self) -> tuple[list[str], None]:
            return ["a", "b"], None

        __torch_dispatch__: Any = classmethod(print)
        __tensor_unflatten__ = __torch_dispatch__

    a, b, c = torch.arange(3)
    shared = Pair(a, b)
    values = [a, 3, shared, Pair(Pair(shared, c), Pair(b, shared))]
    return [fake_tensor.get_plain_tensors(value, out=["earlier"]) for value in values]
