"""Time ``fastpasses.get_plain_tensors`` beside torch's: ``python -m benchmarks.plain_tensors``."""

from __future__ import annotations

import argparse
import timeit
from functools import partial
from typing import Any

import torch
from torch._subclasses.fake_tensor import get_plain_tensors as stock
from torch.testing._internal.two_tensor import TwoTensor
from torchao.quantization import Int8WeightOnlyConfig, quantize_

from fastpasses import get_plain_tensors


def nested(depth: int) -> Any:
    return TwoTensor(nested(depth - 1), nested(depth - 1)) if depth else torch.ones(2)


def quantized_weight() -> Any:
    layer = torch.nn.Linear(32, 32)
    quantize_(layer, Int8WeightOnlyConfig())
    return layer.weight


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=5000, help="in each of nine rounds")
    calls = parser.parse_args().calls
    cases = {
        "plain tensor": nested(0),
        "`TwoTensor`": nested(1),
        "`TwoTensor`, three deep": nested(3),
        "torchao int8 weight": quantized_weight(),
    }
    print("| input | torch, ns | fastpasses, ns |\n|---|--:|--:|")
    for name, tensor in cases.items():
        if [*map(id, stock(tensor, out=[]))] != [*map(id, get_plain_tensors(tensor))]:
            raise SystemExit(f"the results differ for {name}")
        rounds = [
            [
                timeit.timeit("call(out=[])", number=calls, globals={"call": partial(f, tensor)})
                for f in (stock, get_plain_tensors)
            ]
            for _ in range(9)
        ]
        theirs, ours = (min(times) / calls * 1e9 for times in zip(*rounds, strict=True))
        print(f"| {name} | {theirs:,.0f} | {ours:,.0f} |")


if __name__ == "__main__":
    main()
