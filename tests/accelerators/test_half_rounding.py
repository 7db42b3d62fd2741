"""`round_f16` and `round_bf16` give PyTorch's bits, wherever they run."""

import numpy as np
import pytest
import torch

from accelerators.engines import iree_runner, onnx_runner
from accelerators.graphs import program_of
from anyshape._compiler.export import export_program
from anyshape._compiler.ir.graph import evaluate_program
from anyshape._compiler.passes.simplify import simplify
from anyshape._runtime.model import from_image
from backend.native import image_of

HALVES = {"round_f16": torch.float16, "round_bf16": torch.bfloat16}
ENGINES = {
    "numpy": lambda program, folder: lambda arrays: evaluate_program(program, arrays),
    "native": lambda program, folder: lambda arrays: from_image(image_of(program))(*arrays),
    "onnx": lambda program, folder: onnx_runner(export_program(program, folder / "m.onnx")[0]),
    "stablehlo": lambda program, folder: iree_runner(export_program(program, folder / "m.mlir")[0]),
}


def around_every_tie():
    """Every float32 whose last 12 bits are 0, which includes the halves and their midpoints, and its neighbours."""
    bits = np.arange(0, 1 << 32, 1 << 12, np.int64)
    return np.concatenate([bits - 1, bits, bits + 1]).astype(np.uint32).view(np.float32)


@pytest.mark.parametrize("engine", ENGINES)
def test_the_bits_are_those_of_a_cast_there_and_back(engine, tmp_path):
    program = program_of(lambda b, *inputs: [b.map(f, x) for x in inputs for f in HALVES], "n", "f64: n", n=(1, None))
    single = around_every_tie()
    if engine == "stablehlo":  # IREE takes float32's subnormals for 0.
        single = single[~(np.abs(single) < np.finfo(np.float32).tiny) | (single == 0)]
    with np.errstate(invalid="ignore"):
        arrays = [single, single.astype(np.float64) * (1 + 2.0**-40)]
    wanted = [x.to(half).to(x.dtype).numpy() for x in map(torch.from_numpy, arrays) for half in HALVES.values()]
    for ours, theirs in zip(ENGINES[engine](simplify(program), tmp_path)(arrays), wanted, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
        np.testing.assert_array_equal(np.signbit(ours[ours == 0]), np.signbit(theirs[theirs == 0]))


@pytest.mark.parametrize("function", HALVES)
def test_sizes_and_constants_are_rounded_too(function):
    def build(b, x):
        length = b.scalar(x.shape[0], x.dtype)
        ramp = b.map(function, b.cast(b.iota(x.shape[0] + 1), x.dtype))
        yield from (b.map(function, value) for value in (length, b.scalar(2049, x.dtype)))
        yield b.reduce("max", ramp, [0])

    results = evaluate_program(simplify(program_of(build, "n", n=(1, 4096))), [np.zeros(2049, np.float32)])
    assert [x.item() for x in results] == [2048] * 3


@pytest.mark.parametrize("engine", ["onnx", "stablehlo"])
def test_engines_do_not_optimise_the_rounding_away(engine, tmp_path):
    def build(b, x):
        return [b.map("mul", b.map(f, b.map("mul", b.map(f, b.map("add", x, 1)), 3)), 1.5) for f in HALVES]

    program, x = program_of(build, "n", n=(1, None)), np.linspace(-2, 2, 999, dtype=np.float32)
    np.testing.assert_array_equal(ENGINES[engine](program, tmp_path)([x]), evaluate_program(program, [x]))
