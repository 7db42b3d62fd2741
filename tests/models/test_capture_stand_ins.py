"""What stands for a size or a number read from data acts as the real value does, or stops the compile."""

import collections
import functools
import heapq
import io
import itertools
import json
import math
import numbers
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from anyshape import CompileError, InputError
from anyshape._compiler.ir.graph import If
from models.evaluated import check, count, rows, traced


def without_source(text):
    """A function `model` that has to run natively."""
    names = {"torch": torch, "np": np, "math": math, "json": json, "numbers": numbers}
    exec(text, names)
    return names["model"]


@functools.singledispatch
def gain(value):
    return 1


@gain.register
def _(value: int):
    return 2 if value > 3 else 3


@gain.register
def _(value: float):
    return 5


@gain.register
def _(value: torch.Tensor):
    return 7


class Dispatcher:
    @functools.singledispatchmethod
    def gain(self, value):
        return 1

    @gain.register
    def _(self, value: int):
        return 11


def dispatched_on_type(x):
    return x * gain(len(x)), gain(len(x) / 2), gain(x), gain(len(x) > 2), Dispatcher().gain(len(x))


def types_and_abstract_types(x):
    n, pieces = len(x), x.unbind(0)
    return (
        [isinstance(n, numbers.Integral), isinstance(n / 2, numbers.Rational), isinstance(n > 2, int), np.isscalar(n)],
        [n.__class__ is int, x.__class__ is torch.Tensor, torch.is_tensor(n), type(n > 1).__name__],
        [isinstance(pieces, Sequence), isinstance(tuple(row for row in x), tuple), isinstance(list(pieces), tuple)],
        [hasattr(pieces, "item"), hasattr(n, "node"), getattr(n, "item", None), hasattr(n, "__len__"), n.real],
        [isinstance(range(n), range), isinstance(zip(x, x), tuple), isinstance(np.ceil(n / 2), np.floating)],
    )


def types_in_a_generator(x):
    def kinds(*values):
        for value in values:
            yield isinstance(value, int), isinstance(value, numbers.Real), isinstance(value, float | tuple)

    return list(kinds(len(x), len(x) / 2, x.unbind(0)))


@dataclass
class Window:
    length: int
    step: float = 1.0


def matched_by_class(x):
    results = []
    for subject in (len(x), len(x) / 2, len(x) > 4, x, Window(len(x)), None):
        match subject:
            case True:
                results.append(0)
            case int(n) if n > 6:
                results.append(n)
            case int() | None:
                results.append(-1)
            case float(half):
                results.append(int(half))
            case torch.Tensor(ndim=2, shape=(3, _)):
                results.append(-2)
            case Window(2 | 3 as length, step=1.0):
                results.append(length * 100)
            case _:
                results.append(-3)
    return results


def matched_by_structure(x):
    match x.unbind(0):
        case [only]:
            y = only
        case [first, second]:
            y = first - second
        case [first, *middle, last]:
            y = first + torch.stack(middle).sum(0) * last
    match {"rows": len(x), "width": 3, "name": "x"}:
        case {"rows": 4, **rest}:
            return y * len(rest)
        case {"depth": _}:
            return y * 0
        case {"width": width, "name": str()}:
            return y * width


class Ledger:
    def __init__(self, total):
        self.total, self.entries = total, {}

    def __setitem__(self, key, value):
        self.entries[key] = value * 2 if value > 3 else value

    def __delitem__(self, key):
        self.total += int(self.entries.pop(key))

    def __contains__(self, value):
        return int(value) < self.total

    def __bool__(self):
        return bool(self.total % 2)

    def __eq__(self, other):
        return int(other) == self.total

    def __lt__(self, other):
        return self.total < int(other)

    def __radd__(self, other):
        return int(other) + self.total

    def __neg__(self):
        return -int(self.total)

    def __iter__(self):
        return iter([int(self.total)])

    __hash__ = None


