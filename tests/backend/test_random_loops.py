"""Random loops, whose carried values are read and replaced in ways that tempt a wrong write in place."""

import random

import pytest

from anyshape._compiler.ir.graph import DType, ops
from anyshape._compiler.ir.recipes.slicing import replace_slice
from backend.native import B, M, N, check, program_of, tensor


class Loops:
    """Every value is `[B + 1, M]`, but for what a `While` appends to."""

    def __init__(self, b, seed):
        self.b, self.random = b, random.Random(seed)

    def value(self, pool, index, depth):
        b, (x, y) = self.b, self.random.choices(pool, k=2)
        place = index % (B + 1)
        row = b.map("tanh", b.slice(y, 0, B - place, 1))
        forms = [
            lambda: b.map("tanh", b.map("add", x, y)),
            lambda: b.map("sub", b.map("mul", x, 0.5), b.slice(y, 0, B, B + 1, -1)),
            lambda: b.map("tanh", b.map("sub", x, b.reduce("max", y, [0]))),
            lambda: b.map("tanh", b.matmul(b.matmul(x, b.transpose(y, [1, 0])), b.map("mul", x, 0.01))),
            lambda: b.map("tanh", b.emit(ops.Scan("add", 1), x)),
            lambda: b.concat([row, b.slice(x, 0, 0, B)], 0),
            lambda: replace_slice(b, x, 0, place, 1, row),
            lambda: b.scatter(x, 0, [b.reshape(b.scalar(place, DType.i64), [1])], row),
            lambda: b.conditional(index % 2 > 0, lambda: [x], lambda: [self.value(pool, index, 0)])[0],
        ]
        if depth:
            forms.append(lambda: self.random.choice(self.loop(pool, depth - 1)))
        return self.random.choice(forms)()

    def iteration(self, pool, carried, index, depth, stacked):
        values = list(carried)
        for _ in range(self.random.randint(2, 5)):
            values.append(self.value([*values, *carried, self.random.choice(pool)], index, depth))
        return self.random.choices(values[1:], k=len(carried) + stacked)

    def loop(self, pool, depth):
        b, firsts = self.b, self.random.choices(pool, k=self.random.randint(1, 3))
        if self.random.random() < 0.6:
            results = b.for_loop(N, firsts, lambda index, carried: self.iteration(pool, carried, index, depth, 2))
            return [*results[:-2], *(b.reduce("add", b.map("tanh", stack), [0]) for stack in results[-2:])]
        state = self.random.getstate()

        def body(carried):
            self.random.setstate(state)  # the body is built again once the history is known to grow
            history, *values = carried
            seen = b.map("tanh", b.reduce("add", history, [1]))
            *new, entry = self.iteration([*pool, seen], values, history.shape[1], depth, 1)
            history = b.concat([history, b.unsqueeze(entry, 1)], 1)
            return b.scalar(history.shape[1] <= N, DType.bool), history, *new

        history, *last = b.while_loop(b.scalar(N > 0, DType.bool), [b.unsqueeze(firsts[0], 1), *firsts], body)
        return [*last, b.reduce("add", history, [1])]


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 60))])
def test_random_loops_match_the_evaluator(seed):
    def build(b, x, y, _):
        loops = Loops(b, seed)
        return [result for depth in (0, 0, 0, 1) for result in loops.loop([x, y], depth)]

    check(
        program_of(build, tensor(B + 1, M), tensor(B + 1, M), tensor(N)), [(2, 0, 3), (0, 1, 1), (3, 4, 5), (1, 3, 0)]
    )
