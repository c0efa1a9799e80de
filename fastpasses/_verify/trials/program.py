"""Trials of an exported program's signature and tensors."""

from __future__ import annotations

import copy
import random

import torch
from executorch.backends.transforms import utils
from executorch.exir import passes, to_edge
from executorch.exir.pass_base import ExportPass
from torch import Tensor, nn
from torch.export import ExportedProgram, _unlift
from torch.export.graph_signature import ExportGraphSignature, InputKind
from torch.export.unflatten import _AttrKind
from torch.fx import Graph, GraphModule
from torch.fx.passes.infra.pass_base import PassResult

from fastpasses._verify.description import describe
from fastpasses._verify.trials import trial
from fastpasses._verify.trials._graphs import or_refusal, wiring
from fastpasses._verify.trials._models import PROGRAMS, Module

_KINDS = [InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR]
_GETTERS = [name for name, it in vars(ExportGraphSignature).items() if isinstance(it, property)]


class _Scaled(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(2, 2)
        self.register_buffer("scratch", torch.rand(2), persistent=False)

    def forward(self, x: Tensor, times: int) -> Tensor:
        return self.linear(x) * times + self.scratch


def scaled() -> ExportedProgram:
    """Export a program with inputs of four kinds."""
    return torch.export.export(_Scaled(), (torch.ones(2), 3))


def _edit(program: ExportedProgram, rng: random.Random, step: int) -> object:
    """Mostly add or delete; sometimes do it wrongly, or write to a spec behind their backs."""
    graph, specs = program.graph, program.graph_signature.input_specs
    inputs = graph.find_nodes(op="placeholder")
    choice = rng.random()
    if choice < 0.55:
        odd = rng.random() < 0.08
        name = rng.choice([f"c{step - 1}", "a.b", "linear", inputs[0].name]) if odd else f"c{step}"
        with graph.inserting_before(rng.choice(inputs if odd else inputs[:-1])):
            arguments = rng.choice(_KINDS), torch.ones(2), rng.random() < 0.5
            return utils.create_constant_placeholder(program, graph, name, *arguments).name
    if choice < 0.9:
        return utils.delete_constant_placeholder(program, rng.choice(inputs))
    one, other = rng.choice(specs[:-2]), rng.choice(specs[:-2])
    if choice < 0.95:
        one.target = other.target
    else:
        one.kind, one.persistent = other.kind, other.persistent
    return None


@trial("constant_placeholders")
@trial("signature_lookups")
@trial("constant_placeholders", "signature_lookups")
def edits_of_constants() -> object:
    exported, seen = scaled(), []
    for seed in range(12):
        rng, program = random.Random(seed), copy.deepcopy(exported)
        for step in range(40):
            old = program.graph_signature
            held = [getattr(old, name) for name in _GETTERS if rng.random() < 0.8]
            result = or_refusal(_edit, program, rng, step)
            new = program.graph_signature
            views = [getattr(new, name) for name in _GETTERS]
            if rng.random() < 0.3:
                views += [getattr(old, name) for name in _GETTERS]
            sharing = old is new, old.input_specs is new.input_specs
            tensors = [*program.state_dict], [*program.constants]
            state = held, views, sharing, old.input_specs, new.input_specs, tensors
            seen.append((result, repr(state), wiring(program.graph)))
    assert sum(isinstance(result, str) for result, _, _ in seen) > 100
    assert any(isinstance(result, tuple) for result, _, _ in seen)
    return seen


@trial("unused_parameters")
def an_unused_bias() -> object:
    program = scaled()
    weight, bias, *_ = program.graph.nodes
    bias.replace_all_uses_with(weight)
    old = program.graph_signature
    assert passes.remove_unused_parameters_pass(program) is program
    new = program.graph_signature
    assert list(program.state_dict) == ["linear.weight"]
    shared = new.input_specs[0] is old.input_specs[0], new.output_specs is old.output_specs
    return program, repr(old), shared


@trial("sibling_modules")
def paths_of_tensors() -> object:
    def assign(seed: int) -> object:
        rng, root = random.Random(seed), nn.Module()
        root.plain = 0
        root.add_module("none", None)
        steps = ["a", "a", "b", "b", "ab", "a@1", "a@3", "b@x", "a\n", "plain", "none"]
        results = []
        for i in range(15):
            path = ".".join([*rng.choices(steps, k=rng.randint(0, 3)), f"t{i}"])
            arguments = torch.ones(1), root, path, _AttrKind.BUFFER, i % 2 == 0
            results.append(or_refusal(_unlift._assign_attr, *arguments))
        buffers = sorted(name for name, _ in root.named_buffers(remove_duplicate=False))
        assert buffers
        return results, buffers, sorted(root.state_dict())

    return [assign(seed) for seed in range(20)]


@trial("sibling_modules")
def names_of_copies() -> object:
    inner = Module(
        lambda m, x: sum(child(x) for child in m.children()),
        **{name: nn.Linear(2, 2, bias=name == "a") for name in ("b", "a@2", "a")},
    )
    program = torch.export.export(nn.Sequential(inner), (torch.ones(2),))
    root = GraphModule(nn.Module(), Graph())
    _unlift._register_attrs_to_new_gm(root, program.graph_signature, program.state_dict, {})
    found = dict(root.named_parameters(remove_duplicate=False))
    assert "0.a@2.bias" in found
    return describe(found)


@trial("range_constraints")
def constraints_after_each_pass() -> object:
    """One pass narrows a range, and one program is edited after another took its constraints."""

    def narrow(module: GraphModule) -> PassResult:
        rows = module.graph.find_nodes(op="placeholder")[-1].meta["val"].shape[0]
        torch._check(rows <= 6)
        return PassResult(module, True)

    edge, seen = to_edge(PROGRAMS["dynamic_shapes"]()), []
    for each in (ExportPass(), ExportPass(), ExportPass(), narrow, ExportPass(), ExportPass()):
        edge = edge.transform([each])
        constraints = edge.exported_program().range_constraints
        seen.append(str(copy.deepcopy(constraints)))
        constraints.clear()
    assert len(set(seen)) > 1
    return seen
