"""What the XNNPACK optimizations assume of upstream is true of it."""

import pytest
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge, to_edge_transform_and_lower

import fastpasses
from fastpasses._optimizations import xnnpack_patterns
from tests.fastpasses import oracle


@pytest.mark.parametrize("name", ["SDPA", "BILINEAR"])
def test_patterns_have_the_operators_and_make_the_draws_that_are_declared(name):
    patterns = getattr(xnnpack_patterns, name)
    with fastpasses.enabled(skip=["xnnpack_patterns"]), oracle.no_trace_log():
        torch.manual_seed(0)
        built = list(patterns.build.__wrapped__())
    after_building = torch.get_rng_state()
    torch.manual_seed(0)
    for shape in patterns.draws:
        torch.randn(shape)
    assert torch.equal(torch.get_rng_state(), after_building)
    assert built
    assert all(map(patterns.may_match, built))


def test_the_partitioner_still_knows_its_caller():
    class Asks(XnnpackPartitioner):
        def partition(self, program):
            answers.append(self._check_if_called_from_to_backend())
            return super().partition(program)

    answers = []
    program = torch.export.export(torch.nn.Identity(), (torch.ones(1),))
    with fastpasses.enabled():
        assert fastpasses.status()["xnnpack_caller"].state == "on"
        to_edge(program).to_backend(Asks())
        to_edge_transform_and_lower(program, partitioner=[Asks()])
    assert answers == [True, False]
