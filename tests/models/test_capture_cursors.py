"""Iterators that are advanced bit by bit over a sequence of unknown length."""

import itertools

import pytest
import torch

import anyshape
from models.evaluated import check, rows, traced

KINDS = [torch.tensor(x) for x in ([0, 0, 1, 1, 1, 0], [1], [0, 1, 0, 1, 1, 0, 0, 1], [0] * 70)]


def test_groups_of_equal_keys():
    def model(kinds):
        found = []
        for kind, group in itertools.groupby(enumerate(kinds.tolist()), lambda pair: pair[1]):
            group = list(group)
            found.append((kind, group[0][0], group[-1][0] + 1))
        return torch.tensor(found)

    check(model, KINDS, ["n"])


def test_a_group_that_is_read_too_late_is_refused():
    def model(kinds):
        return torch.tensor([sum(group) for _, group in list(itertools.groupby(kinds.tolist()))])

    with pytest.raises(anyshape.CompileError):
        traced(model, (KINDS[0],), ["n"], {"n": (1, 6)})


def test_next_in_some_iterations_of_a_loop():
    def model(x, kinds):
        spare, total = iter(x), torch.zeros(3)
        for kind in kinds.tolist():
            if kind:
                total = 2 * total + next(spare, -total)
        return total

    check(model, list(zip(rows(2, 4, 3, 1), KINDS)), ["m 3", "n"])


def test_next_past_the_end_fails_as_in_eager():
    def model(x):
        each = iter(x)
        return next(each) - next(each)

    compiled = check(model, rows(2, 90), ["n 3"])
    with pytest.raises(anyshape.InputError):
        compiled(*rows(1))


@pytest.mark.parametrize("in_place", [False, True])
def test_a_count_that_becomes_a_tensor_in_some_iterations(in_place):
    def model(kinds):
        position, pieces = 0, []
        for kind in kinds.tolist():
            pieces.append(torch.arange(2) + position)
            if kind:
                position = pieces[-1].max() + 3
            elif in_place:
                position += 2
            else:
                position = position + 2
        return torch.cat(pieces)

    check(model, KINDS, ["n"])


def test_a_write_to_such_a_tensor_reaches_the_list_that_holds_it():
    def model(kinds):
        position, seen = 0, []
        for kind in kinds:
            if kind:
                position = kind + 1
                seen.append(position)
            else:
                position += 2
        return torch.stack(seen)

    check(model, [torch.tensor(x) for x in ([1, 0], [1], [0, 1])], ["n"], {"n": (1, 2)})


def test_a_list_repeated_by_a_tensor():
    def model(lengths):
        windows = [0]
        for length in lengths:
            windows += [4] * (length // 4)
            if length % 4:
                windows += [length % 4]
        return torch.tensor(windows).cumsum(0)

    check(model, [torch.tensor(x) for x in ([9, 4], [3], [400, 0, 7])], ["n"])


def test_a_generator_sees_the_length_of_a_list_that_the_model_keeps():
    class Model(torch.nn.Module):
        def count(self):
            yield len(self.rows)

        def forward(self, x):
            self.rows = [2 * row for row in x]
            return x * next(self.count())

    check(Model().eval(), rows(2, 3, 1), ["n 3"], {"n": (1, 3)})


def test_the_columns_of_a_tensor_by_zip():
    def model(places):
        grid = torch.zeros(4, 4)
        down, across = zip(*places)
        grid[down, across] = 1
        return grid

    check(model, [torch.randint(4, (n, 2)) for n in (3, 1, 70)], ["n 2"])
