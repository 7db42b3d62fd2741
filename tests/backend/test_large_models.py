"""Large models keep their weights out of memory, and give the bits that they would give with all of them in it."""

import subprocess
import sys
from contextlib import contextmanager

import ml_dtypes
import numpy as np
import onnx
import pytest
import torch
from torch import nn

import anyshape
from anyshape._compiler.backend.kernels.formats import Format
from anyshape._compiler.backend.kernels.packer import Packer
from anyshape._compiler.frontends.torch import hollow
from anyshape._compiler.ir.graph import Quantization, weights
from anyshape._format import image, scratch


@contextmanager
def as_if_large(spans=1 << 14):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scratch, "_MOST_IN_MEMORY", 0)
        patch.setattr(image, "_LARGEST_COPIED", 0)
        patch.setattr(hollow, "_MOST_COPIED", 0)
        patch.setattr(weights, "_SPAN_ELEMENTS", spans)
        yield patch


@contextmanager
def files_up_to(size):
    """A longer write fails as on a full disk. Python ignores the signal."""
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def noise(*shape, dtype=np.float32):
    return np.random.default_rng(0).standard_normal(shape, np.float32).astype(dtype).astype(np.float32)


def ending_in(matrix, last):
    matrix[-1, -1] = last
    return matrix


BF16 = ml_dtypes.bfloat16
MATRICES = {
    "coded": (lambda: noise(256, 1001, dtype=BF16), None, Format.CODED_BF16),
    "many exponents": (lambda: (noise(256, 1001) ** 9).astype(BF16).astype(np.float32), None, Format.BF16),
    "float16": (lambda: noise(256, 1001, dtype=np.float16), None, Format.F16),
    "one float32": (lambda: ending_in(noise(256, 1001, dtype=BF16), 0.1), None, Format.F32),
    "one NaN": (lambda: ending_in(noise(256, 1001), np.nan), Quantization.w4a8, Format.NONFINITE_F32),
    "tiny columns": (
        lambda: noise(256, 1001) * np.float32([1] * 701 + [1e-21] * 300),
        Quantization.w8a16,
        Format.W8A16,
    ),
    "4 bits": (lambda: noise(256, 1001), Quantization.w4a8, Format.W4A8),
}


@pytest.mark.parametrize("name", MATRICES)
def test_spans_pack_to_the_bytes_of_the_whole(name):
    make, quantization, format = MATRICES[name]
    weight = weights.ArrayWeight(make())
    whole = Packer().matrix(weight, quantization)
    with as_if_large():
        spilled = Packer().matrix(weight, quantization)
    assert whole.format is spilled.format is format
    assert scratch.extent_of(spilled.data) and not scratch.extent_of(whole.data)
    assert spilled.data.tobytes() == whole.data.tobytes()
    assert spilled.error == (pytest.approx(whole.error, rel=1e-4) if format.is_quantized else None)


