"""Trials of keeping weights on disk. To be quick, they count a few megabytes as a large model."""

from __future__ import annotations

import copy
import ctypes
import gc
import hashlib
import io
import pickle
from collections.abc import Iterable
from contextlib import AbstractContextManager
from functools import partial
from unittest import mock

import torch
from executorch.exir import EdgeProgramManager, ExecutorchBackendConfig, to_edge
from executorch.exir._serialize._named_data_store import NamedDataStore
from executorch.exir.backend import backend_api
from executorch.exir.backend.backend_details import BackendDetails, PreprocessResult
from executorch.exir.backend.canonical_partitioners.all_node_partitioner import AllNodePartitioner
from torch import Tensor, nn
from torch.export import ExportedProgram

from fastpasses._verify.outcome import parts_of_program
from fastpasses._verify.trials import lowerings, trial
from fastpasses._weights import large_models

WIDTH = 257
"""A square of it is large enough to spill, and ends in the middle of a page."""


def as_if_large() -> AbstractContextManager[object]:
    return mock.patch.object(large_models, "LEAST_BYTES", 2**18)


def linears(count: int = 3, dtype: torch.dtype = torch.float32) -> ExportedProgram:
    """Return the exported program. Its first and last layers have equal weights."""
    model = nn.Sequential(*(nn.Linear(WIDTH, WIDTH, dtype=dtype) for _ in range(count))).eval()
    model[-1].weight.data.copy_(model[0].weight)
    return torch.export.export(model, (torch.ones(1, WIDTH, dtype=dtype),))


def facts(tensors: Iterable[Tensor]) -> list[object]:
    """Describe each tensor with its storage, and which of them are one or share one."""
    numbers: dict[int, int] = {}
    result: list[object] = []
    for tensor in tensors:
        storage = tensor.untyped_storage()
        values = tensor.detach().resolve_conj().flatten().contiguous().view(torch.uint8)
        layout = tensor.shape, tensor.stride(), tensor.storage_offset(), storage.nbytes()
        kind = type(tensor), tensor.dtype, tensor.requires_grad, tensor.is_conj(), tensor._version
        sharing = [numbers.setdefault(each, len(numbers)) for each in (id(tensor), storage._cdata)]
        digest = hashlib.sha256(values.clone().numpy()).hexdigest()
        result.append([str(layout), str(kind), storage.resizable(), sharing, digest])
    return result


