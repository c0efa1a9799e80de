"""Two branches that each change the baseline, merged by git."""

import shlex
import subprocess
import sys

import pytest

TESTS = """
    import os
    NAMES = sorted({*os.listdir("passes")} - {"keep"})
    EXTRA = [type(name, (ExportPass,), {}) for name in NAMES]

    def test_a(): lower(Noop, *EXTRA, Scan)
    def test_b(): lower(*EXTRA, Double, Scan)
"""
ANOTHER = "from test_it import EXTRA\ndef test_it(): lower(Noop, *EXTRA)"


@pytest.fixture
def repository(suite):
    def git(*arguments, check=True):
        command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *arguments]
        return subprocess.run(command, check=check, capture_output=True, text=True)

    def commit(change):
        if change.startswith("test"):
            suite.write(ANOTHER, name=f"{change}.py")
        else:
            suite.write("", name=f"passes/{change}", prelude="")
        assert suite.run("--lowerbudget-update").code == 0
        git("add", "lowerbudget.json", "passes", "test_*.py")
        git("commit", "-m", change)

    def merge(ours, theirs):
        git("checkout", "-b", "other")
        commit(theirs)
        git("checkout", "main")
        commit(ours)
        return git("merge", "other", check=False)

    suite.write(TESTS)
    git("init", "-b", "main")
    commit("keep")
    suite.git, suite.merge = git, merge
    return suite


def assert_is_exact(suite):
    run = suite.run("--lowerbudget-strict")
    assert run.code == 0, run.output
    assert "improved" not in run.output


def with_driver(suite):
    suite.write("lowerbudget.json merge=lowerbudget", name=".gitattributes", prelude="")
    command = f"{shlex.quote(sys.executable)} -m pytest_lowerbudget merge-driver %O %A %B"
    suite.git("config", "merge.lowerbudget.driver", command)
    return suite


@pytest.mark.parametrize("changes", [("Aa", "Ab"), ("Aa", "Zz"), ("test_x", "test_y")])
def test_the_driver_joins_two_passes_or_two_tests(repository, changes):
    assert with_driver(repository).merge(*changes).returncode == 0
    assert_is_exact(repository)


def test_a_test_that_the_other_branch_makes_dearer_gets_an_estimate(repository):
    merged = with_driver(repository).merge("Aa", "test_x")
    assert (merged.returncode, "test_x.py::test_it" in merged.stdout) == (0, True)
    assert repository.run("--lowerbudget-strict").code == 0
    assert repository.json()["tests"]["test_x.py::test_it"]["retrace"] == 2


@pytest.mark.parametrize("style", ["merge", "diff3"])
@pytest.mark.parametrize("changes", [("Aa", "Ab"), ("test_x", "test_y")])
def test_conflict_markers_name_the_way_out(repository, style, changes):
    repository.git("config", "merge.conflictStyle", style)
    assert repository.merge(*changes).returncode == 1
    assert "`lowerbudget resolve`" in repository.run("--lowerbudget").output
    path = repository.path / "lowerbudget.json"
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert repository.command("resolve").code == 0
    assert repository.run("--lowerbudget-strict").code == 0
    totals = [facts["retrace"] for facts in repository.json()["tests"].values()]
    assert totals == ([3, 3] if changes[0] == "Aa" else [1] * 4)


def test_a_merge_by_lines_that_leaves_the_totals_short_is_mended(repository):
    with_driver(repository).merge("Aa", "Zz")
    tests = {key: facts | {"retrace": 2} for key, facts in repository.json()["tests"].items()}
    repository.edit(tests=tests)  # Each branch made it 2, and git saw no conflict in that.
    assert repository.run("--lowerbudget").code == 1
    assert repository.command("resolve", "lowerbudget.json").code == 0
    assert_is_exact(repository)


def test_what_cannot_be_joined_is_left_alone(repository):
    for name, tolerance in (("ours.json", 1), ("theirs.json", 2)):
        (repository.path / name).write_bytes((repository.path / "lowerbudget.json").read_bytes())
        repository.edit(name, tolerance=tolerance)
    run = repository.command("merge-driver", "lowerbudget.json", "ours.json", "theirs.json")
    assert (run.code, '"tolerance"' in run.output) == (2, True)
    assert repository.json("ours.json")["tolerance"] == 1
