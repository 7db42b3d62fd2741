"""Every module, fixture and test draws the same random numbers in each run, whichever others came before it."""

import pytest
import torch


def pytest_collectstart():
    torch.manual_seed(0)


def pytest_runtest_setup():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def seeded():
    """Again, since a shared fixture draws only for the first test that uses it."""
    torch.manual_seed(0)
