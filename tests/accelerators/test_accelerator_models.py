"""Export, buckets and delegation on torch models, against eager."""

import numpy as np
import onnx
import pytest
import torch
import transformers
from torch.utils import _pytree as pytree

import anyshape
from accelerators.engines import iree_runner, onnx_runner
from anyshape._format.image import read_file
from anyshape.delegate import OnnxRuntime
from models.catalog import CASES, ZOO, Case, assert_same, load

INEXPRESSIBLE = {
    "argument_list_of_any_length": "a list of run-time length",
    "result_list_per_image": "a list of run-time length",
    "squeeze_all_changes_rank": "rank varies",
    "svd_rigid_alignment": "no form of Spectrum",
    "write_prefix_of_buffer": "mutation",
}
# Each has a dim that is read from data or from an int argument, and that nothing bounds.
UNBOUNDED = ["dataclass_in_and_out", "size_as_argument", "trim_to_longest_length", "unique_lookup_and_bincount"]
# Nor does anything bound a list that a loop appends to.
UNBOUNDED += ["keypoints_padded_per_image", "viterbi_backtrace"]
WITHOUT_BUCKETS = dict.fromkeys(UNBOUNDED, "has no upper bound") | {"fourier_unit": "this Fourier transform varies"}
# A count of buckets will not do for a size that has no upper bound.
NAMED_BUCKETS = {"argument_list_of_any_length": {"views": [3]}, "size_as_argument": {"height": [16]}}


def every(names, quick):
    return [name if name in quick else pytest.param(name, marks=pytest.mark.slow) for name in names]


def export(case, path, buckets=None):
    return anyshape.export(
        case.model, case.inputs[0], shapes=case.shapes, bounds=case.bounds, path=path, buckets=buckets
    )


def arrays(arguments):
    return [np.array(np.asarray(x), order="C") for x in pytree.tree_leaves(arguments) if x is not None]


def assert_matches_eager(case, run):
    for arguments in case.inputs:
        got, wanted = run(arrays(arguments)), pytree.tree_leaves(case.model(*arguments))
        assert_same(got, [np.asarray(x) for x in wanted if x is not None])


@pytest.mark.parametrize(
    "name", every([x for x in CASES + ZOO if x not in INEXPRESSIBLE], {"bert_qa", "lstm_varying_length"})
)
def test_onnx_runtime_matches_eager(name, tmp_path):
    case = load(name)
    assert_matches_eager(case, onnx_runner(*export(case, tmp_path / "m.onnx")))


@pytest.mark.parametrize("name", every(INEXPRESSIBLE, {"squeeze_all_changes_rank", "write_prefix_of_buffer"}))
def test_what_no_format_can_express_is_refused_by_name(name, tmp_path):
    with pytest.raises(anyshape.CompileError, match=INEXPRESSIBLE[name]):
        export(load(name), tmp_path / "m.onnx")


@pytest.mark.parametrize(
    "name", every([x for x in CASES + ZOO if x not in INEXPRESSIBLE | WITHOUT_BUCKETS], {"unet_pad_and_concat"})
)
def test_buckets_match_eager(name, tmp_path):
    case = load(name)
    assert_matches_eager(case, onnx_runner(export(case, tmp_path / "m.onnx", 2)[0]))


@pytest.mark.slow
@pytest.mark.parametrize("name", WITHOUT_BUCKETS)
def test_what_cannot_be_padded_is_refused_by_name(name, tmp_path):
    with pytest.raises(anyshape.CompileError, match=WITHOUT_BUCKETS[name]):
        export(load(name), tmp_path / "m.onnx", 2)


@pytest.mark.parametrize(
    "name",
    every(
        ["kv_cache_with_causal_mask", "bert_qa", "regnet_y", "write_prefix_of_buffer"], {"kv_cache_with_causal_mask"}
    ),
)
def test_buckets_on_our_own_kernels(name):
    model, case = load(name).compile(buckets=2), load(name)
    for ours, theirs in zip(load(name).inputs, case.inputs):
        assert_same(model(*ours), case.model(*theirs))


