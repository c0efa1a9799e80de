"""Samples from PyTorch's databases of operators and of modules.

Importing them freezes some of torch's global flags, so only a process made for the sweep does.
"""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterable

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import ModuleInput, module_db

from fastpasses._verify.sweep.calls import Sample

OPERATORS = {info.full_name: info for info in op_db}
MODULES = {info.name: info for info in module_db}

_DTYPES = torch.float32, torch.int64, torch.bool, torch.complex64
_CONSIDERED = 30
"""Some operators have thousands of samples."""


def _choose(samples: Iterable[Sample], seed: str) -> list[Sample]:
    """Pick one by chance, with a tensor that has a size to make dynamic if any sample has."""
    considered = list(itertools.islice(samples, _CONSIDERED))
    sized = [sample for sample in considered if any(t.numel() > 1 for t in sample.tensors)]
    return [random.Random(seed).choice(sized or considered)] if considered else []


def of_operator(name: str, seed: str) -> list[Sample]:
    """Return a sample of the operator; none if it takes no common type on the CPU."""
    info = OPERATORS[name]
    dtype = next((each for each in _DTYPES if each in info.supported_dtypes("cpu")), None)
    if dtype is None:
        return []
    samples = (
        Sample(name, info.op, (sample.input, *sample.args), sample.kwargs)
        for sample in info.sample_inputs_func(info, "cpu", dtype, requires_grad=False)
    )
    return _choose(samples, f"{name} {seed}")


def of_module(name: str, seed: str) -> list[Sample]:
    """Return a sample of the module, with its weights, set up for inference."""
    info = MODULES[name]

    def sample(given: ModuleInput) -> Sample:
        made, called = given.constructor_input, given.forward_input
        module = info.module_cls(*made.args, **made.kwargs).eval()
        return Sample(name, module, called.args, called.kwargs)

    inputs = info.module_inputs_func(
        info, device="cpu", dtype=torch.float32, requires_grad=False, training=False
    )
    return _choose(map(sample, inputs), f"{name} {seed}")
