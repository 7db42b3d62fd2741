"""The entries that `Contents` claims are the ones that the tensor ops compute."""

import itertools

import numpy as np
import pytest

from anyshape._compiler.ir.graph import Builder, DType, Evaluator, TensorType, ops
from anyshape._compiler.ir.graph.contents import Contents, from_entries, read_entries
from anyshape._compiler.ir.sizes import Symbol, evaluate, size

M, N = Symbol("m", 0, 300), Symbol("n", 0, 300)
POINTS = [dict(zip((M, N), pair)) for pair in itertools.product([0, 1, 2, 7, 128, 300], repeat=2)]
BINARY = ["add", "sub", "mul", "div", "rem", "min", "max", "eq", "ne", "lt", "le"]


def dims(b, dtype=DType.i64):
    return b.cast(from_entries(b, [size(M), size(N), size(M) - N, 3], DType.i64), dtype)


def assert_agrees(b, value):
    entries = Contents()(value)
    for point in POINTS:
        computed = Evaluator(point).run(b.finish([value]))[0]
        np.testing.assert_array_equal([evaluate(entry, point) for entry in entries], computed.ravel())


@pytest.mark.parametrize("dtype", [DType.i64, DType.i32, DType.f32, DType.f64])
@pytest.mark.parametrize("function", BINARY)
def test_arithmetic_rounds_as_its_type_does(function, dtype):
    b = Builder()
    assert_agrees(b, b.map(function, dims(b, dtype), b.scalar(size(N) + 1, dtype)))


@pytest.mark.parametrize("rounding", ["floor", "ceil", "trunc", "round"])
@pytest.mark.parametrize(("function", "operand"), [("mul", 0.7), ("mul", 1.5), ("div", 3)])
def test_a_size_scaled_in_float32_is_exact(function, operand, rounding):
    b = Builder()
    assert_agrees(b, b.cast(b.map(rounding, b.map(function, dims(b, DType.f32), operand)), DType.i64))


@pytest.mark.parametrize(
    "build",
    [
        lambda b, x: b.transpose(b.reshape(x, [2, 2]), [1, 0]),
        lambda b, x: b.slice(x, 0, 3, 2, -2),
        lambda b, x: b.pad(x, [1], [2], size(N)),
        lambda b, x: b.gather(x, 0, b.constant([[2, 0], [1, 1]])),
        lambda b, x: b.scatter(x, 0, [b.constant([3, 0])], b.slice(x, 0, 1, 2)),
        lambda b, x: b.reduce("mul", b.reshape(x, [2, 2]), [0, 1]),
        lambda b, x: b.emit(ops.Scan("add", 0), x),
        lambda b, x: b.map("where", b.map("not", b.cast(x, DType.bool)), x, 5),
    ],
)
def test_entries_are_followed_wherever_they_move(build):
    b = Builder()
    assert_agrees(b, build(b, dims(b)))


def test_what_may_wrap_is_not_claimed():
    b = Builder()
    assert Contents()(dims(b, DType.i8)) is None
    assert Contents()(b.map("mul", dims(b), 6364136223846793005)) is None


def test_a_datum_keeps_its_symbol_wherever_it_moves():
    b = Builder()
    data = b.parameter(TensorType(DType.i64, (size(2),)))
    first, second = read_entries(b, data)
    moved = b.concat([b.map("add", data, 1), dims(b)], 0)
    assert Contents()(moved) is None
    assert read_entries(b, moved)[:3] == [first + 1, second + 1, size(M)]
