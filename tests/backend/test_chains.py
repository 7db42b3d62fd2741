"""Kernels that run band by band. Each model must give the bits that it gives without chains, on any threads."""

import importlib

import numpy as np
import pytest

from anyshape import _native
from anyshape._compiler.backend.fuse.steps import Chain
from anyshape._compiler.backend.layout import lay_out
from anyshape._compiler.ir.graph import DType, Normalize, Softmax, as_shape, evaluate_program, ops
from anyshape._format.image import save_image
from anyshape._runtime.model import from_image
from backend.native import B, M, N, arguments_for, assert_close, compiled, image_of, program_of, tensor
from backend.test_library_calls import weight
from runtime.native import ADDRESS, run_calls

scheduling = importlib.import_module("anyshape._compiler.backend.fuse.schedule")

ROWS = [(1, 1, 1), (0, 3, 1), (2, 23, 1), (1, 49, 1), (3, 211, 1), (2, 1300, 1)]
IMAGES = [(1, 0, 0), (0, 4, 4), (2, 5, 3), (1, 70, 45), (3, 33, 61), (1, 2, 900), (1, 300, 0)]


def chains_of(program):
    return [step for step in scheduling.schedule(lay_out(program)) if isinstance(step, Chain)]


@pytest.fixture
def same_as_unchained(monkeypatch):
    def compare(program, sizes):
        image = image_of(program, target=_native.runnable_targets()[0])
        monkeypatch.setattr(scheduling, "form_chains", lambda steps: None)
        plain = compiled(program, threads=1)
        for entries in sizes:
            named = {name: entry for name, entry in zip("bnm", entries) if name in map(str, program.sizes)}
            arguments = arguments_for(program, named)
            wanted = plain(*arguments)
            assert_close(wanted, evaluate_program(program, arguments))
            for threads in (1, 2, 5):
                model = from_image(image, threads=threads)
                assert [x.tobytes() for x in model(*arguments)] == [x.tobytes() for x in wanted], (entries, threads)
                assert model.profile(*arguments).working_bytes == model.memory(**named)

    return compare


