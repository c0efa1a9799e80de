"""Random programs with symbolic sizes, quantization operators, a cache and ``item()``."""

from __future__ import annotations

import random
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram, export
from torch.nn import functional as F

from fastpasses._verify.trials._models import Module

LONGEST = 16


def _fake_quantized(x: Tensor) -> Tensor:
    from torchao.quantization import quant_primitives as affine

    block, kind = (1, 1, 4), torch.int8
    grid = affine.choose_qparams_affine(x, affine.MappingType.ASYMMETRIC, block, kind)
    return affine.dequantize_affine(
        affine.quantize_affine(x, block, *grid, kind), block, *grid, kind
    )


def _start(positions: Tensor, length: int) -> int:
    start = positions[0].item()
    torch._check(start >= 0)
    torch._check(start + length <= 2 * LONGEST)
    return start


def _rotated(m: Module, a: Tensor, b: Tensor, positions: Tensor) -> Tensor:
    angles = m.table.narrow(0, _start(positions, a.shape[1]), a.shape[1])
    return a * angles.view(1, -1, 4) - b * angles


def _cached(m: Module, a: Tensor, b: Tensor, positions: Tensor) -> Tensor:
    m.cache.narrow(1, _start(positions, a.shape[1]), a.shape[1]).copy_(a)
    return b + m.cache[:, :1]


def _written_through_a_view(m: Module, a: Tensor, b: Tensor, positions: Tensor) -> Tensor:
    c = a + b
    half = c.transpose(1, 2)[:, :2]
    c.unsqueeze(0).mul_(2)
    return c + half.sum(1, keepdim=True).transpose(1, 2)


def _bounded(m: Module, a: Tensor, b: Tensor, positions: Tensor) -> Tensor:
    torch._check(a.shape[1] != LONGEST + 1)
    return a[:, :LONGEST] + b


# Each takes two tensors of shape (1, length, 4), and gives one.
STEPS: list[Callable[[Module, Tensor, Tensor, Tensor], Tensor]] = [
    lambda m, a, b, p: a + b,
    lambda m, a, b, p: a * a * b,
    lambda m, a, b, p: a * torch.rsqrt((a * a).mean(-1, keepdim=True) + 1e-5) * m.gain,
    lambda m, a, b, p: a.float().type_as(b) + a,
    lambda m, a, b, p: m.linear(a),
    lambda m, a, b, p: m.linear(_fake_quantized(a)),
    lambda m, a, b, p: m.norm(a),
    lambda m, a, b, p: F.silu(a) * b,
    lambda m, a, b, p: (a @ b.transpose(1, 2)).softmax(-1) @ a,
    lambda m, a, b, p: F.scaled_dot_product_attention(a[None], b[None], b[None])[0],
    lambda m, a, b, p: torch.stack(a.reshape(1, -1, 2, 2).unbind(-1)[::-1], -1).flatten(2),
    lambda m, a, b, p: torch.cat([a, b], 1)[:, a.shape[1] :],
    lambda m, a, b, p: torch.cat(a.split(2, -1)[::-1], -1),
    lambda m, a, b, p: a.transpose(1, 2).contiguous().reshape(-1).view(1, b.shape[1], 4),
    lambda m, a, b, p: a.flatten().sin().view_as(b),
    lambda m, a, b, p: a[:, -1:].expand(1, b.shape[1], 4) + b,
    lambda m, a, b, p: a + torch.arange(a.shape[1])[:, None],
    lambda m, a, b, p: a.max(-1, keepdim=True)[0] + b * a.shape[1],
    lambda m, a, b, p: a.clone().add_(b),
    _rotated,
    _cached,
    _written_through_a_view,
    _bounded,
]


def random_decoder(seed: int | str, steps: int = 5, layers: int = 4) -> ExportedProgram:
    """Export a random layer several times over, so that its calls settle and then repeat."""

    def forward(m: Module, x: Tensor, positions: Tensor) -> object:
        for _ in range(layers):
            rng, values = random.Random(seed), [x]
            for _ in range(steps):
                a, b = rng.choice(values[-2:]), rng.choice(values)
                values.append(rng.choice(STEPS)(m, a, b, positions))
            x = values[-1] + x
        return x, values[-1].transpose(1, 2), values[1]

    model = Module(
        forward,
        linear=nn.Linear(4, 4),
        norm=nn.LayerNorm(4),
        gain=nn.Parameter(torch.ones(4)),
        table=torch.randn(2 * LONGEST, 4),
        cache=torch.zeros(1, 2 * LONGEST, 4),
    )
    inputs = torch.randn(1, 5, 4), torch.tensor([3])
    return export(model, inputs, dynamic_shapes=(({1: Dim("length", max=LONGEST)}, None),))


def knowledge(program: ExportedProgram) -> dict[str, list[str]]:
    """Describe all that the program's ``ShapeEnv`` has learned."""
    values = (node.meta.get("val") for node in program.graph.nodes)
    env = next(value.fake_mode.shape_env for value in values if hasattr(value, "fake_mode"))
    asserts = (found.expr for group in env.deferred_runtime_asserts.values() for found in group)
    return {
        "guards": [str(guard.expr) for guard in env.guards],
        "asserts": list(map(str, asserts)),
        "ranges": list(map(str, env.var_to_range.items())),
        "replacements": [f"{symbol} = {env.replace(symbol)}" for symbol in env.replacements],
        "pending": list(map(str, env.pending_fresh_unbacked_symbols)),
    }