def test_onnx_in_gives_a_simpler_onnx_out(tmp_path):
    source = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        flatten (float[b, s, 6] x) => (float[?, ?, ?, ?] y) <int64[2] tail = {2, 3}> {
            head = Shape <end = 2> (x)
            shape = Concat <axis = 0> (head, tail)
            same = Identity(x)
            y = Reshape <allowzero = 1> (same, shape)
        }""")
    graph = onnx.load(*anyshape.export(source, path=tmp_path / "m.onnx")).graph
    assert [node.op_type for node in graph.node] == ["Reshape"]
    assert [dim.dim_param or dim.dim_value for dim in graph.output[0].type.tensor_type.shape.dim] == ["b", "s", 2, 3]


class Field(torch.nn.Module):
    def __init__(self, inner, field):
        super().__init__()
        self.inner, self.field = inner, field

    def forward(self, *arguments):
        return getattr(self.inner(*arguments), self.field)


def images(model, sizes, bounds):
    model = Field(model, "logits").eval().requires_grad_(False)
    return Case(model, [(torch.randn(b, 3, h, w),) for b, h, w in sizes], ["b 3 h w"], bounds)


def small_resnet():
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1], num_labels=5)
    sizes = [(2, 32, 32), (1, 9, 40), (3, 40, 17), (1, 1, 1)]
    return images(transformers.ResNetForImageClassification(config), sizes, {"b": (1, 3), "h": (1, 40), "w": (1, 40)})


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bert_qa", "llama_cache"])
def test_iree_matches_eager_with_dynamic_dims(name, tmp_path):
    case = load(name)
    assert_matches_eager(case, iree_runner(*export(case, tmp_path / "m.mlir")))


@pytest.mark.slow
def test_iree_matches_eager_on_a_resnet_with_a_dynamic_batch(tmp_path):
    case = small_resnet()
    case = Case(case.model, [(torch.randn(b, 3, 32, 32),) for b in (2, 1, 3)], ["b 3 32 32"], {"b": (1, 3)})
    assert_matches_eager(case, iree_runner(*export(case, tmp_path / "m.mlir")))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet", "bert_qa", "llama_cache"])
def test_iree_matches_eager_through_buckets(name, tmp_path):
    case = small_resnet() if name == "resnet" else load(name)
    assert_matches_eager(case, iree_runner(export(case, tmp_path / "m.mlir", 2)[0]))


def minilm():
    model = Field(transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2"), "last_hidden_state")
    sizes = [(2, 20), (1, 1), (4, 33), (1, 64)]
    inputs = [(torch.randint(9999, (b, s)), (torch.arange(s) < s - torch.arange(b)[:, None]).long()) for b, s in sizes]
    return Case(model.eval().requires_grad_(False), inputs, ["b s", "b s"], {"b": (1, 4), "s": (1, 64)})


def resnet50():
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    return images(model, [(1, 64, 96), (2, 33, 47), (1, 128, 128)], {"b": (1, 2), "h": (32, 128), "w": (32, 128)})


@pytest.mark.slow
@pytest.mark.parametrize("buckets", [None, 2])
@pytest.mark.parametrize("build", [minilm, resnet50])
def test_a_real_model_goes_to_onnx_runtime_whole(build, buckets, tmp_path):
    torch.manual_seed(0)
    case = build()
    case.compile(delegate=OnnxRuntime(fixed_shapes=bool(buckets)), buckets=buckets).save(tmp_path / "m.ash")
    notes = read_file(tmp_path / "m.ash").manifest.notes["delegation"]
    assert len(notes["subgraphs"]) == 1
    assert notes["share"] > 0.999
    model = anyshape.load(tmp_path / "m.ash", threads=1)
    for arguments in case.inputs:
        wanted = case.model(*arguments)
        assert (model(*arguments) - wanted).abs().max() <= 1e-4 * wanted.abs().max()


@pytest.mark.parametrize("buckets", [None, {"p": [4, 16]}])
def test_a_delegated_model_keeps_its_state(buckets):
    def step(x, past):
        seen = torch.cat([past, x.tanh()])
        return (x @ seen.T).softmax(-1) @ seen, seen

    past, described = torch.zeros(0, 4), {"shapes": ["1 4", "p 4"], "bounds": {"p": (0, 16)}, "state": {"past": 1}}
    model = anyshape.compile(step, (torch.ones(1, 4), past), **described, delegate="onnxruntime", buckets=buckets)
    for x in torch.randn(7, 1, 4):
        wanted, past = step(x, past)
        assert_same(model(x), wanted)


@pytest.mark.parametrize("buckets", [None, 2])
@pytest.mark.parametrize("name", every(CASES, {"boolean_mask_read_and_write"}))
def test_a_delegated_case_matches_eager(name, buckets):
    buckets = buckets and NAMED_BUCKETS.get(name, buckets)
    model, case = load(name).compile(delegate="onnxruntime", buckets=buckets), load(name)
    for ours, theirs in zip(load(name).inputs, case.inputs):
        assert_same(model(*ours), case.model(*theirs))
