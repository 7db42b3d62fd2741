"""Seeded random programs of indices, masks, checks and branches keep their results, and refuse the same inputs."""

import itertools
import random

import numpy as np
import pytest

from anyshape._compiler.ir.graph import DType, Rejected, evaluate_program, ops, verify
from anyshape._compiler.ir.sizes import eq
from anyshape._compiler.passes.simplify import simplify
from anyshape._errors import InputError
from simplify.graphs import arguments_of, assert_same, program_of

I64 = DType.i64


class Author:
    """Every value is an i64 matrix, which broadcasts to the shape of the input."""

    def __init__(self, b, x, seed):
        self.b, self.x, self.rng = b, x, random.Random(seed)
        self.n, self.m = x.shape

    def leaf(self):
        b, n, m = self.b, self.n, self.m
        number = self.rng.choice([0, 1, 1, -1, 2, 3, n, m, n - 1, m - 1])
        choices = [self.x, b.iota(n, 0, 2), b.iota(m, 1, 2), b.full([1, 1], number, I64), b.full([n, m], number, I64)]
        return self.rng.choice(choices)

    def flag(self, depth):
        b, rng = self.b, self.rng
        if depth and rng.random() < 0.3:
            return b.map(
                rng.choice(["and", "or", "xor", "eq"]), self.flag(depth - 1), b.map("not", self.flag(depth - 1))
            )
        return b.map(rng.choice(["lt", "le", "eq", "ne"]), self.value(depth), self.value(max(depth - 1, 0)))

    def value(self, depth):
        if depth == 0:
            return self.leaf()
        b, rng, axis, depth = self.b, self.rng, self.rng.randrange(2), depth - 1
        x = self.value(depth)
        length = x.shape[axis]
        match rng.randrange(13):
            case 0 | 1 | 2:
                return b.map(rng.choice(["add", "sub", "mul", "min", "max", "div", "rem"]), x, self.value(depth))
            case 3:
                return b.map("where", self.flag(depth), x, self.value(depth))
            case 4:
                return b.cast(b.cast(x, rng.choice([DType.bool, DType.u8, DType.i32])), I64)
            case 5:
                return b.map(
                    "max", b.map("min", b.reduce(rng.choice(["add", "min", "max"]), x, [axis], keep=True), 9), -9
                )
            case 6:
                return b.emit(ops.Scan("add", axis), x)
            case 7:
                table = b.constant(rng.choice([[0, 1, 2, 3], [5, 3, 1], [2, 0, 1, 1], [1, 1]]), I64)
                return b.gather(table, 0, b.checked_index(x, table.shape[0], wrap=rng.random() < 0.7))
            case 8:
                indices = (b.checked_index(i, dim, wrap=True) for i, dim in zip((x, self.leaf()), self.x.shape))
                return b.gather(self.x, 0, *indices)
            case 9:
                joined = b.concat([x, b.map("neg", x)], axis)
                return b.slice(joined, axis, rng.choice([0, length, length // 2]), length)
            case 10:
                return b.cast(b.reduce(rng.choice(["min", "max"]), self.flag(depth), [axis], keep=True), I64)
            case 11:
                return b.map("add", self.leaf(), b.item(b.reduce("add", x, [0, 1])))
        return self.branch(depth)

    def branch(self, depth):
        b, rng = self.b, self.rng
        by_data = b.item(b.reduce(rng.choice(["min", "max"]), self.flag(depth), [0, 1]))
        cond = rng.choice([by_data, by_data, self.n > 1, eq(self.n, self.m)])
        shared = rng.random()

        def arm():
            self.rng = random.Random(shared)
            common = self.value(depth)
            self.rng = rng
            return [b.broadcast(b.map("add", common, self.value(depth)), self.x.shape)]

        return b.conditional(cond, arm, arm)[0]


@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 40))])
def test_random_integer_programs(seed):
    for variant in range(25 * seed, 25 * seed + 25):
        least = variant % 2
        calls = [{"n": n, "m": m} for n, m in itertools.product((least, 2, 5), (least, 2, 3))]
        try:
            before = program_of(
                lambda b, x, variant=variant: Author(b, x, variant).value(3), "i64 n m", n=(least, None), m=(least, 4)
            )
        except Rejected:
            continue
        arguments = [
            [x * np.arange(x.size).reshape(x.shape) % 3] for call in calls for x in arguments_of(before, **call)
        ]
        try:
            after = simplify(before)
        except Rejected:
            for call in arguments:
                with pytest.raises(InputError):
                    evaluate_program(before, call)
            continue
        verify(after, f"simplify of program {variant}")
        for call in arguments:
            assert_same(before, after, call)
