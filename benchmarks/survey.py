"""What a survey costs, and that it finds the known faults: ``python -m benchmarks.survey``.

Surveys stock lowerings, beside the same runs unwatched. Building the programs is not timed.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from typing import Any

from pytest_lowerbudget import Finding, survey, workloads

CASES = {
    "parameters, portable": (workloads.parameters, "portable", (2, 4, 8, 16)),
    "parameters, xnnpack-int8": (workloads.parameters, "xnnpack-int8", (1, 2, 4, 8)),
    "constants, xnnpack": (workloads.constants, "xnnpack", (1, 2, 4, 8)),
    "partitions, xnnpack": (workloads.partitions, "xnnpack", (1, 2, 4, 8)),
    "depth, tosa": (workloads.depth, "tosa", (2, 4, 8, 16)),
    "transformer, tosa": (workloads.transformer, "tosa", (1, 2, 3, 4)),
}
KNOWN_FAULTS = (
    "ExportGraphSignature.inputs_to_",
    "CapabilityBasedPartitioner.propose_partitions",
    "torch.ao.quantization.fx.utils:get_new_attr_name_with_prefix",
    "torchao.quantization.pt2e.utils:get_new_attr_name_with_prefix",
    "unflatten:_is_call_name",
    "GroupBasedPartitioner._can_merge_partitions",
    "_stable_topological_sort_in_place",
    "delete_constant_placeholder",
    "RemovePermutesAroundElementwiseOps.visit",
    "executorch.exir.memory_planning:",
)


def timed(name: str) -> list[Finding]:
    workload, backend, sizes = CASES[name]
    build = workloads.lowering(workload, backend)
    build(1)()
    runs = [(n, build(n)) for _ in range(2) for n in (sizes[0], *sizes)]

    def prebuilt(size: int) -> Callable[[], Any]:
        n, run = runs.pop(0)
        assert n == size
        return run

    start = time.process_time()
    for n in (sizes[0], *sizes):
        prebuilt(n)()
    middle = time.process_time()
    findings = survey(prebuilt, sizes=sizes)
    plain, watched = middle - start, time.process_time() - middle
    row = f"| {name} | {plain:.1f} | {watched:.1f} | {watched / plain:.1f}x | {len(findings)} |"
    print(row, flush=True)
    return findings


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"some of: {'; '.join(CASES)}")
    cases = parser.parse_args().cases
    if unknown := set(cases) - set(CASES):
        parser.error(f"there is no case {min(unknown)!r}")
    print(
        "| workload, backend | unwatched s | survey s | ratio | findings |\n|---|--:|--:|--:|--:|"
    )
    found = [(case, finding) for case in cases or CASES for finding in timed(case)]
    missed = 0
    print("\n| known fault | case | finding |\n|---|---|---|")
    for fault in KNOWN_FAULTS:
        matches = [(c, f) for c, f in found if fault in f.target]
        matches += [(c, f) for c, f in found if any(fault in helper for helper in f.helpers)]
        missed += not matches
        where = f"{matches[0][0]} | {matches[0][1].target}" if matches else "| NOT FOUND"
        print(f"| {fault} | {where} |")
    return int(missed > 0 and not cases)


if __name__ == "__main__":
    raise SystemExit(main())
