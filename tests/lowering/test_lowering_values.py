"""Types, awkward values, and the values for which eager raises."""

import itertools
import math
import operator

import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves

import anyshape
from anyshape._compiler.frontends.torch.lowering import Context, Unsupported, lookup, lower, scalar_function
from anyshape._compiler.frontends.torch.lowering.tensor import result_type
from anyshape._compiler.ir.graph import Builder, DType, TensorType
from anyshape._compiler.ir.sizes import Symbol, eq, evaluate, real, size
from lowering.graph_model import graph_model

aten = torch.ops.aten
AWKWARD = torch.tensor([0.0, -0.0, 1.0, -1.0, 0.1, -2.5, 7.0, 1e-30, -30.0, 100.0, math.inf, -math.inf, math.nan])


def assert_agrees(function, *arguments, **tolerance):
    wanted = tree_leaves(function(*(x.clone() for x in arguments)))
    torch.testing.assert_close(graph_model(function, arguments)(*arguments), wanted, equal_nan=True, **tolerance)


def test_every_core_op_has_an_entry():
    from torch._C import _dispatch_get_all_op_names as all_names

    names = (name.removeprefix("aten::").partition(".") for name in all_names() if name.startswith("aten::"))
    overloads = [getattr(getattr(aten, packet), overload or "default") for packet, _, overload in names]
    missing = {str(op) for op in overloads if torch.Tag.core in op.tags and lookup(op) is None}
    assert not missing


def test_promotion_is_pytorchs():
    cx = Context(Builder())
    types = [torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64, torch.bfloat16, torch.half, torch.double]
    operands = [True, 2, 2.5, *(torch.ones(shape, dtype=dtype) for dtype in types for shape in ((), (2,)))]
    for pair in itertools.product(operands, repeat=2):
        lowered = [cx.constant(x) if isinstance(x, torch.Tensor) else x for x in pair]
        assert result_type(*lowered) == torch.result_type(*pair), pair


@pytest.mark.parametrize(
    "function",
    [torch.floor_divide, torch.remainder, torch.fmod, torch.maximum, torch.fmin, torch.copysign, torch.logaddexp,
     torch.xlogy, torch.isclose, torch.nextafter, torch.pow],
)  # fmt: skip
def test_binary_functions_at_awkward_values(function):
    assert_agrees(function, AWKWARD[:, None], AWKWARD)


@pytest.mark.parametrize(
    "function",
    [torch.sign, torch.signbit, torch.relu, torch.frac, torch.nan_to_num, torch.digamma, torch.erfinv, torch.frexp,
     torch.special.ndtri, torch.special.log_ndtr, torch.special.erfcx, torch.special.i0e, torch.special.entr,
     F.softplus, F.logsigmoid, F.elu, F.hardshrink, F.softshrink],
)  # fmt: skip
def test_unary_functions_at_awkward_values(function):
    assert_agrees(function, AWKWARD)


def test_nan_wins_extremes():
    x = torch.tensor([[1.0, math.nan, 3.0, math.nan], [2.0, 2.0, -math.inf, -math.inf]])
    assert_agrees(
        lambda x: [x.max(1), x.min(1), x.cummax(1), x.median(1)[0], F.max_pool1d(x, 2, 1, 1, return_indices=True)], x
    )


