"""Whole export scripts, for the benchmarks of ``lowerbudget profile``."""

from __future__ import annotations

import sys
from contextlib import nullcontext
from pathlib import Path

from benchmarks import language_model

USUAL = ("resnet18-xnnpack", "conformer-tosa", "llm-4")
HELP = f"cases of the lowering benchmark, or {' or '.join(language_model.SHAPES)}"


def arguments(case: str, folder: Path) -> list[str]:
    """Return what follows ``python`` to write the case's ``model.pte`` in the folder."""
    output = folder / "model.pte"
    if case in language_model.SHAPES:
        return language_model.arguments(case, folder, output)
    return ["-m", __spec__.name, case, str(output)]


def _export(case: str, output: str) -> None:
    from benchmarks import lowering_cases

    program = lowering_cases.export(case)
    Path(output).write_bytes(lowering_cases.lower(case, program, lambda stage: nullcontext()))


if __name__ == "__main__":
    _export(*sys.argv[1:])
