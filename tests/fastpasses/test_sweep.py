"""The sweep can fail."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.release

TRUSTING = """
from fastpasses._rewrite.results import effects, recipes
effects.Effects.are_none = lambda self: True
recipes.check_follows_from = lambda *args: None
"""


def sweep(*arguments, first=""):
    code = f"{first}\nfrom tools.sweep.__main__ import main\nraise SystemExit(main())"
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


def test_it_fails_when_calls_are_remembered_without_being_watched():
    result = sweep("overloads", "--matching", "aten::nonzero_numpy", first=TRUSTING)
    assert (result.returncode, "DIFFERS: static" in result.stdout) == (1, True), result.stderr


def test_it_fails_when_it_compares_nothing():
    result = sweep("modules", "--matching", "no such module")
    assert (result.returncode, "no sample went all the way" in result.stdout) == (1, True)