@pytest.mark.parametrize("dtype", [torch.int8, torch.int64])
def test_integer_division_rounds_as_pytorch_does(dtype):
    x, y = torch.arange(-7, 8, dtype=dtype)[:, None], torch.tensor([-3, -1, 1, 2, 5], dtype=dtype)
    assert_agrees(
        lambda x, y: [x // y, x % y, x.fmod(y), x.div(y, rounding_mode="trunc"), x / y, x // -2, x.gcd(y)], x, y
    )


@pytest.mark.parametrize(
    ("function", "good", "bad", "message"),
    [
        (lambda i: 7 // i, [1, 2], [1, 0], "division by zero"),
        (lambda i: i.remainder(i), [1, 2], [0, 2], "division by zero"),
        (lambda i: torch.arange(3)[i], [-3, 2], [1, -4], "index -4 is out of range for a dim of size 3"),
        (lambda i: F.embedding(i, torch.ones(3, 2)), [0, 2], [0, -1], "index -1 is out of range"),
        (lambda i: torch.zeros(3).scatter(0, i, 1.0), [0, 2], [0, 3], "index 3 is out of range"),
        (lambda i: F.one_hot(i, 3), [0, 2], [3, 0], "class 3 is out of range"),
        (lambda i: F.nll_loss(torch.ones(2, 3), i), [-100, 2], [0, 3], "class 3 is out of range"),
        (lambda i: torch.bincount(i), [0, 2], [-1, 2], "index -1 is out of range"),
        (lambda i: torch.ones(2).repeat_interleave(i), [0, 2], [-1, 2], "negative number of times"),
        (lambda i: torch.zeros(i[0]), [0, 2], [-1, 2], "cannot have a dim of -1"),
        (lambda i: i.float().diag().inverse(), [1, 2], [1, 0], "singular"),
    ],
)
def test_values_that_eager_refuses_are_checked(function, good, bad, message):
    good, bad = torch.tensor(good), torch.tensor(bad)
    model = graph_model(function, [good], ["2"])
    torch.testing.assert_close(model(good), [function(good)])
    with pytest.raises((RuntimeError, IndexError)):
        function(bad)
    with pytest.raises(anyshape.InputError, match=message):
        model(bad)


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "lt", "ge", "ne"])
@pytest.mark.parametrize("values", [(-7, -2, 1, 3), (-7.5, -0.1, 1.0, 0.3)])
def test_scalar_arithmetic_is_pythons(name, values):
    is_real = isinstance(values[0], float)
    symbols = [Symbol(letter, None, real=is_real) for letter in "xy"]
    expression = scalar_function(Builder(), name, *map(real if is_real else size, symbols))
    for pair in itertools.product(values, repeat=2):
        assert evaluate(expression, dict(zip(symbols, pair))) == getattr(operator, name)(*pair)


def test_in_place_and_out_forms_report_their_writes():
    cx = Context(Builder())
    x, y = cx.constant(torch.ones(2)), cx.constant(torch.ones(2, dtype=torch.float64))
    for target, args, kwargs in [
        (torch.Tensor.add_, (x, y), {}),
        (F.relu, (x, True), {}),
        (torch.neg, (y,), {"out": x}),
    ]:
        lowered = lower(cx, target, args, kwargs)
        assert lowered.writes == [(x, lowered.result)]
        assert (lowered.result.dtype, lowered.sharing) == (torch.float32, "never")
    assert lower(cx, torch.Tensor.__getitem__, (x, slice(1)), {}).sharing == "view"
    assert lower(cx, torch.Tensor.__getitem__, (x, [0]), {}).sharing == "never"


def test_what_cannot_be_lowered_is_named():
    cx = Context(Builder())
    x = cx.constant(torch.ones(2, 2))
    with pytest.raises(Unsupported, match="linalg_ldl_factor"):
        lower(cx, torch.linalg.ldl_factor, (x,), {})
    with pytest.raises(Unsupported, match="sum with these arguments"):
        lower(cx, torch.sum, (x,), {"names": 0})
    with pytest.raises(Unsupported, match="may not be contiguous"):
        lower(cx, torch.Tensor.resize_, (x.swap_axes(), [2]), {})


