"""Install the wheel, the sdist and a git URL outside the checkout, and run budgets with each.

python -m tools.check_install [wheel] [sdist] [git]
"""

from __future__ import annotations

import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
FORMS = ("wheel", "sdist", "git")
TESTS = """
import pathlib, sys
import pytest
from executorch.exir.pass_base import ExportPass
import fastpasses, pytest_lowerbudget
from pytest_lowerbudget import BudgetExceeded, workloads

@pytest.mark.parametrize("package", [fastpasses, pytest_lowerbudget])
def test_it_is_the_installed_copy(package):
    assert package.__file__.startswith(sys.prefix)
    assert pathlib.Path(package.__file__).with_name("py.typed").exists()

@pytest.mark.fastpasses
@pytest.mark.max_calls("retrace", 1, at_least=1)
@pytest.mark.parametrize(
    "runs", [1, pytest.param(2, marks=pytest.mark.xfail(raises=BudgetExceeded, strict=True))]
)
def test_a_budget(runs):
    assert fastpasses.status()["replay"].state == "on"
    for _ in range(runs):
        ExportPass()(workloads.depth(1).graph_module)
"""


def run(folder: Path, *command: str | Path) -> None:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run(command, cwd=folder, env=environment, check=True)


def check(form: str, folder: Path) -> None:
    source = f"git+{CHECKOUT.as_uri()}"
    if form != "git":
        run(folder, sys.executable, "-m", "build", "-q", f"--{form}", "--outdir=dist", CHECKOUT)
        source = str(next((folder / "dist").iterdir()))
    run(folder, sys.executable, "-m", "venv", "venv")
    scripts = folder / "venv/bin"
    run(folder, scripts / "python", "-m", "pip", "install", "-q", "--no-deps", source)
    # Borrow torch and pytest from this environment. Its own .pth files are not followed.
    packages = next(folder.glob("venv/lib/*/site-packages"))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib") + "\n")
    (folder / "test_budget.py").write_text(TESTS)
    pytest = ["-m", "pytest", "-q", "--no-summary", "--lowerbudget-html=report.html"]
    run(folder, scripts / "python", *pytest, "test_budget.py")
    run(folder, scripts / "lowerbudget", "counters", "retrace")


def main() -> None:
    forms = sys.argv[1:] or FORMS
    if not set(forms) <= set(FORMS):
        raise SystemExit(__doc__)
    for form in forms:
        with tempfile.TemporaryDirectory() as folder:
            check(form, Path(folder))
        print(f"{form}: ok", flush=True)


if __name__ == "__main__":
    main()
