"""Mappings that are not dicts."""

import os
from collections import UserDict
from collections.abc import Mapping

import pytest
import torch

from models.evaluated import check, rows


class Registry(Mapping):
    def __init__(self, entries):
        self.entries = entries

    def __getitem__(self, name):
        return self.entries[name]

    def __iter__(self):
        return iter(self.entries)

    def __len__(self):
        return len(self.entries)


@pytest.mark.parametrize("inner", [dict, UserDict, Registry])
@pytest.mark.parametrize("outer", [UserDict, Registry])
def test_get_gives_the_entry_or_the_default(outer, inner):
    table = outer(inner({"double": lambda x: 2 * x}))
    check(lambda x: table.get("double", torch.sin)(x) + table.get("other", torch.cos)(x), rows(2, 5), ["n 3"])


def test_a_variable_that_the_environment_lacks():
    check(lambda x: x * int(os.environ.get("ANYSHAPE_TEST_UNSET", "3")), rows(2, 5), ["n 3"])


def test_the_model_catches_the_key_error_of_a_library_s_mapping():
    table = UserDict(scale=2)

    def model(x):
        try:
            return x * table["other"]
        except KeyError:
            return x * table["scale"]

    check(model, rows(2, 5), ["n 3"])