def special_methods(x):
    ledger = Ledger(len(x))
    ledger["a"] = len(x)
    del ledger["a"]
    flags = [7 in ledger, bool(ledger), ledger == 6, 12 == ledger, len(x) * 3 > ledger]  # noqa: SIM300
    return flags, len(x) + ledger, sum([ledger, ledger]), -ledger, *ledger


def numpy_scalars_keep_their_types(x):
    n = len(x)
    third, steps = np.float32(n) / 3, np.ceil(n / 4).astype(int)
    chosen = third if n > 4 else np.float32(0.1)
    total = np.float32(0)
    for row in range(n):
        total += np.float32(0.1) * row
    made = [third, steps, np.sqrt(n), chosen * 3, total, np.float64(2), [third, 1], np.int32(n) * 2, third.item()]
    return [str(torch.tensor(item).dtype) for item in made], x[::steps], int(total * 1e8), int(chosen * 1e9)


def numpy_scalars_do_not_raise(x):
    zero = np.int64(len(x)) - 3
    with np.errstate(all="ignore"):
        floats = [1 / zero, np.log(zero), np.sqrt(zero), np.float64(7) // zero, np.maximum(np.log(zero), 1.0)]
        return torch.tensor(floats), int(5 // zero), int(5 % zero), int(np.uint8(len(x)) * np.uint8(50))


def numpy_bools(x):
    flag = np.float64(len(x)) > 3
    return bool(~flag), int(flag + flag), flag is True, isinstance(flag, bool), int(np.prod(x.shape) // 0.5)


def extremes_keep_their_types(x):
    n = len(x)
    return max(2, n / 2), min(n, 4.0), max(n > 3, n < 2), torch.arange(3) * max(1, n / 4)


def extreme_carried_round_a_loop(x):
    best = 0
    for row in x:
        best = max(best, row.sum().item())
    return best, max(len(row[row > 0]) for row in x)


def extremes_gathered_by_a_loop(x):
    clipped = [max(0, row[0].item()) for row in x]
    return torch.tensor(clipped), sum(clipped), clipped[-1]


def exotic_numbers(x):
    n = len(x)
    return float(Fraction(n, 4) + 1), Fraction(6, 2) == n, json.dumps({"rows": n}), n.conjugate(), pow(n, 3, 5)


def text_is_read(x):
    text = str(len(x))
    digits = [int(digit) for digit in text]
    return text[-1], digits, text[::-1], "1" in text, (text, 1) == ("10", 1), text in ["3", "11"], text in {"4"}


def text_is_formatted(x):
    n = len(x)
    percent, braces = "%03d of %s" % (n, x.shape), "{:>4}|{name:^5}".format(n, name=str(n))  # noqa: UP031, UP032
    return percent, braces, f"{n!s:>3}|{n / 3:.2f}|{x.shape}|{n!a}", "x".join(map(str, x.shape)), n


def text_in_containers(x):
    names = [f"r{len(x)}", "r5", "r10"]
    table = {(f"r{len(x)}", 0): 1}
    by_text = sorted([7, len(x)], key=lambda n: str(n))
    return sorted(names), names.count("r5"), max(names), ("r2", 0) in table, by_text, sorted(str(n) for n in x.shape)


def text_in_a_generator(x):
    def digits():
        if len(x) > 100:
            raise ValueError(f"{len(x)} rows")
        yield f"{len(x)}"[-1] == "0"
        yield len(repr(len(x)))

    return list(digits())


def keys_are_sizes(x):
    groups = {len(x): x, 3: x * 2}
    groups.setdefault(len(x) // 2, x * 3)
    total = sum(key * value for key, value in groups.items())
    copy = groups.copy()
    copy.pop(4, None)
    return total, list(groups), [key == 5 for key in groups.keys()], sorted(copy), 6 in copy  # noqa: SIM118


def keys_reach_native_code(x):
    groups = collections.defaultdict(list)
    groups[len(x)].append(1)
    groups[4].append(2)
    seen = collections.Counter()
    seen[len(x)] += 1
    by_key = operator.itemgetter(4)(groups)
    return by_key, max(groups), {**groups}.get(2), seen.most_common(1), dict.fromkeys(x.shape, 1) == {3: 1}


def keys_are_returned(x):
    sizes = {}
    sizes[len(x)] = x
    return sizes


def tuples_of_unknown_length(x):
    pieces = alias = tuple(row * 2 for row in x)
    pieces += (x[0],)
    return len(alias), torch.stack(pieces), len(x) is x.shape[0], torch.stack(list(reversed(x.unbind(0))))


def lists_of_unknown_length(x):
    values = alias = x[:, 0].tolist()
    values += [1.0]
    return len(alias), alias[-1]


STEPS = np.arange(100, dtype=np.int32)


def parts_of_a_numpy_array(x):
    part, entry = STEPS[: len(x)], STEPS[len(x)]
    kinds = isinstance(part, np.ndarray), torch.is_tensor(part), isinstance(entry, np.int32)
    scaled = x * float((part * 0.5).std())
    return kinds, scaled, torch.from_numpy(part / 3), torch.as_tensor(part[1:] * 2).size(0), torch.tensor(entry * 2)


def text_as_keys(x):
    name, recent, sizes = f"k{len(x)}", collections.deque(), {}
    recent.append(name)
    view = sizes.keys()
    sizes[len(x)] = 1
    return "k3" in dict(zip([name], [1])), "k4" in recent, "-".join(name), list(view), 5 in view


def any_stops_early(x):
    seen = []

    def is_large(index):
        seen.append(index)
        return index + 1 >= len(x) or x[index + 1, 0] > 0

    found = any(is_large(index) for index in (0, 1, 2))
    return found, seen, all(len(x) > a and x[a, b] > -1 for a in (0, 3) for b in (0, 1)), any(map(is_large, [0, 1]))


@pytest.mark.parametrize(
    "function",
    [
        dispatched_on_type,
        types_and_abstract_types,
        types_in_a_generator,
        matched_by_class,
        matched_by_structure,
        special_methods,
        numpy_scalars_keep_their_types,
        numpy_scalars_do_not_raise,
        numpy_bools,
        extremes_keep_their_types,
        extreme_carried_round_a_loop,
        extremes_gathered_by_a_loop,
        keys_are_sizes,
        any_stops_early,
        tuples_of_unknown_length,
        lists_of_unknown_length,
        parts_of_a_numpy_array,
    ],
)
def test_acts_as_the_real_value_at_any_size(function):
    calls = rows(5, *range(1, 13), 70)
    bounds = {"n": (1, 12)} if function is keys_are_sizes else None
    calls = calls[:-1] if bounds else calls
    check(function, calls + [-x.abs() for x in calls], ["n 3"], bounds)


@pytest.mark.parametrize(
    "function",
    [
        exotic_numbers,
        text_is_read,
        text_is_formatted,
        text_in_containers,
        text_in_a_generator,
        keys_reach_native_code,
        keys_are_returned,
        text_as_keys,
    ],
)
def test_uses_that_need_the_plain_value(function):
    check(function, rows(5, *range(1, 12)), ["n 3"], {"n": (1, 11)})
    with pytest.raises(CompileError, match=r"too many values|iterations cannot be compiled"):
        traced(function, tuple(rows(5)), ["n 3"])


def with_attribute(owner, text):
    owner.text = text
    return owner


def with_item(table, text):
    table["a"] = text
    return table


class Reader(torch.nn.Module):
    def each(self):
        yield self.text == "7"


def spread_into_a_list(text):
    added, extended, sliced = [], [], []
    added += text
    extended.extend(text + "!")
    sliced[:] = text + "?"
    return added, extended, sliced


def in_a_set(text):
    found = {"7"}
    found.update([text])
    return len(found)


@pytest.mark.parametrize(
    "read",
    [
        lambda n: "7" in map(str, [n]),
        lambda n: "7" in (str(m) for m in [n]),
        lambda n: "7" in iter([str(n)]),
        lambda n: "7" in reversed([str(n)]),
        lambda n: "7" in itertools.chain.from_iterable([map(str, [n])]),
        lambda n: "7" in {"a": str(n)}.values(),
        lambda n: ("a", "7") in {"a": str(n)}.items(),
        lambda n: [str(n)] in {"a": ["7"]}.values(),
        lambda n: "7" in with_item(collections.OrderedDict(), str(n)).values(),
        lambda n: len(set({"a": str(n), "b": "7"}.values())),
        lambda n: {"a": str(n)}.items() == {"a": "7"}.items(),
        lambda n: len({"a": str(n)}.items() & {("a", "7")}),
        lambda n: {"a": str(n)}.items().isdisjoint([("a", "7")]),
        lambda n: "7" in dict({"a": (str(n), 1)}.values()),
        lambda n: with_item(collections.defaultdict(int), str(n)) == {"a": "7"},
        lambda n: {0: {0: {0: {0: {0: {0: str(n)}}}}}} == {0: {0: {0: {0: {0: {0: "7"}}}}}},
        lambda n: with_attribute(SimpleNamespace(), str(n)) == SimpleNamespace(text="7"),
        lambda n: next(with_attribute(Reader(), str(n)).each()),
        lambda n: operator.countOf(iter([str(n)]), "7"),
        lambda n: len(list(itertools.groupby([n, 7], str))),
        lambda n: heapq.nsmallest(1, [n, 7], key=str)[0],
        lambda n: [len(items) for items in spread_into_a_list(str(n))],
        lambda n: in_a_set(str(n)),
        lambda n: io.StringIO().write(str(n)),
    ],
)
def test_text_is_settled_wherever_it_is_held(read):
    check(lambda x: read(len(x)), rows(5, 7, 8, 10), ["n 3"], {"n": (5, 10)})


@pytest.mark.parametrize("operation", [operator.matmul, operator.sub, operator.truediv, operator.pow, operator.mul])
@pytest.mark.parametrize("other", [None, object(), {}])
def test_an_operator_declines_what_is_no_number(operation, other):
    def model(x):
        failures = []
        for left, right in ((other, x), (x, other)):
            try:
                operation(left, right)
            except TypeError:
                failures.append(left is x)
        return failures, x == other, x != other

    check(model, rows(5, 2), ["n 3"])


def test_an_operand_that_is_none_at_some_sizes_rules_them_out():
    compiled = check(lambda x: (torch.eye(len(x)) if len(x) < 50 else None) @ x, rows(5, 49), ["n 3"])
    with pytest.raises(InputError, match="got 50"):
        compiled(torch.ones(50, 3))


class Ring(torch.nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.items, self.place = kind([torch.zeros(3) for _ in range(3)]), 0

    def forward(self, x):
        self.items[self.place] = x.mean(0)
        self.place = (self.place + 1) % 3
        return self.items[self.place], torch.stack(list(self.items))


@pytest.mark.parametrize("kind", [list, collections.deque])
def test_a_kept_counter_indexes_a_list(kind):
    check(Ring(kind), rows(5, 1, 7, 3, 2, 9, 4), ["n 3"])


@pytest.mark.parametrize(
    "table",
    [
        [1 / (n + 1) for n in range(100)],
        (0, *(n / 7 for n in range(98)), True),
        [np.float32(n / 7) for n in range(100)],
        range(5, 305, 3),
    ],
)
def test_a_long_table_of_numbers_is_looked_up(table):
    def model(x):
        place = int(x[0])
        return type(table[place]).__name__, float(table[place] * 3)

    compiled = traced(model, (torch.ones(2),), ["n"])
    for place in (0, 1, 50, 99, -1, -100):
        x = torch.full((2,), float(place))
        assert compiled(x) == model(x)
    with pytest.raises(InputError, match="out of range"):
        compiled(torch.full((2,), 100.0))


def test_numpy_sums_floats_read_from_data():
    class Level(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.means = []

        def forward(self, x):
            self.means.append(x.mean().item())
            total = np.sum((x.max().item(), 0.5))
            return x - float(np.mean(self.means[-3:])), float(total), type(total).__name__

    check(Level(), rows(5, 1, 7, 3, 2, 9), ["n 3"])


def test_float32_rounds_as_numpy_does():
    ratio = np.float32(0.7)
    compiled = traced(lambda x: (int(len(x) * ratio), len(x) / 10 == ratio), (torch.ones(5),), ["n"])
    for n in range(1, 300):
        assert compiled(torch.ones(n)) == (int(n * ratio), n / 10 == ratio)


@pytest.mark.parametrize("pick", [min, max])
def test_python_extremes_keep_the_first_beside_nan(pick):
    def model(x):
        mean = x[x > 0].mean().item()
        return torch.tensor([pick(0.5, mean), pick(mean, 0.5), pick([0.2, mean, 0.7])])

    compiled = traced(model, (torch.rand(5),), ["n"])
    for x in (torch.rand(5), -torch.rand(5)):
        torch.testing.assert_close(compiled(x), model(x), equal_nan=True)


def test_a_key_that_is_a_size_compares_with_other_sizes():
    def model(x, y):
        groups = {}
        groups[len(x)] = x
        for n, group in groups.items():
            if n == len(y):
                y = y + group
        return y

    check(model, [(torch.randn(n), torch.randn(m)) for n, m in [(20, 7), (30, 30), (300, 300), (7, 20)]], ["n", "m"])


def test_cases_join_after_the_match():
    def model(x):
        for _ in range(6):
            match len(x):
                case int(n) if n > 200:
                    x = x * 2
            x = x.tanh()
        return x

    assert count(check(model, rows(5, 200, 201), ["n 3"]), If) == 6


def test_text_for_messages_pins_nothing():
    def model(x):
        notes = ["%d rows" % len(x), "{:>3} wide".format(x.shape[1]), str(x.shape)]  # noqa: UP031, UP032
        notes.append(f"{x}")
        if x.sum() > 100:
            raise ValueError("; ".join(notes[:3]))
        return x * len(notes)

    with pytest.raises(InputError, match=r"70 rows;   3 wide; torch.Size\(\[70, 3\]\)"):
        check(model, rows(5, 70), ["n 3"])(torch.ones(70, 3))


def test_native_code_may_make_messages_of_any_size():
    model = without_source("""
def model(x):
    print(f"{len(x)} rows")
    if not isinstance(x.shape[0], numbers.Integral) or x.sum() > 100:
        message = f"{len(x)} rows of " + repr(x.shape)
        raise ValueError(message)
    return x * 2
""")
    with pytest.raises(InputError, match="70 rows"):
        check(model, rows(5, 70), ["n 3"])(torch.ones(70, 3))


def test_an_iterator_of_unknown_length_serves_once():
    def model(x):
        pairs = zip(x, x)
        first = sum(a * b for a, b in pairs)
        return first + sum(a + b for a, b in pairs)

    with pytest.raises(CompileError, match="used twice"):
        traced(model, tuple(rows(5)), ["n 3"])


def test_the_builtin_type_in_native_code_is_refused():
    class Gains:
        def gain(self, n):
            return 2 if type(n) is int else 3

        def each(self, x):
            yield self.gain(x.shape[0])

    with pytest.raises(CompileError, match=r"gain\(\) runs natively, and takes the type"):
        traced(lambda x: x * next(Gains().each(x)), tuple(rows(5)), ["n 3"])


def test_a_numpy_scalar_is_kept_as_state_with_its_type():
    class Clock(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.seconds = np.float32(0)

        def forward(self, x):
            self.seconds += np.float32(0.1) * len(x)
            return torch.tensor(self.seconds), int(self.seconds * 1e8)

    check(Clock(), rows(5, 1, 7, 3, 70), ["n 3"])
