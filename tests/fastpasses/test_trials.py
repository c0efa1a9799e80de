"""Each of the programs that `--qualify` runs gives what stock does, by the fast path."""

import pytest
from executorch.backends.xnnpack.partition.graphs import bilinear_2d, sdpa

import fastpasses
from fastpasses._verify import trials
from tests.fastpasses.oracle import assert_same

TRIALS, UNUSABLE = trials.load()


@pytest.mark.parametrize("trial", TRIALS, ids=lambda t: "-".join([t.title, *t.names]))
def test_trial(trial):
    def on_first_use():
        sdpa.get_graphs.cache_clear()
        bilinear_2d._get_bilinear_2d_graphs.cache_clear()
        return trial.run()

    assert_same(on_first_use, *trial.names)


def test_every_optimization_has_one():
    assert UNUSABLE == {}
    assert {name for trial in TRIALS for name in trial.names} == set(fastpasses.status())
