"""Python loops whose number of iterations depends on a size or on data."""

import itertools
import math

import pytest
import torch
from torch import nn
from torch._higher_order_ops.scan import scan

from anyshape import CompileError
from anyshape._compiler.ir.graph import For, While
from models.evaluated import check, count, rows, traced

CELL = nn.LSTMCell(3, 4)


def recurrence(x):
    state, outputs = x.new_zeros(3), []
    for t in range(x.size(0)):
        state = (state * 0.5 + x[t]).tanh()
        outputs.append(state)
    return torch.stack(outputs, dim=1), state, outputs[-1], len(outputs)


def state_starts_as_none(x):
    state, outputs = None, []
    for row in x:
        state = CELL(row[None], state)
        outputs += [state[0]]
    return torch.cat(outputs), state[1]


def total_starts_as_number(x):
    total = 0
    for place, row in enumerate(x.unbind(0)):
        total = total + row * place
    return total / len(x)


def writes_rows(x):
    out = torch.zeros_like(x)
    out[0] = x[0]
    for t in range(1, len(x)):
        out[t] = out[t - 1] * 0.9 + x[t]
    return out


def accumulates_in_place(x):
    total = torch.zeros(3)
    for row in x:
        total += row
        total.mul_(0.5)
    return total


def grows_by_concatenation(x):
    out = x[:0]
    for t in reversed(range(len(x))):
        out = torch.cat([out, x[t : t + 1] * t])
    return out


def comprehension(x):
    return torch.stack([x[: t + 1].mean(0) for t in range(len(x))]), sum(a * b for a, b in zip(x, x.flip(0)))


def chunks(x):
    by_slice = [x[start : start + 4].softmax(0) for start in range(0, len(x), 4)]
    return torch.cat(by_slice), torch.cat([piece - piece.mean() for piece in x.split(3)], dim=0)


def nested(x):
    out = x.new_zeros(len(x), len(x))
    for i in range(min(len(x), 6)):
        for j in range(i):
            out[i, j] = x[i] @ x[j]
    return out


def branch_inside(x):
    total, positives = x[0] * 0, 0
    for t in range(len(x)):
        if t == 0:
            continue
        if x[t, 0] > 0:
            total, positives = total + x[t], positives + 1
    return total, positives


def breaks_on_data(x):
    found = -1
    for t in range(len(x)):
        if x[t, 0] > 0.5:
            found = t
            break
    else:
        x = -x
    return x, found


def variable_used_after(x):
    for t in range(len(x)):
        y = x[t] * 2
    return y + t


def halves_until_small(x):
    steps = 0
    while x.abs().max() > 0.1:
        x, steps = x / 2, steps + 1
    return x, steps


