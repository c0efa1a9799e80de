"""The baseline, through whole pytest runs."""

import shlex
import shutil
import subprocess
import sys

import pytest

from tests.plugin import standin

XDIST = ["-p", "xdist", "-n", "2"]
TESTS = """
    import os
    EXTRA = [type("Added", (ExportPass,), {})] * int(os.getenv("EXTRA", 0))
    FEWER = int(os.getenv("FEWER", 0))

    def test_a(): lower(Noop, *EXTRA)
    def test_b(): lower(*[Double, Scan][FEWER:])

    @pytest.mark.parametrize("n", [1, 2])
    def test_c(n): lower(Noop, *EXTRA, n=n)

    def test_idle(): pass
"""
KEYS = [f"test_it.py::test_{name}" for name in ("a", "b", "c[1]", "c[2]", "idle")]
WITH_EXTRA = {"test_a", "test_c[1]", "test_c[2]"}


@pytest.fixture(scope="module")
def recorded():
    return {}


@pytest.fixture
def gated(suite, recorded):
    """The suite, with a baseline of TESTS."""
    suite.write(TESTS)
    if not recorded:
        assert suite.run("--lowerbudget-update").code == 0
        recorded["bytes"] = (suite.path / "lowerbudget.json").read_bytes()
    (suite.path / "lowerbudget.json").write_bytes(recorded["bytes"])
    return suite


def content(suite, name="lowerbudget.json"):
    return (suite.path / name).read_bytes()


def test_the_file_holds_the_passes_and_callers(gated):
    assert list(gated.json()["tests"]) == KEYS
    facts = gated.json()["tests"]["test_it.py::test_b"]
    assert facts["retrace in Double"] == 1
    assert facts["is_param_node from toy:Scan.call"] == 8
    assert str(gated.path).encode() not in content(gated)
    run = gated.run("--lowerbudget-strict")
    assert run.code == 0
    assert "5 tests against lowerbudget.json: 5 same" in run.output


@pytest.mark.parametrize(
    "flags", [[], [*XDIST, "-p", "rerunfailures", "--reruns=2", "-p", "pytest_cov", "--cov=toy"]]
)
def test_an_added_pass_fails_exactly_the_tests_that_run_it(gated, monkeypatch, flags):
    monkeypatch.setenv("EXTRA", "1")
    before = content(gated)
    run = gated.run("--lowerbudget", *flags)
    assert (run.code, run.named("failed")) == (1, WITH_EXTRA)
    assert run.messages["test_a"] == (
        "BudgetExceeded: retrace rose from 0 to 1 in Added, against lowerbudget.json. "
        "To accept this, run: pytest test_it.py::test_a --lowerbudget-update"
    )
    assert run.output.count("Added is a new pass that retraces: 3 tests") == 1
    assert "called from torch.fx.passes.infra.pass_manager:PassManager.__call__" in run.output
    assert content(gated) == before
    command = shlex.split(run.messages["test_c[1]"].rpartition("run: ")[2])
    assert gated.run(*command[1:]).code == 0
    assert gated.run("--lowerbudget").named("failed") == WITH_EXTRA - {"test_c[1]"}


def test_the_bytes_do_not_depend_on_how_the_tests_were_run(gated, monkeypatch):
    expected, path = content(gated), gated.path / "lowerbudget.json"
    reverse = "def pytest_collection_modifyitems(items): items.reverse()"
    gated.write(reverse, name="conftest.py")
    for flags in ([], XDIST, ["-c", "/dev/null", "-p", "no:cacheprovider", "test_it.py"]):
        path.unlink()
        assert gated.run("--lowerbudget-update", *flags).code == 0
        assert content(gated) == expected
    path.unlink()
    for number, selection in enumerate(["test_c", "not test_c"]):
        assert gated.run("-k", selection, f"--lowerbudget-json=shard{number}.json").code == 0
    assert gated.command("merge", "shard1.json", "shard0.json", "--update", path.name).code == 0
    assert content(gated) == expected
    monkeypatch.chdir(gated.path.parent)
    flags = ["--import-mode=importlib", "--rootdir=.", "-p", "no:cacheprovider"]
    assert gated.run("--lowerbudget-update", gated.path.name, *flags).code == 0
    assert content(gated) == expected