DISTRIBUTIONS = {
    "rand": torch.rand_like,
    "randn": torch.randn_like,
    "randint": lambda x: torch.randint(-2, 5, x.shape),
    "random": lambda x: x.clone().random_(2, 6),
    "uniform": lambda x: x.clone().uniform_(-1, 3),
    "normal": lambda x: x.clone().normal_(2, 0.5),
    "exponential": lambda x: x.clone().exponential_(2),
    "geometric": lambda x: x.clone().geometric_(0.6),
    "bernoulli": lambda x: torch.bernoulli(x * 0.3),
    "dropout": lambda x: F.dropout(x, 0.3),
    "alpha_dropout": lambda x: F.alpha_dropout(x, 0.3, True),
    "multinomial": lambda x: torch.multinomial(torch.tensor([1.0, 0.0, 3.0, 2.0]), len(x), True),
    "multinomial_once": lambda x: torch.multinomial(x[:, None] * torch.tensor([1.0, 0.0, 3.0, 2.0]), 2)[:, 1],
    "randperm": lambda x: (torch.randperm(len(x)) - torch.arange(len(x))) / len(x),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_random_ops_have_pytorchs_distribution(name):
    torch.manual_seed(0)
    function, x = DISTRIBUTIONS[name], torch.ones(20_000)
    (ours,), theirs = graph_model(function, [x], ["n"])(x), function(x)
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    # The Kolmogorov-Smirnov distance, which for equal distributions exceeds 0.025 about once in 100,000 times.
    edges = theirs.double().unique() + 1e-5
    ranks = [torch.searchsorted(draws.double().sort()[0], edges) / len(x) for draws in (ours, theirs)]
    assert (ranks[0] - ranks[1]).abs().max() < 0.025


def gradient_cases():
    x, grad, weight = torch.randn(3, 4, 5), torch.randn(3, 4, 5), torch.randn(4)
    every, labels = [True] * 3, torch.tensor([[0, 3, -100, 1, 1]] * 3)

    def layer_norm(x, grad, weight):
        _, mean, rstd = aten.native_layer_norm(x, [5], weight, weight, 1e-5)
        return aten.native_layer_norm_backward(grad, x, [5], mean, rstd, weight, weight, every)

    def group_norm(x, grad, weight):
        _, mean, rstd = aten.native_group_norm(x, weight, weight, 3, 4, 5, 2, 1e-5)
        return aten.native_group_norm_backward(grad, x, mean, rstd, weight, 3, 4, 5, 2, every)

    def batch_norm(x, grad, weight):
        _, mean, rstd = aten.native_batch_norm(x, weight, weight, None, None, True, 0.1, 1e-5)
        statistics = (weight, weight.abs(), mean, rstd)
        return [aten.native_batch_norm_backward(grad, x, weight, *statistics, on, 1e-5, every) for on in (True, False)]

    def likelihood(x, labels, weight):
        loss, total = aten.nll_loss_forward(x, labels, weight, 1, -100)
        return aten.nll_loss_backward(loss, x, labels, weight, 1, -100, total)

    def log_softmax(x, grad):
        return aten._log_softmax_backward_data(grad, x.log_softmax(1), 1, torch.float32)

    def embedding(grad, ids):
        return aten.embedding_dense_backward(grad, ids, 6, 3, True)

    return [
        (layer_norm, x, grad, torch.randn(5)),
        (group_norm, x, grad, weight),
        (batch_norm, x, grad, weight),
        (likelihood, torch.randn(5, 4), labels[0], weight.abs()),
        (log_softmax, x, grad),
        (embedding, grad, labels[:, :4].clamp(min=0)),
    ]


@pytest.mark.parametrize("case", gradient_cases(), ids=lambda case: case[0].__name__)
def test_gradient_ops(case):
    assert_agrees(*case, rtol=1e-4, atol=1e-5)


def test_a_decomposition_is_recorded_once_for_all_sizes_and_layers():
    cx = Context(Builder())
    x = cx.tensor(cx.b.parameter(TensorType(DType.f32, tuple(size(Symbol(name, 1)) for name in "abcde"))))
    for _ in range(3):
        x = lower(cx, torch.ops.aten.hardswish_backward, (x, x), {}).result
    assert [len(cases) for cases in cx.decompositions.values()] == [1]


def test_a_decomposition_with_too_many_cases_is_refused(monkeypatch):
    monkeypatch.setattr("anyshape._compiler.frontends.torch.lowering.fallback._MOST_CASES", 3)
    example = torch.ones(2, 3), torch.ones(2, 3)
    with pytest.raises(Unsupported, match=r"(?s)threshold_backward, for sizes that vary.*lambda x, y"):
        graph_model(lambda x, y: torch.ops.aten.threshold_backward(x, y, 0.5), example, ["a b", "c d"])


def test_windows_that_are_put_together_again_keep_their_batch():
    b = Builder()
    n, h, w = (size(Symbol(name, 1)) for name in "nhw")
    for side in (h, w):
        b.require(eq(side % 2, 0), "odd")
    windows = b.parameter(TensorType(DType.f32, (n * (h // 2) * (w // 2), size(4), size(3))))
    assert b.reshape(windows, [-1, h, w, 3]).shape[0] == n
