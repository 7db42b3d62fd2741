"""Small models that the runtime's tests share. Each is compiled once for the whole run."""

import functools

import numpy as np
import torch
from torch import nn

import anyshape
from models.catalog import Case
from runtime.native import new_folder


def saved(model):
    path = new_folder() / "model.ash"
    model.save(path)
    return path


def file_of(make):
    """Turns a function that compiles a model into one that gives the path of its file."""
    return functools.cache(lambda *arguments, **options: saved(make(*arguments, **options)))


def seeded(kind):
    torch.manual_seed(0)
    return kind().eval().requires_grad_(False)


def rows(count, seed=0):
    return np.random.default_rng(seed).standard_normal((count, 16), np.float32)


def tokens(batch, length, seed=0):
    random = np.random.default_rng(seed)
    mask = np.arange(length) < random.integers(1, length + 1, (batch, 1))
    return random.integers(0, Encoder.WORDS, (batch, length)), mask.astype(np.int64)


def eager(module, *arrays):
    return module(*map(torch.from_numpy, arrays)).numpy()


def assert_close(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4, strict=True)


@file_of
def scale(factor=2.0, target=None):
    return anyshape.compile(
        lambda x: x * factor, (torch.zeros(3, 16),), shapes=["b 16"], bounds={"b": (0, 1 << 24)}, target=target
    )


class Encoder(nn.Module):
    WORDS = 100

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(self.WORDS, 32)
        self.qkv = nn.Linear(32, 96)
        self.mix = nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 72), nn.GELU(), nn.Linear(72, 24))

    def forward(self, ids, mask):
        x = self.embedding(ids)
        q, k, v = self.qkv(x).unflatten(-1, (3, 2, 16)).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(q, k, v, attn_mask=mask[:, None, None].bool())
        return self.mix(x + attended.transpose(1, 2).flatten(2))


def compile_encoder(bounds=None, **options):
    example = tuple(map(torch.from_numpy, tokens(2, 5)))
    bounds = bounds or {"b": (1, 64), "s": (1, 512)}
    return anyshape.compile(seeded(Encoder), example, shapes=["b s", "b s"], bounds=bounds, **options)


encoder = file_of(compile_encoder)


@file_of
def outer_softmax():
    """Takes working memory in the square of its input's length, for a result that stays small."""

    def model(x):
        return (x[:, None] * x).softmax(-1).sum(0)

    return anyshape.compile(model, (torch.zeros(5),), shapes=["n"])


@file_of
def expand(target=None):
    """Takes as much working memory, and gives as long a result, as its input's values say."""

    def model(counts):
        work, length = counts.tolist()
        return torch.arange(work).float().cumsum(0).sin().sum() + torch.zeros(length)

    return anyshape.compile(model, (torch.tensor([5, 7]),), shapes=["2"], target=target)


@file_of
def accumulate(target=None):
    def model(total, x):
        total += x
        return total.sum()

    return anyshape.compile(model, (torch.zeros(3), torch.zeros(3)), shapes=["n", "n"], target=target)


@file_of
def history(target=None):
    """Appends a token's embedding to a state that grows, and returns the sum of all so far."""
    table = torch.arange(20.0).reshape(10, 2)

    def model(ids, past):
        past = torch.cat([past, nn.functional.embedding(ids, table)])
        return past.sum(0), past

    example = (torch.tensor([1, 2]), torch.zeros(3, 2))
    described = {"shapes": ["s", "p 2"], "bounds": {"p": (0, 10_000)}, "state": {"past": 1}}
    return anyshape.compile(model, example, **described, target=target)


@file_of
def count_true():
    return anyshape.compile(lambda mask: mask.float().sum(), (torch.ones(3, dtype=torch.bool),), shapes=["n"])


@file_of
def noise(target=None):
    return anyshape.compile(lambda x: x + torch.rand_like(x), (torch.zeros(3),), shapes=["n"], target=target)


@file_of
def count_up(target=None):
    """Counts up to its input, or for ever if that is -1000."""

    def model(end):
        def goes_on(count):
            return (count < end) | (end == -1000)

        return torch.while_loop(goes_on, lambda count: (count + 1,), (torch.tensor(0),))[0]

    return anyshape.compile(model, (torch.tensor(3),), shapes=[""], target=target)


class EveryKernel(nn.Module):
    """Convolutions of each kind, pooling, attention, products, norms and scalar maths, at sizes that leave tails."""

    def __init__(self):
        super().__init__()
        self.text = Encoder()
        self.image = nn.Sequential(
            *(nn.Conv2d(3, 64, 5, 2, 2), nn.BatchNorm2d(64), nn.ReLU(), nn.Conv2d(64, 72, 3, padding=1), nn.SiLU()),
            *(nn.Conv2d(72, 72, 3, padding=1, groups=72), nn.Conv2d(72, 24, 1, groups=2), nn.MaxPool2d(2)),
        )

    def forward(self, image, ids, mask):
        patches, words = self.image(image).flatten(2), self.text(ids, mask)
        scores = (words @ patches).softmax(-1)
        return scores, scores.flatten(1).topk(1).values.double().atan(), (ids % 3 == 0).nonzero()


def every_kernel():
    model = seeded(EveryKernel)
    sizes = [(2, 9, 12, 5), (1, 4, 4, 1), (3, 37, 23, 70)]
    inputs = [(torch.randn(b, 3, h, w), *map(torch.from_numpy, tokens(b, s))) for b, h, w, s in sizes]
    return Case(model, inputs, ["b 3 h w", "b s", "b s"], {"b": (1, 8), "h": (4, 64), "w": (4, 64), "s": (1, 512)})
