"""Seeded random graphs at random shapes: native code, with and without the passes, against the numpy evaluator."""

import random

import pytest

from anyshape._compiler import building
from anyshape._compiler.ir.graph import DType, Normalize, Pool, Softmax, as_shape, evaluate_program, ops, show_graph
from anyshape._compiler.ir.sizes import ceil_div, minimum, product
from backend.native import B, M, N, arguments_for, assert_close, check, program_of, tensor


class Grower:
    """Each method makes a new f32 value from one that is given, and from others in the pool."""

    def __init__(self, b, rng, pool):
        self.b, self.rng, self.pool = b, rng, list(pool)
        self.moves = [getattr(self, name) for name in vars(Grower) if name.startswith("with_")]

    def grow(self, count):
        for _ in range(count):
            x = self.rng.choice(self.pool[-3:])
            x = self.b.reshape(x, [*x.shape[:2], product(x.shape[2:])]) if x.rank > 4 else x
            self.pool.append(self.rng.choice(self.moves)(x if x.rank else self.b.unsqueeze(x, 0)))
        return [self.pool[-1], self.rng.choice(self.pool)]

    def axis(self, x):
        return self.rng.randrange(x.rank)

    def like(self, x):
        return self.rng.choice([x, *(y for y in self.pool if y.shape == x.shape)])

    def constant(self, *shape):
        values = [self.rng.uniform(-1, 1) for _ in range(int(product(shape)))]
        return self.b.reshape(self.b.constant(values, DType.f32), shape)

    def with_function(self, x):
        return self.b.map(self.rng.choice(["tanh", "neg", "abs", "sigmoid", "gelu", "sin"]), x)

    def with_arithmetic(self, x):
        other = self.rng.choice([self.like(x), self.like(x), self.rng.uniform(-2, 2)])
        return self.b.map(self.rng.choice(["add", "sub", "mul", "max"]), x, other)

    def with_mask(self, x):
        rows, columns = (self.b.iota(x.shape[axis], axis, x.rank) for axis in (self.axis(x), self.axis(x)))
        return self.b.map("where", self.b.map("le", rows, columns), x, self.rng.choice([self.like(x), 0.5]))

    def with_transpose(self, x):
        return self.b.transpose(x, self.rng.sample(range(x.rank), x.rank))

    def with_reshape(self, x):
        dims = self.rng.sample(x.shape, x.rank) if self.rng.random() < 0.5 else list(x.shape)
        at = self.axis(x)
        parts = [2, dims[at] // 2] if dims[at] % 2 == 0 else [1, dims[at]]
        return self.b.reshape(x, [*dims[:at], *self.rng.choice([parts + dims[at + 1 :], [product(dims[at:])]])])

    def with_slice(self, x):
        axis = self.axis(x)
        n = x.shape[axis]
        ranges = [(n - 1, n, -1), (0, ceil_div(n, 2), 2), (n // 3, n - n // 3, 1), (0, minimum(n, 2), 1)]
        return self.b.slice(x, axis, *self.rng.choice(ranges))

    def with_concat(self, x):
        return self.b.concat([self.like(x) for _ in range(self.rng.choice([2, 2, 4]))], self.axis(x))

    def with_pad(self, x):
        return self.b.pad(x, *([self.rng.choice([0, 0, 1, 2]) for _ in x.shape] for _ in range(2)), self.rng.random())

    def with_broadcast(self, x):
        axis = self.axis(x)
        return self.b.broadcast(self.b.unsqueeze(x, axis), [*x.shape[:axis], self.rng.choice([2, B]), *x.shape[axis:]])

    def with_reduction(self, x):
        total = self.b.reduce("add", x, {self.axis(x), self.axis(x)}, keep=True)
        return self.b.map("tanh", self.rng.choice([total, self.b.map("add", x, self.b.map("mul", total, 0.1))]))

    def with_norm(self, x):
        """Shifted, since a sum of centred values would be nothing but rounding."""
        op = self.rng.choice([Softmax(self.axis(x)), Normalize((self.axis(x),), 0.1, True)])
        return self.b.map("add", self.b.emit(op, x), 0.3)

    def with_scan(self, x):
        return self.b.map("tanh", self.b.emit(ops.Scan("add", self.axis(x)), x))

    def with_pool(self, x):
        axis, ones = self.axis(x), (1,) * x.rank
        window, stride, padding = (ops.with_dim((rest,) * x.rank, axis, n) for rest, n in ((1, 3), (1, 2), (0, 2)))
        return self.b.emit(Pool("add", window, stride, ones, as_shape(padding), as_shape(padding)), x)

    def with_lookup(self, x):
        axis = self.axis(x)
        n = x.shape[axis]
        index = self.b.map("rem", self.b.map("mul", self.b.iota(n), 3), n)
        if self.rng.random() < 0.5:
            return self.b.gather(x, axis, index)
        return self.b.scatter(self.like(x), axis, [index], x, "add")

    def with_product(self, x):
        x = x if x.rank > 1 else self.b.unsqueeze(x, 0)
        depth = x.shape[-1].constant
        right = self.constant(depth, 6) if depth and depth < 50 else self.b.move_axis(self.like(x), -1, -2)
        return self.b.map("tanh", self.b.map("mul", self.b.matmul(x, right), 0.2))

    def with_convolution(self, x):
        if x.rank not in (3, 4) or not 0 < (x.shape[1].constant or 0) < 20:
            return x
        ones, padding = (1,) * (x.rank - 2), as_shape([2] * (x.rank - 2))
        filter = self.constant(4, x.shape[1], *[3] * (x.rank - 2))
        return self.b.map("tanh", self.b.emit(ops.Conv(ones, ones, padding, padding), x, filter))

    def with_branch(self, x):
        def arm():
            inner = Grower(self.b, self.rng, self.pool)
            return [self.rng.choice([inner.with_arithmetic, inner.with_slice, inner.with_norm, lambda y: y])(x)]

        return self.b.conditional(N > M, arm, arm)[0]


def check_seed(seed):
    rng = random.Random(seed)
    types = [tensor(B, 4, N, M), tensor(N, 6), tensor(B, 4, M)]
    program = program_of(lambda b, *inputs: Grower(b, rng, inputs).grow(rng.randint(6, 14)), *types)
    print(show_graph(program.graph))
    sizes = [(1, 1, 1), *(tuple(rng.choice([0, 1, 2, 3, 5, 9]) for _ in range(3)) for _ in range(3)), (2, 9, 5)]
    check(program, sizes)
    optimized = building.build(program)
    for entries in sizes:
        arguments = arguments_for(program, dict(zip("bnm", entries)))
        assert_close(optimized(*arguments), evaluate_program(program, arguments))


@pytest.mark.parametrize("seed", range(24))
def test_random_graph(seed):
    check_seed(seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(24, 500))
def test_more_random_graphs(seed):
    check_seed(seed)
