import pytest
from iree.compiler import ir

from accelerators.engines import iree_runner
from accelerators.graphs import SAMPLES, assert_padded_run_agrees, assert_run_agrees
from anyshape._compiler.export import export_program
from anyshape._compiler.passes.buckets import fix_shapes

# IREE compiles no sort, convolution or update of a slice over dims that vary, and no f64 on its host side.
FIXED_ONLY = {"sorts", "branches", "quantized", "windows", "data_dependent_middle", "loops", "size_arithmetic"}


def names(chosen, quick):
    return [name if name in quick else pytest.param(name, marks=pytest.mark.slow) for name in chosen]


@pytest.mark.parametrize("name", SAMPLES)
def test_every_file_is_valid_and_a_buckets_has_no_dynamic_dim(name, tmp_path):
    path, *fixed = export_program(
        SAMPLES[name].program, tmp_path / "m.mlir", [{x.name: x.high - 1 for x in SAMPLES[name].program.sizes}]
    )
    for file in [path, *fixed]:
        assert ir.Module.parse(file.read_text(), ir.Context()).operation.verify()
    assert ["?" in file.read_text() for file in [path, *fixed]] == [True, False]


def test_dims_known_to_be_fixed_are_written_as_fixed(tmp_path):
    text = export_program(SAMPLES["attention"].program, tmp_path / "m.mlir")[0].read_text()
    assert "// %arg1 is x1: f32[b, 2, p + s, 2]" in text
    assert "%arg1: tensor<?x2x?x2xf32>, %arg2: tensor<?x?xf32>) -> (tensor<?x4x?x2xf32>, tensor<?x4x?x2xf32>)" in text


@pytest.mark.parametrize("name", names([name for name in SAMPLES if name not in FIXED_ONLY], {"attention"}))
def test_iree_agrees_with_dynamic_dims(name, tmp_path):
    assert_run_agrees(SAMPLES[name], iree_runner(export_program(SAMPLES[name].program, tmp_path / "m.mlir")[0]))


@pytest.mark.parametrize("name", names(SAMPLES, {"sorts", "gathers_and_scatters"}))
def test_iree_agrees_on_a_bucket(name, tmp_path):
    program = SAMPLES[name].program
    _, path = export_program(program, tmp_path / "m.mlir", 1)
    fixed = fix_shapes(program, {symbol: symbol.high for symbol in program.sizes})
    assert_padded_run_agrees(SAMPLES[name], fixed, iree_runner(path))


@pytest.mark.slow
def test_iree_runs_the_dispatcher_of_a_model_that_it_takes_only_per_bucket(tmp_path):
    path = export_program(SAMPLES["windows"].program, tmp_path / "m.mlir", 2)[0]
    assert_run_agrees(SAMPLES["windows"], iree_runner(path))
