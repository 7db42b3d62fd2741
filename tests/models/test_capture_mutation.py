"""Writes to tensors, and what a model keeps between calls."""

import copy

import pytest
import torch
from torch import nn

from anyshape import CompileError
from models.evaluated import check, rows, traced


def through_views(x):
    x.t()[1].mul_(2)
    x[::2, 0] += 1
    x.view(-1)[-1] = 7
    first, *_ = x.unbind(1)
    first.clamp_(min=0)
    return x.sum()


def view_sees_later_writes(x):
    y = x.clone()
    column, flat = y[:, 1], y.flatten()
    y.add_(1)
    column.neg_()
    return column, flat


def copies_do_not(x):
    y = x[:, None].repeat(1, 2, 1)
    a, b, c = y.transpose(1, 2).contiguous(), y.transpose(1, 2).reshape(-1), y[[0]]
    for made in (a, b, c, y.to(torch.float64), y[y > 0]):
        made.zero_()
    y.contiguous().add_(1)
    y.float().mul_(3)
    y.transpose(1, 2).reshape(len(y), 3, 1, 2).sub_(2)
    return y, a, b


def layout_of_a_result(x):
    y = x[:, None].repeat(1, 2, 1).transpose(1, 2) * 2
    y.reshape(-1).zero_()
    return y


def overlapping(x):
    x[1:] = x[:-1].clone()
    x[0], x[-1] = x[-1].clone(), x[0].clone()
    x.diagonal().fill_(3)
    torch.add(x[0], 1, out=x[-1])
    return x


def written_in_one_arm(x):
    view = x[:, :2]
    if x.sum() > 0:
        x[0] = 0
    return view * 2


def may_be_the_input(x):
    y = x if len(x) > 3 else x * 2
    y += 1
    return y, x * 1


def input_written_after_join(x):
    y = x[1:] if x[0, 0] > 0 else x.clone()
    x.mul_(3)
    return y


def shape_changed_in_place(x):
    y = x * 1
    z = y
    y.unsqueeze_(0).transpose_(1, 2)
    y.data[0, 0] = 5
    return z


def masks_and_indices(x):
    x[x < 0] = 0
    x[torch.tensor([0, -1]), 1] = torch.tensor(2.0)
    x[:, 0][x[:, 1] > 0.5] *= 2
    x.index_put_((torch.zeros(3).long(),), x[-1].clone(), accumulate=True)
    return x.masked_fill_(x > 3, 3)


@pytest.mark.parametrize(
    "function",
    [
        through_views,
        view_sees_later_writes,
        copies_do_not,
        layout_of_a_result,
        overlapping,
        written_in_one_arm,
        may_be_the_input,
        input_written_after_join,
        shape_changed_in_place,
        masks_and_indices,
    ],
)
def test_writes_match_eager(function):
    calls = rows(5, 2, 3, 4, 9)
    check(function, calls + [-x for x in calls], ["n 3"], {"n": (2, 9)})


class Stateful(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.register_buffer("ring", torch.zeros(8, 3))
        self.register_buffer("mean", torch.zeros(3))
        self.register_buffer("cursor", torch.tensor(0))
        self.weight = nn.Parameter(torch.ones(3), requires_grad=False)
        self.history, self.table, self.length = torch.zeros(0, 3), None, 0
        self.calls, self.is_first, self.step = 0, True, step

    def forward(self, x):
        return self.step(self, x)


def ring_buffer(self, x):
    self.ring[(self.cursor + torch.arange(len(x))) % 8] = x
    self.cursor += len(x)
    return self.ring.sum(0)


def cursor_as_int(self, x):
    start = int(self.cursor)
    if start + len(x) > 8:
        start = 0
        self.ring.zero_()
    self.ring[start : start + len(x)].copy_(x)
    self.cursor.fill_(start + len(x))
    return self.ring[: start + len(x)]


def rebound_buffer(self, x):
    self.mean = 0.9 * self.mean + 0.1 * x.mean(0)
    self.ring = torch.cat([self.ring, x])[-8:]
    return x - self.mean, self.ring


def through_data(self, x):
    self.weight.data.mul_(0.5)
    self.mean.data = self.mean + x[0]
    return x * self.weight + self.mean


def python_counter(self, x):
    self.calls += 1
    if self.is_first:
        self.mean.copy_(x[0])
        self.is_first = False
    return x / self.calls + self.mean


def growing_history(self, x):
    self.history = torch.cat([self.history, x])
    return self.history.mean(0), len(self.history)


def cached_table(self, x):
    if self.table is None or len(x) > self.length:
        self.table, self.length = torch.arange(len(x))[:, None].sin(), len(x)
    return x + self.table[: len(x)]


def kept_but_never_read(self, x):
    self.last = x * 2
    return self.last + 1


def temporary_from_numpy(self, x):
    scratch = torch.from_numpy(torch.zeros(3).numpy())
    scratch += x[0]
    return scratch


@pytest.mark.parametrize(
    ("step", "states"),
    [
        (ring_buffer, {"ring", "cursor"}),
        (cursor_as_int, {"ring", "cursor"}),
        (rebound_buffer, {"mean", "ring"}),
        (through_data, {"weight", "mean"}),
        (python_counter, {"calls", "is_first", "mean"}),
        (growing_history, {"history"}),
        (cached_table, set()),
        (kept_but_never_read, set()),
        (temporary_from_numpy, set()),
    ],
)
def test_state_carries_from_call_to_call(step, states):
    model, calls = Stateful(step), rows(3, 1, 5, 2, 4, 4)
    before = copy.deepcopy(model)
    compiled = check(model, calls, ["n 3"], {"n": (1, 5)})
    assert {state.name for state in compiled.program.states} == states
    compiled.reset()
    torch.testing.assert_close(compiled(calls[2]), before(calls[2]))


@pytest.mark.parametrize("step", [ring_buffer, rebound_buffer, through_data, python_counter, cached_table])
def test_the_model_is_left_as_it_was(step):
    model = Stateful(step)
    attributes, tensors, random = dict(vars(model)), copy.deepcopy(model.state_dict()), torch.get_rng_state()
    cond = torch.cond
    traced(model, (torch.ones(2, 3),), ["n 3"], {"n": (1, 5)})
    assert vars(model).keys() == attributes.keys()
    assert all(vars(model)[name] is value for name, value in attributes.items())
    torch.testing.assert_close(model.state_dict(), tensors)
    assert torch.equal(random, torch.get_rng_state())
    assert torch.is_grad_enabled() and not torch.compiler.is_compiling() and torch.cond is cond


def test_the_model_is_left_as_it_was_after_a_failure():
    def step(self, x):
        self.mean, self.extra = x[0], x
        self.ring += 1
        return torch.linalg.eig(x @ x.T)

    model = Stateful(step)
    with pytest.raises(CompileError):
        traced(model, (torch.ones(2, 3),), ["n 3"])
    assert not model.mean.any() and not model.ring.any() and not hasattr(model, "extra")
