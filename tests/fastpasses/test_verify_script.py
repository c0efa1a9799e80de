"""`python -m fastpasses --verify` compares what an unedited script emits."""

import subprocess
import sys

import pytest

from benchmarks import language_model

EXPORT = """
import sys, torch, fastpasses
from executorch.exir import to_edge_transform_and_lower
{imports}
with fastpasses.enabled():
    model = torch.nn.Linear(4, 4)  # Nothing is seeded.
    program = torch.export.export(model, (torch.ones(1, 4),))
    edge = to_edge_transform_and_lower(program, partitioner=[{partitioner}])
    edge.to_executorch().save(sys.argv[1])
"""
PORTABLE = EXPORT.format(imports="", partitioner="")
FAULT = """
from fastpasses._scaling.emit import memory_planning
from executorch.exir import memory_planning as upstream
if fastpasses.status()["memory_planning"].state == "on":
    upstream.TensorSpec.allocated_memory = property(lambda spec: 4096)
"""


def verify(folder, *command):
    result = subprocess.run(
        [sys.executable, "-m", "fastpasses", "--verify", *command],
        cwd=folder,
        capture_output=True,
        text=True,
    )
    return result.returncode, result.stdout + result.stderr


def test_a_script_with_random_weights_and_a_block_of_its_own(tmp_path):
    (tmp_path / "export.py").write_text(PORTABLE)
    code, output = verify(tmp_path, "export.py", "my model.pte")
    assert (code, "Same as stock: 1 program, with " in output) == (0, True), output
    assert "Left out" not in output
    assert (tmp_path / "my model.pte").exists()


@pytest.mark.parametrize(
    ("source", "reason"),
    [("pass", "it emitted no program"), ("1 / 0", "it ended with exit code 1 on stock")],
)
@pytest.mark.parametrize("command", [["export.py"], ["-m", "export"]])
def test_a_script_that_shows_nothing_does_not_pass(tmp_path, source, reason, command):
    (tmp_path / "export.py").write_text(source)
    code, output = verify(tmp_path, *command)
    assert (code, f"nothing was verified, as {reason}" in output) == (2, True), output


@pytest.mark.release
def test_a_planted_fault_is_named_and_stocks_file_is_left(tmp_path):
    (tmp_path / "export.py").write_text(EXPORT.format(imports=FAULT, partitioner=""))
    (tmp_path / "clean.py").write_text(
        PORTABLE.replace("with fast", "torch.manual_seed(0)\nwith fast")
    )
    code, output = verify(tmp_path, "export.py", "model.pte")
    assert (code, "memory_planning changed the result" in output) == (1, True), output
    subprocess.run([sys.executable, "clean.py", "clean.pte"], cwd=tmp_path, check=True)
    assert (tmp_path / "model.pte").read_bytes() == (tmp_path / "clean.pte").read_bytes()


@pytest.mark.release
def test_core_ml(tmp_path):
    imports = "from executorch.backends.apple.coreml.partition import CoreMLPartitioner"
    script = EXPORT.format(imports=imports, partitioner="CoreMLPartitioner()")
    (tmp_path / "export.py").write_text(script)
    code, output = verify(tmp_path, "export.py", "model.pte")
    assert code == 0, output
    assert "the data of forward's delegate 0 (CoreMLBackend)" in output


@pytest.mark.release
def test_executorchs_export_of_a_language_model(tmp_path):
    command = language_model.arguments("llm-4", tmp_path, tmp_path / "model.pte")
    code, output = verify(tmp_path, *command)
    assert (code, "Same as stock: 1 program" in output, "Left out" in output) == (0, True, False)
