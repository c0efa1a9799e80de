"""Seeded families of counts on which four sizes mislead, each with the tightest bound it meets."""

import itertools
import math
import random

LARGEST = 1024


def line(rng):
    offset, slope = (
        rng.choice([0, rng.randint(0, 500)]),
        rng.choice([0, 1, 40, rng.randint(0, 400)]),
    )
    return lambda n: offset + slope * n


def every_few(rng):
    """How many of n nodes are picked, if every few are."""
    period = rng.randint(2, 16)
    shift = rng.choice([0, period - 1, rng.randrange(period)])
    return lambda n: (n + shift) // period


def layers(rng, costs, weights=None):
    totals = [0, *itertools.accumulate(rng.choices(costs, weights, k=LARGEST))]
    return totals.__getitem__


def stairs(rng):
    base, picked, height = line(rng), every_few(rng), rng.choice([1, rng.randint(1, 100)])
    return lambda n: base(n) + height * picked(n)


def two_stairs(rng):
    one, other = stairs(rng), stairs(rng)
    return lambda n: one(n) + other(n)


def mixed_layers(rng):
    costs = rng.choice([[5, 12, 40], rng.sample(range(1, 100), rng.randint(2, 5))])
    return layers(rng, costs, [rng.randint(1, 4) for _ in costs])


def repeating_layers(rng):
    costs = rng.sample(range(1, 100), rng.randint(2, 7))
    return lambda n: sum(itertools.islice(itertools.cycle(costs), n))


def sparse_quadratic(rng):
    base, picked, cost = line(rng), every_few(rng), rng.choice([1, rng.randint(1, 20)])
    divisor = rng.randint(2, 32)
    shape = rng.choice(
        [
            lambda n: n * picked(n),
            lambda n: picked(n) ** 2,
            lambda n: math.comb(picked(n), 2),
            lambda n: n * n // divisor,
            lambda n: picked(n) * (n - picked(n)),
        ]
    )
    return lambda n: base(n) + cost * shape(n)


def quadratic_among_mixed_layers(rng):
    base, period = layers(rng, [5, 12, 40]), rng.randint(1, 4)
    return lambda n: base(n) + n * (n // period)


def sparse_cubic(rng):
    base, period, cost = line(rng), rng.randint(2, 8), rng.randint(1, 20)
    shape = rng.choice([lambda n: math.comb(n // period, 3), lambda n: n * n * (n // period)])
    return lambda n: base(n) + cost * shape(n)


def sorting(rng):
    base, cost = line(rng), rng.randint(1, 20)
    depth = rng.choice([math.log2, int.bit_length, lambda n: math.ceil(math.log2(n))])
    return lambda n: base(n) + round(cost * n * depth(n))


TIGHTEST = {
    stairs: "O(n)",
    two_stairs: "O(n)",
    mixed_layers: "O(n)",
    repeating_layers: "O(n)",
    sorting: "O(n log n)",
    sparse_quadratic: "O(n^2)",
    quadratic_among_mixed_layers: "O(n^2)",
    sparse_cubic: None,
}


def drawn(family, count):
    return [family(random.Random(f"{family.__name__} {seed}")) for seed in range(count)]