class Decoder(nn.Module):
    """A tied table, projections that merge, a table of its own, and a weight that no product takes."""

    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(1100, 256), nn.Embedding(1030, 256)
        self.first, self.second = nn.Linear(256, 260), nn.Linear(256, 260, bias=False)
        self.shift = nn.Parameter(torch.randn(300, 256))

    def forward(self, ids):
        x = self.words(ids) + self.places(ids // 2) + self.shift[ids % 300]
        x = torch.cat([self.first(x)[:, :100], self.second(x)[:, 104:]], -1)
        return x @ self.words.weight.T, self.shift[:2]


@pytest.mark.parametrize(("dtype", "width"), [(torch.bfloat16, None), (torch.float16, "int4")])
def test_a_large_half_model_gives_the_bits_of_its_float32_copy(dtype, width, tmp_path):
    torch.manual_seed(0)
    model, ids = Decoder().to(dtype).eval(), torch.arange(0, 1100, 37)
    widened = []
    with as_if_large() as patch:
        patch.setattr(weights.LazyConstant, "array", property(lambda op: widened.append(op) or op.weight.array()))
        large = anyshape.compile(model, (ids,), weights=width)
        large.save(tmp_path / "large.ash")
    assert {op.weight.shape for op in widened} <= {(300, 256)}
    assert model.words.weight.dtype == dtype
    small = anyshape.compile(model.float(), (ids,), weights=width)
    for ours in (large, anyshape.load(tmp_path / "large.ash")):
        assert all(map(torch.equal, ours(ids), small(ids)))


def test_hollow_tensors_act_as_float32_copies():
    half, x = torch.randn(400, 300).bfloat16(), torch.randn(2, 5, 300)
    uses = [
        lambda w: nn.functional.linear(x, w, torch.arange(400.0)),
        lambda w: nn.functional.linear(x[0], w, torch.arange(400.0)),
        lambda w: torch.bmm(x, w.T.expand(2, -1, -1)),
        lambda w: w[7:, 3:].T.reshape(-1)[::5] + 1,
        lambda w: nn.functional.embedding(torch.tensor([3, 399]), w),
        lambda w: torch.tensor(w[5].tolist()),
        lambda w: torch.from_numpy(w.numpy()).clone(),
        lambda w: w.view(torch.int32) + 0,
        lambda w: (w[3].mul_(2), w.sum(1))[1],
    ]
    before = half.clone()
    for mode in (torch.no_grad, torch.inference_mode):
        for use in uses:
            with as_if_large() as patch, mode():
                patch.setattr(hollow, "_BLOCK_ELEMENTS", 1 << 14)
                widener = hollow.Widener()
                tensor = widener.widened(half)
                with widener.reading():
                    assert hollow.as_stored(tensor).dtype == torch.bfloat16
                    got = use(tensor)
            torch.testing.assert_close(got, use(half.float()), atol=1e-4, rtol=0)
    assert torch.equal(half, before)


def external_product(folder, matrix):
    """The data starts at an odd byte."""
    kind = onnx.helper.np_dtype_to_tensor_dtype(matrix.dtype)
    (folder / "weights").write_bytes(b"\0" + matrix.tobytes())
    tensor = onnx.TensorProto(name="w", data_type=kind, dims=matrix.shape, data_location=onnx.TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="weights")
    tensor.external_data.add(key="offset", value="1")
    x, y = (onnx.helper.make_tensor_value_info(name, kind, ["n", dim]) for name, dim in zip("xy", matrix.shape))
    graph = onnx.helper.make_graph([onnx.helper.make_node("MatMul", ["x", "w"], ["y"])], "product", [x], [y], [tensor])
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 20)]), folder / "model.onnx")
    return folder / "model.onnx"


@pytest.mark.parametrize("dtype", [np.float32, np.float16, BF16])
def test_external_data_is_read_in_its_own_type(dtype, tmp_path):
    matrix = noise(256, 300, dtype=dtype)
    with as_if_large() as patch:
        patch.delattr(weights.LazyConstant, "array")
        model = anyshape.compile(external_product(tmp_path, matrix.astype(dtype)))
    np.testing.assert_array_equal(model(np.eye(256, dtype=np.float32)), matrix)


@pytest.mark.posix
def test_a_full_disk_is_named_and_leaves_nothing(tmp_path):
    source, folder = external_product(tmp_path, noise(256, 4096)), tmp_path / "scratch"
    folder.mkdir()
    with as_if_large() as patch:
        patch.setenv("TMPDIR", str(folder))
        model = anyshape.compile(source)
        (folder / "model.ash").write_text("old")
        with files_up_to(3 << 20):
            with pytest.raises(anyshape.CompileError, match=r"scratch file in '.*scratch': File too large.*TMPDIR"):
                anyshape.compile(source)
            with pytest.raises(anyshape.ArtifactError, match=r"cannot write '.*model.ash': File too large"):
                model.save(folder / "model.ash")
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"model.ash": "old"}


PEAK = """
import re, sys, torch, anyshape
def megabytes(field):
    return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10
block = torch.empty(4096, 4096, dtype=torch.bfloat16).normal_(0, 1 / 64)
layers = [torch.nn.Linear(4096, 4096, bias=False, device="meta") for _ in range(64)]
for number, layer in enumerate(layers):
    layer.weight = torch.nn.Parameter(block.roll(number, 0))
before = megabytes("VmRSS")
model = anyshape.compile(torch.nn.Sequential(*layers).eval(), (block[:2].clone(),), weights=sys.argv[2] or None)
model.save(sys.argv[1])
print(megabytes("VmHWM") - before)
"""


@pytest.mark.slow
@pytest.mark.parametrize("width", ["", "int8"])
@pytest.mark.linux
def test_a_billion_weights_in_memory_compile_in_little_more(width, tmp_path):
    command = [sys.executable, "-c", PEAK, tmp_path / "model.ash", width]
    assert int(subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout) < 1200
    assert (tmp_path / "model.ash").stat().st_size > 1 << 30
