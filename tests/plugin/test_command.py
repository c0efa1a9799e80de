"""lowerbudget counters and lowerbudget survey. diff and merge are in test_files.py."""

import os
import pty
import subprocess
import sys

import pytest

BUILDS = """
    def pairs(n):
        return lambda: [lower(Scan, n=n) for _ in range(n)]
"""


def test_counters_says_what_each_resolves_to_and_what_is_missing(suite, library):
    hook = "def pytest_lowerbudget_counters(): return [Counter('chains', ['toy:chain'])]"
    suite.write(hook, name="conftest.py")
    suite.pytester.makeini("[pytest]\naddopts = -p lowerbudget")
    run = suite.command("counters")
    assert run.code == 1
    assert f"GraphModule.recompile  ({library}/torch/fx/graph_module.py:10)" in run.output
    assert "ERROR: the counter 'signature_scan' can't be measured" in run.output
    assert "chains\n  toy:chain" in run.output
    assert suite.command("counters", "retrace", "toy:lower").code == 0


def test_survey_prints_findings_and_writes_json(suite):
    suite.write(BUILDS, name="builds.py")
    run = suite.command("survey", "builds:pairs", "--sizes=2,4,8,16", "--json=found.json")
    assert run.code == 0
    assert "\033" not in run.output
    findings = {finding["target"]: finding for finding in suite.json("found.json")["findings"]}
    assert findings["toy:Scan.call"]["counts"] == [6, 20, 72, 272]
    assert findings["toy:Scan.call"]["in_pass"] == "Scan"
    assert "toy:Scan.call: O(n^2)" in run.output


def test_survey_shows_progress_on_a_terminal(suite):
    suite.write(BUILDS, name="builds.py")
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "pytest_lowerbudget", "survey", "builds:pairs"]
    subprocess.run(command, stderr=theirs, stdout=subprocess.DEVNULL, check=True)
    assert b"size 4 of 4, n = 32" in os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["dept"], "Did you mean 'depth'"),
        (["builds:nothing"], "cannot load builds:nothing"),
        (["builds:pairs", "--backend=tosa"], "ready-made workload"),
        (["builds:pairs", "--sizes=1,2"], "too few"),
        (["builds:pairs", "--sizes=big"], "not a list like"),
    ],
)
def test_survey_names_a_bad_argument(suite, arguments, message):
    suite.write(BUILDS, name="builds.py")
    run = suite.command("survey", *arguments)
    assert (run.code, message in run.output, "Traceback" in run.output) == (2, True, False)
