"""Skips what is marked for another operating system.

Every module, fixture and test draws the same random numbers in each run, whichever others came before it.
"""

import os
import sys

import pytest
import torch

_IS_HERE = {"linux": sys.platform == "linux", "posix": os.name == "posix"}
collect_ignore = [] if _IS_HERE["linux"] else ["kernel_library"]  # it opens generated code with dlopen


def pytest_collection_modifyitems(items):
    for item in items:
        for system, is_here in _IS_HERE.items():
            if not is_here and item.get_closest_marker(system):
                item.add_marker(pytest.mark.skip(f"needs {system}"))


def pytest_collectstart():
    torch.manual_seed(0)


def pytest_runtest_setup():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def seeded():
    """Again, since a shared fixture draws only for the first test that uses it."""
    torch.manual_seed(0)