@pytest.mark.parametrize("copied_to", [".", "{name}"])
def test_a_worker_needs_no_copy_of_the_baseline(gated, monkeypatch, tmp_path, copied_to):
    """The worker runs in another tree, which has the tests and nothing else."""
    folder = tmp_path / copied_to.format(name=gated.path.name)
    folder.mkdir(exist_ok=True)
    shutil.copy(gated.path / "test_it.py", folder)
    monkeypatch.setenv("EXTRA", "1")
    run = gated.run("--lowerbudget", "-p", "xdist", "-d", f"--tx=popen//chdir={tmp_path}")
    assert run.named("failed") == WITH_EXTRA
    assert "run: pytest test_it.py::test_a " in run.messages["test_a"]


def test_an_improvement_passes_and_tighten_keeps_only_that(gated, monkeypatch):
    monkeypatch.setenv("FEWER", "1")
    run = gated.run("--lowerbudget")
    assert run.code == 0
    assert "1 improved, 4 same" in run.output
    old = gated.json()["tests"]
    monkeypatch.setenv("EXTRA", "1")
    gated.write("def test_new(): pass", name="test_new.py")
    assert gated.run("--lowerbudget-tighten").named("failed") == WITH_EXTRA
    new = gated.json()["tests"]
    assert [key for key in new if new[key] != old.get(key)] == ["test_it.py::test_b"]
    assert new["test_it.py::test_b"]["is_param_node"] == 4


@pytest.mark.parametrize(
    ("tolerance", "failed"),
    [
        (4, set()),
        (2, {"test_a"}),
        ("100%", set()),
        ({"*": "any", "retrace": 0}, WITH_EXTRA),
    ],
)
def test_tolerance(gated, monkeypatch, tolerance, failed):
    gated.edit(tolerance=tolerance)
    monkeypatch.setenv("EXTRA", "1")
    assert gated.run("--lowerbudget").named("failed") == failed
    assert gated.run("--lowerbudget-update").code == 0
    assert gated.json()["tolerance"] == tolerance


def test_strict_fails_a_new_test_a_stale_entry_and_a_missing_file(gated):
    gated.write("def test_new(): pass", name="test_new.py")
    assert "1 new" in gated.run("--lowerbudget").output
    assert gated.run("--lowerbudget-strict").named("failed") == {"test_new"}
    assert gated.run("--lowerbudget-update", "--lowerbudget-strict").code == 0
    (gated.path / "test_new.py").unlink()
    run = gated.run("--lowerbudget-strict", *XDIST)
    assert (run.code, run.named("failed")) == (1, set())
    assert "test_new.py::test_new" in run.output
    (gated.path / "lowerbudget.json").unlink()
    run = gated.run("--lowerbudget-strict")
    assert run.code == 1
    assert "needs a baseline" in run.output


def test_a_named_baseline_must_exist_and_match(gated):
    run = gated.run("--lowerbudget-baseline=missing.json")
    assert run.code == pytest.ExitCode.USAGE_ERROR
    assert "missing.json does not exist" in run.output
    gated.pytester.mkdir("moved")
    shutil.copy(gated.path / "lowerbudget.json", gated.path / "moved")
    for flags in ([], XDIST):
        run = gated.run("--lowerbudget-baseline=moved/lowerbudget.json", *flags)
        assert run.code == pytest.ExitCode.USAGE_ERROR
        assert "matches no test" in run.output


def test_the_nearest_baseline_is_found_below_the_working_folder(suite, monkeypatch):
    for folder in ("one", "two"):
        suite.write(TESTS, name=f"{folder}/test_{folder}.py")
    assert suite.run("one", "--lowerbudget-update", "--rootdir=one").code == 0
    monkeypatch.setenv("EXTRA", "1")
    run = suite.run("--lowerbudget")
    assert "against one/lowerbudget.json: 3 regressed, 2 same, 5 not gated" in run.output
    assert suite.run("two", "--lowerbudget-update", "--rootdir=two").code == 0
    run = suite.run("--lowerbudget")
    assert run.code == pytest.ExitCode.USAGE_ERROR
    assert "different baselines" in run.output


