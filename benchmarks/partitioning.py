"""Time and memory of ``CapabilityBasedPartitioner``: ``python -m benchmarks.partitioning``."""

from __future__ import annotations

import argparse
import tracemalloc
from typing import Any

import torch
from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner
from torch.fx.passes.operator_support import create_op_support

import fastpasses
from benchmarks.scaling_meter import forked, metered


def chain(nodes: int, period: int = 100) -> torch.fx.GraphModule:
    """A chain with a residual at every fourth node, and ``torch.sin`` once in each ``period``."""
    graph = torch.fx.Graph()
    values = [graph.placeholder("x")]
    for i in range(1, nodes + 1):
        if i % period == 0:
            values.append(graph.call_function(torch.sin, (values[-1],)))
        else:
            values.append(graph.call_function(torch.add, (values[-1], 1 if i % 4 else values[-4])))
    graph.output(values[-1])
    return torch.fx.GraphModule(torch.nn.Module(), graph)


ALL_BUT_SIN = create_op_support(lambda _, node: node.target is torch.add)


def partition(module: torch.fx.GraphModule) -> list[Any]:
    return CapabilityBasedPartitioner(module, ALL_BUT_SIN).propose_partitions()


def _measure(nodes: int, fast: bool) -> Any:
    module = chain(nodes)
    with fastpasses.enabled(only=["capability_partitioner"] if fast else []):
        partitions, cost = metered(lambda: partition(module))
        # Resident memory would hide what fits into the holes left by building the graph.
        tracemalloc.start()
        partition(module)
        _, peak = tracemalloc.get_traced_memory()
    result = [(p.id, [node.name for node in p.nodes]) for p in partitions]
    yield {"seconds": cost["seconds"], "mb": peak / 2**20, "result": result}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stock", type=int, nargs="+", default=[1000, 2000])
    parser.add_argument("--fast", type=int, nargs="+", default=[1000, 2000, 4000, 40000])
    arguments = parser.parse_args()
    results: dict[int, Any] = {}
    print("| nodes | | seconds | allocated at the peak, MB |\n|--:|---|--:|--:|")
    for mode in ("stock", "fast"):
        for nodes in getattr(arguments, mode):
            (row,) = forked(_measure, nodes, mode == "fast")
            if results.setdefault(nodes, row["result"]) != row["result"]:
                raise SystemExit(f"the partitions differ at {nodes} nodes")
            print(f"| {nodes:,} | {mode} | {row['seconds']:.2f} | {row['mb']:.1f} |")


if __name__ == "__main__":
    main()
