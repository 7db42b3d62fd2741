"""A time limit at which a model gives up is left out, with a warning. Any other use of the time is refused."""

import logging
import time

import pytest

from anyshape import CompileError
from models.evaluated import check, rows, traced


def warns_and_breaks(x):
    start, total = time.time(), x.new_zeros(3)
    for row in x:
        total = total + row
        if time.time() - start > 600 + 0.05 * len(x):
            logging.getLogger(__name__).warning("out of time")
            break
    return total


def raises_at_a_deadline(x):
    deadline = time.monotonic() + 600
    x = x.cumsum(0)
    if time.monotonic() < deadline:
        x = x + 1
    else:
        raise TimeoutError
    return x


def refines_while_there_is_time(x):
    start = time.time()
    for _ in range(3):
        x = x / 2
        if time.time() - start > 600:
            break
    return x


def expires(x):
    if time.time() > 4e9:
        raise RuntimeError("expired")
    return x + 1


@pytest.mark.parametrize("model", [warns_and_breaks, raises_at_a_deadline])
def test_a_limit_with_a_complaint_is_left_out(model):
    with pytest.warns(UserWarning, match=r"no time limit(.|\n)*if time\."):
        check(model, rows(4, 1, 70), ["n 3"])


@pytest.mark.parametrize("model", [refines_while_there_is_time, expires])
def test_other_uses_of_the_time_are_refused(model):
    with pytest.raises(CompileError, match="depends on the time"):
        traced(model, tuple(rows(4)), ["n 3"])
