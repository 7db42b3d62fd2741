"""Sets of sizes, and of numbers from data."""

import copy

import pytest
import torch

from anyshape import CompileError, InputError
from models.evaluated import check, traced

IDS = [torch.tensor(x) for x in ([3, 1, 3], [7], [2, 2, 2], [9, -1, 0, 9, 500], list(range(40)) * 2)]
PAIRS = [(torch.randn(n, 2), torch.randn(m, 2)) for n, m in [(3, 4), (5, 5), (300, 2), (2, 2)]]


def only_one(x):
    found = set(x.tolist())
    return x * found.pop() + len(found) if len(found) == 1 else x


@pytest.mark.parametrize(
    "model",
    [
        lambda x: x * len(set(x.tolist())),
        lambda x: x * 2 if len({n // 2 for n in x.tolist()}) > 1 else x,
        lambda x: x * len(set(zip(x.tolist(), x.flip(0).tolist()))),
        lambda x: x * len(set(map(abs, [1, *x.tolist()]))),
        lambda x: torch.tensor(sorted(set(x.tolist()), reverse=True)),
        lambda x: x + max(set(x.tolist())) * (3 in set(x.tolist())),
        lambda x: x * 2 if set(x[x > 5].tolist()) else x,
        only_one,
    ],
)
def test_a_list_of_any_length(model):
    check(model, IDS, ["n"], {"n": (1, 100)})


@pytest.mark.parametrize(
    "model",
    [
        lambda x, y: x * len({len(x), len(y), 2}),
        lambda x, y: x + y if len({t.shape for t in (x, y)}) == 1 else x,
        lambda x, y: x * (5 in {len(x), len(y)}) + min({len(x), len(y)}),
        lambda x, y: x * sorted({len(x), len(y)})[-1] * isinstance({len(x)}, set),
        lambda x, y: x * next(iter({len(x), x.shape[0]})),
    ],
)
def test_sizes(model):
    check(model, PAIRS, ["n 2", "m 2"])


def test_an_assertion_becomes_a_check():
    def model(x, y):
        lengths = {len(x), len(y)}
        assert len(lengths) == 1, f"got {lengths}"
        return x * lengths.pop()

    compiled = check(model, PAIRS[1::2], ["n 2", "m 2"])
    with pytest.raises(InputError):
        compiled(*PAIRS[0])


def grown(found):
    alias = found
    found.add(4)
    found |= {7}
    return len(alias)


def copied(found):
    other = copy.copy(found)
    found.pop()
    return len(other)


@pytest.mark.parametrize(
    "use",
    [
        grown,
        copied,
        lambda found: next(iter(found)),
        lambda found: len({2} | found),
        lambda found: len(set.union(found, {2})),
        lambda found: found == {2},
        lambda found: 2.0 in found,
        lambda found: len(str(found)),
    ],
)
def test_any_other_use_needs_a_real_set(use):
    def model(x):
        return x * use({len(x), 2})

    check(model, [torch.randn(n) for n in (3, 2, 4, 9)], ["n"], {"n": (1, 9)})
    with pytest.raises(CompileError, match="too many values"):
        traced(model, (torch.randn(3),), ["n"])


def test_a_set_that_is_kept_is_a_real_one():
    class Model(torch.nn.Module):
        first = None

        def forward(self, x):
            self.first = self.first or {len(x)}
            return x * (len(x) in self.first)

    check(Model(), [torch.randn(n) for n in (2, 3, 2)], ["n"], {"n": (1, 3)})


def test_a_real_set_from_a_loop_unrolls_that():
    def model(x):
        return x * sum(set(n % 3 for n in range(len(x))) | {n // 2 for n in range(len(x))})  # noqa: C401

    check(model, [torch.randn(n) for n in (2, 1, 5)], ["n"], {"n": (1, 5)})
