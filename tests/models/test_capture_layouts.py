"""Whether `contiguous`, `reshape` and `to` copy decides what a later write changes."""

import itertools

import pytest
import torch
import torch.nn.functional as F

from anyshape import CompileError, InputError
from anyshape._compiler.frontends.torch.capture import capture
from models.calling import assert_follows_eager, compiled_for
from models.evaluated import Evaluated, check


def written(make, copy):
    """A model that writes to a copy, or a view, of some tensor, and returns that tensor."""

    def model(x):
        y = make(x)
        copy(y).add_(1)
        return y * 1

    return model


def images(*shape):
    return torch.randn(*shape).contiguous(memory_format=torch.channels_last)


def read_after_a_write_to_the_input(x):
    y = x.contiguous()
    x.mul_(2)
    return y * 1


@pytest.mark.parametrize(
    "model",
    [
        written(lambda x: x, torch.Tensor.contiguous),
        written(lambda x: x, torch.flatten),
        written(lambda x: x * 2, lambda y: y.reshape(-1)),
        written(lambda x: x.t(), torch.Tensor.contiguous),
        written(lambda x: x.clone() if len(x) > 2 else x.sin(), torch.Tensor.contiguous),
        read_after_a_write_to_the_input,
        lambda x: x * 2 if x.is_contiguous() else x,
        lambda x: x * 2 if x.contiguous() is x else x,
        lambda x: x * x.stride(0),
        lambda x: x.as_strided((2,), (1,)) * 1,
    ],
)
def test_an_input_whose_layout_counts_must_be_contiguous(model):
    compiled = compiled_for(model, torch.randn(4, 3), shapes=["n 3"])
    for rows in (1, 2, 5):
        assert_follows_eager(compiled, model, torch.randn(rows, 3))
    with pytest.raises(InputError, match="input 'x': it is not contiguous"):
        compiled(torch.randn(3, 5).t())


@pytest.mark.parametrize(
    "model",
    [
        lambda x: x.contiguous().view(-1) * 2,
        lambda x: (x * 2).contiguous().add_(1),
        lambda x: x.add_(1).contiguous() * 2,
        lambda x: (x if x.is_contiguous() else x.contiguous()) * 2,
        written(lambda x: x, lambda y: y.reshape(len(y), 1, 3)),
        written(lambda x: x @ torch.eye(3), torch.flatten),
    ],
)
def test_any_other_input_may_have_any_layout(model):
    assert_follows_eager(compiled_for(model, torch.randn(4, 3), shapes=["n 3"]), model, torch.randn(3, 5).t())


def transposed_by_a_loop(x):
    y = x[:2, :2].clone()
    for row in x:
        y = y.t() + row[0]
    return y


def written_in_a_loop(x):
    y = x[:2, :2].clone()
    for row in x:
        y.contiguous().add_(row[0])
        y = y.t() * 1
    return y


@pytest.mark.parametrize("copy", [torch.Tensor.contiguous, torch.flatten])
@pytest.mark.parametrize(
    "make",
    [
        lambda x: x.t() * 1 if len(x) > 3 else x.t().contiguous(),
        lambda x: x.t() * 1 if x[0, 0] > 0 else x.t() * 2,
        lambda x: (x * 1)[:, :2] if x[0, 0] > 0 else x[:, :2] * 1,
        lambda x: (x.t() * 1 if x[0, 0] > 0 else x.t().contiguous() * 1) * 2 if len(x) > 3 else x * 1,
        lambda x: (x * 1).t(),
        lambda x: (x * 1)[:2, : len(x)],
        lambda x: x.t()[:2].sin(),
        lambda x: x.t().double(),
        lambda x: 2 - x.t(),
        lambda x: x.t().clone(memory_format=torch.contiguous_format),
        transposed_by_a_loop,
        written_in_a_loop,
    ],
)
def test_a_copy_is_made_where_eager_makes_one(make, copy):
    model = written(make, copy)
    compiled = compiled_for(model, torch.randn(4, 3), shapes=["n 3"], bounds={"n": (2, 5)})
    for rows in (2, 3, 4, 5):
        x = torch.randn(rows, 3)
        assert_follows_eager(compiled, model, x)
        assert_follows_eager(compiled, model, -x)


