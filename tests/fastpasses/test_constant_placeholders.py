import pytest
import torch
from executorch.backends.transforms import utils
from executorch.exir import passes
from torch.export.graph_signature import InputKind

from fastpasses._verify.trials._graphs import or_refusal
from fastpasses._verify.trials.program import scaled
from tests.fastpasses.oracle import assert_same


def create(program, name, before):
    with program.graph.inserting_before(before):
        arguments = name, InputKind.PARAMETER, torch.ones(1)
        return utils.create_constant_placeholder(program, program.graph, *arguments).name


def test_a_constant_after_a_user_input_is_refused():
    def run():
        create(program := scaled(), "c", program.graph.output_node())

    assert_same(run, "constant_placeholders", raises="before user input")


@pytest.mark.parametrize("name", ["p_linear_bias", "x", "linear", "linear.bias"])
def test_a_name_that_is_in_use(name):
    def run():
        program = scaled()
        inputs = program.graph.find_nodes(op="placeholder")
        create(program, "first", inputs[0])
        return or_refusal(create, program, name, inputs[3]), repr(program.graph_signature)

    assert_same(run, "constant_placeholders")


def test_a_parameter_that_the_graph_lacks_is_refused():
    def run():
        program = scaled()
        next(iter(program.graph.nodes)).target += "_"
        passes.remove_unused_parameters_pass(program)

    assert_same(run, "unused_parameters", raises="RuntimeError")
