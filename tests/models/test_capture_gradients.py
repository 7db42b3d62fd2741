"""Models that take gradients."""

import pytest
import torch
from torch import nn
from torch.autograd import grad

from anyshape import CompileError
from anyshape._compiler.ir.graph import For, If
from models.evaluated import check, count, rows, traced


def slope_of(energy, **options):
    def model(x):
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            return grad(energy(x).sum(), x, **options)

    return model


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor = factor
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -ctx.factor * gradient, None


class Rounded(torch.autograd.Function):
    @staticmethod
    def forward(x, shift, scale=2.0):
        return (x * scale).round() + shift, x.exp(), x > 0

    @staticmethod
    def setup_context(ctx, inputs, outputs):
        ctx.save_for_backward(inputs[0], outputs[1])

    @staticmethod
    def backward(ctx, first, second, third):
        x, power = ctx.saved_tensors
        return first * (x.abs() < 1) + second * power * 3, first, None


def partly_detached(x):
    with torch.no_grad():
        scale = x.exp()
    return x.sin() * x.sin().detach() + scale * x + x.data * x + torch.zeros_like(x)


def written_in_place(x):
    y, total = x.exp() * 2, torch.zeros(len(x), 2)
    y[:, 0] = x[:, 1] ** 2
    y[0].mul_(3).relu_()
    total[:, 1].add_(y.sum(1))
    with torch.no_grad():
        (z := x + 1).mul_(2)
    return total.square().sum() + z.sum()


def changed_unseen(x):
    y = x + 1
    with torch.no_grad():
        y[:, 1:] *= 4
    return y.square()


def with_branches(x):
    y = x.tanh()
    if len(x) > 3:
        y = y[y[:, 0] > 0] * x[0]
    if y.sum() > 0:
        y = y.square()
    return y


def with_a_loop(x):
    state, states = torch.ones(3), []
    for row in x:
        state = (state.relu() * row + x[0] + state.detach()).tanh()
        states.append(Reversed.apply(state, 0.5))
    return torch.stack(states).cumsum(0).square()


ENERGIES = [
    partly_detached,
    written_in_place,
    changed_unseen,
    with_branches,
    with_a_loop,
    lambda x: sum(Rounded.apply(x.sin(), x[0])[:2]) * x,
    lambda x: x[: min(len(x), 3)][-1:] * x * x.mean(0).norm(),
]


@pytest.mark.parametrize("energy", ENERGIES)
def test_gradient_follows_the_history(energy):
    compiled = check(slope_of(energy), rows(5, 1, 2, 9), ["n 3"])
    assert count(compiled, For) or energy is not with_a_loop
    assert count(compiled, If) or energy is not with_branches


def test_second_derivatives():
    net = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 1))

    @torch.enable_grad()
    def residual(x, t):
        x, t = x.clone().requires_grad_(), t.clone().requires_grad_()
        u = net(torch.cat([x, t], 1))
        u_x, u_t = grad(u, (x, t), torch.ones_like(u), create_graph=True)
        (u_xx,) = grad(u_x.sum(), x, create_graph=True)
        return (u_t + u * u_x - 0.1 * u_xx).detach()

    check(residual, list(zip(rows(4, 1, 11, width=1), rows(4, 1, 11, width=1))), ["n 1", "n 1"])


class Saliency(nn.Module):
    def __init__(self):
        super().__init__()
        layers = nn.Conv2d(2, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2, ceil_mode=True)
        self.features = nn.Sequential(*layers, nn.Conv2d(4, 4, 3, padding=1, groups=2), nn.GroupNorm(2, 4))
        self.mixer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)

    def forward(self, picture):
        with torch.enable_grad():
            picture = picture.clone().requires_grad_()
            features = self.features(picture)
            score = self.mixer(features.flatten(2).mT).square().amax(1)[:, 0].sum()
            return grad(score, [picture, features, self.features[0].weight])


