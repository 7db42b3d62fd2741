"""Tables of positions that a model regrows and keeps."""

import pytest
import torch
from torch import nn

from models.evaluated import check, rows

CALLS, BOUNDS = rows(3, 1, 12, 9, 2, 30, 6, width=4), {"n": (1, 40)}


def waves(positions):
    table, angles = torch.zeros(len(positions), 4), positions[:, None] * torch.tensor([1, 0.1])
    table[:, 0::2], table[:, 1::2] = angles.sin(), angles.cos()
    return table


class Relative(nn.Module):
    """Holds the positions from `length - 1` down to `1 - length`, and gives the middle of them."""

    def __init__(self, first=6):
        super().__init__()
        self.table = self.extended(None, first) if first else None

    def extended(self, table, length):
        if table is not None and table.size(1) >= 2 * length - 1:
            return table
        positions = torch.arange(length).float()
        return torch.cat([waves(positions).flip(0)[None], waves(-positions)[1:][None]], 1)

    def forward(self, x):
        self.table = self.extended(self.table, len(x))
        middle = self.table.size(1) // 2
        return self.table[:, middle - len(x) + 1 : middle + len(x)] + x.sum()


class AfterDurations(Relative):
    def forward(self, x):
        return super().forward(x.repeat_interleave((x[:, 0] > 0) + 1, 0))


class Edited(Relative):
    def __init__(self):
        super().__init__()
        self.table[0, 0] += 1


class FromTheStart(Relative):
    def forward(self, x):
        self.table = self.extended(self.table, len(x))
        return self.table[0, : len(x)] + x


@pytest.mark.parametrize("make", [Relative, lambda: Relative(0), pytest.param(AfterDurations, marks=pytest.mark.slow)])
def test_a_table_that_grows_both_ways_is_a_cache(make):
    assert not check(make().eval(), CALLS, ["n 4"], BOUNDS).program.states


@pytest.mark.parametrize("make", [Edited, pytest.param(FromTheStart, marks=pytest.mark.slow)])
def test_a_table_whose_history_shows_is_state(make):
    assert check(make().eval(), CALLS, ["n 4"], BOUNDS).program.states
