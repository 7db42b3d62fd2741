"""Random chains of ops over dims that vary, which meet more of the padding rules than any written example."""

import random

import pytest

from accelerators.engines import onnx_runner
from accelerators.graphs import Sample, assert_padded_run_agrees, assert_run_agrees, program_of
from anyshape._compiler.export import export_program
from anyshape._compiler.ir.graph import Normalize, Pool, Softmax, as_shape, evaluate_program, ops
from anyshape._compiler.ir.sizes import maximum, minimum, size
from anyshape._compiler.passes.buckets import fix_shapes


def step(b, x, rng):
    axis, other = rng.randrange(x.rank), rng.choice(x.shape)
    dim, before, after = x.shape[axis], x.shape[:axis], x.shape[axis + 1 :]

    def along(amount, rest=0):
        return tuple(amount if n == axis else rest for n in range(x.rank))

    def pool():
        low, high = (as_shape(along(rng.choice([1, 1 + other % 2]))) for _ in range(2))
        combiner = rng.choice(["add", "max"])
        return b.emit(Pool(combiner, along(2, 1), along(rng.choice([1, 2]), 1), along(1, 1), low, high), x)

    choices = [
        lambda: b.transpose(x, rng.sample(range(x.rank), x.rank)),
        lambda: b.reshape(x, rng.sample(x.shape, x.rank)),
        lambda: b.reshape(x, [*before, dim * after[0], *after[1:]]) if after else b.unsqueeze(x, 0),
        lambda: b.reshape(b.slice(x, axis, dim % 2, dim - dim % 2), [*before, *rng.sample([dim // 2, 2], 2), *after]),
        lambda: b.slice(x, axis, minimum(dim, 1), maximum(dim - 1, 0)),
        lambda: b.slice(x, axis, dim - 1, (dim + 1) // 2, -2),
        lambda: b.concat([b.slice(x, axis, 0, minimum(dim, other)), x], axis),
        lambda: b.pad(x, along(rng.choice([0, 1, other % 3])), along(rng.choice([0, 2, other % 2])), 0.5),
        lambda: b.emit(ops.Unfold(axis, size(2), size(1)), b.pad(x, along(1), along(1))),
        lambda: b.map("sub", x, b.reduce("add", x, [axis], keep=True)),
        lambda: b.emit(ops.Scan("add", axis), x),
        lambda: b.emit(Softmax(axis), x),
        lambda: b.emit(Normalize((axis,), 0.1, rng.random() < 0.5), x),
        pool,
    ]
    return b.map("tanh", rng.choice(choices)())


@pytest.mark.parametrize(
    "seed", [n if n < 8 or n == 130 else pytest.param(n, marks=pytest.mark.slow) for n in range(150)]
)
def test_padded_and_exported_chains_agree(seed, tmp_path):
    def chain(b, x):
        rng = random.Random(seed)
        for _ in range(5):
            yield (x := step(b, x, rng))

    sample = Sample(program_of(chain, "n 2 m", n=(seed % 2, 4), m=(1, 5)))
    fixed = fix_shapes(sample.program, {symbol: symbol.high for symbol in sample.program.sizes})
    assert_padded_run_agrees(sample, fixed, lambda arguments: evaluate_program(fixed, arguments))
    assert_run_agrees(sample, onnx_runner(*export_program(sample.program, tmp_path / "m.onnx")))
