"""The model catches the errors that it would catch in eager, and none that only tracing causes."""

import contextlib
import json
import math
import os
import sys

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from anyshape import CompileError, InputError
from anyshape._compiler.frontends.torch.capture.symbolic import queries
from models.evaluated import check, rows, traced

TABLE = torch.randn(6, 2)


def caught_as(operation, *kinds):
    """Each result tells which of the handlers ran."""

    def model(x):
        try:
            try:
                return operation(x).sum()
            except kinds[0]:
                return torch.tensor(100.0)
        except kinds[1:]:
            return torch.tensor(200.0)

    return model


FAILING_OPS = {
    "kthvalue": lambda x: x.kthvalue(4, 0).values,
    "topk": lambda x: x.topk(4, 0).values,
    "narrow": lambda x: x.narrow(0, 3, 2),
    "select": lambda x: x[4],
    "max_of_nothing": lambda x: x[3:].max(0).values,
    "max_of_all_of_nothing": lambda x: x[3:].max(),
    "broadcast": lambda x: x + torch.ones(4, 3),
    "gather": lambda x: TABLE.gather(0, (x[:, :2].abs() * 4).long()),
    "index": lambda x: TABLE[(x.abs() * 4).long()],
    "embedding": lambda x: F.embedding((x.abs() * 4).long(), TABLE),
    "view_of_a_transpose": lambda x: x.t().view(-1),
    "wrong_dim": lambda x: x.sum(2),
    "wrong_dim_of_size": lambda x: x * x.size(2),
    "nothing_to_stack": lambda x: torch.stack([row for row in x[3:]]),  # noqa: C416
    "item_of_many": lambda x: x * x[:, 0].item(),
    "list": lambda x: x * [1, 2, 3][len(x)],
    "dict": lambda x: x * {1: 2, 5: 3}[len(x)],
    "unpacking": lambda x: sum(a * b for a, b in [x]),
    "division": lambda x: x * (1 / (len(x) - 2)),
    "logarithm": lambda x: x * math.log(x[0, 0].item()),
    "zero_to_a_power": lambda x: x * (len(x) - 2.0) ** -1,
    "math_pow": lambda x: x * math.pow(len(x) - 3, 0.5),
    "int_of_nan": lambda x: x * int(x[0, 0].log().item()),
    "int_of_infinity": lambda x: x * int((x[0, 0].relu() ** -1).clamp(min=1).item()),
    "len_of_a_size": lambda x: x * len(len(x)),
    "check": lambda x: torch._check_value(len(x) > 2) or x,
}


@pytest.mark.parametrize("name", FAILING_OPS)
@pytest.mark.parametrize("first", [RuntimeError, (IndexError, ValueError, OverflowError)])
def test_a_failure_is_caught_by_the_type_that_eager_raises(name, first):
    torch.manual_seed(0)
    check(caught_as(FAILING_OPS[name], first, Exception), rows(5, 1, 2, 3, 4, 4, 7, 9), ["n 3"])


def test_a_failure_that_no_handler_takes_stays_a_check():
    compiled = check(caught_as(FAILING_OPS["gather"], IndexError, KeyError), [torch.rand(4, 3)], ["n 3"])
    with pytest.raises(InputError, match="out of range"):
        compiled(torch.full((4, 3), 9.0))


def test_overflow_in_math():
    def model(x):
        mean = x.mean().item()
        try:
            perplexity = math.exp(mean)
        except OverflowError:
            perplexity = -1.0
        try:
            return perplexity, 10.0**mean
        except OverflowError:
            return perplexity, -2.0

    check(model, [torch.zeros(3) + shift for shift in (0.5, 300, 400, 709, 710, 1000, -1000)], ["n"])
    with pytest.raises(InputError, match="math range error"):
        traced(lambda x: math.exp(x.mean().item()), (torch.ones(2),), ["n"])(torch.full((2,), 1000.0))


def numpy_method(x):
    try:
        step = np.ceil(len(x) / 4).astype(int)
    except Exception:
        step = 1
    return x[::step]


def suppressed(x):
    with contextlib.suppress(RuntimeError):
        x = x.reshape(2, -1)
    with contextlib.suppress(KeyError, IndexError):
        x = x[2]
    return x + 1


class Forgiving:
    def __enter__(self):
        return self

    def __exit__(self, kind, error, frames):
        return kind is IndexError


@contextlib.contextmanager
def forgiving():
    try:  # noqa: SIM105
        yield
    except RuntimeError:
        pass


def own_context_managers(x):
    with Forgiving():
        x = x + x[3]
    with forgiving():
        x = x.reshape(2, -1)
    return x + 1


def handler_that_may_raise_again(x):
    try:
        return x[4]
    except IndexError:
        if len(x) < 100:
            return x[0]
        raise


def handler_that_translates(x):
    try:
        try:
            return x[4]
        except IndexError as error:
            raise KeyError("short") from error
    except KeyError as error:
        return x[0] * isinstance(error.__cause__, IndexError)


def handler_that_reads_the_message(x):
    try:
        return x.reshape(2, -1)
    except RuntimeError as error:
        return x * ("is invalid for input" in str(error))


def finally_that_returns(x):
    try:
        x = x[4:5] + x[4]
    finally:
        return x  # noqa: B012


