"""Products, convolutions and attention, with the element-wise work that is fused into them."""

import numpy as np
import pytest

from anyshape._compiler.backend.layout import lay_out
from anyshape._compiler.backend.layout.ops import Dense
from anyshape._compiler.ir.graph import Attention, DType, PackedAttention, Pool, as_shape, ops
from anyshape._compiler.ir.sizes import real
from anyshape._runtime.model import from_image
from backend.native import B, M, N, arguments_for, check, compiled, image_of, program_of, steps_of, tensor

IMAGES = [(2, 5, 3), (1, 0, 0), (0, 2, 2), (1, 21, 30)]


def weight(b, *shape, seed=0):
    return b.constant(np.random.default_rng(seed).standard_normal(shape) / np.sqrt(np.prod(shape[1:])), DType.f32)


def conv(b, x, filter, stride=1, groups=1):
    padding = as_shape([int(dim) // 2 for dim in filter.shape[2:]])
    return b.emit(ops.Conv((stride,) * len(padding), (1,) * len(padding), padding, padding, groups), x, filter)


def test_bias_activation_and_residual_fuse_into_the_product():
    def build(b, x):
        hidden = b.map("gelu", b.map("add", b.matmul(x, b.transpose(weight(b, 70, 24), [1, 0])), weight(b, 70)))
        return b.map("add", x, b.matmul(hidden, weight(b, 70, 24)))

    (chain,) = steps_of(check(program_of(build, tensor(B, N, 24))))
    assert chain == "matmul 24 deep f32, matmul 70 deep f32, add, gelu"


def test_products_of_run_time_operands():
    def build(b, x, y):
        scores = b.matmul(x, b.transpose(y, [0, 2, 1]))
        return scores, b.transpose(b.matmul(scores, y), [2, 0, 1]), b.matmul(b.transpose(x, [0, 2, 1]), x)

    check(program_of(build, tensor(B, N, 20), tensor(B, M, 20)))


@pytest.mark.parametrize("dtype", [DType.f64, DType.i64])
def test_products_of_other_types(dtype):
    check(program_of(lambda b, x, y: b.matmul(x, y), tensor(B, N, M, dtype=dtype), tensor(M, 7, dtype=dtype)))


@pytest.mark.parametrize("depth", [33, 64])
def test_quantised_products_are_exact(depth):
    def build(b, x):
        weights = np.random.default_rng(0).integers(-128, 128, (depth, 40))
        return [b.matmul(x, b.constant(weights * factor, DType.i16)) for factor in (1, 200)]

    model = check(program_of(build, tensor(B, N, depth, dtype=DType.u8)))
    assert sum("exact" in step for step in steps_of(model)) == 1


def test_a_series_of_convolutions_transposes_only_its_input():
    def build(b, x):
        x = b.map("max", b.map("add", conv(b, x, weight(b, 32, 3, 3, 3), 2), weight(b, 32, 1, 1)), 0)
        x = b.emit(Pool("max", (1, 1, 3, 3), (1,) * 4, (1,) * 4, *[as_shape([0, 0, 1, 1])] * 2), x)
        x = b.map("add", x, conv(b, x, weight(b, 32, 32, 3, 3)))
        x = b.concat([conv(b, x, weight(b, 32, 1, 5, 5), groups=32), conv(b, x, weight(b, 6, 16, 1, 1), groups=2)], 1)
        return conv(b, x, weight(b, 5, 38, 1, 1))

    program = program_of(build, tensor(B, 3, N + 1, M + 1))
    check(program, IMAGES)
    copies = [node.output.shape for node in lay_out(program).graph.nodes if isinstance(node.op, Dense)]
    assert [shape for shape in copies if shape[-1] == 3] == copies[:1]
    assert len(copies) <= 2  # the result's, which is an epilogue


def test_convolutions_with_run_time_filters_and_other_ranks():
    def build(b, x, filter):
        line = b.reshape(x, [B, 4, (N + 1) * (M + 1)])
        volume = b.reshape(x, [B, 2, 2, N + 1, M + 1])
        return (
            conv(b, x, filter, groups=2),
            conv(b, line, weight(b, 9, 4, 5), 2),
            conv(b, volume, weight(b, 3, 2, 3, 3, 3)),
        )

    check(program_of(build, tensor(B, 4, N + 1, M + 1), tensor(6, 2, 3, 3)), IMAGES)


def test_attention_takes_its_mask_as_an_expression():
    def build(b, q, kv, mask):
        q, k = (b.transpose(b.reshape(x, [B, x.shape[1], h, 16]), [0, 2, 1, 3]) for x, h in ((q, 4), (kv, 2)))
        bias = b.map("where", b.broadcast(b.reshape(mask, [B, 1, 1, M]), [B, 1, N, M]), b.scalar(0, DType.f32), -np.inf)
        heads = b.emit(Attention(real(0.25), M - N), q, k, k, b.broadcast(bias, [B, 4, N, M]))
        return b.reshape(b.transpose(heads, [0, 2, 1, 3]), [B, N, 64])

    model = check(program_of(build, tensor(B, N, 64), tensor(B, M, 32), tensor(B, M, dtype=DType.bool)))
    assert len(steps_of(model)) == 1
    assert model.memory(b=1, n=4000, m=4000) == model.memory(b=1, n=40, m=40)


def test_packed_attention():
    def build(b, x):
        offsets = b.concat([b.reshape(b.scalar(end, DType.i64), [1]) for end in (0, N // 3, N // 3, N)], 0)
        return b.emit(PackedAttention(real(0.3)), x, x, x, offsets)

    check(program_of(build, tensor(1, 2, N, 8)))


def test_threads_divide_the_keys_of_one_query():
    def build(b, q, k):
        return b.emit(Attention(real(0.25)), q, k, k)

    check(program_of(build, tensor(B, 9, N, 16), tensor(B, 1, M, 16)), [(1, 1, 2000), (2, 3, 1100), (1, 8, 1100)])


@pytest.mark.parametrize("is_packed", [False, True])
def test_attention_in_int16(is_packed):
    def build(b, x):
        offsets = b.concat([b.reshape(b.scalar(end, DType.i64), [1]) for end in (0, N // 3, N)], 0)
        kind, rest = (PackedAttention, [offsets]) if is_packed else (Attention, [])
        return [b.emit(kind(real(0.1), in_int16=in_int16), x, x, x, *rest) for in_int16 in (False, True)]

    program = program_of(build, tensor(1, 2, N, 24))
    exact, rounded = compiled(program)(*arguments_for(program, {"n": 300}))
    assert 1e-5 < np.linalg.norm(rounded - exact) / np.linalg.norm(exact) < 5e-4


def test_a_tied_table_is_stored_once_and_narrow():
    table = np.random.default_rng(0).integers(-100, 100, (5000, 64)).astype(np.float32) / 64

    def build(b, ids):
        rows = b.gather(b.constant(table), 0, b.map("mul", b.map("abs", ids), 555))
        return rows, b.matmul(rows, b.transpose(b.constant(table), [1, 0]))

    program = program_of(build, tensor(N, dtype=DType.i64))
    check(program, [(0, 9)])
    assert len(image_of(program)) < 0.65 * table.nbytes


def test_int8_weights_report_their_error():
    program = program_of(lambda b, x: b.matmul(x, weight(b, 128, 96)), tensor(N, 128))
    exact, quantised = (from_image(image_of(program, weights=weights)) for weights in (None, "int8"))
    (x,) = arguments_for(program, {"n": 50})
    error = np.linalg.norm(quantised(x)[0] - exact(x)[0]) / np.linalg.norm(exact(x)[0])
    assert error == pytest.approx(quantised._manifest.notes["weights"]["worst_relative_error"], rel=0.2)
    assert 0 < error < 0.01


def test_residuals_are_updated_in_place():
    def build(b, x):
        x = b.matmul(x, weight(b, 8, 512))
        for seed in range(3):
            x = b.map("add", x, b.matmul(b.matmul(x, weight(b, 512, 8, seed=seed)), weight(b, 8, 512)))
        return b.matmul(x, weight(b, 512, 8))

    model = check(program_of(build, tensor(N, 8)))
    assert model.memory(n=4000) < 1.1 * 4000 * 512 * 4
