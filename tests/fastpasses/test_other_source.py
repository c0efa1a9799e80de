"""An install whose source was never tested: staying off, saying so, and `--qualify`."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import executorch.exir
import pytest

from fastpasses._engine import qualified, records, sources
from fastpasses._engine.optimization import Optimization
from fastpasses._engine.patch import Patch, Wrapper
from fastpasses._engine.qualified import NAME
from tools import upstream

ROOT = Path(upstream.__file__).parents[1]
SOME_TRIALS = """
import sys
from fastpasses.__main__ import main
from fastpasses._verify import trials
chosen = [t for t in trials.load()[0] if t.names in [("replay",), ("memory_planning",)]]
chosen += [t for t in trials.load()[0] if t.title in sys.argv]
trials.load = lambda: (chosen, {})
sys.exit(main(["--qualify"]))
"""


class Install:
    """Links stand for ExecuTorch, except for the files that are edited."""

    def __init__(self, folder):
        self.folder, self.packages = folder, folder / "packages"
        real = Path(executorch.exir.__file__).parent
        shutil.copytree(real, self.packages / "executorch/exir", copy_function=os.symlink)
        for sibling in set(real.parent.iterdir()) - {real}:
            (self.packages / "executorch" / sibling.name).symlink_to(sibling)

    def edit(self, file, old, new):
        path = self.packages / "executorch/exir" / file
        source = path.read_text()
        assert old in source
        path.unlink()
        path.write_text(source.replace(old, new))

    def edit_harmlessly(self, note="noted"):
        line = "        args_data, kwargs_data = pytree"
        self.edit("pass_base.py", line, f"        {note} = 0\n{line}")

    def python(self, *arguments, folder="."):
        environment = os.environ | {"PYTHONPATH": f"{self.packages}{os.pathsep}{ROOT}"}
        return subprocess.run(
            [sys.executable, "-B", *arguments],
            cwd=self.folder / folder,
            env=environment,
            capture_output=True,
            text=True,
        )

    def status(self, name, folder="."):
        """Ask without importing torch."""
        code = f"import fastpasses; fastpasses.enable(); print(fastpasses.status()[{name!r}])"
        return self.python("-c", code, folder=folder)


@pytest.fixture
def install(tmp_path):
    return Install(tmp_path)


def test_it_stays_off_and_says_so_once(install):
    install.edit_harmlessly()
    result = install.python(
        "-Werror",
        "-c",
        "from fastpasses import enable\nenable(only=['lazy_code'])\nenable()\nenable()",
    )
    assert result.stderr.count("\n") == 1
    assert re.search(r"1 optimization stays off.*: replay\. .*fastpasses --qualify", result.stderr)
    assert "off (the source of executorch.exir.pass_base:_Ex" in install.status("replay").stdout
    (install.folder / "export.py").write_text("import logging; logging.basicConfig()")
    assert install.python("-m", "fastpasses", "export.py").stderr == result.stderr


@pytest.mark.parametrize("flags", [["--lowerbudget-fast", "-n2"], ["--log-level=ERROR"]])
def test_pytests_summary_says_so_once(install, flags):
    install.edit_harmlessly()
    (install.folder / "test_it.py").write_text(
        "import pytest\n"
        "@pytest.mark.fastpasses\n"
        "@pytest.mark.parametrize('n', range(4))\n"
        "def test_it(n): pass"
    )
    result = install.python("-m", "pytest", "-q", "test_it.py", *flags)
    assert (result.returncode, result.stdout.count("python -m fastpasses --qualify")) == (0, 1)


@pytest.mark.release
def test_qualifying_switches_on_what_matches_for_exactly_that_source(install):
    install.edit_harmlessly()
    install.edit(
        "memory_planning.py",
        "def _does_not_overlap(",
        "def _does_not_overlap(*args):\n    return False\n\n\ndef _old(",
    )
    other = qualified.Entry("torch 9", "replay", "0" * 16, "1" * 16, True)
    digests = records.records()["tosa_results"].installed_digest(), qualified.own_digest()
    untried = qualified.Entry("a colleague's", "tosa_results", *digests, True)
    qualified.write(install.folder / NAME, [other, untried])
    result = install.python(
        "-c", SOME_TRIALS, "lowerings.a_traced_submodule", "database.some_operators"
    )
    assert result.returncode == 1, result.stderr
    assert "\nreplay: qualified\n" in result.stdout
    assert "\nmemory_planning: refused: in emit.random_lifetimes, result differs" in result.stdout
    entries = qualified.read(install.folder / NAME)
    assert {other, untried} <= set(entries)
    assert str(install.folder) not in (install.folder / NAME).read_text()

    table = install.python("-m", "fastpasses", "--status", folder="packages")
    rows = {line.split()[0]: line.split()[1:3] for line in table.stdout.splitlines()}
    assert rows["replay"] == ["on", "qualified"]
    assert rows["lazy_code"] == ["on", "tested"]
    assert rows["memory_planning"] == ["off", "untested"]

    install.edit_harmlessly("again")
    assert "it was qualified on other source" in install.status("replay").stdout


def entry_for_replay(install):
    code = (
        "from fastpasses._engine import qualified as q, records as r\n"
        "digest = r.records()['replay'].installed_digest()\n"
        "q.write(q.location(), [q.Entry('', 'replay', digest, q.own_digest(), True)])"
    )
    install.edit_harmlessly()
    assert install.python("-c", code).returncode == 0
    return (install.folder / NAME).read_text()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_an_editor_saves_it(install, encoding):
    text = entry_for_replay(install)
    (install.folder / NAME).write_text(text, encoding=encoding, newline="\r\n")
    result = install.status("replay")
    assert ("qualified, not tested" in result.stdout, result.stderr) == (True, "")


def test_another_release_must_be_qualified_again(install):
    text = entry_for_replay(install).replace(qualified.own_digest(), "0" * 16)
    (install.folder / NAME).write_text(text)
    assert "or by another release" in install.status("replay").stdout


def test_a_damaged_file_is_named_and_switches_nothing_on(install):
    text, path = entry_for_replay(install), install.folder / NAME
    for damaged in (
        text[:-9],
        f"<<<<<<< ours\n{text}",
        "",
        "[]",
        text.replace('"format": 1', '"format": 2'),
        text.replace("true", '"yes"'),
        text.replace("}\n ]", "}, {}\n ]"),
    ):
        assert damaged != text
        path.write_text(damaged)
        result = install.status("replay")
        assert "is not one it was tested against" in result.stdout
        assert (str(path) in result.stdout, str(path) in result.stderr) == (True, True)
    refusal = install.python("-m", "fastpasses", "--qualify")
    assert (refusal.returncode, str(path) in refusal.stderr, path.read_text()) == (2, True, damaged)


def test_a_renamed_name_keeps_only_its_optimization_off():
    code = """if True:
        import executorch.exir, torch, fastpasses
        from torch.export import exported_program
        del exported_program._special_op_to_preserve_cia, torch._C._set_throw_on_mutable_data_ptr
        with fastpasses.enabled():
            print(*fastpasses.status().values(), sep="\\n")
    """
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert re.search(r"decomposition_trace: off .*ImportError.*_special_op_to", result.stdout)
    assert re.search(r"fake_results: off .*AttributeError.*_set_throw_on", result.stdout)
    assert "replay: on\n" in result.stdout
    assert result.stderr.count("fastpasses: fake_results stays off") == 1


@pytest.mark.release
def test_the_diff_behind_a_mismatch(install):
    install.edit_harmlessly()
    result = install.python("-m", "tools.upstream", "diff", "--against", sys.prefix)
    changed = [line for line in result.stdout.splitlines() if line[:2] in ("# ", "+ ", "- ")]
    assert changed == ["# replay", "+        noted = 0"]


def test_recording_vouches_for_one_stack_and_only_for_what_is_named(tmp_path, monkeypatch, capsys):
    def tables():
        return {path.stem: json.loads(path.read_bytes()) for path in tmp_path.glob("torch-*")}

    assert records.stacks()
    shutil.copytree(records.FOLDER, tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr(records, "FOLDER", tmp_path)
    for name in "dead_code", "replay":
        monkeypatch.setattr(upstream.optimization(name), "relies_on", ["torch.hub:load"])
    before = tables()
    upstream.record(["dead_code"])
    after, stack = tables(), upstream.stack_name(sys.path)
    assert before.pop(stack)["needed"].keys() - after.pop(stack)["needed"].keys() == {"replay"}
    assert before == after
    assert capsys.readouterr().out.count("does not vouch for dead_code, replay") == len(before)


@pytest.mark.parametrize(
    "source, is_same",
    [
        ("def f(a: T) -> T: pass", True),
        ("class f:\n @property\n def g(self) -> T: pass", True),
        ("@custom_op('a::f')\ndef f(a: T): pass", False),
        ("def f():\n @dataclass\n class C:\n  a: T", False),
    ],
)
def test_annotations_count_only_where_something_may_read_them(tmp_path, source, is_same):
    for kind in "int", "float":
        (tmp_path / kind).write_text(source.replace("T", kind))
    digests = {sources.pin_digest(path, "f") for path in tmp_path.iterdir()}
    assert len(digests) == (1 if is_same else 2)


@pytest.mark.parametrize(
    "edited, is_same",
    [
        ("def f(a: int, b=1) -> int: return b", True),
        ("def f(a, c=1): return a", False),
        ("def f(a, b=2): return a", False),
        ("def f(a, *, b=1): return a", False),
        ("def f(a, b=1, **more): return a", False),
        ("def g(a, b=1): return a", False),
    ],
)
def test_a_wrapper_pins_only_the_parameters(tmp_path, edited, is_same):
    def digest(file, source, kind, **more):
        (tmp_path / file).write_text(source)
        pins = Optimization("", "m", [kind("m:f")], **more).pins
        return records.digests(pins, lambda module: tmp_path / file)

    old, new = ("old.py", "def f(a, b=1): return a"), ("new.py", edited)
    assert sources.ABSENT not in digest(*old, Wrapper).values()
    assert (digest(*old, Wrapper) == digest(*new, Wrapper)) == is_same
    assert digest(*old, Patch) != digest(*new, Patch)
    assert digest(*old, Wrapper, relies_on=["m:f"]) == digest(*old, Patch)


@pytest.mark.release
def test_nothing_qualifies_without_a_whole_lowering_or_with_a_function_gone(install):
    install.edit_harmlessly()
    install.edit("memory_planning.py", "pick_shared_obj", "pick_buffer")
    result = install.python("-c", SOME_TRIALS)
    assert "\nreplay: refused: no whole lowering could be compared" in result.stdout
    assert "\nmemory_planning: refused: upstream no longer has executorch" in result.stdout
    assert not any(entry.needed for entry in qualified.read(install.folder / NAME))


def test_the_source_that_is_judged_is_the_one_that_is_loaded(install):
    install.edit_harmlessly()
    (install.folder / "export.py").write_text(
        "import sys, fastpasses\n"
        "assert fastpasses.status()['replay'].basis == 'tested'\n"
        "sys.path.insert(0, 'packages')\n"
        "import executorch.exir\n"
        "print(fastpasses.status()['replay'])"
    )
    command = [sys.executable, "-B", "-m", "fastpasses", "export.py"]
    result = subprocess.run(command, cwd=install.folder, capture_output=True, text=True)
    assert result.stdout.startswith("replay: off (the source of"), result.stderr
    assert "1 optimization stays off" in result.stderr


@pytest.mark.release
def test_a_mock_is_not_kept_by_the_first_import():
    code = """if True:
        import executorch.exir, fastpasses, torch
        from unittest import mock
        from torch.fx.experimental import symbolic_shapes
        with mock.patch.object(symbolic_shapes, "compute_unbacked_bindings") as spy:
            with fastpasses.enabled():
                assert "replaced at run time" in fastpasses.status()["replay"].reason
        program = torch.export.export(torch.nn.ReLU(), (torch.ones(1),))
        with fastpasses.enabled():
            assert fastpasses.status()["replay"].state == "on"
            executorch.exir.to_edge(program).to_executorch()
        assert not spy.called
    """
    subprocess.run([sys.executable, "-c", code], check=True)
