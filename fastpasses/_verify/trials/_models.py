"""Small programs, each with something that an optimization could get wrong."""

from __future__ import annotations

import random
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram, export
from torch.nn import functional as F

PROGRAMS: dict[str, Callable[[], ExportedProgram]] = {}


def program(function: Callable[[], ExportedProgram]) -> Callable[[], ExportedProgram]:
    PROGRAMS[function.__name__] = function
    return function


class Module(nn.Module):
    """A function of the module and its inputs, with the given layers, parameters and buffers."""

    def __init__(self, function: Callable[..., object], **members: object) -> None:
        super().__init__()
        self.function = function
        for name, member in members.items():
            if type(member) is torch.Tensor:
                self.register_buffer(name, member)
            else:
                setattr(self, name, member)
        self.eval()

    def forward(self, *inputs: Tensor) -> object:
        return self.function(self, *inputs)


def conv_net() -> tuple[nn.Sequential, tuple[Tensor]]:
    layers = [nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(inplace=True)]
    layers += [nn.Conv2d(4, 4, 1), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(64, 3)]
    return nn.Sequential(*layers).eval(), (torch.randn(1, 3, 8, 8),)


@program
def convolutions() -> ExportedProgram:
    return export(*conv_net())


@program
def attention() -> ExportedProgram:
    def forward(m: Module, x: Tensor, mask: Tensor) -> object:
        q, k, v = m.qkv(m.norm(x)).view(1, 4, 3, 2, 4).permute(2, 0, 3, 1, 4)
        return x + F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).reshape(1, 4, 8)

    model = Module(forward, norm=nn.LayerNorm(8), qkv=nn.Linear(8, 24))
    return export(model, (torch.randn(1, 4, 8), torch.zeros(4, 4)))


@program
def dynamic_shapes() -> ExportedProgram:
    def forward(m: Module, x: Tensor) -> object:
        y = m.linear(x).relu()
        return y.reshape(x.shape[0] * 2, 2) + m.linear.bias[:2], y[:1]

    shapes = (({0: Dim("batch", min=2, max=8)},),)
    return export(
        Module(forward, linear=nn.Linear(4, 4)), (torch.randn(3, 4),), None, dynamic_shapes=shapes
    )


@program
def data_dependent_shapes() -> ExportedProgram:
    def forward(m: Module, x: Tensor, n: Tensor) -> object:
        count = n.item()
        torch._check(count >= 1)
        torch._check(count <= 4)
        return x.narrow(0, 0, count).sin(), torch.nonzero(x + 1), torch.nonzero(x + 2)

    return export(Module(forward), (torch.randn(4, 2), torch.tensor(2)))


@program
def cond() -> ExportedProgram:
    def forward(m: Module, x: Tensor) -> object:
        return torch.cond(x.sum() > 0, lambda y: m.linear(y).relu(), lambda y: y.cos() + y, (x,))

    return export(Module(forward, linear=nn.Linear(4, 4)), (torch.randn(2, 4),))


@program
def mutated_buffers() -> ExportedProgram:
    def forward(m: Module, x: Tensor) -> object:
        m.cache[1:3].copy_(x)
        m.steps.add_(1)
        x.mul_(2)
        return m.cache * m.steps + x.sum()

    model = Module(forward, cache=torch.zeros(4, 2), steps=torch.ones(1))
    return export(model, (torch.randn(2, 2),))


@program
def views_and_aliasing() -> ExportedProgram:
    def forward(m: Module, x: Tensor) -> object:
        y = x + 1
        y.view(-1)[::2].mul_(3)
        left, right = y.t().chunk(2)
        return left + right, y[1:], y[1:], x, x[:1].expand(3, 4) * 2

    return export(Module(forward), (torch.randn(4, 4),))


@program
def tied_weights() -> ExportedProgram:
    def forward(m: Module, tokens: Tensor) -> object:
        return m.head(m.shared(m.shared(m.embedding(tokens))))

    model = Module(
        forward, embedding=nn.Embedding(6, 4), shared=nn.Linear(4, 4), head=nn.Linear(4, 6)
    )
    model.head.weight = model.embedding.weight
    return export(model, (torch.tensor([[1, 2, 5]]),))


@program
def equal_scalars() -> ExportedProgram:
    def forward(m: Module, i: Tensor, x: Tensor) -> object:
        flags = i > 0
        sums = i + 1, i + 1.0, i + True, flags + True, flags + 1
        fills = torch.full((2,), 0), torch.full((2,), 0.0), torch.full((2,), False)
        return *sums, *fills, x * 0.0, x * -0.0, x.clamp(min=0), x.clamp(min=-0.0)

    return export(Module(forward), (torch.ones(2, dtype=torch.int32), torch.randn(2)))


@program
def upsampling() -> ExportedProgram:
    def forward(m: Module, x: Tensor) -> object:
        return F.interpolate(x, scale_factor=2, mode="bilinear") + 1

    return export(Module(forward), (torch.randn(1, 2, 4, 4),))


_STEPS: list[Callable[[Module, Tensor, Tensor], Tensor]] = [
    lambda m, a, b: a + b,
    lambda m, a, b: a * b,
    lambda m, a, b: a @ b,
    lambda m, a, b: a.relu() - 1,
    lambda m, a, b: a.sigmoid() * 2.0,
    lambda m, a, b: a.t(),
    lambda m, a, b: a.softmax(-1),
    lambda m, a, b: a.cumsum(0),
    lambda m, a, b: a.clone().add_(b),
    lambda m, a, b: a.reshape(2, 8).flip(0).reshape(4, 4),
    lambda m, a, b: torch.cat([a, b], 1)[:, 2:6],
    lambda m, a, b: torch.cat(a.split(2)[::-1]),
    lambda m, a, b: a.max(1, keepdim=True)[0] + b,
    lambda m, a, b: torch.where(a > b, a, m.table),
    lambda m, a, b: a.to(torch.int32).to(torch.float32),
    lambda m, a, b: m.linear(a),
    lambda m, a, b: m.norm(a),
    lambda m, a, b: m.conv(a[None, None])[0, 0],
]


def random_program(seed: int | str, steps: int = 12) -> ExportedProgram:
    """Export a random graph over 4x4 tensors, with diamonds, shared layers and dead ends."""

    def forward(m: Module, *inputs: Tensor) -> object:
        rng, values = random.Random(seed), list(inputs)
        for _ in range(steps):
            values.append(rng.choice(_STEPS)(m, rng.choice(values[-3:]), rng.choice(values)))
        return values[-1], values[-2] + values[steps // 2]

    layers = {"linear": nn.Linear(4, 4), "norm": nn.LayerNorm(4), "conv": nn.Conv2d(1, 1, 3, 1, 1)}
    model = Module(forward, table=torch.randn(4, 4), **layers)
    return export(model, (torch.randn(4, 4), torch.randn(4, 4)))


def thrice(step: Callable[[Module, Tensor], Tensor], **members: object) -> ExportedProgram:
    """Export three applications, so that the later ones can reuse the first."""
    model = Module(lambda m, x: step(m, step(m, step(m, x + 1))), **members)
    return export(model, (torch.randn(4, 4),))