@pytest.mark.slow
def test_saliency():
    check(
        Saliency().eval(),
        [torch.randn(2, 2, 9, 8), torch.randn(1, 2, 6, 13)],
        ["b 2 h w"],
        {"h": (5, 16), "w": (5, 16)},
    )


def descending(x):
    x = x.clone().requires_grad_()
    for _ in range(len(x)):
        with torch.enable_grad():
            (slope,) = grad((x.sin() * x).sum(), x)
        x -= 0.1 * slope
    return x.detach()


@torch.enable_grad()
def by_backward(x):
    x = x.clone().requires_grad_()
    x.square().sum().backward()
    x.exp().backward(torch.ones_like(x))
    return x.grad


@torch.enable_grad()
def through_earlier_iterations(x):
    x = y = x.clone().requires_grad_()
    total = torch.zeros_like(x)
    for _ in range(10):
        y = y.sin()
        total = total + grad(y.sum(), x, retain_graph=True)[0]
    return total


@torch.enable_grad()
def with_an_unused_tensor(x):
    x, y = x.clone().requires_grad_(), x.clone().requires_grad_()
    return grad((x * y.detach()).sum(), [x, y], allow_unused=True)


def bumpy(x, y=2.0):
    return (x.sin() * y).square().sum()


LAYER = nn.Linear(3, 2)


def by_weights_for_each_row(x):
    def loss(weights, row):
        return torch.func.functional_call(LAYER, weights, (row,)).tanh().sum()

    return torch.vmap(torch.func.grad(loss), (None, 0))(dict(LAYER.named_parameters()), x)


MADE_BEFORE = torch.vmap(torch.func.grad(bumpy))
MODELS = [
    descending,
    by_backward,
    through_earlier_iterations,
    with_an_unused_tensor,
    by_weights_for_each_row,
    lambda x: MADE_BEFORE(x),
    lambda x: torch.func.grad_and_value(lambda a, b: (bumpy(a, b["y"]), a + 1), (0, 1), has_aux=True)(x, {"y": x}),
    lambda x: torch.func.grad(lambda y: torch.func.grad(bumpy)(y).square().sum())(x),
    lambda x: torch.func.vjp(lambda y: y.softmax(0), x)[1](x),
    lambda x: torch.func.jvp(lambda y: y.cumsum(0).tanh(), (x,), (x.exp(),)),
    lambda x: torch.func.jacrev(lambda y: y.softmax(0)[:, :2])(x),
    lambda x: torch.vmap(torch.func.hessian(bumpy))(x),
    lambda x: torch.autograd.functional.hessian(bumpy, x[:, 0]),
]


@pytest.mark.parametrize("model", MODELS)
def test_ways_to_ask(model):
    check(model, rows(3, 1, 6), ["n 3"], {"n": (1, 70)})


def with_a_hook(x):
    y = x * 2
    y.register_hook(torch.neg)
    return y


def behind_its_back(x):
    y = x.exp()
    y.data.mul_(2)
    return y


def until_it_is_small(x):
    while x.abs().max() > 0.1:
        x = x * 0.5
    return x


@pytest.mark.parametrize(
    ("energy", "message"),
    [
        (torch.erfinv, "cannot be taken through erfinv:\n.*\n"),
        (until_it_is_small, "through a loop whose length"),
        (with_a_hook, "hooks"),
        (behind_its_back, "written to through `data`"),
        (torch.detach, "does not require grad"),
    ],
)
def test_what_cannot_be_followed_is_refused(energy, message):
    with pytest.raises(CompileError, match=message):
        traced(slope_of(energy), (torch.rand(4, 3),), ["n 3"])


def test_an_input_that_is_listed_twice_gets_its_gradient_once():
    @torch.enable_grad()
    def model(x):
        x = x.clone().requires_grad_()
        (x * x).sum().backward(inputs=[x, x])
        return x.grad

    check(model, [torch.randn(4, 3), torch.randn(1, 3)], ["n 3"], {"n": (1, 9)})