FORMATS = [torch.contiguous_format, torch.channels_last, torch.preserve_format]


@pytest.mark.parametrize("first", FORMATS[:2], ids=str)
@pytest.mark.parametrize(
    "copy",
    [
        *(lambda y, form=form: y.to(memory_format=form) for form in FORMATS),
        *(lambda y, form=form: y.contiguous(memory_format=form) for form in FORMATS[:2]),
        lambda y: y.transpose(2, 3).float(memory_format=torch.contiguous_format),
        lambda y: y.to(memory_format=torch.channels_last).permute(0, 2, 3, 1).reshape(-1),
        lambda y: y[:, y.is_contiguous(memory_format=torch.channels_last) - 1],
    ],
)
def test_memory_formats_follow_eager(first, copy):
    model = written(lambda x: x.clone(memory_format=first), copy)
    compiled = compiled_for(model, torch.randn(2, 3, 4, 2), shapes=["n c 4 2"])
    for shape in ((2, 3, 4, 2), (1, 2, 4, 2), (2, 1, 4, 2)):
        assert_follows_eager(compiled, model, images(*shape))


def test_a_layout_that_is_not_known_is_refused_where_it_counts():
    def make(x):
        return torch.einsum("ij->ji", x * 1)

    with pytest.raises(CompileError, match=r"(?s)lays out the result of einsum.*ij->ji"):
        compiled_for(written(make, torch.flatten), torch.randn(4, 3))
    with pytest.raises(CompileError, match="lays out the result of einsum"):
        compiled_for(written(torch.clone, lambda y: torch.einsum("ij->ji", y)), torch.randn(4, 3))
    compiled_for(lambda x: make(x).flatten().add_(1), torch.randn(4, 3))


JOINS = {
    "pad": lambda y: F.pad(y, (1, 2)),
    "pad and cut": lambda y: F.pad(y, (-1, 0, 1, 0)),
    "cut": lambda y: F.pad(y, (-1, 0)),
    "reflect": lambda y: F.pad(y, (1, 1) * (y.ndim - 2), "reflect"),
    "replicate": lambda y: F.pad(y, (1, 1) * min(y.ndim - 1, 3), "replicate"),
    "circular": lambda y: F.pad(y, (1, 1) * (y.ndim - 2), "circular"),
    "cat": lambda y: torch.cat([y, y], 1),
    "cat of one": lambda y: torch.cat([y]),
    "stack": lambda y: torch.stack([y, y], 1),
    "hstack": lambda y: torch.hstack([y, y]),
    "vstack": lambda y: torch.vstack([y, y]),
}


@pytest.mark.parametrize("rank", [3, 4])
@pytest.mark.parametrize("name", JOINS)
def test_the_strides_of_padded_and_joined_tensors_are_eagers_or_unknown(name, rank):
    orders, known = list(itertools.permutations(range(rank))), 0
    for order in orders:
        x = torch.randn(2, 3, 4, 5)[(0,) * (4 - rank)]

        def model(x, order=order):
            return torch.tensor(JOINS[name]((x * 2).permute(order)).stride())

        try:
            got = Evaluated(capture(model, (x,), shapes=[" ".join(map(str, x.shape))]).program)(x)
        except CompileError as error:
            assert "lays out the result" in str(error)
        else:
            assert got.tolist() == model(x).tolist()
            known += 1
    if name != "cut" and name != "stack":
        assert known >= len(orders) - 1  # all but channels-last


def test_overlapping_windows_of_a_padded_transpose():
    def model(x):
        padded = F.pad((x * 2).transpose(0, 1), (0, 0, 1, 1))
        return padded.as_strided((len(padded), len(x), 6), (padded.stride(0), 2, 1)) * 1

    check(model, [torch.randn(4, 3, 2), torch.randn(1, 1, 2), torch.randn(70, 2, 2)], ["n b 2"])
