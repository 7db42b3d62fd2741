"""Python branches on sizes and on data."""

import functools
import math
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn

from anyshape import CompileError, InputError
from anyshape._compiler.ir.graph import If, ops
from models.evaluated import check, count, rows, traced


def none_or_tensor(x):
    bias = x.mean(0) if len(x) > 3 else None
    y = x.tanh()
    if bias is not None:
        y = y + bias
    return y


def bound_in_one_arm(x):
    is_odd = len(x) % 2
    if is_odd:
        last = x[-1]
        x = x[:-1]
    y = x.reshape(-1, 2, 3).sum(1)
    return y + last if is_odd else y


def appended_in_one_arm(x):
    parts = [x.sum(0)]
    if len(x) > 2:
        parts.append(x[2])
    if x.sum() > 0:
        parts.append(x[0] * 2)
    return torch.stack(parts)


def chain_of_returns(x):
    n = x.shape[0]
    if n == 1:
        return x * 2
    elif 2 <= n < 4 or n == 7:  # noqa: RET505
        return x.flip(0)
    elif not n % 2 and x[0, 0] > 0:
        return x[::2]
    return x[1:]


def results_of_different_structure(x):
    if len(x) > 4:
        return {"head": x[:4], "rest": x[4:], "n": len(x)}
    return (x, None) if x.sum() > 0 else x.sum()


def dtype_differs(x):
    y = x.long() if len(x) % 2 else x.double()
    return y * 2


def dim_chosen_by_size(x):
    return x.softmax(0 if len(x) > 3 else 1).sum(-1 if x[0, 0] > 0 else 0)


def number_from_data_in_one_arm(x):
    keep = int((x[:, 0] > 0).sum()) if len(x) > 2 else 1
    scale = x.max().item() if keep else 0.5
    return x[:keep] * scale, keep


def rows_chosen_by_data_in_one_arm(x):
    if x[0, 0] > 0:
        x = x[x[:, 1] > 0]
    return x * 2 if x.numel() else x.new_zeros(1, 3)


def truth_of_values(x):
    first = (len(x) - 2) or 5
    return x * first + (len(x) > 3 and 2) + bool(x[0, 0] > 0) + (1 < len(x) <= 4), len(x) > 2


def shapes_compared(x):
    y = x[:4]
    same = x.shape == y.shape
    return y * (2 if same else 3) + (x.shape[0] in (1, 5)) + (tuple(x.shape) != (2, 3)) + (len(x) in {3, 7})


def size_as_key(x):
    return x * {1: 0.5, 2: 0.25}.get(len(x), 2.0) + [1, 2, 3][len(x) % 3] + {"n1": 1, "n0": 7}[f"n{len(x) % 2}"]


def types_of_sizes(x):
    n = x.shape[0]
    assert isinstance(n, int) and type(n) is int and isinstance(n / 2, float) and not isinstance(n, torch.SymInt)
    assert type(x) is torch.Tensor and isinstance(x.shape, torch.Size)
    return x * x.shape.numel() + len(str(n))


def arithmetic_of_sizes(x):
    n = x.size(0)
    whole, rest = divmod(n, 3)
    numbers = [
        math.ceil(n / 3),
        round(n / 2),
        abs(4 - n),
        n**2,
        2**n,
        n << 1,
        n >> 1,
        -n // 2,
        whole,
        rest,
        max(n, 3, 4),
    ]
    numbers += [
        1 << (n - 1).bit_length(),
        int(math.log2(n)),
        math.isqrt(n),
        math.prod(x.shape),
        min(x.shape),
        sum(x.shape),
    ]
    floats = [math.sqrt(n), math.log(n + 1, 3), float(n), 1 / n, n**-0.5, float(np.sqrt(n)), math.pow(n, 1.5), n % 2.5]
    return x * sum(floats), numbers, floats, int(np.ceil(n / 4)), int(np.prod(x.shape)), math.gcd(n, 6)


