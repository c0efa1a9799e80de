import random
from functools import partial

import pytest
import torch
from executorch.exir import memory_planning
from executorch.exir.memory_planning import MemoryPlanningAlgorithmSuite, greedy, naive
from executorch.exir.tensor import TensorSpec

from tests.fastpasses.profiled import calls_of
from tests.fastpasses.switched import only, same_as_stock


def random_specs(seed):
    rng, specs = random.Random(seed), []
    for _ in range(60):
        spec = TensorSpec(torch.float32, torch.Size([rng.choice([0, 1, 4, 8, 20, 64, 100])]))
        first = rng.randrange(40)
        spec.lifetime = [first, first + rng.choice([0, 0, 1, 2, 5, 30])]
        spec.mem_id = rng.choice([None, None, 1, 2])
        specs.append(spec)
    return specs


def plan(specs, algorithms):
    module = torch.fx.GraphModule(torch.nn.Module(), torch.fx.Graph())
    sizes = MemoryPlanningAlgorithmSuite(algorithms)(16, specs, module, None, 0)
    return sizes, [(spec.mem_id, spec.mem_obj_id, spec.mem_offset) for spec in specs]


@pytest.mark.parametrize(
    "algorithms", [None, [partial(greedy, allow_overlapping_allocations=False), naive]]
)
def test_random_lifetimes_get_stocks_offsets(algorithms):
    def run():
        return [plan(random_specs(seed), algorithms) for seed in range(100)]

    assert len(same_as_stock(run, "memory_planning")) == 100
    with only("memory_planning"):
        assert calls_of("_does_not_overlap", lambda: plan(random_specs(0), algorithms)) == 0


@pytest.mark.parametrize("lifetime", [[9, 3], [None, None], [-2, 1]])
def test_an_odd_lifetime(lifetime):
    def run():
        specs = random_specs(0)
        for spec in specs[::7]:
            spec.lifetime = lifetime
        return plan(specs, None)

    assert (same_as_stock(run, "memory_planning")[0] is TypeError) == (None in lifetime)


def test_another_algorithm_may_move_a_placed_tensor():
    def moving(*args):
        first, second, third = random_specs(0)[:3]
        first.lifetime, second.lifetime, third.lifetime = [0, 1], [2, 3], [0, 1]
        buffers, second.shape, third.shape = [], first.shape, first.shape
        for spec in (first, second, third):
            memory_planning.pick_shared_obj(buffers, spec)
            first.lifetime = [8, 9] if spec is second else first.lifetime
        counts.append(len(buffers))
        return greedy(*args)

    counts = []
    same_as_stock(lambda: plan(random_specs(0), [moving]), "memory_planning")
    assert counts == [1, 1]
