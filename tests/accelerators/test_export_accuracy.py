"""Exported files keep the relative precision of element-wise functions and running totals."""

import math

import numpy as np
import onnx
import pytest
import torch

import anyshape
from accelerators.engines import iree_runner, onnx_runner
from accelerators.graphs import program_of
from anyshape._compiler.export import export_program
from anyshape._compiler.export.formulas import FORMULAS
from anyshape._compiler.ir.graph import DType, evaluate_program, ops

RUNNERS = {"onnx": onnx_runner, "mlir": iree_runner}
MAGNITUDES = [
    *np.logspace(-30, 30, 241),
    *np.linspace(0, 30, 481),
    *(1 + sign * 10.0**-n for n in range(1, 15) for sign in (1, -1)),
    *[89.3, 710.3, np.inf, np.nan],
]
SPECIAL = [0.0, -0.0, 1, -3, np.inf, -np.inf, np.nan]
# The gelus cancel in their negative tail, as PyTorch's do. The others are as precise as the engine's sine or sigmoid.
LEFT_OUT = {"ne", "gelu", "gelu_tanh", "tan", "sigmoid", "silu"}


def exported(program, path):
    return RUNNERS[path.suffix[1:]](export_program(program, path)[0])


def applying(functions, dtype):
    def build(b, *operands):
        return [b.map(name, *operands[: ops.FUNCTIONS[name][0]]) for name in functions]

    return program_of(build, *["f64: n" if dtype == DType.f64 else "n"] * 2, n=(1, None))


@pytest.mark.parametrize("dtype", [DType.f32, DType.f64])
@pytest.mark.parametrize("suffix", ["onnx", pytest.param("mlir", marks=pytest.mark.slow)])
def test_functions_are_right_to_a_few_bits_over_their_whole_range(suffix, dtype, tmp_path):
    functions, limits = sorted(FORMULAS.keys() - LEFT_OUT), np.finfo(dtype.numpy)
    line = np.concatenate([MAGNITUDES, np.negative(MAGNITUDES)])
    pairs = [
        [*line, *np.repeat(SPECIAL, len(SPECIAL))],
        [*np.random.default_rng(0).permutation(line), *SPECIAL * len(SPECIAL)],
    ]
    operands = np.array(pairs, dtype.numpy)
    results = exported(applying(functions, dtype), tmp_path / f"m.{suffix}")(list(operands))
    exact = evaluate_program(applying(functions, DType.f64), list(operands.astype(np.float64)))
    bound = (8 if suffix == "onnx" else 40) * limits.eps
    for name, got, wanted in zip(functions, results, exact, strict=True):
        with np.errstate(over="ignore"):
            np.testing.assert_allclose(got, wanted.astype(got.dtype), bound, limits.tiny, err_msg=name)


def test_the_remaining_functions_run_on_doubles(tmp_path):
    program, x = applying(sorted(LEFT_OUT - {"ne"}), DType.f64), np.linspace(-4, 4, 99)
    results = exported(program, tmp_path / "m.onnx")([x, x])
    np.testing.assert_allclose(results, evaluate_program(program, [x, x]), 1e-10)


@pytest.mark.parametrize("dtype", [DType.f32, DType.f64])
@pytest.mark.parametrize("suffix", RUNNERS)
def test_logarithms_of_powers_are_whole(suffix, dtype, tmp_path):
    run = exported(applying(["log2", "log10"], dtype), tmp_path / f"m.{suffix}")
    for result, (base, most) in enumerate([(2, 60), (10, 15)]):
        exponents = np.arange(-most, most + 1)
        x = (float(base) ** exponents).astype(dtype.numpy)
        np.testing.assert_array_equal(run([x, x])[result], exponents)


def running(function, suffix, folder):
    anyshape.export(function, (torch.rand(5),), shapes=["n"], path=folder / f"m.{suffix}")
    run = RUNNERS[suffix](folder / f"m.{suffix}")
    return lambda x: torch.from_numpy(run([x.numpy()])[0])


@pytest.mark.parametrize(
    ("function", "x", "wanted"),
    [
        (lambda x: x.erfc().log(), 4, -17.98778),
        (torch.special.log_ndtr, -30, -454.32124),
        (lambda x: x.sigmoid().clamp(1e-30).log(), -30, -30),
        (lambda x: x.sigmoid() / x.sigmoid().sum(), -30, 1e-3),
        (lambda x: x * int(math.log10(len(x))), 1, 3),
    ],
)
def test_what_follows_a_small_or_whole_result_is_right(function, x, wanted, tmp_path):
    got = running(function, "onnx", tmp_path)(torch.full([1000], float(x)))
    torch.testing.assert_close(got, torch.full([1000], float(wanted)), rtol=1e-5, atol=0)


def test_a_gate_stays_one_sigmoid(tmp_path):
    program = program_of(lambda b, x, y: [b.map("mul", b.map("sigmoid", x), y)], "n", "n", n=(1, 9))
    graph = onnx.load(export_program(program, tmp_path / "m.onnx")[0]).graph
    assert [node.op_type for node in graph.node] == ["Sigmoid", "Mul"]


@pytest.mark.parametrize(("scan", "term"), [(torch.cumsum, 0.1728), (torch.cumprod, 1.00001)])
@pytest.mark.parametrize("suffix", RUNNERS)
def test_a_long_running_total_does_not_drift(suffix, scan, term, tmp_path):
    x = torch.full([160_000], term)
    torch.testing.assert_close(running(lambda x: scan(x, 0), suffix, tmp_path)(x), scan(x, 0), rtol=1.2e-7, atol=0)
