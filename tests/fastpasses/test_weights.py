"""Weights that are kept on disk save memory, and are as safe there as in memory."""

import copy
import ctypes
import faulthandler
import gc
import io
import multiprocessing
import os
import pickle
import resource
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy
import pytest
import torch
import tosa_serializer
from executorch.backends.arm.tosa import backend as tosa_backend
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from executorch.exir import to_edge, to_edge_transform_and_lower
from executorch.exir.backend import backend_api

import fastpasses
from benchmarks import memory, memory_runs
from benchmarks.memory_runs import in_a_fork
from fastpasses._backends import tosa_constants
from fastpasses._engine import qualified
from fastpasses._verify import qualify
from fastpasses._verify.outcome import parts_of_program
from fastpasses._verify.trials.weights import as_if_large, linears, to_edge_and_store
from fastpasses._weights import disk, large_models, pages, spilling, splicing
from tests.fastpasses import oracle
from tests.marks import for_release

NAMES = "weight_copies", "weight_bytes"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


def mappings():
    return Path("/proc/self/maps").read_text().splitlines()


def files_in(folder):
    """List the ranges of addresses that have a file of this folder behind them."""
    ends = [line.split()[0].split("-") for line in mappings() if f" {folder}/" in line]
    return [range(int(start, 16), int(end, 16)) for start, end in ends]


def is_on_disk(data, folder):
    is_bytes = type(data) is bytes
    address = numpy.frombuffer(data, "u1").ctypes.data if is_bytes else data.data_ptr()
    return any(address + 2**16 in addresses for addresses in files_in(folder))


@contextmanager
def spilling_on(names=NAMES):
    with oracle.no_trace_log(), oracle.only(*names), as_if_large():
        yield


def lowered(program):
    return to_edge_and_store(program).to_executorch(), to_edge(program).to_executorch()


def parts(programs):
    return [parts_of_program(program) for program in programs]


@pytest.fixture(scope="module")
def program():
    return linears()


@pytest.fixture(scope="module")
def expected(program):
    with oracle.no_trace_log(), fastpasses.enabled(only=[]):
        return parts(lowered(program))


@pytest.mark.parametrize(
    ("name", "backend", "megabytes", "target"),
    [
        ("weight_copies", "xnnpack", 96, 1.4),
        ("weight_bytes", "portable", 96, 1.4),
        ("tosa_constants", "tosa", 128, 3),
        ("traced_weights", "portable", 192, 1.7),
        *for_release(("weight_bytes", "xnnpack", 256, 1.4), ("weight_copies", "vulkan", 256, 1.6)),
    ],
)
def test_peak_in_sizes_of_the_weights(name, backend, megabytes, target, folder):
    arguments = memory_runs.export, backend, megabytes, folder / "model.pte"
    with oracle.no_trace_log():
        off, on = (
            in_a_fork(*arguments, only, strict=name == "traced_weights")
            for only in (fastpasses.status().keys() - {name}, None)
        )
    (folder / "model.pte").unlink()
    assert on.digest == off.digest
    assert 1 <= on.peak < target < off.peak


@pytest.mark.release
def test_a_model_lowers_under_a_cap_that_stops_stock(folder, capsys):
    with oracle.no_trace_log():
        memory.capped(256, folder)
    assert "gives the model's results" in capsys.readouterr().out


def test_a_later_edit_of_the_model_reaches_the_pte_only_as_on_stock():
    def run():
        files = []
        for lower in (to_edge_and_store, to_edge):
            program = linears()
            weight = program.state_dict["0.weight"].detach().numpy()
            with as_if_large():
                edge = lower(program)
                weight += 1
                emitted = edge.to_executorch()
                weight += 1
            emitted.write_to_file(file := io.BytesIO())
            files.append(hash(file.getvalue()))
        return files

    oracle.assert_same(run, *NAMES)


def test_results_outlast_the_block_a_collection_a_fork_and_a_copy(program, expected, folder):
    with spilling_on():
        edge, portable = to_edge_and_store(program), to_edge(program).to_executorch()
    gc.collect()
    store = edge.exported_program().graph_module.lowered_module_0.named_data_store_output
    schema = portable.executorch_program
    for data in (store.buffers[0], schema.constant_buffer[1].storage):
        assert type(data) is bytes and is_on_disk(data, folder)
    for thing in (store, schema):
        assert copy.deepcopy(thing) == thing == pickle.loads(pickle.dumps(thing))

    def check():
        assert parts([edge.to_executorch(), portable]) == expected

    child = multiprocessing.get_context("fork").Process(target=check)
    child.start()
    child.join()
    assert child.exitcode == 0
    check()


def spilled_tensor(folder):
    tensor = torch.arange(2.0**17)
    spilling.spill_storage(tensor.untyped_storage(), spilling.Room(str(folder), reserve=0))
    assert is_on_disk(tensor, folder)
    return tensor


