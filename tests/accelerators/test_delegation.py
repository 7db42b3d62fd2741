import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import anyshape
from accelerators.graphs import F32, SAMPLES, Sample, assert_run_agrees, assert_same, program_of, weights
from anyshape._compiler import building
from anyshape._compiler.ir.graph import DType, Evaluator, bind_sizes, evaluate_program, ops, verify
from anyshape._compiler.passes.delegation import delegate
from anyshape._format.manifest import HostFunction
from anyshape._runtime.engines import registered
from anyshape._runtime.hosts import Hosts
from anyshape.delegate import Delegate, OnnxRuntime, register


class Reference(Delegate):
    """ONNX's own evaluator, as an engine that keeps the models it is given."""

    name = "reference"
    requirement = "reference-engine"

    def __init__(self, **declared):
        vars(self).update(declared)
        self.models = []

    def compile(self, model):
        self.models.append(onnx.load_from_string(model))
        return b"packed" + model

    def load(self, payload, threads):
        engine = ReferenceEvaluator(payload.removeprefix(b"packed"))
        return lambda arguments: engine.run(None, dict(zip(engine.input_names, arguments, strict=True)))


class HostEvaluator(Evaluator):
    def __init__(self, sizes, hosts):
        super().__init__(sizes)
        self.hosts = hosts

    def _results(self, node, inputs):
        if not isinstance(op := node.op, ops.HostCall):
            return super()._results(node, inputs)
        if op not in self.hosts:
            self.hosts[op] = Hosts([HostFunction(op.engine, json.loads(op.config), op.payload)], 1)
        return self.hosts[op](0, [np.array(x, order="C") for x in inputs])


def delegated(sample, engine, buckets=None):
    """The notes, once the delegated program has been seen to give the same results."""
    program, hosts = delegate(sample.program, engine, buckets), {}
    verify(program, "delegation")
    for sizes in sample.points():
        arguments = sample.arguments(sizes)
        evaluator = HostEvaluator(bind_sizes(program, arguments), hosts)
        assert_same(evaluator.run(program.graph, arguments), evaluate_program(sample.program, arguments))
    return json.loads(json.dumps(program.notes["delegation"]))


def reasons(notes):
    return {entry["op"]: entry["reason"] for entry in notes["kept"]}


def two_layers(b, x):
    hidden = b.map("sin", b.map("add", b.matmul(x, weights(b, 4, 4)), weights(b, 4)))
    side = b.matmul(x, weights(b, 4, 3))
    return [b.map("add", b.matmul(hidden, weights(b, 4, 3)), side)]


TWO_LAYERS = Sample(program_of(two_layers, "n 4", n=(1, 9)))
MIDDLE = SAMPLES["data_dependent_middle"]


@pytest.mark.parametrize("fixed_shapes", [False, True])
@pytest.mark.parametrize("name", SAMPLES)
def test_onnx_runtime_takes_part_of_every_sample(name, fixed_shapes):
    notes = delegated(SAMPLES[name], OnnxRuntime(), 2 if fixed_shapes else None)
    assert notes["subgraphs"]


def test_an_op_that_the_engine_lacks_splits_the_graph_no_more_than_it_must():
    engine = Reference(ops={"MatMul", "Add"})
    notes = delegated(TWO_LAYERS, engine)
    assert [part["ops"] for part in notes["subgraphs"]] == [{"MatMul": 2, "add": 1}, {"MatMul": 1, "add": 1}]
    assert reasons(notes) == {"sin": "reference does not take Sin"}
    assert {node.op_type for model in engine.models for node in model.graph.node} == {"MatMul", "Add"}


def test_types_and_single_nodes_can_be_declined():
    class Narrow(Reference):
        def refusal(self, operation):
            return "three is too few" if operation.op_type == "MatMul" and operation.inputs[1].shape[1] == 3 else None

    assert reasons(delegated(TWO_LAYERS, Narrow())) == {"MatMul": "three is too few"}
    notes = delegated(TWO_LAYERS, Reference(dtypes={"int8"}))
    assert (notes["share"], set(reasons(notes).values())) == (0, {"reference does not take float32"})


