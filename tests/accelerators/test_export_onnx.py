import dataclasses

import numpy as np
import onnx
import pytest

from accelerators.engines import onnx_runner
from accelerators.graphs import F32, SAMPLES, Sample, assert_run_agrees, program_of, weights
from anyshape import CompileError
from anyshape._compiler.export import export_program, onnx_model
from anyshape._compiler.ir.graph import DType, Input, Source, ops


def exported(program, folder):
    return onnx.load(export_program(program, folder / "m.onnx")[0])


def op_types(model):
    return [node.op_type for node in model.graph.node]


def dims(info):
    return [dim.dim_param or dim.dim_value for dim in info.type.tensor_type.shape.dim]


def assert_runs_the_same(sample, path):
    assert_run_agrees(sample, onnx_runner(path))


@pytest.mark.parametrize("buckets", [None, 2])
@pytest.mark.parametrize("name", SAMPLES)
def test_onnx_runtime_agrees(name, buckets, tmp_path):
    path, *fixed = export_program(SAMPLES[name].program, tmp_path / "m.onnx", buckets)
    assert_runs_the_same(SAMPLES[name], path)
    assert len(fixed) == (buckets or 0)
    for graph in (onnx.load(file).graph for file in fixed):
        assert all(type(dim) is int for info in [*graph.input, *graph.output, *graph.value_info] for dim in dims(info))


def test_every_value_has_a_shape_in_the_users_names(tmp_path):
    graph = exported(SAMPLES["attention"].program, tmp_path).graph
    assert [dims(info) for info in graph.input] == [["b", 4, "s", 2], ["b", 2, "p + s", 2], ["b", "p + s"]]
    annotated = {info.name for info in [*graph.value_info, *graph.output] if info.type.tensor_type.HasField("shape")}
    assert annotated >= {name for node in graph.node for name in node.output}


def test_a_layer_is_written_as_a_person_would(tmp_path):
    def layer(b, x):
        y = b.map("max", b.map("add", b.matmul(x, b.transpose(weights(b, 6, 4), [1, 0])), weights(b, 6)), 0)
        return [b.mean(b.reshape(y, [*x.shape[:2], 2, 3]), [1])]

    model = exported(program_of(layer, "b s 4", b=(1, 4), s=(1, None)), tmp_path)
    assert op_types(model) == ["MatMul", "Add", "Relu", "Reshape", "ReduceMean"]
    assert {x.key: x.value for x in model.metadata_props} == {"anyshape.bounds": "1 <= b <= 4, 1 <= s"}


def test_scales_and_biases_are_inputs_of_their_ops(tmp_path):
    graph = exported(SAMPLES["norms"].program, tmp_path).graph
    assert [len(node.input) for node in graph.node if node.op_type == "LayerNormalization"] == [3]
    graph = exported(SAMPLES["windows"].program, tmp_path).graph
    assert [len(node.input) for node in graph.node if node.op_type == "Conv"] == [3, 2]


def test_products_of_bytes_stay_on_bytes_where_the_weights_fit(tmp_path):
    found = op_types(exported(SAMPLES["quantized"].program, tmp_path))
    assert (found.count("MatMulInteger"), found.count("ConvInteger")) == (2, 2)


def test_negative_indices_are_left_to_onnx(tmp_path):
    program = program_of(
        lambda b, x, i: [b.gather(x, 0, b.checked_index(i, x.shape[0], wrap=True))], "n", "i64: 2", n=(1, 9)
    )
    assert op_types(exported(program, tmp_path)) == ["Gather"]
    assert onnx_runner(tmp_path / "m.onnx")([np.arange(5, dtype="f"), np.array([-1, 1])])[0].tolist() == [4, 1]


def test_control_flow_is_kept(tmp_path):
    assert op_types(exported(SAMPLES["branches"].program, tmp_path)).count("If") == 3
    assert op_types(exported(SAMPLES["loops"].program, tmp_path)).count("Loop") == 2


def test_a_loop_may_grow_what_it_carries(tmp_path):
    def grow(b, x):
        def double(carried):
            longer = b.concat([carried[0], carried[0]], 0)
            return [b.scalar(longer.shape[0] < 9, DType.bool), longer]

        return b.while_loop(b.scalar(x.shape[0] < 4, DType.bool), [x], double)

    sample = Sample(program_of(grow, "n", n=(1, 5)))
    assert_runs_the_same(sample, export_program(sample.program, tmp_path / "m.onnx")[0])


def test_results_may_be_inputs_constants_and_repeats(tmp_path):
    program = program_of(lambda b, x: [x, weights(b, 2), b.map("neg", x), b.map("neg", x)], "n", n=(0, 3))
    program = dataclasses.replace(program, inputs=(Input("batch['query']"),), result_names=("a", "b", "c", "c"))
    graph = exported(program, tmp_path).graph
    assert [info.name for info in [*graph.input, *graph.output]] == ["batch.query", "a", "b", "c", "c_"]
    assert_runs_the_same(Sample(program), tmp_path / "m.onnx")


def test_random_draws_differ(tmp_path):
    program = program_of(lambda b, x: [b.emit(ops.Random(F32, x.shape)) for _ in range(2)], "n", n=(1, None))
    first, second = onnx_runner(export_program(program, tmp_path / "m.onnx")[0])([np.zeros(500, np.float32)])
    assert 0.4 < first.mean() < 0.6
    assert not np.array_equal(first, second)


def test_weights_too_large_for_one_file_go_beside_it(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_model, "LARGEST_PROTOBUF", 1000)
    sample = Sample(program_of(lambda b, x: [b.matmul(x, weights(b, 64, 64))], "n 64", n=(1, 3)))
    export_program(sample.program, tmp_path / "m.onnx")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["m.onnx", "m.onnx.data"]
    assert_runs_the_same(sample, tmp_path / "m.onnx")


def test_a_refusal_names_the_function_and_line_and_keeps_the_old_file(tmp_path):
    def gamma(b, x):
        b.source = Source("model.py:3")
        return [b.map("lgamma", x)]

    (tmp_path / "m.onnx").write_text("old")
    with pytest.raises(CompileError, match=r"ONNX has no form of lgamma \(at model.py:3\)"):
        export_program(program_of(gamma, "n", n=(1, 3)), tmp_path / "m.onnx")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(("name", "message"), [("m.txt", "must end in .onnx or .mlir"), ("no/m.onnx", "cannot write")])
def test_bad_paths(name, message, tmp_path):
    with pytest.raises(CompileError, match=message):
        export_program(SAMPLES["norms"].program, tmp_path / name)
