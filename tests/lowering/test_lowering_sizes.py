"""One trace must agree with eager at every size of a small range, and refuse exactly the sizes that eager refuses."""

import itertools
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves

import anyshape
from lowering.graph_model import graph_model

torch.manual_seed(0)
FILTER_1D, FILTER_2D = torch.randn(4, 1, 5), torch.randn(2, 3, 3, 2)
RECURRENT = {
    "lstm": torch.nn.LSTM(3, 4, 2, bidirectional=True, proj_size=2),
    "gru": torch.nn.GRU(3, 4, batch_first=True),
    "rnn": torch.nn.RNN(3, 4, nonlinearity="relu", bias=False),
}


def written(subscript):
    def function(x):
        y = x.clone()
        y[subscript] = x[subscript] * 2 + 1
        return y

    return function


def through_views(x):
    y = x.clone()
    y.t()[1:, ::2].add_(1)
    y.diagonal().zero_()
    y.view(-1)[::3] *= 2
    return y


def packed(x):
    lengths = (x.shape[0] - torch.arange(x.shape[1])).clamp(min=1).flip(0)
    rows, (hidden, _) = RECURRENT["lstm"](torch.nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False))
    return torch.nn.utils.rnn.pad_packed_sequence(rows), hidden


def resized(mode, **options):
    return lambda x: [
        F.interpolate(x, scale_factor=scale, mode=mode, **options) for scale in (0.7, 1.05, 2.0, 2.1, 3.0)
    ]


def sized(mode, **options):
    return lambda x, y: F.interpolate(x, size=y.shape, mode=mode, **options)


