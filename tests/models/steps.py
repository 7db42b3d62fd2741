"""Models with state, each written as one function `step(self, x)` and the attributes that it starts with."""

import copy
import itertools

import pytest
import torch
from torch import nn

from models.evaluated import rows

LENGTHS = (3, 1, 5, 2, 4, 4, 1, 6, 2, 2)


class Model(nn.Module):
    def __init__(self, step, **attributes):
        super().__init__()
        self.step = step
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        return self.step(self, x)


def cases(group):
    """Enters `step(self, x)` in a list of models, each with its own copy of the attributes."""

    def with_attributes(*expected, **attributes):
        def enter(step):
            group.append(pytest.param(lambda: Model(step, **copy.deepcopy(attributes)), *expected, id=step.__name__))
            return step

        return enter

    return with_attributes


def calls():
    torch.manual_seed(0)
    return [x * scale for x, scale in zip(rows(*LENGTHS), itertools.cycle((1, 1, 20, 1, 0.1)))]
