"""Samples for the ATen overloads that the databases don't reach, made up from their schemas.

Export can emit any overload that runs on fake tensors, so arguments are drawn until one set does.
"""

from __future__ import annotations

import logging
import multiprocessing
import operator
import random
import signal
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from fastpasses._verify.sweep.calls import Sample

NAMES = sorted(name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::"))

_FORK = multiprocessing.get_context("fork")
_TRIES = 40
_SECONDS_TO_HANG = 60
_SIZE = 2
"""Of nearly every dimension, so that any two tensors are likely to fit."""
_WHOLE = ("index", "indices", "offsets", "lengths", "repeats", "target", "sizes", "pivots", "zero")
_WORDS = {
    "reduce": ["sum", "add", "amax"],
    "rounding_mode": ["floor"],
    "equation": ["ij,jk"],
    "padding": ["same"],
    "indexing": ["ij"],
    "mode": ["constant", "reduced"],
}


class _NoValue(Exception):
    """A graph can't hold a value of that type."""


class _Arguments:
    """One draw of an overload's arguments. Tensors mostly share a rank and a type."""

    def __init__(self, seed: str) -> None:
        self._chance = chance = random.Random(seed)
        self._rank = chance.choice([1, 2, 2, 2, 3, 4, 4, 5])
        self._dtype = chance.choice([torch.float32] * 5 + [torch.int64, torch.bool, torch.cfloat])
        self._length = chance.choice([self._rank, max(self._rank - 2, 1), 1, 2])

    def of(self, formal: Any) -> Any:
        if formal.is_out:
            return self._output(formal.name, formal.real_type)
        return self._value(formal.name, formal.real_type, formal.N)

    def _output(self, name: str, kind: Any) -> Any:
        if isinstance(kind, torch.ListType):
            return self._value(name, kind, None)
        others = [self._dtype, torch.int64, torch.bool, torch.float32]
        return torch.empty(0, dtype=self._chance.choice([self._dtype, self._chance.choice(others)]))

    def _tensor(self, name: str, is_in_a_list: bool = False) -> Tensor:
        """Those in lists share one shape: a fused kernel takes that on trust, and would overrun."""
        chance = self._chance
        dtype = torch.int64 if any(word in name for word in _WHOLE) else self._dtype
        dtype = torch.bool if name in ("mask", "condition") else dtype
        dtype = chance.choice([dtype] * 8 + [torch.float32, torch.int64])
        has_the_rank = is_in_a_list or name in ("self", "input")
        ranks = [self._rank] if has_the_rank else [self._rank] * 3 + [1, 1, 0, 2]
        return torch.ones([_SIZE] * chance.choice(ranks), dtype=dtype)

    def _whole_number(self, name: str) -> int:
        if "size" in name or "shape" in name:
            return self._chance.choice([_SIZE, _SIZE, _SIZE, 1])
        if "pad" in name or name.startswith(("dim", "axis", "start", "index")):
            return self._chance.choice([0, 0, 0, 1])
        return self._chance.choice([1, 1, 1, 1, 0, 2])

    def _value(self, name: str, kind: Any, length: int | None) -> Any:
        if isinstance(kind, torch.OptionalType):
            if self._chance.random() < 0.4 or str(kind.getElementType()) == "Generator":
                return None
            return self._value(name, kind.getElementType(), length)
        if isinstance(kind, torch.ListType):
            if name.startswith("dim"):
                return list(range(length or self._length))
            if isinstance(kind.getElementType(), torch.TensorType):
                return [self._tensor(name, is_in_a_list=True) for _ in range(2)]
            count = 2 if "Tensor" in str(kind) else length or self._length
            return [self._value(name, kind.getElementType(), None) for _ in range(count)]
        match str(kind):
            case "Tensor":
                return self._tensor(name)
            case "int" | "SymInt":
                return self._whole_number(name)
            case "str":
                return self._chance.choice(_WORDS.get(name, ["none", "fro", "L"]))
        choices: dict[str, Sequence[Any]] = {
            "float": [0.5, 1.0],
            "number": [1, 2],
            "bool": [False, True],
            "ScalarType": [self._dtype, torch.float32],
            "Device": [torch.device("cpu")],
            "Layout": [torch.strided],
            "MemoryFormat": [torch.contiguous_format],
        }
        if str(kind) not in choices:
            raise _NoValue
        return self._chance.choice(choices[str(kind)])


def _operator(name: str) -> Any:
    packet, _, overload = name.removeprefix("aten::").partition(".")
    return operator.attrgetter(f"{packet}.{overload or 'default'}")(torch.ops.aten)


def has_out_argument(name: str) -> bool:
    return any(formal.is_out for formal in _operator(name)._schema.arguments)


def _draw(name: str, attempt: int) -> Sample:
    op = _operator(name)
    arguments = _Arguments(f"{name} {attempt}")
    needed = [formal for formal in op._schema.arguments if not formal.has_default_value()]
    by_position = [arguments.of(formal) for formal in needed if not formal.kwarg_only]
    by_name = {formal.name: arguments.of(formal) for formal in needed if formal.kwarg_only}
    return Sample(name, op, by_position, by_name)


def _run_on_fake_tensors(name: str, attempt: int) -> Sample:
    """Return the sample with fake tensors, as the call leaves them."""
    with FakeTensorMode(shape_env=ShapeEnv()):
        sample = _draw(name, attempt)
        sample.function(*sample.args, **sample.kwargs)
    return sample


def _search(names: Sequence[str], found: Any, position: Any) -> None:
    logging.disable()
    warnings.simplefilter("ignore")
    while position.value < len(names) * _TRIES:
        index, attempt = divmod(position.value, _TRIES)
        position.value += 1
        signal.alarm(_SECONDS_TO_HANG)
        try:
            _run_on_fake_tensors(names[index], attempt)
        except (_NoValue, NotImplementedError):  # No other draw would do.
            position.value = (index + 1) * _TRIES
        except Exception:
            continue
        else:
            found[index], position.value = attempt, (index + 1) * _TRIES


def draws_that_run(names: Sequence[str]) -> dict[str, int]:
    """Find a draw for as many as possible. A kernel may crash on nonsense, so forks do it."""
    found, position = _FORK.RawArray("i", [-1] * len(names)), _FORK.RawValue("i", 0)
    while position.value < len(names) * _TRIES:
        process = _FORK.Process(target=_search, args=(names, found, position))
        process.start()
        process.join()
    return {name: attempt for name, attempt in zip(names, found, strict=True) if attempt >= 0}


def of_overload(name: str, attempt: int) -> Sample:
    """Return that draw, with each ``out=`` tensor of the size that the call gives it."""
    sample, fakes = _draw(name, attempt), _run_on_fake_tensors(name, attempt)
    for key, tensor in sample.kwargs.items():
        if isinstance(tensor, Tensor) and tensor.shape == (0,):
            fake: Tensor = fakes.kwargs[key]
            tensor.resize_([n if type(n) is int else 0 for n in fake.shape]).fill_(1)
    return sample
