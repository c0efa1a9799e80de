import copy
import random

import pytest
import torch
from executorch.backends.transforms import utils
from executorch.exir import passes
from torch.export.graph_signature import InputKind

from tests.fastpasses.switched import outcome, same_as_stock, wiring

KINDS = [InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR]
VIEWS = [
    "inputs_to_parameters",
    "inputs_to_buffers",
    "inputs_to_lifted_tensor_constants",
    "non_persistent_buffers",
    "parameters",
    "user_inputs",
]


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(2, 2)
        self.register_buffer("scratch", torch.rand(2), persistent=False)

    def forward(self, x, times):
        return self.linear(x) * times + self.scratch


@pytest.fixture(scope="module")
def exported():
    return torch.export.export(Model(), (torch.ones(2), 3))


def edit(program, rng, step):
    """Mostly add or delete; sometimes do it wrongly, or write to a spec behind their backs."""
    graph, specs = program.graph, program.graph_signature.input_specs
    inputs = graph.find_nodes(op="placeholder")
    choice = rng.random()
    if choice < 0.55:
        odd = rng.random() < 0.06
        name = rng.choice([f"c{step - 1}", "a.b", "linear"]) if odd else f"c{step}"
        with graph.inserting_before(rng.choice(inputs if odd else inputs[:-1])):
            arguments = rng.choice(KINDS), torch.ones(2), rng.random() < 0.5
            return utils.create_constant_placeholder(program, graph, name, *arguments).name
    if choice < 0.9:
        return utils.delete_constant_placeholder(program, rng.choice(inputs))
    one, other = rng.choice(specs[:-2]), rng.choice(specs[:-2])
    if choice < 0.95:
        one.target = other.target
    else:
        one.kind, one.persistent = other.kind, other.persistent
    return None


def history(exported, seed):
    rng, program, seen = random.Random(seed), copy.deepcopy(exported), []
    for step in range(40):
        old = program.graph_signature
        held = [getattr(old, name) for name in VIEWS if rng.random() < 0.8]
        result = outcome(lambda step=step: edit(program, rng, step))
        new = program.graph_signature
        views = [getattr(new, name) for name in VIEWS]
        if rng.random() < 0.3:
            views += [getattr(old, name) for name in VIEWS]
        sharing = old is new, old.input_specs is new.input_specs
        tensors = [*program.state_dict], [*program.constants]
        state = held, views, sharing, old.input_specs, new.input_specs, tensors
        seen.append((result, repr(state), wiring(program.graph)))
    return seen


@pytest.mark.parametrize("others", [(), ("signature_lookups",)])
def test_random_edits_leave_what_stock_does(exported, others):
    results = [
        result
        for seed in range(12)
        for result, _, _ in same_as_stock(
            lambda seed=seed: history(exported, seed), "constant_placeholders", *others
        )
    ]
    assert sum(isinstance(result, str) for result in results) > 100
    assert any("since it has users" in str(result) for result in results)


def test_a_constant_after_a_user_input_is_refused(exported):
    def run():
        program = copy.deepcopy(exported)
        with program.graph.inserting_before(program.graph.output_node()):
            utils.create_constant_placeholder(program, program.graph, "c", KINDS[0], torch.ones(1))

    assert "before user input" in same_as_stock(run, "constant_placeholders")[1]


@pytest.mark.parametrize("misnamed", [False, True])
def test_unused_parameters_go_as_in_stock(exported, misnamed):
    def run():
        program = copy.deepcopy(exported)
        weight, bias, *_ = program.graph.nodes
        bias.replace_all_uses_with(weight)
        weight.target += "_" * misnamed
        old = program.graph_signature
        assert passes.remove_unused_parameters_pass(program) is program
        new = program.graph_signature
        shared = new.input_specs[0] is old.input_specs[0], new.output_specs is old.output_specs
        return [*program.state_dict], repr((old, new)), shared, program.graph_module.code

    first, *_ = same_as_stock(run, "unused_parameters")
    assert first == (RuntimeError if misnamed else ["linear.weight"])