def pools_until_short(x):
    while x.shape[0] > 2:
        x = x[: len(x) // 2 * 2].reshape(-1, 2, 3).mean(1)
    return x


def forever_with_break(x):
    guess = x.abs() + 1
    while True:
        guess = (guess + x.abs() / guess) / 2
        if (guess * guess - x.abs()).abs().max() < 1e-2:
            break
    return guess


def long_range_with_break(x):
    for _ in range(1000):
        x = x * 0.7
        if x.norm() < 0.5:
            break
    return x


def counts_without_end(x):
    for step in itertools.count(1):  # noqa: B007
        x = x * 0.7
        if x.norm() < 0.5:
            break
    return x, step


def greedy_suppression(x):
    order, kept = x[:, 0].argsort(descending=True), []
    while order.numel() > 0:
        best = order[0]
        kept.append(best.item())
        order = order[1:][(x[order[1:], 1] - x[best, 1]).abs() > 0.5]
    return torch.tensor(kept)


def count_from_data(x):
    for _ in range(int((x > 0).sum()) % 5):
        x = x.roll(1, 0) + 1
    return x


def list_from_data(x):
    lengths = ((x[:, 0] > 0) + 1).tolist()
    return torch.stack([x[t, :length].sum() for t, length in enumerate(lengths)]), max(lengths), sum(lengths)


def split_by_data(x):
    lengths = torch.unique_consecutive(x[:, 0] > 0, return_counts=True)[1]
    return torch.stack([part.mean(0) for part in x.split(lengths.tolist())])


def appends_pairs(x):
    pairs = [(row.sum(), row * 2) for row in x]
    return torch.stack([second * first for first, second in pairs])


def appends_some(x):
    kept = [x[0]]
    for row in x:
        if row[0] > 0:
            kept.append(row)
    return torch.stack(kept)


def reads_its_list(x):
    outputs = [x[0]]
    for t in range(1, len(x)):
        outputs.append(outputs[-1] * 0.5 + x[t])
    return torch.stack(outputs)


def backwards(x):
    state, outputs = x[0] * 0, []
    for t in range(len(x) - 1, -1, -1):
        state = state * 0.5 + x[t]
        outputs.append(state)
    return torch.stack(outputs[::-1])


def returns_from_inside(x):
    for t in range(len(x)):
        if x[t, 0] > 1:
            return x[t]
    return x.sum(0)


def returns_when_settled(x):
    while True:
        smaller = x * 0.5
        if smaller.abs().max() < 0.1:
            return smaller + x
        x = smaller


def nested_loops_fill_one_list(x):
    sums = []
    for i in range(min(len(x), 5)):
        sums.append(x[i])
        for j in range(i):
            if x[j, 0] > 0:
                sums.append(x[i] + x[j])
    return torch.stack(sums), len(sums)


def mapped(x):
    return torch.vmap(lambda row, other: row.outer(other), in_dims=(0, None))(x, x[0])


def scanned(x):
    return scan(lambda carry, row: (carry * 0.5 + row, carry.sum()), torch.zeros(3), x)


@pytest.mark.parametrize(
    "function",
    [
        recurrence,
        state_starts_as_none,
        total_starts_as_number,
        writes_rows,
        accumulates_in_place,
        grows_by_concatenation,
        comprehension,
        chunks,
        nested,
        branch_inside,
        breaks_on_data,
        variable_used_after,
        halves_until_small,
        pools_until_short,
        forever_with_break,
        long_range_with_break,
        counts_without_end,
        greedy_suppression,
        count_from_data,
        list_from_data,
        split_by_data,
        appends_pairs,
        appends_some,
        reads_its_list,
        backwards,
        returns_from_inside,
        returns_when_settled,
        nested_loops_fill_one_list,
        mapped,
        pytest.param(scanned, marks=pytest.mark.slow),
    ],
)
def test_loop_becomes_a_region(function):
    compiled = check(function, rows(5, 1, 2, 3, 4, 9, 70), ["n 3"])
    assert count(compiled, For | While)


def repeats_tensors(x):
    return torch.cat([x[:2], x[-1:]] * len(x)), torch.stack((x[0],) * (len(x) + 1))


def repeats_numbers(x):
    return torch.tensor(len(x) * [0.5] + [2.0] * (len(x) - 3)), x[:, 0] + torch.tensor(list(range(len(x))))


def searches_rows(x):
    return any(row.sum() > 2 for row in x), all(v > -1.5 for v in x[:, 0].tolist() if v < 0)


def search_ends_before_an_error(x):
    return all(x[place + 1].sum() < 99 and place < len(x) - 2 for place in range(len(x))) if len(x) > 1 else False


@pytest.mark.parametrize("function", [repeats_tensors, repeats_numbers, searches_rows, search_ends_before_an_error])
def test_lists_and_searches_of_any_length(function):
    check(function, rows(5, 1, 2, 3, 4, 9, 70, 200), ["n 3"])


def test_a_repeated_tensor_is_still_one_tensor():
    def model(x):
        copies = [x[0] * 2] * len(x)
        copies[0].add_(1)
        return torch.stack(copies)

    check(model, rows(5, 1, 2, 9), ["n 3"], {"n": (1, 9)})


def test_greatest_common_divisor_of_a_size():
    check(lambda x: x.reshape(math.gcd(len(x), 12), -1).sum(1), rows(5, 1, 8, 9, 18, 72, 500), ["n 3"])


def rank_grows(x):
    for _ in range(len(x) % 3):
        x = x[None]
    return x


def keeps_a_view_of_what_it_writes(x):
    state, outputs = torch.zeros(3), []
    for row in x:
        state += row
        outputs.append(state)
    return torch.stack(outputs)


def sorts_numbers(x):
    return x * sorted(x[:3, 0].tolist())[0]


@pytest.mark.parametrize("function", [rank_grows, keeps_a_view_of_what_it_writes, sorts_numbers])
def test_other_loops_cover_a_short_range(function):
    check(function, rows(5, 1, 2, 3, 4, 9), ["n 3"], {"n": (1, 9)})


def test_loop_may_have_no_iterations():
    check(accumulates_in_place, rows(2, 0, 1), ["n 3"], {"n": (0, None)})
    check(grows_by_concatenation, rows(2, 0, 1), ["n 3"], {"n": (0, None)})
    check(total_starts_as_number, rows(2, 1), ["n 3"], {"n": (0, None)})


def test_other_loops_over_a_long_range_are_refused():
    with pytest.raises(CompileError, match=r"(?s)test_capture_loops.py:\d+: for row in x:.*give bounds"):
        traced(keeps_a_view_of_what_it_writes, (torch.randn(4, 3),), ["n 3"], {"n": (1, 1000)})


def test_endless_change_of_rank_is_refused():
    def model(x):
        while x.sum() < 100:
            x = x[None].abs() * 2
        return x

    with pytest.raises(CompileError, match=r"while x.sum\(\) < 100"):
        traced(model, (torch.ones(4, 3),), ["n 3"])


def cut_at_rises(x):
    """Each arm leaves a list of another length, and the pieces in it differ in length too."""
    ends = [place for place in range(1, len(x)) if x[place, 0] > x[place - 1, 0]]
    if not ends:
        return [{"rows": x, "span": (0, len(x)), "whole": x}]
    if x[0, 1] > 0:
        ends.append(len(x))
    else:
        ends[-1] += 1
    pieces, start = [], 0
    for end in ends:
        pieces.append({"rows": x[start:end], "span": (start, end), "whole": x})
        start = end
    return pieces


def joins_records(x):
    pieces = cut_at_rises(x)
    lengths = [piece["span"][1] - piece["span"][0] + len(piece["whole"]) for piece in pieces]
    return torch.cat([piece["rows"] for piece in pieces]), torch.tensor(lengths)


def gathers_records(x):
    """An iteration's items are alike, but those of two iterations are not."""
    pieces = []
    for row in x:
        kept = row[row > 0]
        pieces += [{"kept": kept, "one": value} for value in kept]
    return torch.cat([x[0]] + [piece["kept"] * piece["one"] for piece in pieces])


def sets_items(x):
    sums = [x[0, 0], x[0, 1]]
    sums += [row.sum() for row in x]
    sums[0], sums[2], sums[-1] = sums[-1], x[0, 2], sums[0]
    return torch.stack(sums)


@pytest.mark.parametrize("model", [joins_records, gathers_records, sets_items])
def test_lists_of_unknown_length_join_hold_dicts_and_are_written_to(model):
    torch.manual_seed(0)
    assert len(check(model, rows(7, 1, 2, 3, 4, 9, 12), ["n 3"]).program.variants) == 1


def changes_an_item_that_it_reads(x):
    items = [{"row": row} for row in x]
    items[0]["row"] = x[0] * 2
    return torch.stack([item["row"] for item in items])


def changes_a_list_that_it_reads(x):
    items = [[row] for row in x]
    items[0][0] = x[0] * 2
    return torch.stack([item[0] for item in items])


def changes_an_item_that_it_has_added(x):
    item = {"row": x[0]}
    items = [item for _ in x]
    item["row"] = x[0] * 2
    return torch.stack([item["row"] for item in items])


def changes_an_item_after_a_join(x):
    item = {"row": x[0]}
    items = [{"row": row} for row in x] if x[0, 0] > 0 else [item]
    item.update(row=x[0] * 2)
    return torch.stack([item["row"] for item in items])


@pytest.mark.parametrize(
    "model",
    [
        changes_an_item_that_it_reads,
        changes_a_list_that_it_reads,
        changes_an_item_that_it_has_added,
        changes_an_item_after_a_join,
    ],
)
def test_a_change_to_an_item_of_such_a_list_is_not_lost(model):
    check(model, [sign * x.abs() for x in rows(2, 1, 3) for sign in (1, -1)], ["n 3"], {"n": (1, 3)})


def test_a_write_to_one_result_of_a_loop_leaves_the_others_alone():
    def model(x):
        total, pieces = x.new_zeros(3), []
        for row in x:
            pieces.append(row + total)
            total = total + row
        total += 1
        return torch.stack(pieces), total

    check(model, rows(3, 1, 100), ["n 3"])


def test_variables_that_swap_may_each_end_as_the_other_began():
    def model(x):
        first, second = x[0] + 1, x[0] + 2
        a, b = first, second
        for _ in x:
            a, b = b, a
        a += 1
        return second

    check(model, rows(2, 1, 3, 4), ["n 3"], {"n": (1, 4)})


def test_a_cache_that_takes_two_iterations_to_fill():
    """As those of causal video decoders do."""

    def model(x):
        cache, total = {"last": None}, x.new_zeros(3)
        for row in x:
            if cache["last"] is None:
                cache["last"] = "repeat"
            else:
                total = total + row * (2 if isinstance(cache["last"], str) else cache["last"])
                cache["last"] = row
        return total

    assert count(check(model, rows(4, 1, 2, 3, 100), ["n 3"]), For | While) == 1
