"""What shifted windows and relative positions leave for the layout stage: rolls, and biases that lie transposed."""

import numpy as np
import pytest

from anyshape._compiler.backend.layout import lay_out
from anyshape._compiler.backend.layout.ops import Dense
from anyshape._compiler.ir.graph import Attention, DType, PackedAttention
from anyshape._compiler.ir.sizes import real, size
from backend.native import B, N, check, program_of, steps_of, tensor


@pytest.mark.parametrize("axes", [(1, 2), (2, 1)])
def test_a_roll_along_two_axes_is_one_copy(axes):
    def build(b, x):
        for axis in axes:
            x = b.gather(x, axis, b.constant(np.roll(np.arange(int(x.shape[axis])), axis)))
        return x

    assert len(steps_of(check(program_of(build, tensor(B, 5, 7, N)), [(2, 20), (0, 3), (1, 1)]))) == 1


def copied_shapes(program):
    return [node.output.shape for node in lay_out(program).graph.walk() if isinstance(node.op, Dense)]


def attend(b, x, bias):
    return b.emit(Attention(real(0.3)), x, x, x, b.broadcast(bias, [B, 3, N, N]))


def test_a_transposed_bias_that_sequences_share_is_copied_once():
    def build(b, x, table):
        bias = b.map("mul", b.transpose(table, [2, 0, 1]), 2)
        return attend(b, attend(b, x, bias), bias)

    program = program_of(build, tensor(B, 3, N, 8), tensor(N, N, 3))
    check(program, [(2, 21), (1, 1), (0, 4)])
    assert copied_shapes(program) == [(1, 3, N, N)]


def test_a_causal_mask_is_not_stored():
    def build(b, x):
        return attend(b, x, b.map("where", b.map("le", b.iota(N), b.iota(N, 0, 2)), b.scalar(0, DType.f32), -100))

    assert not copied_shapes(program_of(build, tensor(B, 3, N, 8)))


@pytest.mark.parametrize("causal", [None, size(0)])
def test_packed_sequences_take_a_padded_bias(causal):
    def build(b, x, bias, kept):
        offsets = b.concat([b.reshape(b.scalar(end, DType.i64), [1]) for end in (0, N // 3, N // 3, N)], 0)
        return b.emit(PackedAttention(real(0.3), causal), x, x, x, offsets, bias, kept)

    masks = tensor(3, 2, N, N), tensor(3, 2, N, N, dtype=DType.bool)
    check(program_of(build, tensor(1, 2, N, 8), *masks), [(1, 1), (1, 0), (1, 20), (1, 230)])