def test_a_forked_childs_edit_stays_in_the_child(folder):
    tensor = spilled_tensor(folder)
    child = multiprocessing.get_context("fork").Process(target=tensor.numpy().fill, args=(0,))
    child.start()
    child.join()
    assert child.exitcode == 0 and tensor.equal(torch.arange(2.0**17))


@pytest.mark.filterwarnings("ignore:The given buffer is not writable")
def test_bytes_can_be_edited_through_torch_but_never_by_a_forked_child(folder):
    data = spilling.join_spilled([b"\1" * 10**6], spilling.Room(str(folder), reserve=0))
    line = next(each for each in mappings() if f" {folder}/" in each)
    assert "w" in line.split()[1]  # Otherwise the edit would end pytest.
    torch.frombuffer(data, dtype=torch.uint8).add_(1)
    spilling.write(io.BytesIO(), data)  # This releases the pages.
    assert data == b"\2" * 10**6

    def edit():
        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        torch.frombuffer(data, dtype=torch.uint8).numpy().fill(3)

    child = multiprocessing.get_context("fork").Process(target=edit)
    child.start()
    child.join()
    assert data == b"\2" * 10**6


@pytest.mark.parametrize(
    "keep", [torch.Tensor.numpy, torch.Tensor.untyped_storage, torch._lazy_clone, torch.t]
)
def test_whatever_holds_a_spilled_storage_keeps_its_values(keep, folder):
    kept = keep(spilled_tensor(folder))
    gc.collect(), gc.collect()
    is_storage = isinstance(kept, torch.UntypedStorage)
    values = torch.empty(0).set_(kept) if is_storage else torch.as_tensor(kept)
    assert values.equal(torch.arange(2.0**17))


def test_dropping_the_programs_frees_their_files(program, folder):
    with spilling_on():
        programs = (
            backend_api.to_backend("StoringBackend", program, []),
            to_edge(program).to_executorch(),
        )
        assert files_in(folder)
    del programs
    gc.collect(), gc.collect()
    assert files_in(folder) == []


def test_the_collectors_callback_goes_with_the_last_file(folder, monkeypatch):
    monkeypatch.setattr(spilling, "_spilled", {})
    if spilling._after_collection in gc.callbacks:
        gc.callbacks.remove(spilling._after_collection)
    before = list(gc.callbacks)
    spilled_tensor(folder)
    assert gc.callbacks != before
    gc.collect()
    assert gc.callbacks == before


def test_a_raw_copy_goes_straight_to_disk_and_is_a_true_copy(program, folder):
    weight = program.state_dict["1.weight"].detach().clone()
    array = (ctypes.c_char * weight.nbytes).from_address(weight.data_ptr())
    before = weight.numpy().tobytes()
    with spilling_on(), large_models.lowering([program]):
        data = bytes(array)
    weight.zero_()
    assert type(data) is bytes and data == before and is_on_disk(data, folder)
    assert not hasattr(array, "__bytes__")


def test_a_strict_export_leaves_the_model_in_memory(folder):
    model = torch.nn.Linear(512, 512)
    with spilling_on(["traced_weights"]):
        torch.export.export(model, (torch.ones(512),), strict=True)
    assert not is_on_disk(model.weight, folder)


@contextmanager
def writes_that_fail_halfway():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with mock.patch("fastpasses._weights.pages.offset_in_file", lambda address: address % 4096):
        resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def a_full_disk():
    full = SimpleNamespace(TemporaryFile=lambda dir: open("/dev/full", "r+b"))  # noqa: SIM115
    return mock.patch.object(spilling, "tempfile", full)


def room_for_the_pte_alone():
    return mock.patch("shutil.disk_usage", return_value=SimpleNamespace(free=10**6))


def a_failure_to_map():
    return mock.patch(
        "fastpasses._weights.pages.offset_in_file", lambda address: address % 4096 + 1
    )


def a_folder_in_memory():
    return mock.patch.object(tempfile, "tempdir", "/dev/shm")


@pytest.mark.parametrize(
    "trouble",
    [
        writes_that_fail_halfway,
        a_full_disk,
        room_for_the_pte_alone,
        a_failure_to_map,
        a_folder_in_memory,
    ],
)
def test_with_no_room_on_a_disk_it_goes_stocks_way(trouble, program, expected, folder):
    in_memory = files_in("/dev/shm")
    with spilling_on(), trouble():
        programs = lowered(program)
    assert files_in(folder) == [] and files_in("/dev/shm") == in_memory
    assert parts(programs) == expected


@pytest.mark.parametrize("kind", ["tmpfs", "nfs4", "9p", "fuse.sshfs"])
def test_var_tmp_serves_where_tmp_is_no_local_disk(kind, monkeypatch):
    mounts = [("/", "ext4"), ("/tmp", "ext4"), ("/tmp", kind)]
    partitions = [SimpleNamespace(mountpoint=point, fstype=each) for point, each in mounts]
    monkeypatch.setattr("psutil.disk_partitions", lambda all: partitions)
    monkeypatch.setattr(tempfile, "tempdir", "/tmp/chosen")
    assert disk.folder() is None
    monkeypatch.setattr(tempfile, "tempdir", "/tmp")
    assert disk.folder() == "/var/tmp"