class Assorted(nn.Module):
    """Weights of each layout, and each way of sharing."""

    def __init__(self) -> None:
        super().__init__()
        shared = torch.randn(3, WIDTH, WIDTH)
        pixels = torch.randn(4, 5, 64, 64).to(memory_format=torch.channels_last)
        waves = torch.randn(WIDTH, WIDTH, dtype=torch.complex64)
        self.plain = nn.ParameterList(torch.randn(WIDTH, WIDTH) for _ in range(6))
        self.views = nn.ParameterList([shared[1], shared[2].t(), shared[:, ::2], pixels])
        self.tied = self.plain[0]
        self.frozen = nn.Parameter(torch.randn(WIDTH, WIDTH).bfloat16(), requires_grad=False)
        flags = torch.full((2**18,), 2, dtype=torch.uint8).view(torch.bool)
        self.flags = nn.Parameter(flags, requires_grad=False)
        self.conjugate = nn.Parameter(waves.conj())
        self.first, self.second = nn.Buffer(shared[0]), nn.Buffer(shared[1].t())
        self.constant = torch.randn(WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.tied + self.first + self.constant


class EditingBackend(BackendDetails):
    """It edits its weights in every way, and reports them before and after."""

    @staticmethod
    def preprocess(edge_program: ExportedProgram, compile_specs: object) -> PreprocessResult:
        weights = edge_program.state_dict
        before = facts([*weights.values(), *edge_program.constants.values()])
        with torch.no_grad():
            weights["plain.0"].mul_(2)
            weights["first"].add_(1)
            weights["plain.1"].data[100] = 7
            weights["plain.2"].detach().numpy()[50:200] = 3
            ctypes.memset(weights["plain.3"].data_ptr() + 10_000, 0, 100_000)
            weights["plain.4"].requires_grad_(False).resize_(2, WIDTH, WIDTH)[1] = 5
            weights["plain.5"] = torch._lazy_clone(weights["plain.5"].detach())
        gc.collect()
        ballast = torch.ones(2**23)  # The process grows, so the next insertion releases pages.
        edge_program.graph.inserting_before(None)
        del ballast
        copy_storage = partial(weights["first"].untyped_storage().__deepcopy__, {})
        is_copied_once = copy_storage() is copy_storage()
        return PreprocessResult(repr([before, facts(weights.values()), is_copied_once]).encode())


@trial("weight_copies")
def a_backend_that_edits_its_weights() -> object:
    model = Assorted()
    program = torch.export.export(model, (torch.ones(1),))
    before = facts(model.state_dict().values())
    with as_if_large():
        lowered = backend_api.to_backend(EditingBackend.__name__, program, [])
    assert facts(model.state_dict().values()) == before
    return lowered.processed_bytes.decode().split("], [")


class StoringBackend(BackendDetails):
    """It puts its weights in a store of named data, as XNNPACK and Vulkan do."""

    @staticmethod
    def preprocess(edge_program: ExportedProgram, compile_specs: object) -> PreprocessResult:
        store = NamedDataStore()
        for name, weight in edge_program.state_dict.items():
            store.add_named_data(name, weight.detach(), 16, "apart" if "1" in name else None)
        return PreprocessResult(b"graph", data_store_output=store.get_named_data_store_output())


def to_edge_and_store(program: ExportedProgram) -> EdgeProgramManager:
    return to_edge(program).to_backend(AllNodePartitioner(StoringBackend.__name__, []))


@trial("weight_bytes")
def weights_in_each_kind_of_file() -> object:
    results = []
    for lower, is_external in [(to_edge_and_store, False), (to_edge, False), (to_edge, True)]:
        config = ExecutorchBackendConfig(external_constants=is_external)
        with as_if_large():
            program = lower(linears()).to_executorch(config)
        program.write_to_file(file := io.BytesIO())
        assert file.getvalue() == program.buffer
        cords = copy.deepcopy(program._pte_data), pickle.loads(pickle.dumps(program._pte_data))
        stored = [each.storage for each in program.executorch_program.constant_buffer]
        types = [str(type(each)) for each in (program.buffer, *cords, *stored)]
        results += [parts_of_program(program), types, [bytes(c) == program.buffer for c in cords]]
    return results


@trial("traced_weights")
def a_constant_function_of_a_weight() -> object:
    @torch.compiler.assume_constant_result
    def doubled(weight: Tensor) -> Tensor:
        return weight.mul_(2)[::64].clone()

    class Model(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.weight = nn.Buffer(torch.randn(WIDTH, WIDTH))

        def forward(self, x: Tensor) -> Tensor:
            return x @ self.weight + doubled(self.weight)

    model = Model()
    with as_if_large():
        program = torch.export.export(model, (torch.ones(1, WIDTH),), strict=True)
    assert program.constants
    return facts([model.weight]), parts_of_program(to_edge(program).to_executorch())


@trial("tosa_constants")
def constants_of_several_sizes_and_types() -> object:
    class Branching(nn.Module):
        """Its graphs have blocks of their own, whose tables share vtables across the weights."""

        def __init__(self) -> None:
            super().__init__()
            self.one, self.other = nn.Linear(WIDTH, 131), nn.Linear(131, 301)

        def forward(self, x: Tensor) -> object:
            y = self.other(self.one(x))
            return torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (y,))

    programs = (
        linears(1, torch.float16),
        torch.export.export(Branching(), (torch.ones(1, WIDTH),)),
    )
    with as_if_large():
        lowered = [lowerings.lower(each, "tosa", etrecord=False, check=False) for each in programs]
    return [parts_of_program(each) for each in lowered]