def conv(b, x, filter, stride=1, dilation=1, pads=None, groups=1):
    rank = filter.rank - 2
    low, high = (as_shape([pad] * rank) for pad in pads or [int(filter.shape[-1]) // 2 * dilation] * 2)
    return b.emit(ops.Conv((stride,) * rank, (dilation,) * rank, low, high, groups), x, filter)


def mlp(b, x):
    hidden = b.map("gelu", b.matmul(b.emit(Normalize((2,), 1e-5, True), x), weight(b, 40, 160)))
    return hidden, b.map("add", x, b.matmul(hidden, weight(b, 160, 40)))


def test_a_hidden_layer_is_never_whole(same_as_unchained):
    program = program_of(lambda b, x: mlp(b, x)[1], tensor(B, N, 40))
    (chain,) = chains_of(program)
    assert len(chain.stages) == 3
    assert sorted(band.width for band in chain.bands.values()) == [40, 160]
    assert compiled(program, threads=2).memory(b=64, n=4096) < 1 << 20
    same_as_unchained(program, ROWS)


def test_a_chain_has_several_results(same_as_unchained):
    program = program_of(mlp, tensor(B, N, 40))
    (chain,) = chains_of(program)
    assert (len(chain.stages), len(chain.bands)) == (3, 1)
    same_as_unchained(program, ROWS)


def test_the_pieces_of_a_concatenation_join_the_chain(same_as_unchained):
    def build(b, x, y):
        x, y = (b.broadcast(each, [B, N, 32]) for each in (x, y))
        joined = b.concat([x, y, b.map("sub", x, y), b.map("mul", x, y)], 2)
        return b.emit(Softmax(2), b.matmul(joined, weight(b, 128, 36)))

    program = program_of(build, tensor(B, 1, 32), tensor(1, N, 32))
    assert [len(chain.stages) for chain in chains_of(program)] == [6]
    same_as_unchained(program, [(1, 1), (0, 2), (7, 5), (50, 31)])


@pytest.mark.parametrize(
    "mix",
    [
        lambda b, x: b.slice(x, 1, N - 1, N, -1),
        lambda b, x: b.map("sub", x, b.mean(x, [1], keep=True)),
        lambda b, x: b.reshape(b.transpose(x, [0, 2, 1]), x.shape),
        lambda b, x: b.map("add", x, b.slice(b.pad(x, [0, 1, 0], [0, 0, 0]), 1, 0, N)),
    ],
)
def test_a_stage_that_reads_other_rows_ends_the_chain(mix, same_as_unchained):
    def build(b, x):
        return b.matmul(mix(b, b.map("tanh", b.matmul(x, weight(b, 24, 64)))), weight(b, 64, 24))

    program = program_of(build, tensor(B, N, 24))
    assert all(sum(stage.node is not None for stage in chain.stages) == 1 for chain in chains_of(program))
    same_as_unchained(program, ROWS[2:])


@pytest.mark.parametrize(
    ("taps", "options"),
    [
        (3, {"groups": 48}),
        (3, {"groups": 48, "stride": 2}),
        (5, {"groups": 48, "dilation": 2}),
        (2, {"groups": 48, "stride": 3, "pads": (4, 5)}),
        (3, {"groups": 6}),
    ],
)
def test_a_window_slides_between_two_pointwise_layers(taps, options, same_as_unchained):
    def build(b, x):
        wide = b.map("max", conv(b, x, weight(b, 48, 8, 1, 1)), 0)
        wide = conv(b, wide, weight(b, 48, 48 // options["groups"], taps, taps), **options)
        return conv(b, b.map("silu", wide), weight(b, 8, 48, 1, 1))

    program = program_of(build, tensor(B, 8, N + 1, M + 1))
    (chain,) = chains_of(program)
    assert chain.stages[chain.windowed].node.op.form.kernel == (taps, taps)
    assert {band.width for band in chain.bands.values()} >= {48}
    same_as_unchained(program, IMAGES)


def test_a_window_slides_along_a_signal(same_as_unchained):
    def build(b, x):
        wide = b.map("tanh", conv(b, x, weight(b, 64, 2, 5), stride=2))
        return conv(b, conv(b, wide, weight(b, 64, 1, 9), groups=64), weight(b, 4, 64, 1))

    program = program_of(build, tensor(B, 2, N + 1))
    assert any(chain.window for chain in chains_of(program))
    same_as_unchained(program, [(1, 0), (2, 6), (1, 4000), (3, 1777)])


def test_a_window_whose_input_is_needed_later_is_not_chained_to_it(same_as_unchained):
    def build(b, x):
        wide = conv(b, x, weight(b, 48, 8, 1, 1))
        return b.map("add", wide, conv(b, wide, weight(b, 48, 1, 3, 3), groups=48))

    program = program_of(build, tensor(B, 8, N + 1, M + 1))
    assert not any(chain.window for chain in chains_of(program))
    same_as_unchained(program, IMAGES[2:5])


def test_exact_products_in_a_chain(same_as_unchained):
    def build(b, x):
        matrix = b.constant(np.random.default_rng(0).integers(-60, 60, (33, 40)), DType.i16)
        return b.matmul(b.cast(b.matmul(x, matrix), DType.f32), weight(b, 40, 8))

    program = program_of(build, tensor(B, N, 33, dtype=DType.u8))
    assert [len(chain.stages) for chain in chains_of(program)] == [2]
    same_as_unchained(program, ROWS)


@pytest.mark.slow
def test_a_stage_without_columns_reads_nothing(monkeypatch, tmp_path):
    def build(b, x, ids, scales):
        hidden = b.map("tanh", b.matmul(x, weight(b, 32, 200)))
        picked = b.gather(x, 0, b.iota(N, 0, 2), b.broadcast(ids, [N, M]))
        return b.map("mul", picked, scales), b.matmul(hidden, weight(b, 200, 32))

    monkeypatch.setenv("ANYSHAPE_SANITIZE", "address,undefined")
    program = program_of(build, tensor(N, 32), tensor(N, 1, dtype=DType.i64), tensor(M))
    assert [len(chain.stages) for chain in chains_of(program)] == [3]
    save_image(image_of(program), tmp_path / "chain.ash")
    call = arguments_for(program, {"n": 3000, "m": 0})
    call[1][:] = 1 << 40
    (outcome,) = run_calls(ADDRESS, tmp_path / "chain.ash", [call])[1]
    assert_close(outcome.results, evaluate_program(program, call))