def test_ini_keys(gated, monkeypatch):
    (gated.path / "lowerbudget.json").rename(gated.path / "counts.json")
    keys = "lowerbudget = true\nlowerbudget_baseline = counts.json\nlowerbudget_html = out/r.html"
    gated.pytester.makeini(f"[pytest]\n{keys}")
    monkeypatch.setenv("EXTRA", "1")
    assert gated.run().named("failed") == WITH_EXTRA
    assert b"Added" in content(gated, "out/r.html")


def test_only_tests_that_passed_are_recorded_and_xfailed_ones_on_request(suite, monkeypatch):
    suite.write("""
        import os

        @pytest.fixture
        def broken():
            yield
            raise RuntimeError

        def test_passed(): pass
        def test_failed(): assert False
        def test_skipped(): pytest.skip()
        def test_teardown(broken): pass

        @pytest.mark.xfail(strict=True)
        def test_xfailed():
            lower(*[Noop] * int(os.getenv("EXTRA", 1)))
            assert False
    """)
    run = suite.run("--lowerbudget-update")
    assert list(suite.json()["tests"]) == ["test_it.py::test_passed"]
    assert "--lowerbudget-xfailed gates" in run.output
    suite.run("--lowerbudget-update", "--lowerbudget-xfailed")
    monkeypatch.setenv("EXTRA", "2")
    assert suite.run("--lowerbudget").outcomes["test_xfailed"] == "xfailed"
    assert suite.run("--lowerbudget-xfailed").outcomes["test_xfailed"] == "failed"


@pytest.mark.parametrize(
    ("body", "flags"),
    [
        ("pass", ["-k", "test_a"]),
        ("pass", ["test_it.py::test_a"]),
        ("assert False", ["-x"]),
        ("raise KeyboardInterrupt", []),
        ("import os; os._exit(1)", XDIST),
    ],
    ids=["-k", "node-id", "-x", "ctrl-c", "crash"],
)
def test_a_partial_run_drops_no_entry(gated, body, flags):
    gated.write(f"def test_a(): pass\ndef test_b(): {body}\ndef test_idle(): pass")
    gated.run("--lowerbudget-update", *flags)
    assert list(gated.json()["tests"]) == KEYS
    assert gated.json()["tests"]["test_it.py::test_a"] == {}


def test_last_failed_drops_no_entry(gated, monkeypatch):
    monkeypatch.setenv("EXTRA", "1")
    gated.run("--lowerbudget")
    assert set(gated.run("--lowerbudget-update", "--lf").outcomes) == WITH_EXTRA
    assert list(gated.json()["tests"]) == KEYS


@pytest.mark.parametrize("source", ["pytest.importorskip('absent')", "import absent"])
def test_a_file_that_was_not_collected_keeps_its_entries(gated, source):
    gated.write(source)
    gated.write("def test_other(): pass", name="test_other.py")
    gated.run("--lowerbudget-update", "--continue-on-collection-errors")
    assert list(gated.json()["tests"]) == [*KEYS, "test_other.py::test_other"]


def test_cases_that_are_not_available_here_keep_their_entries(gated):
    gated.write("@pytest.mark.parametrize('n', [])\ndef test_c(n): pass")
    gated.run("--lowerbudget-update")
    assert list(gated.json()["tests"]) == KEYS[2:4]


def test_an_added_counter_gates_the_entries_that_have_it_and_cannot_vanish(gated):
    hook = "def pytest_lowerbudget_counters(): return [Counter('chains', ['toy:chain'])]"
    conftest = gated.write(hook, name="conftest.py")
    gated.run("--lowerbudget-update", "-k", "idle")
    assert gated.json()["tests"]["test_it.py::test_idle"] == {"chains": 0}
    assert gated.run("--lowerbudget").code == 0
    conftest.unlink()
    run = gated.run("--lowerbudget")
    assert run.named("failed") == {"test_idle"}
    assert "'chains', which is no longer defined" in run.messages["test_idle"]


def test_a_full_run_removes_what_is_gone(gated):
    gated.edit(tests=gated.json()["tests"] | {"deleted/test_x.py::test_x": {}})
    gated.write("def test_a(): pass\ndef test_b(): pytest.skip()")
    assert "4 removed" in gated.run("--lowerbudget-update", *XDIST).output
    assert list(gated.json()["tests"]) == KEYS[:2]