@pytest.mark.skipif(not Path("/usr/bin/python3").exists(), reason="the system has no Python")
def test_the_systems_own_python_can_spill():
    """Debian's is linked in a way that gives ``malloc`` another address."""
    code = f"import runpy; print(repr(runpy.run_path({pages.__file__!r})['obstacle']()))"
    assert subprocess.check_output(["/usr/bin/python3", "-Ic", code], text=True) == "''\n"


@pytest.fixture
def off_linux(monkeypatch):
    monkeypatch.setattr(pages, "sys", SimpleNamespace(platform="darwin"))
    pages.obstacle.cache_clear()
    yield
    pages.obstacle.cache_clear()


def test_off_linux_the_status_says_why_they_are_off(off_linux):
    with fastpasses.enabled():
        for name in (*NAMES, "traced_weights", "tosa_constants"):
            status = fastpasses.status()[name]
            assert (status.state, status.reason) == ("off", "it needs Linux with glibc")


def test_off_linux_qualifying_neither_fails_nor_vouches(off_linux, folder, monkeypatch, capsys):
    record = SimpleNamespace(fit=SimpleNamespace(basis=None))
    monkeypatch.setattr(qualify, "records", lambda: {"tosa_constants": record})
    monkeypatch.setattr(qualify, "prepare", lambda: None)
    nothing_differs = mock.Mock(refused={}, differed=set())
    monkeypatch.setattr(qualify, "Qualification", lambda untested: nothing_differs)
    assert qualify.qualify(folder / "qualified.json", [])
    assert "tosa_constants: not tried, as it needs Linux" in capsys.readouterr().out
    assert qualified.read(folder / "qualified.json") == []


def test_a_small_model_touches_no_disk():
    with (
        oracle.no_trace_log(),
        fastpasses.enabled(),
        mock.patch.object(spilling, "_spill") as spill,
    ):
        lowered(torch.export.export(torch.nn.Linear(512, 512), (torch.ones(512),), strict=True))
    spill.assert_not_called()


def test_a_kill_leaves_nothing(program, folder):
    def die_while_writing():
        def kill(file, data):
            file.write(data)
            if files_in(folder):
                os.kill(os.getpid(), signal.SIGKILL)

        with spilling_on(), mock.patch.object(spilling, "write", kill):
            lowered(program)

    child = multiprocessing.get_context("fork").Process(target=die_while_writing)
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    assert list(folder.iterdir()) == []


@pytest.mark.release
def test_the_interpreter_exits_cleanly_with_bytes_on_disk(folder):
    """Its debug allocator writes over all that it frees, and these pages are read-only."""
    code = (
        "from fastpasses._weights import spilling as s; data = b'x' * 10**6\n"
        f"s.spill_bytes(data, s.Room({str(folder)!r}, 0)); assert s.bytes_on_disk()"
    )
    subprocess.run([sys.executable, "-X", "dev", "-c", code], check=True, capture_output=True)


@pytest.mark.parametrize(
    ("tosa_type", "dtype", "is_covered"),
    [("FP32", "f4", True), ("INT8", "i1", True), ("INT48", "i4", False), ("FP6E2M3", "u1", False)],
)
def test_only_types_that_tosa_stores_unchanged_get_a_stub(tosa_type, dtype, is_covered):
    argument = SimpleNamespace(dtype=getattr(tosa_serializer.DType, tosa_type), shape=(4,))
    kind = getattr(tosa_backend, "TosaSerializerWithConstantPool", tosa_serializer.TosaSerializer)
    values, serializer = numpy.zeros(4, dtype), kind("")
    with oracle.only("tosa_constants"):
        assert tosa_constants._is_stored_as_it_is(values, argument, serializer) == is_covered


@pytest.mark.parametrize(
    "reason", ["an unexplained splice", *for_release("near 2 GB", "intermediate files")]
)
def test_the_tosa_serializer_gets_the_real_constants(reason, folder):
    def lower():
        spec = TosaCompileSpec("TOSA-1.0+FP")
        if reason == "intermediate files":
            spec.dump_intermediate_artifacts_to(str(folder))
        edge = to_edge_transform_and_lower(one_layer, partitioner=[TOSAPartitioner(spec)])
        files = [path.read_bytes() for path in folder.glob("*.tosa")]
        return edge.exported_program().graph_module.lowered_module_0.processed_bytes, *files

    one_layer = linears(1)
    setting = {
        "an unexplained splice": mock.patch.object(splicing, "bisect", lambda starts, place: 0),
        "near 2 GB": mock.patch.object(tosa_constants, "_MOST_BYTES", 1_000),
    }
    with oracle.no_trace_log(), fastpasses.enabled():
        small = lower()
        with as_if_large(), setting.get(reason, nullcontext()):
            large = lower()
    assert large == small and not is_on_disk(large[0], folder)