def test_a_fixed_only_engine_sees_no_dynamic_dim_even_after_a_data_dependent_middle():
    engine = Reference(fixed_shapes=True)
    notes = delegated(MIDDLE, engine, {"n": [4, 9]})
    assert [part["buckets"] for part in notes["subgraphs"]] == [[{"n": 4}, {"n": 9}]] * 2
    assert reasons(notes) == {"Nonzero": "the size of its result depends on data"}
    infos = [info for model in engine.models for info in [*model.graph.input, *model.graph.value_info]]
    assert all(dim.HasField("dim_value") for info in infos for dim in info.type.tensor_type.shape.dim)


def test_what_cannot_be_padded_stays_with_us():
    def build(b, x):
        count = abs(b.item(b.reduce("add", b.cast(x, DType.i64), [0, 1])))
        return [b.map("exp", b.cast(b.iota(count), F32)), b.matmul(x, weights(b, 4, 2))]

    notes = delegated(Sample(program_of(build, "n 4", n=(1, 5))), OnnxRuntime(fixed_shapes=True))
    assert "has no upper bound" in reasons(notes)["exp"]
    assert [part["ops"] for part in notes["subgraphs"]] == [{"MatMul": 1}]


def test_indices_are_still_checked_and_the_check_costs_no_subgraph():
    def embed(b, ids):
        rows = b.gather(weights(b, 20, 4), 0, b.checked_index(ids, 20, wrap=False))
        return [b.matmul(rows, weights(b, 4, 4))]

    program = program_of(embed, "i64: n", n=(1, 9))
    assert len(delegate(program, "onnxruntime").notes["delegation"]["subgraphs"]) == 1
    with pytest.raises(anyshape.InputError, match="index -1 is out of range"):
        building.build(program, building.Options(delegate="onnxruntime"))(np.array([3, -1]))


def saved(sample, folder, engine, buckets=None):
    building.build(sample.program, building.Options(delegate=engine, buckets=buckets)).save(folder / "m.ash")
    return folder / "m.ash"


@pytest.mark.parametrize("buckets", [None, {"n": [2, 6]}])
def test_a_delegated_model_saves_and_loads(buckets, tmp_path):
    model = anyshape.load(saved(MIDDLE, tmp_path, "onnxruntime:CPUExecutionProvider", buckets))
    assert_run_agrees(MIDDLE, lambda arguments: model(*arguments))


def test_a_missing_engine_names_what_to_install(tmp_path, monkeypatch):
    path = saved(TWO_LAYERS, tmp_path, OnnxRuntime("QNNExecutionProvider", {"htp_performance_mode": "burst"}))
    with pytest.raises(anyshape.ArtifactError, match=r"has only .*: pip install onnxruntime-qnn"):
        anyshape.load(path)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(anyshape.ArtifactError, match="onnxruntime is missing: pip install onnxruntime-qnn"):
        anyshape.load(path)


def test_a_users_own_engine_must_be_registered_before_loading(tmp_path):
    path = saved(TWO_LAYERS, tmp_path, Reference(ops={"MatMul", "Add"}))
    del registered.LOADERS["reference"]
    with pytest.raises(
        anyshape.ArtifactError, match="'reference', which is not registered: pip install reference-engine"
    ):
        anyshape.load(path)
    register(Reference())
    x = np.ones((3, 4), np.float32)
    assert_same(anyshape.load(path)(x), evaluate_program(TWO_LAYERS.program, [x]))


@pytest.mark.parametrize("choice", ["tensorrt", "onnxruntime:cuda", OnnxRuntime, 3])
def test_bad_delegates(choice):
    with pytest.raises(anyshape.CompileError, match="expected"):
        delegate(TWO_LAYERS.program, choice)


def test_the_interface_imports_no_engine_and_no_compiler():
    code = (
        "import sys, anyshape.delegate; print([m for m in sys.modules if m.startswith(('onnx', 'anyshape._compiler'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
