"""lowerbudget survey, where it builds further sizes."""

import sys

import pytest

from pytest_lowerbudget._cli import main

SPARSE = """
    def build(n):
        return lambda: [None for _ in range(40 * n + n * (n // 8))]
"""


@pytest.fixture
def command(module, monkeypatch, capsys):
    module("sparse", SPARSE)

    def run(*arguments):
        monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
        assert main(["survey", "sparse:build", *arguments]) == 0
        return capsys.readouterr()

    return run


def test_the_progress_line_and_the_total_show_further_sizes(command):
    printed = command()
    assert "further size 2 of at most 15, n = 5" in printed.err
    assert "1 finding at n = 2, 4, 5, 7, 8, 11, 16, 32" in printed.out


def test_no_other_sizes_are_built_than_those_given(command):
    with pytest.warns(RuntimeWarning, match="would decide"):
        printed = command("--sizes=4,8,16,32")
    assert "further" not in printed.err
    assert "0 findings at n = 4, 8, 16, 32" in printed.out