def test_two_updates_at_once_lose_nothing(suite):
    """Both have read the baseline before either writes it."""
    source = """
        import os, time
        def test_it():
            open(__name__ + ".started", "w").close()
            while not all(os.path.exists(f"test_{n}.started") for n in ("x", "y")):
                time.sleep(0.01)
    """
    command = [sys.executable, "-m", "pytest", "-p", "lowerbudget", "--lowerbudget-update"]
    files = [suite.write(source, name=f"test_{name}.py") for name in "xy"]
    runs = [subprocess.Popen([*command, file.name], stdout=subprocess.DEVNULL) for file in files]
    assert [run.wait(120) for run in runs] == [0, 0]
    assert list(suite.json()["tests"]) == ["test_x.py::test_it", "test_y.py::test_it"]


def test_other_versions_are_compared_and_named(gated, monkeypatch):
    gated.edit(versions=gated.json()["versions"] | {"executorch": "0.9"})
    monkeypatch.setenv("EXTRA", "1")
    assert "executorch 0.9 (now 1.0)" in gated.run("--lowerbudget").messages["test_a"]


@pytest.mark.parametrize("flag", ["--lowerbudget", "--lowerbudget-update"])
def test_the_two_modes_are_never_mixed(gated, flag):
    before = content(gated)
    run = gated.run(flag, "--lowerbudget-fast")
    assert run.code == pytest.ExitCode.USAGE_ERROR
    assert "recorded with fastpasses off" in run.output
    assert content(gated) == before


def test_a_test_that_changes_its_mode_is_not_compared(gated):
    gated.write("@pytest.mark.fastpasses\ndef test_a(): pass")
    assert "ran with it on" in gated.run("--lowerbudget").messages["test_a"]
    assert gated.run("--lowerbudget-update").code == 0
    assert gated.json()["pinned"] == {"test_it.py::test_a": True}
    assert gated.run("--lowerbudget").code == 0


@pytest.mark.parametrize("flag", ["--lowerbudget", "--lowerbudget-update"])
def test_a_counter_whose_function_has_moved_is_no_improvement(gated, monkeypatch, tmp_path, flag):
    standin.write(tmp_path)
    source = tmp_path / "torch/fx/graph_module.py"
    source.write_text(source.read_text().replace("recompile", "regenerate"))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    gated.write("def test_a(): chain(1)")
    run = gated.run(flag, "-k", "test_a")
    assert "the counter 'recompile' can't be measured" in run.messages["test_a"]
    assert gated.json()["tests"]["test_it.py::test_a"]["recompile"] == 3


@pytest.mark.parametrize("flags", [["--lowerbudget"], ["--lowerbudget-update", *XDIST]])
def test_a_damaged_file_stops_the_run_and_is_left_alone(gated, flags):
    damaged = content(gated).replace(b'  "tests"', b'<<<<<<< HEAD\n  "tests"')
    (gated.path / "lowerbudget.json").write_bytes(damaged)
    run = gated.run(*flags)
    assert run.code == pytest.ExitCode.USAGE_ERROR
    assert "merge conflict" in run.output
    assert content(gated) == damaged


def test_a_report_never_overwrites_the_baseline(gated):
    before = content(gated)
    assert gated.run("--lowerbudget-json=lowerbudget.json").code == pytest.ExitCode.USAGE_ERROR
    assert content(gated) == before


def test_an_entry_that_lacks_a_listed_counter_is_not_the_same(gated):
    hook = "def pytest_lowerbudget_counters(): return [Counter('chains', ['toy:chain'])]"
    gated.write(hook, name="conftest.py")
    gated.run("--lowerbudget-update", "-k", "idle")
    assert "4 new, 1 same" in gated.run("--lowerbudget").output
    run = gated.run("--lowerbudget-strict")
    assert run.named("failed") == {*WITH_EXTRA, "test_b"}
    assert "lacks the counter 'chains'" in run.messages["test_a"]