N, PAIR = {"n": (0, 9)}, {"n": (0, 4), "m": (0, 4)}
LINE, PLANE = {"n": (1, 24)}, {"n": (1, 6), "m": (1, 6)}
CASES = {
    "slices": (lambda x: [x[2:5], x[-3:], x[:-4], x[1::3], x[-7:6:2], x[5:2]], ["n"], N),
    "slice_by_size": (lambda x, y: [x[len(y) - 2 :], x[: 2 - len(y)], x[:: len(y)]], ["n", "m"], PAIR),
    "select": (lambda x, y: x[len(y) - 3], ["n", "m"], PAIR),
    "narrow": (lambda x, y: x.narrow(0, -2, len(y)), ["n", "m"], PAIR),
    "chunk": (lambda x: torch.stack([part.sum() for part in x.chunk(3)]), ["n"], N),
    "split": (lambda x: torch.stack([part.sum() for part in x.split(4)]), ["n"], N),
    "tensor_split": (lambda x: x.tensor_split(3), ["n"], N),
    "squeeze": (lambda x: x.squeeze(), ["n m"], PAIR),
    "reshape": (lambda x: x.reshape(2, -1), ["n m"], PAIR),
    "unfold": (lambda x: x.unfold(0, 3, 2), ["n"], N),
    "roll": (lambda x: [x.roll(3), x.roll(-11), x.roll(len(x) // 2)], ["n"], N),
    "diagonals": (lambda x: [x.diagonal(1), x.diagonal(-2), x.triu(1), x.diag_embed(-1)], ["n m"], PAIR),
    "fill_diagonal": (lambda x: [x.clone().fill_diagonal_(3, wrap) for wrap in (False, True)], ["n m"], PLANE),
    "resize": (lambda x: [x.clone().resize_(2, len(x) // 2), x.new(2, len(x)).zero_(), x.new([1, 2])], ["n"], N),
    "fake_quantize": (lambda x: torch.fake_quantize_per_tensor_affine(x, 0.1, 3, 0, 15), ["n"], N),
    "broadcast": (lambda x, y: x + y, ["n", "m"], PAIR),
    "expand": (lambda x, y: x.expand(2, len(y)), ["n", "m"], PAIR),
    "arange": (lambda x, y: [torch.arange(len(x), len(y), 2), torch.arange(0, len(x), 0.7)], ["n", "m"], PAIR),
    "linspace": (lambda x: [torch.linspace(-1, 3, len(x)), torch.hann_window(len(x))], ["n"], N),
    "extremes": (lambda x: [x.max(1), x.argmin(1), x.amax(1)], ["n m"], PAIR),
    "totals": (lambda x: [x.sum(1), x.mean(0), x.var(1), x.prod(), x.logsumexp(1), x.cumsum(0)], ["n m"], PAIR),
    "order": (lambda x: [x.topk(2), x.sort(0), x.median()], ["n m"], PAIR),
    "unique": (lambda x: [(x > 0).int().unique(True, True, True, 0), x.round().unique(True, True, True)], ["n 2"], N),
    "search": (lambda x, y: torch.searchsorted(x.sort()[0], y), ["n", "m"], {"n": (0, 9), "m": (0, 2)}),
    "write_slice": (written((slice(1, -1), slice(None, None, 2))), ["n m"], PAIR),
    "write_rows": (written(([0, -2], slice(1, None))), ["n m"], {"n": (0, 4), "m": (2, 4)}),
    "write_views": (through_views, ["n m"], PLANE),
    "einsum": (lambda x, y: torch.einsum("ij,jk->ki", x, y), ["2 n", "m 3"], PAIR),
    "pad_constant": (lambda x: F.pad(x, (-2, 3)), ["1 n"], N),
    "pad_reflect": (lambda x: F.pad(x, (2, 3), "reflect"), ["1 n"], N),
    "pad_replicate": (lambda x: F.pad(x, (-1, 3), "replicate"), ["1 n"], {"n": (1, 9)}),
    "pad_circular": (lambda x: F.pad(x, (2, 3), "circular"), ["1 1 n"], N),
    "conv": (lambda x: F.conv1d(x, FILTER_1D, None, 2, 1, 2, 2), ["1 2 n"], LINE),
    "conv_same": (lambda x: F.conv2d(x, FILTER_2D, padding="same"), ["1 3 n m"], PLANE),
    "conv_transposed": (lambda x: F.conv_transpose1d(x, FILTER_1D, None, 3, 7, 2, 2, 2), ["1 4 n"], N),
    "conv_transposed_2d": (lambda x: F.conv_transpose2d(x, FILTER_2D, None, (1, 4), (1, 0)), ["1 2 n m"], PLANE),
    "max_pool": (lambda x: F.max_pool1d(x, 3, 2, 1, 2, True, True), ["1 2 n"], LINE),
    "average_pool": (lambda x: [F.avg_pool1d(x, 4, 3, 2, True, flag) for flag in (False, True)], ["1 2 n"], LINE),
    "pool_by_size": (lambda x, y: F.avg_pool1d(x, len(y)), ["1 2 n", "m"], PLANE),
    "adaptive": (
        lambda x, y: [F.adaptive_avg_pool1d(x, len(y)), F.adaptive_max_pool1d(x, len(y), True)],
        ["1 2 n", "m"],
        {"n": (1, 9), "m": (1, 7)},
    ),
    "nearest_1d": (resized("nearest"), ["1 1 n"], LINE),
    "nearest_2d": (resized("nearest"), ["1 1 n 12"], LINE),
    "nearest_large": (resized("nearest"), ["1 1 n 12"], {"n": (108, 114)}),
    "nearest_3d": (resized("nearest"), ["1 1 n 2 3"], LINE),
    "nearest_exact": (resized("nearest-exact"), ["1 1 n 12"], LINE),
    "nearest_to_size": (sized("nearest"), ["1 1 n", "m"], {"n": (1, 14), "m": (20, 26)}),
    "nearest_exact_to_size": (sized("nearest-exact"), ["1 1 n", "m"], {"n": (1, 14), "m": (20, 26)}),
    "linear": (resized("linear"), ["1 1 n"], LINE),
    "bilinear": (resized("bilinear"), ["1 1 n 5"], LINE),
    "bilinear_corners": (sized("bilinear", align_corners=True), ["1 1 n 5", "m 3"], PLANE),
    "bilinear_antialias": (resized("bilinear", antialias=True), ["1 1 n 5"], LINE),
    "bicubic": (resized("bicubic"), ["1 1 n 5"], LINE),
    "bicubic_antialias": (sized("bicubic", antialias=True), ["1 1 n 9", "m 3"], PLANE),
    "antialias_corners": (sized("bilinear", antialias=True, align_corners=True), ["1 1 n 9", "m 3"], PLANE),
    "area": (resized("area"), ["1 1 n"], {"n": (2, 12)}),
    "attention": (
        lambda q, k: F.scaled_dot_product_attention(q, k, k, is_causal=True, enable_gqa=True),
        ["2 4 n 3", "2 2 m 3"],
        PAIR,
    ),
    "lstm": (RECURRENT["lstm"], ["n 2 3"], {"n": (0, 4)}),
    "gru": (RECURRENT["gru"], ["n m 3"], {"n": (1, 3), "m": (0, 3)}),
    "rnn": (RECURRENT["rnn"], ["n 3"], {"n": (0, 4)}),
    "packed_lstm": (packed, ["n m 3"], {"n": (1, 3), "m": (1, 3)}),
    "vander": (lambda x: torch.linalg.vander(x, N=3), ["n"], N),
    "covariance": (lambda x: torch.cov(x), ["n m"], {"n": (1, 3), "m": (2, 4)}),
    "gradient": (lambda x: torch.gradient(x, spacing=0.5, edge_order=2), ["n m"], PAIR),
    "combinations": (lambda x: torch.combinations(x, 3), ["n"], N),
    "decomposed": (lambda x: torch.ops.aten.nuclear_norm(x, [0, 1]), ["n m 2"], PAIR),
    "decomposed_distances": (lambda x, y: torch.ops.aten._euclidean_dist(x, y), ["n 3", "m 3"], PAIR),
    "decomposed_pair": (lambda x, y: torch.ops.aten.threshold_backward(x, y, 0.5), ["n", "m"], PAIR),
}


def calls(shapes, bounds):
    for values in itertools.product(*(range(low, high + 1) for low, high in bounds.values())):
        sizes = dict(zip(bounds, values))
        yield sizes, [torch.randn([int(sizes.get(dim, dim)) for dim in shape.split()]) for shape in shapes]


def eager(function, arguments):
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            return tree_leaves(function(*arguments))
    except (RuntimeError, IndexError, ValueError):
        return None


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_eager_at_every_size(name):
    function, shapes, bounds = CASES[name]
    torch.manual_seed(0)
    expected = [(sizes, arguments, eager(function, arguments)) for sizes, arguments in calls(shapes, bounds)]
    example = next(arguments for _, arguments, wanted in reversed(expected) if wanted is not None)
    model = graph_model(function, example, shapes, bounds)
    for sizes, arguments, wanted in expected:
        if wanted is None:
            with pytest.raises(anyshape.InputError):
                model(*arguments)
                pytest.fail(f"eager refuses {sizes}")
        else:
            torch.testing.assert_close(
                model(*arguments),
                wanted,
                rtol=1e-4,
                atol=1e-5,
                equal_nan=True,
                msg=lambda text, at=sizes: f"{at}: {text}",
            )
