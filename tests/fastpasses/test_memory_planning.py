import pytest
from executorch.exir import memory_planning
from executorch.exir.memory_planning import greedy

from fastpasses._verify.trials.emit import plan, random_specs
from tests.fastpasses.oracle import assert_same


@pytest.mark.parametrize("lifetime", [[9, 3], [None, None], [-2, 1]])
def test_an_odd_lifetime(lifetime):
    def run():
        specs = random_specs(0)
        for spec in specs[::7]:
            spec.lifetime = lifetime
        return plan(specs, None)

    assert_same(
        run, "memory_planning", raises="TypeError" if None in lifetime else None, steps_aside=True
    )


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
    fast = assert_same(
        lambda: (plan(random_specs(0), [moving]), counts), "memory_planning", steps_aside=True
    )
    assert fast.value[1] == [1]