def failure_is_caught(x):
    try:
        y = x.reshape(2, -1)
    except RuntimeError:
        y = x.reshape(1, -1)
    try:
        return y, x[4] * (6 // (len(x) - 5))
    except (IndexError, ZeroDivisionError):
        return y, x[0]


@functools.lru_cache
def table_for(length):
    return torch.arange(length).float()[:, None]


def cached_by_size(x):
    seen = {}
    for key in (len(x), 3, len(x)):
        if key not in seen:
            seen[key] = torch.ones(key).sum() * len(seen)
    return x + table_for(len(x)) + seen[len(x)] + seen[3]


@dataclass
class Box:
    value: torch.Tensor
    count: int = 0

    @property
    def mean(self):
        return self.value / self.count if self.count else self.value


def objects_made_in_arms(x):
    box = Box(x * 2, len(x)) if x.sum() > 0 else Box(x[:1])
    if len(x) > 4:
        box.count += 1
    return box.mean


def closures_made_in_arms(x):
    total = 0
    if len(x) > 3:
        shift = x.mean()

        def act(y):
            nonlocal total
            total += 1
            return y + shift
    else:
        act = torch.relu
    return act(act(x)), total


def iterator_shared_by_arms(x):
    factors = iter([2.0, 3.0, 5.0])
    if len(x) > 3:
        x = x * next(factors)
    return x + next(factors)


def generator_with_branch(x):
    def halves():
        yield x[:1]
        if len(x) > 2:
            yield x[2:]

    return torch.cat(list(halves()))


def sizes_go_to_numpy(x):
    return x * torch.from_numpy(np.hanning(len(x))).float()[:, None] + torch.tensor(np.arange(len(x)))[:, None]


def identity_after_a_join(x):
    y = x if len(x) > 3 else x * 2
    return y + (1 if y is x else 5)


def matched(x):
    match len(x) % 3:
        case 0:
            return x + 1
        case 1 | 2 if x.sum() > 0:
            return x * 2
        case _:
            return -x


def squeezed_twice(x):
    y = x[:, :1].squeeze()
    z = y.unsqueeze(0) if y.dim() == 0 else y
    return z.cumsum(0), x.squeeze(0).shape[0]


def nested_cond(x):
    def inner(y):
        return torch.cond(y.sum() > 0, lambda z: z.sin(), lambda z: z.cos(), (y,))

    return torch.cond(x[0, 0] > 0, inner, lambda y: y * 2, (x,))


def recursive(x):
    if len(x) == 1:
        return x[0]
    return recursive(x[: len(x) // 2]) * 0.5 + recursive(x[len(x) // 2 :])


def any_and_all(x):
    flags = [x[0, 0] > 0, len(x) > 3]
    return x * (1 if any(flags) else 2) + (3 if all(d > 2 for d in x.shape) else 4) + int(any(x[:, 0] > 1))


@pytest.mark.parametrize(
    "function",
    [
        none_or_tensor,
        bound_in_one_arm,
        appended_in_one_arm,
        chain_of_returns,
        results_of_different_structure,
        dtype_differs,
        dim_chosen_by_size,
        number_from_data_in_one_arm,
        rows_chosen_by_data_in_one_arm,
        truth_of_values,
        shapes_compared,
        size_as_key,
        types_of_sizes,
        arithmetic_of_sizes,
        failure_is_caught,
        cached_by_size,
        objects_made_in_arms,
        closures_made_in_arms,
        iterator_shared_by_arms,
        generator_with_branch,
        sizes_go_to_numpy,
        identity_after_a_join,
        matched,
        squeezed_twice,
        recursive,
        any_and_all,
        pytest.param(nested_cond, marks=pytest.mark.slow),
    ],
)
def test_every_path_matches_eager(function):
    calls = rows(5, *range(1, 13))
    check(function, calls + [-x for x in calls], ["n 3"], {"n": (1, 12)})


class Chain(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.layers, self.step = nn.ModuleList(nn.Linear(3, 3) for _ in range(12)), step

    def forward(self, x):
        for place, layer in enumerate(self.layers):
            x = self.step(layer(x), place)
        return x


def by_data(x, place):
    if x.sum() > 0:
        x = x.tanh()
    return x


def by_bits(x, place):
    return x + 1 if len(x) >> place & 1 else x


def by_optional(x, place):
    mask = None
    if x.mean() > 0:
        mask = x > 0
    x = x * 2
    if mask is not None:
        x = x * mask
    return x


def then_in_place(x, place):
    if x.sum() > 0:
        x = x * 2
    x += 1
    return x.relu_()


@pytest.mark.parametrize("step", [by_data, by_bits, by_optional, then_in_place])
def test_branches_that_rejoin_compile_shared_work_once(step):
    compiled = check(Chain(step), rows(5, 1, 1000, 4095), ["n 3"], {"n": (1, 4095)})
    assert count(compiled, ops.MatMul) == 12
    assert count(compiled, If) <= 24


def test_early_exits_cost_their_sum():
    class Exits(Chain):
        def forward(self, x):
            for place, layer in enumerate(self.layers):
                x = layer(x)
                if x.mean() > 0.1:
                    break
                if x.mean() < -0.4:
                    return x, -place
            return x * 2, place

    compiled = check(Exits(None), [x * 5 for x in rows(2, 1, 1, 1, 1, 3, 9)], ["n 3"])
    assert count(compiled, ops.MatMul) == 12


def test_layer_chosen_by_data():
    class Router(Chain):
        def forward(self, x):
            return self.layers[x.sum(0).argmax().item() * 4](x) + self.layers[-x[0].argmin()](x)

    check(Router(None), rows(2, 1, 3, 4, 5, 6, 7), ["n 3"])


def test_a_path_that_raises_becomes_a_check():
    def model(x):
        if len(x) % 4:
            raise ValueError(f"{len(x)} rows do not make whole groups")
        assert x.max() < 100, "too large"
        return x.reshape(-1, 4, 3)

    compiled = check(model, rows(8, 4, 12), ["n 3"])
    with pytest.raises(InputError, match="6 rows do not make whole groups"):
        compiled(torch.ones(6, 3))
    with pytest.raises(InputError, match="too large"):
        compiled(torch.full((4, 3), 200.0))


def test_a_large_table_by_size_is_refused_with_its_line():
    gains = {n: 1 / n for n in range(1, 1000)}
    with pytest.raises(CompileError, match=r"(?s)too many values.*gains\[len\(x\)\]"):
        traced(lambda x: x * gains[len(x)], (torch.ones(2),), ["n"])


WITHOUT_SOURCE = """
def positives(x):
    return int((x[:, 0] > 0).sum())

class Model(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        if x.shape[0] > 3 and x.sum() > 0:
            x = x[: max(positives(x), 1)] / math.sqrt(len(x))
        return self.inner(x) * float(x.max())
"""


def test_code_without_source_stays_symbolic():
    names = {"nn": nn, "math": math}
    exec(WITHOUT_SOURCE, names)
    model = names["Model"](Chain(by_data))
    compiled = check(model, rows(5, 1, 4, 6, 7, 8, 500), ["n 3"])
    assert count(compiled, ops.MatMul) <= 36
    assert "_compiled_call_impl" not in vars(model.inner) and "len" not in names


def test_paths_that_no_sample_reaches_are_reported():
    def model(x):
        return x * 2 if x.sum() == 12345 else x

    assert "was not reached" in traced(model, (torch.randn(2, 3),), ["n 3"]).report["unverified"][0]


def test_branch_on_a_size_that_went_through_float32_tensors():
    def model(x):
        extra = ((len(x) - torch.tensor(3)) / torch.tensor(4) + 1).ceil().long() * 4 - len(x)
        return nn.functional.pad(x, (0, 0, 0, max(torch.tensor(2), extra)))

    check(model, rows(5, 1, 2, 3, 4, 9, 70), ["n 3"])


def test_slice_bounds_that_may_be_tensors_or_ints_are_traced_once():
    def paste(x, box):
        top, bottom = max(box[0], 0), min(box[1], len(x))
        left, right = max(box[2], 0), min(box[3], 3)
        y = torch.zeros_like(x)
        y[top:bottom, left:right] = x[top:bottom, left:right].exp()
        return y

    boxes = [[1, 3, 0, 2], [-2, 9, -1, 7], [0, 2, 1, 5], [3, 1, -4, 1]]
    compiled = check(paste, list(zip(rows(4, 5, 2, 6), map(torch.tensor, boxes))), ["n 3", "4"])
    assert sum(node.op == ops.Map("exp") for node in compiled.program.graph.walk()) == 1


def test_a_none_that_is_returned_through_many_calls():
    """Each level joins the same branch again, which must not multiply the work."""

    def passed_up(x, depth):
        if depth == 0:
            extra = x[4:] if len(x) > 4 else None
            return x * 2, extra
        y, extra = passed_up(x + 1, depth - 1)
        return y.sin(), extra

    def model(x):
        y, extra = passed_up(x, 14)
        return y if extra is None else y + extra.sum()

    check(model, rows(3, 4, 5, 300), ["n 3"], {"n": (1, 300)})


def test_a_branch_whose_test_walks_a_modules_children_joins_at_once():
    layers = nn.Sequential(nn.Linear(3, 3), nn.ReLU(), nn.Linear(3, 3)).eval()

    def depth():
        total = 0
        for _ in layers.children():
            total += 1
        return total

    def model(x):
        if len(x) > depth():
            x = x[1:]
        return x.exp()

    compiled = check(model, rows(3, 4, 1, 300), ["n 3"])
    assert sum(node.op == ops.Map("exp") for node in compiled.program.graph.walk()) == 1
