"""The bisection finds exactly the range that upstream's loop does."""

import pytest
import torch
from torch.ao.quantization import observer as torch_ao
from torchao.quantization.pt2e import observer as torchao

from tests.fastpasses import oracle

DATA = {
    "few": lambda: torch.randn(12),
    "normal": lambda: torch.randn(200_000),
    "one-sided": lambda: torch.randn(5_000).relu(),
    "heavy tails": lambda: torch.randn(100_000) ** 5,
    "outlier": lambda: torch.cat([torch.randn(300_000), torch.tensor([-400.0])]),
    "constant": lambda: torch.ones(3),
}


@pytest.mark.parametrize(
    ("library", "data"), [(torch_ao, "heavy tails"), *((torchao, data) for data in DATA)]
)
def test_same_range(library, data):
    def run():
        observer = library.HistogramObserver()
        for _ in range(2):
            observer(DATA[data]())
        return observer._non_linear_param_search(), observer.calculate_qparams()

    oracle.assert_same(run, only=["histogram_search"])