@pytest.mark.parametrize("typo", ["retarce", "replays"])
def test_a_mistyped_counter_is_an_error(gated, typo):
    gated.edit(counters=[typo if name == "retrace" else name for name in gated.json()["counters"]])
    run = gated.run("--lowerbudget")
    assert (run.code, f"is {typo!r}, which no entry has" in run.output) == (4, True)
    assert gated.command("diff", "lowerbudget.json", "lowerbudget.json").code == 2


def test_a_counter_that_was_taken_out_stays_out(gated):
    counters = [name for name in gated.json()["counters"] if not name.startswith("recompile")]
    gated.edit(counters=counters)
    assert gated.run("--lowerbudget-update").code == 0
    assert gated.json()["counters"] == counters


def test_a_later_built_in_counter_is_gated_from_the_next_whole_update(gated):
    gated.edit(counters=[name for name in gated.json()["counters"] if name != "child_process"])
    gated.write(
        TESTS + "\n    def test_a(): os.system('true')\n    def test_b(): os.system('true')"
    )
    assert gated.run("--lowerbudget-update", "-k", "test_a").code == 0
    assert gated.run("--lowerbudget").code == 0
    assert b"child_process" not in content(gated)
    gated.run("--lowerbudget-update")
    assert "child_process" in gated.json()["counters"]


@pytest.mark.parametrize("home", ["lowerbudget.json", "one/lowerbudget.json"])
def test_packages_that_link_to_one_baseline_keep_their_own_entries(suite, monkeypatch, home):
    for package in ("one", "two"):
        suite.write(TESTS if package == "one" else "def test_a(): pass", f"{package}/test_it.py")
        if not home.startswith(package):
            (suite.path / package / "lowerbudget.json").symlink_to(f"../{home}")
    assert suite.run("one", "--lowerbudget-update", f"--lowerbudget-baseline={home}").code == 0
    for package in ("two", "one", "two"):
        assert suite.run(package, "--lowerbudget-update").code == 0
    assert len(suite.json(home)["tests"]) == 6
    assert suite.run("two", "--lowerbudget-strict").code == 0
    monkeypatch.setenv("EXTRA", "1")
    assert suite.run("one", "--lowerbudget").named("failed") == WITH_EXTRA


def test_a_linked_baseline_with_paths_from_the_link_still_gates(gated, monkeypatch):
    (gated.pytester.mkdir("store") / "counts.json").write_bytes(content(gated))
    (gated.path / "lowerbudget.json").unlink()
    (gated.path / "lowerbudget.json").symlink_to("store/counts.json")
    monkeypatch.setenv("EXTRA", "1")
    assert gated.run("--lowerbudget").named("failed") == WITH_EXTRA


@pytest.mark.parametrize(
    "arguments",
    [
        ["--lowerbudget-html", "test_it.py"],
        ["--lowerbudget-markdown", "setup.cfg"],
        ["--lowerbudget-json=counts.json"],
        ["--lowerbudget-json=link.json"],
    ],
)
def test_a_report_replaces_neither_source_nor_any_baseline(gated, arguments):
    (gated.path / "counts.json").write_bytes(content(gated).decode().encode("utf-16"))
    (gated.path / "setup.cfg").write_text("[metadata]\n")
    (gated.path / "link.json").symlink_to("test_it.py")
    before = [content(gated, name) for name in ("test_it.py", "setup.cfg", "counts.json")]
    assert gated.run(*arguments).code == pytest.ExitCode.USAGE_ERROR
    assert [content(gated, name) for name in ("test_it.py", "setup.cfg", "counts.json")] == before


def test_a_report_replaces_an_earlier_one_of_any_name(gated):
    flags = [f"--lowerbudget-{form}={form}.out" for form in ("json", "markdown", "html")]
    assert gated.run(*flags).code == gated.run(*flags).code == 0


def test_a_rename_is_shown_and_not_blamed_for_a_later_change(gated, monkeypatch):
    gated.write(TESTS.replace("Noop", "type('NoopPass', (Noop,), {})"))
    run = gated.run("--lowerbudget")
    assert run.code == 0
    assert ["NoopPass", "renamed", "from", "Noop", "3"] in map(str.split, run.output.splitlines())
    monkeypatch.setenv("EXTRA", "1")
    run = gated.run("--lowerbudget")
    assert ("in Added" in run.messages["test_a"], "Noop" in run.messages["test_a"]) == (
        True,
        False,
    )
    assert gated.run("--lowerbudget", "--lowerbudget-accept=Added").code == 0


