"""A quick part of PyTorch's operator database. `scripts/torch_ops.py` runs all of it."""

import pytest
import torch

from lowering.op_samples import check_entry, entries

IN_NATIVE_CODE = [
    "add", "addmm", "argmax", "cat", "cumsum", "gather", "index_add", "masked_fill", "remainder", "softmax", "topk",
    "var", "where", "nn.functional.cross_entropy", "nn.functional.layer_norm", "nn.functional.max_pool2d",
]  # fmt: skip
AS_GRAPHS = [
    "__getitem__", "arange", "bmm", "cdist", "clamp", "diagonal_scatter", "einsum", "flip", "index_put", "kthvalue",
    "logcumsumexp", "masked_scatter", "matmul", "nonzero", "quantile", "repeat_interleave", "scatter_reduce.mean",
    "linalg.inv", "linalg.vector_norm", "nn.functional.batch_norm", "nn.functional.conv2d",
    "nn.functional.embedding_bag", "nn.functional.grid_sample", "nn.functional.group_norm", "nn.functional.unfold",
    "_chunk_cat", "_segment_reduce.offsets", "_unsafe_masked_index", "hash_tensor", "histogram", "linalg.lu_solve",
    "masked.std", "nn.functional.ctc_loss", "nn.functional.fractional_max_pool2d", "ormqr",
]  # fmt: skip
ON_INTEGERS = ["bincount", "bitwise_xor", "cumsum", "div.floor_rounding", "mm", "pow", "sort", "sum", "true_divide"]
ON_COMPLEX = [
    "__getitem__",
    "cat",
    "addcdiv",
    "einsum",
    "fft.hfftn",
    "fft.ifft2",
    "index_put",
    "pow",
    "stft",
    "var",
    "vdot",
]


@pytest.mark.parametrize("name", IN_NATIVE_CODE)
def test_in_native_code(name):
    outcome = check_entry(name, most=3)
    assert outcome.status == "pass", outcome.detail


@pytest.mark.parametrize(
    ("name", "dtype"), [(name, torch.float32) for name in AS_GRAPHS] + [(name, torch.int32) for name in ON_INTEGERS]
)
def test_as_a_graph(name, dtype):
    outcome = check_entry(name, dtype, most=3, native=False)
    assert outcome.status == "pass", outcome.detail


@pytest.mark.parametrize("name", ON_COMPLEX)
def test_on_complex_tensors(name):
    outcome = check_entry(name, torch.complex64, most=3, native=False)
    assert outcome.status == "pass", outcome.detail


@pytest.mark.slow
def test_no_op_is_wrong_on_complex_tensors():
    taken = [name for name, entry in entries().items() if torch.complex64 in entry.supported_dtypes("cpu")]
    outcomes = {name: check_entry(name, torch.complex64, 3, False) for name in taken if "jiterator" not in name}
    assert not {name: outcome.detail for name, outcome in outcomes.items() if outcome.status == "wrong"}
