"""Small programs that between them use every op, with sizes to run them at."""

import itertools
from dataclasses import dataclass

import numpy as np

from anyshape._compiler.ir.graph import (
    Attention,
    Builder,
    DType,
    Input,
    Normalize,
    PackedAttention,
    Pool,
    Program,
    Softmax,
    TensorType,
    as_shape,
    evaluate_program,
    ops,
    prune,
    verify,
)
from anyshape._compiler.ir.sizes import (
    Symbol,
    evaluate,
    maximum,
    minimum,
    parse_dims,
    real,
    real_function,
    size,
    to_int,
)
from anyshape._format.structure import Group, Leaf, Parameter

F32, I64 = DType.f32, DType.i64


@dataclass
class Sample:
    program: Program

    def points(self):
        """Both ends of each size's range, and a value between."""
        choices = [sorted({x.low, (x.low + x.high + 1) // 2, x.high}) for x in self.program.sizes]
        return [dict(zip(self.program.sizes, point)) for point in itertools.product(*choices)]

    def arguments(self, sizes):
        rng = np.random.default_rng(sum(sizes.values()))
        types = [value.type for value in self.program.graph.parameters]
        return [rng.normal(0, 2, [evaluate(dim, sizes) for dim in x.shape]).astype(x.dtype.numpy) for x in types]


def program_of(build, *shapes, **bounds):
    """`build(b, *inputs)` gives the results. A shape is as in `"i64: b s"`, and f32 if it names no type."""
    b, parameters = Builder(), []
    for shape in shapes:
        dtype, _, dims = shape.rpartition(":")
        shape = parse_dims(dims, lambda name: size(Symbol(name, *bounds[name])))
        parameters.append(b.parameter(TensorType(DType[dtype or "f32"], shape)))
    results = list(build(b, *parameters))
    program = Program(
        prune(b.finish(results)),
        tuple(Input(f"x{n}") for n in range(len(shapes))),
        tuple(Parameter(f"x{n}", Leaf(n)) for n in range(len(shapes))),
        (Group("tuple", tuple(map(Leaf, range(len(results))))),),
    )
    verify(program, "building")
    return program


SAMPLES = {}


def sample(*shapes, **bounds):
    def add(build):
        SAMPLES[build.__name__] = Sample(program_of(build, *shapes, **bounds))
        return build

    return add


def weights(b, *shape):
    return b.constant(np.random.default_rng(shape).normal(size=shape) / 2, F32)


def assert_same(got, wanted):
    assert len(got) == len(wanted)
    for index, (x, y) in enumerate(zip(got, wanted)):
        assert (np.shape(x), np.asarray(x).dtype) == (y.shape, y.dtype), f"result {index}"
        if y.dtype.kind == "f":
            np.testing.assert_allclose(x, y, rtol=1e-4, atol=1e-4, err_msg=f"result {index}")
        else:
            np.testing.assert_array_equal(x, y, err_msg=f"result {index}")


def assert_run_agrees(sample, run):
    for sizes in sample.points():
        arguments = sample.arguments(sizes)
        assert_same(run(arguments), evaluate_program(sample.program, arguments))


def assert_padded_run_agrees(sample, fixed, run):
    """`run` runs the `fixed` form of the sample. Its padding is given the worst that it could hold."""
    for sizes in sample.points():
        arguments, padded = sample.arguments(sizes), []
        for x, value in zip(arguments, fixed.graph.parameters):
            padded.append(np.full(list(map(int, value.shape)), np.nan if x.dtype.kind == "f" else -(2**40), x.dtype))
            padded[-1][tuple(map(slice, x.shape))] = x
        got = run(padded + [np.array(sizes[x.symbol]) for x in fixed.inputs[len(padded) :]])
        wanted = evaluate_program(sample.program, arguments)
        assert_same([x[tuple(map(slice, y.shape))] for x, y in zip(got, wanted)], wanted)


@sample("n 3", "n 3", n=(1, 6))
def float_functions(b, x, y):
    small, large = b.map("tanh", b.map("mul", x, 0.3)), b.map("add", b.map("abs", x), 1.1)
    domains = dict.fromkeys(["asin", "acos", "atanh", "log1p", "tan"], small)
    domains |= dict.fromkeys(["log", "log2", "log10", "sqrt", "acosh", "pow"], large)
    for name, (count, kinds) in ops.FUNCTIONS.items():
        if "f" in kinds and name not in ("where", "lgamma"):
            yield b.map(name, *[domains.get(name, x), y][:count])


@sample("i64: n 3", "i64: n 3", n=(1, 6))
def integer_functions(b, x, y):
    for dtype in (I64, DType.i8, DType.u8, DType.bool):
        operands = [b.cast(x, dtype), b.cast(y, dtype)]
        for name, (count, kinds) in ops.FUNCTIONS.items():
            if dtype.numpy.kind in kinds and name not in ("where", "pow"):
                yield b.map(name, *operands[:count])
        yield b.map("where", b.map("lt", x, 0), *operands)
    yield b.map("pow", x, b.map("abs", y))


@sample("p+s", "s", p=(0, 5), s=(1, 9))
def size_arithmetic(b, x, y):
    total, s = x.shape[0], y.shape[0]
    p = total - s
    for expr in [(p - 3) // s, (p - 3) % 2, minimum(p, s) * maximum(p, 2), to_int(real(s) * 0.7, "ceil")]:
        yield b.scalar(expr, I64)
    yield b.scalar((p > s) | (s >= 7), DType.bool)
    yield b.map("mul", y, real_function("sqrt", total))


@sample("b n 4", b=(1, 3), n=(0, 7))
def reshapes(b, x):
    batch, n, _ = x.shape
    flat = b.map("add", b.reshape(x, [batch * n, 4]), b.cast(b.iota(batch * n, 0, 2), F32))
    yield flat
    yield b.reshape(flat, [n, batch, 2, 2])
    yield b.reshape(b.transpose(x, [2, 0, 1]), [2, 2 * batch * n])
    yield b.reshape(x, [batch, 2 * n, 1, 2])
    yield b.reshape(x, [1, batch, n, 1, 4])


@sample("b n", "b m", b=(1, 2), n=(0, 7), m=(1, 4))
def slices_and_joins(b, x, y):
    joined = b.concat([x, y, x], 1)
    n, m, length = x.shape[1], y.shape[1], joined.shape[1]
    yield joined
    yield b.slice(joined, 1, length - 1, length, -1)
    yield b.slice(joined, 1, 1, length // 2, 2)
    yield b.slice(joined, 1, n, m)
    yield b.pad(x, [1, m], [0, 2], 1.5)
    yield b.pad(y, [0, 2], [1, n], -1)
    yield b.emit(ops.Unfold(1, size(2), size(2)), b.pad(y, [0, 1], [0, 0]))


@sample("b 2 n", "b g 1", b=(1, 2), g=(1, 2), n=(0, 5))
def broadcasts(b, x, y):
    yield b.map("add", x, y)
    yield b.broadcast(b.map("exp", b.broadcast(weights(b, 2, 1), x.shape)), [3, *x.shape])


@sample("b n 3", b=(1, 3), n=(0, 6))
def reductions(b, x):
    for combiner in ("add", "mul", "min", "max"):
        yield b.reduce(combiner, x, [1])
        yield b.emit(ops.Scan(combiner, 1), x)
    yield b.reduce("add", b.cast(x, I64), [0, 1], keep=True)
    yield b.reduce("min", b.map("lt", x, 3), [1])
    yield b.reduce("max", b.map("lt", x, -3), [1])


@sample("b 4 n 3", b=(1, 2), n=(1, 6))
def norms(b, x):
    yield b.emit(Softmax(2), x)
    yield b.map("add", b.map("mul", b.emit(Normalize((3,), 1e-5, True), x), weights(b, 3)), weights(b, 1, 3))
    yield b.emit(Normalize((2, 3), 1e-5, True), x)
    yield b.emit(Normalize((2,), 1e-5, False), x)


@sample("b n", b=(1, 2), n=(1, 7))
def sorts(b, x):
    ties, n = b.cast(x, I64), x.shape[1]
    for value, descending in itertools.product([x, ties], [False, True]):
        yield b.emit(ops.ArgSort(1, descending, minimum(n, 4)), value)
        yield b.emit(ops.ArgSort(1, descending, size(1)), value)


@sample("b n 2", "i64: k", b=(1, 3), n=(1, 5), k=(0, 6))
def gathers_and_scatters(b, x, picks):
    rows, columns = (b.map("rem", b.map("abs", picks), dim) for dim in x.shape[:2])
    yield b.gather(x, 1, columns)
    yield (picked := b.gather(x, 0, rows, columns))
    yield b.scatter(x, 0, [rows, columns], picked, "add")
    yield b.scatter(x, 1, [columns], b.scalar(7, F32))


@sample("b m k", "b k n", b=(1, 2), m=(1, 3), k=(0, 5), n=(1, 2))
def products(b, x, y):
    yield (z := b.matmul(x, y))
    yield b.matmul(b.transpose(z, [0, 2, 1]), b.slice(weights(b, 3, 4), 0, 0, x.shape[1]))


@sample("b 4 s 2", "b 2 p+s 2", "b p+s", b=(1, 2), s=(1, 4), p=(0, 3))
def attention(b, q, k, mask):
    past = k.shape[2] - q.shape[2]
    bias = b.map("where", b.map("lt", mask, 1), mask, -np.inf)
    bias = b.broadcast(b.reshape(bias, [q.shape[0], 1, 1, k.shape[2]]), [*q.shape[:3], k.shape[2]])
    yield b.emit(Attention(real(0.5)), q, k, k)
    yield b.emit(Attention(real(0.5), past), q, k, k, bias)


@sample("1 2 s 2", s=(2, 6))
def packed_attention(b, q):
    offsets = b.concat([b.constant([0, 1], I64), b.full([1], q.shape[2], I64)], 0)
    yield b.emit(PackedAttention(real(0.5), size(0)), q, q, q, offsets)


@sample("b 4 h w", b=(1, 2), h=(1, 9), w=(3, 8))
def windows(b, x):
    one, none = as_shape([1, 1]), as_shape([0, 0])
    y = b.emit(ops.Conv((2, 1), (1, 1), one, one, 2), x, weights(b, 6, 2, 3, 3))
    y = b.map("max", b.map("add", y, weights(b, 6, 1, 1)), 0)
    yield b.emit(Pool("max", (1, 1, 3, 3), (1, 1, 2, 2), (1,) * 4, none + one, none + one), b.map("sub", y, 9))
    yield b.emit(Pool("add", (1, 1, 2, 2), (1,) * 4, (1,) * 4, none + one, none + none), y)
    odd = as_shape([1 + x.shape[2] % 2, 0])
    yield b.emit(ops.Conv((2, 1), (1, 2), odd, odd), x, weights(b, 2, 4, 3, 2))


@sample("i64: 1 2 n", n=(2, 6))
def quantized(b, x):
    levels = b.cast(b.map("mul", x, 37), DType.u8)
    for low in (-128, -255, -300):
        table = b.constant([[[low, 0], [low + 255, -3]]], DType.i16)
        yield b.matmul(b.transpose(levels, [0, 2, 1]), b.constant(table.constant[0]))
        yield b.emit(ops.Conv((1,), (1,), as_shape([1]), as_shape([0])), levels, table)


@sample("n 4", n=(0, 9))
def data_dependent_middle(b, x):
    hidden = b.map("tanh", b.matmul(x, weights(b, 4, 3)))
    kept = b.gather(hidden, 0, b.nonzero(b.map("lt", 0, b.reduce("add", hidden, [1]))))
    yield (y := b.matmul(kept, weights(b, 3, 5)))
    yield b.reduce("add", y, [0])


@sample("n 2", n=(1, 8))
def branches(b, x):
    n = x.shape[0]
    yield from b.conditional(n > 3, lambda: [b.slice(x, 0, 3, n - 3)], lambda: [b.matmul(x, weights(b, 2, 2))])
    positive = b.item(b.map("lt", 0, b.reduce("add", x, [0, 1])))
    yield from b.conditional(positive, lambda: [x], lambda: [b.map("neg", x)])
    (kept,) = b.conditional(positive, lambda: [b.nonzero(b.map("lt", 0, x))], lambda: [b.iota(n + 1)])
    yield kept
    yield b.reduce("add", kept, [0])


@sample("t b 2", t=(0, 5), b=(1, 2))
def loops(b, x):
    def turn(index, carried):
        row = b.squeeze(b.slice(x, 0, index, 1), 0)
        state = b.map("tanh", b.map("add", b.matmul(carried[0], weights(b, 2, 2)), row))
        return [state, state]

    def halve(carried):
        half = b.map("mul", carried[0], 0.5)
        return [b.map("lt", 0.1, b.reduce("max", half, [0, 1])), half]

    last, stacked = b.for_loop(x.shape[0], [b.full(x.shape[1:], 1, F32)], turn)
    return [last, stacked, *b.while_loop(b.scalar(True, DType.bool), [last], halve)]