def test_work_that_moves_into_a_pass_is_no_rename(gated):
    gated.write("def test_a(): chain(1), is_param_node(None, None)")
    gated.run("--lowerbudget-update")
    gated.write("def test_a(): Scan()(chain(2))")
    output = gated.run("--lowerbudget").output
    assert "Scan" in output
    assert "renamed" not in output


def test_a_larger_graph_is_one_cause(gated):
    gated.write("def test_a(): lower(type('Grow', (Noop,), {}), Noop, Scan)")
    gated.run("--lowerbudget-update")
    gated.write("def test_a(): lower(type('Grow', (Double,), {}), Noop, Scan)")
    assert (
        "Exceeded: Grow makes the graph larger, against"
        in gated.run("--lowerbudget").messages["test_a"]
    )


def test_another_log_level_is_named(gated, monkeypatch):
    monkeypatch.setenv("EXTRA", "1")
    assert "DEBUG logging off" in gated.run("--lowerbudget", "--log-level=DEBUG").messages["test_a"]
    gated.run("--lowerbudget-update", "--log-level=DEBUG")
    monkeypatch.setenv("EXTRA", "2")
    assert "DEBUG logging on" in gated.run("--lowerbudget").messages["test_a"]
    assert "DEBUG" not in gated.run("--lowerbudget", "--log-level=DEBUG").messages["test_a"]


def test_fixtures_that_fake_the_world_fail_no_test_and_hide_no_counter(suite):
    suite.write("""
        import sys
        from unittest import mock

        @pytest.fixture(params=["none", "mock", "path"], scope="module")
        def fake(request):
            names = ["torchao", "torch._export", "torch._export.pass_base"]
            with {
                "none": mock.patch.dict(sys.modules, dict.fromkeys(names)),
                "mock": mock.patch.dict(sys.modules, {name: mock.MagicMock() for name in names}),
                "path": mock.patch.object(sys, "path", []),
            }[request.param]:
                yield

        def test_fake_files(fs): lower(Noop)
        def test_faked(fake): lower(Noop)
    """)
    suite.write("def test_later(): lower(Noop)", name="test_later.py")
    run = suite.run("--lowerbudget-update", "-p", "pyfakefs.pytest_plugin")
    assert run.code == 0, run.output
    assert [facts["retrace"] for facts in suite.json()["tests"].values()] == [1] * 5


def test_an_exempt_test_is_listed_and_keeps_its_budgets(gated, monkeypatch):
    exempt = "@pytest.mark.lowerbudget_exempt('unseeded')\n    def test_a"
    gated.write(TESTS.replace("def test_a", exempt))
    monkeypatch.setenv("EXTRA", "1")
    run = gated.run("--lowerbudget-strict", "--strict-markers")
    assert run.named("failed") == WITH_EXTRA - {"test_a"}
    assert "test_it.py::test_a  exempt: unseeded" in run.output
    gated.write(TESTS.replace("def test_a", "@pytest.mark.max_calls(retrace=0)\n    " + exempt))
    assert gated.run("--lowerbudget-update").named("failed") == {"test_a"}


def test_an_empty_shard_writes_its_report(gated):
    run = gated.run("-k", "absent", "--lowerbudget-json=empty.json", *XDIST)
    assert (run.code, gated.json("empty.json")["tests"]) == (pytest.ExitCode.NO_TESTS_COLLECTED, {})


def test_what_a_test_defines_is_not_kept_or_remembered(suite):
    suite.write("""
        import gc, weakref
        made = []

        def plain(module): return PassResult(module.recompile() or module, False)

        def test_first():
            class Local(ExportPass):
                def call(self, module): return super().call(module)
            made.append(weakref.ref(Local))
            PassManager([Local(), plain])(chain(1))

        def test_second():
            gc.collect()
            assert made[0]() is None
            plain(chain(1))
    """)
    run = suite.run("--lowerbudget-update")
    assert run.code == 0, run.output
    assert "recompile in plain" not in suite.json()["tests"]["test_it.py::test_second"]