class Lazy:
    def __init__(self, x):
        self.x = x

    @property
    def tail(self):
        if len(self.x) < 3:
            raise AttributeError("tail")
        return self.x[2:]


def attribute_that_may_be_missing(x):
    return getattr(Lazy(x), "tail", x), hasattr(Lazy(x), "tail"), hasattr(x, "tail")


def errors_of_python_itself(x):
    def takes_one(y):
        return y

    attempts = [
        lambda: takes_one(x, scale=2),
        lambda: iter(len(x)),
        lambda: len(x)[0],
        lambda: x + None,
        lambda: next(row for row in ()),
        lambda: x.missing,
        lambda: int("rows"),
        lambda: [].pop(),
        lambda: __import__("no_such_module"),
        lambda: range(len(x) / 2),
    ]
    names = []
    for attempt in attempts:
        try:
            attempt()
        except Exception as error:
            names.append(type(error).__name__)
    return x, names


def caught_in_a_generator(x):
    def pieces():
        try:
            yield x[4]
        except IndexError:
            yield x[0]
        try:
            yield x[0] * (1 / (len(x) - 2))
        except ZeroDivisionError:
            yield x[0]

    return torch.stack(list(pieces()))


class TooLong(Exception):
    def __init__(self, length):
        super().__init__(f"{length} rows")
        self.length = length


def own_kind_of_error(x):
    try:
        if len(x) > 3:
            raise TooLong(len(x))
    except TooLong as error:
        return x / error.length
    return x


def caught_in_each_iteration(x):
    total = 0.0
    for row in x:
        try:
            total += math.log(row[0].item())
        except ValueError:
            total -= 1
    return total


def exit_is_caught(x):
    try:
        if len(x) > 3:
            sys.exit(1)
    except Exception:
        return x * 2
    except SystemExit:
        return x * 3
    return x


@pytest.mark.parametrize(
    "function",
    [
        numpy_method,
        suppressed,
        own_context_managers,
        handler_that_may_raise_again,
        handler_that_translates,
        handler_that_reads_the_message,
        finally_that_returns,
        attribute_that_may_be_missing,
        errors_of_python_itself,
        caught_in_a_generator,
        own_kind_of_error,
        caught_in_each_iteration,
        exit_is_caught,
    ],
)
def test_recovers_as_eager_does(function):
    check(function, rows(5, *range(1, 10), 600), ["n 3"])


def test_dims_that_are_equal_in_the_example_may_differ_under_a_handler():
    def model(x, y):
        try:
            return x + y
        except RuntimeError:
            return x

    check(model, [(torch.randn(n), torch.randn(m)) for n, m in [(3, 3), (3, 1), (1, 3), (2, 5)]])


def test_a_raise_is_not_taken_for_an_ops_failure():
    def model(x):
        try:
            if x.sum() > 100:
                raise ValueError("too large")
        except RuntimeError:
            return -x
        return x

    with pytest.raises(InputError, match="too large"):
        check(model, rows(5, 1), ["n 3"])(torch.ones(70, 3))


def test_exit_on_a_path_becomes_a_check():
    def model(x):
        if len(x) > 200:
            sys.exit("too long")
        if x.sum() > 1000:
            raise SystemExit("too large")
        return x * 2

    compiled = check(model, rows(5, 200), ["n 3"])
    with pytest.raises(InputError, match="too large"):
        compiled(torch.full((5, 3), 1000.0))
    with pytest.raises(CompileError, match="fails at every size: SystemExit"):
        traced(lambda x: sys.exit(2), tuple(rows(5)))
    with pytest.raises(CompileError, match="may end the process"):
        traced(lambda x: x if len(x) < 100 else os._exit(1), tuple(rows(5)))


def in_a_try(x):
    try:
        return x * len(json.dumps(len(x)))
    except Exception:
        return x


def in_a_with(x):
    with contextlib.suppress(Exception):
        x = x * len(json.dumps(len(x)))
    return x


def in_a_generator(x):
    def gains():
        try:
            yield len(json.dumps(x.shape[0]))
        except TypeError:
            yield len(x.shape)

    return x * next(gains())


def refusal_in_a_generator(x):
    def gains():
        try:
            yield math.factorial(x.shape[0])
        except:  # noqa: E722
            yield abs(1 if x.sum() > 0 else 1.0)

    return x * next(gains())


@pytest.mark.parametrize("function", [in_a_try, in_a_with, in_a_generator, refusal_in_a_generator])
def test_an_error_that_a_stand_in_causes_is_never_caught(function):
    with pytest.raises(CompileError, match=r"too many values|cannot be traced"):
        traced(function, tuple(rows(5)), ["n 3"])


@pytest.mark.parametrize("kind", [AttributeError, KeyError, ValueError])
def test_a_bug_in_the_tracer_is_never_caught(kind, monkeypatch):
    def broken(*_):
        raise kind("a bug")

    class Sized:
        def __init__(self, x):
            self.x = x

        @property
        def elements(self):
            return self.x.numel()

    def handled(x):
        try:
            return x.numel()
        except Exception:
            return 0

    monkeypatch.setitem(queries.QUERIES, "numel", broken)
    for model in (handled, lambda x: getattr(Sized(x), "elements", 0), lambda x: x.numel() if len(x) > 100 else 0):
        with pytest.raises(CompileError, match=r"cannot be traced.*a bug"):
            traced(model, tuple(rows(5)), ["n 3"])
