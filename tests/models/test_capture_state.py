"""Whatever a call changes in Python is kept as state, or is proved a cache, or is refused with its line."""

import collections
import contextlib
import contextvars
import copy
import dataclasses
import functools
import io
import itertools
import operator
import random
import sys
import time
import types

import numpy as np
import packaging.version
import pytest
import torch
from torch import nn

import anyshape
from anyshape import CompileError
from anyshape._compiler.ir.graph import If
from models.catalog import assert_same
from models.evaluated import check, count, rows, traced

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


STATEFUL, STATELESS, REFUSED = [], [], []
stateful, stateless, refused = cases(STATEFUL), cases(STATELESS), cases(REFUSED)


def calls():
    torch.manual_seed(0)
    return [x * scale for x, scale in zip(rows(*LENGTHS), itertools.cycle((1, 1, 20, 1, 0.1)))]


@stateful(triggered=False)
def latched_flag(self, x):
    if x.abs().max() > 10:
        self.triggered = True
    return x if self.triggered else x * 0


@stateful(peak=0)
def int_that_becomes_a_float(self, x):
    self.peak = max(self.peak, x.abs().max().item())
    return x / self.peak


@stateful(context=torch.zeros(3))
def set_on_some_calls(self, x):
    if len(x) > 1:
        self.context = x.mean(0)
    return x + self.context


@stateful(hidden=None)
def starts_as_none(self, x):
    self.hidden = x.mean(0) if self.hidden is None else (self.hidden + x.mean(0)).tanh()
    return x * self.hidden


@stateful()
def starts_absent(self, x):
    out = x + getattr(self, "previous", 0)
    self.previous = x[-1]
    return out


@stateful(previous=None)
def deleted_and_set_again(self, x):
    if hasattr(self, "previous"):
        del self.previous
        return x
    self.previous = x
    return -x


@stateful(past=None)
def cache_that_starts_as_none(self, x):
    self.past = x if self.past is None else torch.cat([self.past, x])
    return (x @ self.past.T).softmax(-1) @ self.past


@stateful(past=torch.ones(2, 3))
def cache_that_starts_with_rows(self, x):
    self.past = torch.cat([self.past, x])[-7:]
    return self.past.cumsum(0)


@stateful(scores=None)
def several_dims_vary(self, x):
    out = x if self.scores is None else x * self.scores.sum() + self.scores.shape[1]
    self.scores = x @ torch.cat([x, x[:1]]).T
    return out


@stateful(mask=torch.ones(0))
def grows_by_sizes_alone(self, x):
    self.mask = torch.cat([self.mask, torch.ones(len(x))])
    return x / self.mask.sum()


@stateful(offset=0, table=None)
def offset_beside_a_cache(self, x):
    if self.table is None:
        self.table = torch.arange(3) / 3
    positions = torch.arange(len(x)) + self.offset
    self.offset += len(x)
    return x + (positions[:, None] * self.table).sin()


@stateful(table=None)
def table_of_the_first_size(self, x):
    if self.table is None:
        self.table = torch.arange(8) / len(x)
    return x + self.table[: len(x), None]


@stateful(longest=0, table=None)
def table_scaled_by_the_longest(self, x):
    if len(x) > self.longest:
        self.longest, self.table = len(x), torch.arange(len(x)) / len(x)
    return x + self.table[: len(x), None]


@stateful(states=[torch.zeros(3), torch.zeros(3)])
def list_of_hidden_states(self, x):
    for layer in range(2):
        self.states[layer] = (self.states[layer] + x.mean(0)).tanh()
        x = x * self.states[layer]
    return x


@stateful(states=[None, None])
def list_of_pairs(self, x):
    for layer, state in enumerate(self.states):
        h, c = state or (torch.zeros(3), torch.ones(3))
        self.states[layer] = (h + x[0], c * 0.5 + h)
        x = x + c
    return x


@stateful(keys=[], values=[])
def lists_that_grow(self, x):
    self.keys.append(x.sin())
    self.values.append(x.cos())
    return (x @ torch.cat(self.keys).T).softmax(-1) @ torch.cat(self.values), len(self.keys)


@stateful(keys=[])
def list_joined_along_a_later_axis(self, x):
    self.keys.append(x.T[None])
    return torch.cat(self.keys, -1), self.keys[0], self.keys[-1]


@stateful(means=[])
def list_that_is_stacked(self, x):
    self.means.append(x.mean(0))
    return torch.stack(self.means).std(0, correction=0), sum(self.means)


@stateful(lengths=[])
def list_of_numbers(self, x):
    self.lengths.append(len(x))
    return x * sum(self.lengths) + max(self.lengths)


@stateful(window=[])
def window_by_pop(self, x):
    self.window.append(x)
    if len(self.window) > 3:
        self.window.pop(0)
    return torch.cat(self.window)


@stateful(window=[])
def window_by_slice(self, x):
    self.window = [*self.window, x.sum(0)][-3:]
    return torch.stack(self.window)


@stateful(chunks=[])
def list_that_is_flushed(self, x):
    self.chunks.append(x)
    whole = torch.cat(self.chunks)
    if len(whole) > 7:
        self.chunks = []
    return whole


@stateful(history=collections.deque(maxlen=4))
def moving_average(self, x):
    self.history.append(x.mean(0))
    return torch.stack(list(self.history)).mean(0)


@stateful(history=collections.deque(maxlen=100))
def long_moving_average(self, x):
    self.history.append(x.sum().item())
    return x * sum(self.history) / len(self.history)


@stateful(chunks=collections.deque(maxlen=3))
def deque_of_chunks(self, x):
    self.chunks.append(x)
    self.chunks.append(x[:1] + 1)
    return torch.cat(tuple(self.chunks)), self.chunks[0], isinstance(self.chunks, collections.deque)


@stateful(pending=collections.deque())
def queue_that_is_drained(self, x):
    self.pending.append(x.sum(0))
    while len(self.pending) > 4:
        self.pending.popleft()
    return sum(self.pending)


@stateful(rows=[], numbers=[])
def lists_that_are_extended(self, x):
    self.rows.extend(x)
    self.numbers += x[:, 0].tolist()
    return torch.stack(self.rows), torch.tensor(self.numbers)


@stateful(pairs=[])
def list_of_keys_and_values(self, x):
    self.pairs.append((x, x * 2))
    return torch.cat([key for key, _ in self.pairs]) + torch.cat([value for _, value in self.pairs])


@stateful(order=collections.OrderedDict(a=1, b=2), wheel=collections.deque([1, 2, 3]))
def only_the_order_changes(self, x):
    self.order.move_to_end(next(iter(self.order)))
    self.wheel.rotate()
    return x * next(iter(self.order.values())) + self.wheel[0]


@stateful(activation=torch.relu, part=slice(0, 1))
def function_and_slice(self, x):
    out = self.activation(x[self.part])
    self.activation, self.part = torch.sin if len(x) > 2 else torch.cos, slice(0, 2)
    return out


@stateful(length=0, other=types.SimpleNamespace(length=0))
def read_by_native_code(self, x):
    out = x * operator.attrgetter("length")(self) + copy.copy(self.other).length
    self.length = self.other.length = len(x)
    return out


@stateful(count=0)
def set_while_an_error_is_caught(self, x):
    try:
        self.count += 1
        if len(x) > 3:
            raise ValueError
        self.count += 10
    except ValueError:
        pass
    finally:
        self.count += 100
    return x * self.count


@stateful(memory={})
def dict_that_is_filled(self, x):
    self.memory["total"] = self.memory.get("total", 0) + x.sum(0)
    self.memory.setdefault("first", x[0])
    return self.memory["total"] - self.memory["first"]


@stateful(counts=collections.defaultdict(int))
def counts_by_name(self, x):
    self.counts["long" if len(x) > 3 else "short"] += 1
    return x * self.counts["long"] + self.counts["short"]


@stateful(seen=set())
def set_of_names(self, x):
    name = "long" if len(x) > 3 else "short"
    is_new = name not in self.seen
    self.seen.add(name)
    return x * is_new


@stateful(phase="prefill")
def string_of_a_phase(self, x):
    out = x.flip(0) if self.phase == "prefill" else x
    self.phase = "prefill" if len(x) > 4 else "decode"
    return out


@dataclasses.dataclass
class Running:
    total: torch.Tensor
    count: int = 0


@stateful(running=None)
def object_made_by_a_call(self, x):
    self.running = self.running or Running(torch.zeros(3))
    self.running.total = self.running.total + x.sum(0)
    self.running.count += len(x)
    return self.running.total / self.running.count


class Slotted:
    __slots__ = ("count",)

    def __init__(self):
        self.count = 0


@stateful(counter=Slotted(), space=types.SimpleNamespace(level=1.0))
def attributes_of_other_objects(self, x):
    self.counter.count += 1
    self.space.level *= 0.5
    return x * self.counter.count + self.space.level


class Scaled:
    def __init__(self):
        self._halves = 2

    @property
    def level(self):
        return self._halves / 2

    @level.setter
    def level(self, value):
        self._halves = int(value * 2)


class Dotted(dict):
    def __getattr__(self, name):
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    def __setattr__(self, name, value):
        self[name] = value


@stateful(scaled=Scaled(), dotted=Dotted(count=0))
def behind_properties_and_hooks(self, x):
    self.scaled.level += 1
    self.dotted.count += 2
    return x * self.scaled.level + self.dotted.count


@stateful(count=0)
def through_the_dict_of_attributes(self, x):
    vars(self)["count"] += 1
    return x * self.__dict__["count"]


@stateful(total=torch.zeros(3), best=torch.zeros(3))
def two_attributes_become_one_tensor(self, x):
    self.total += x.sum(0)
    out = self.total - self.best
    if x.max() > 10:
        self.best = self.total
    return out


@stateful(a=None, b=None)
def one_new_tensor_in_two_places(self, x):
    if self.a is None or len(x) == 5:
        self.a = self.b = x.sum(0)
    self.a += 1
    return self.b * 1


@stateful(initial=torch.zeros(3), hidden=None)
def reset_to_a_tensor_that_is_then_written(self, x):
    if self.hidden is None or len(x) > 4:
        self.hidden = self.initial
    self.hidden += x[0]
    self.hidden = self.hidden * 0.5
    return self.hidden + self.initial


@stateful(a=torch.zeros(3), b=torch.ones(3))
def double_buffering(self, x):
    self.a.add_(x[0])
    self.a, self.b = self.b, self.a
    return self.a - 2 * self.b


def _counted(self, x):
    for row in (x[0], x[-1]):
        self.count += 1
        yield row * self.count


@stateful(count=0)
def in_a_generator(self, x):
    return sum(_counted(self, x))


@contextlib.contextmanager
def _counting(self):
    yield
    self.count += 1


@stateful(count=0)
def in_a_context_manager(self, x):
    with _counting(self):
        return x * self.count


@stateful(kind="peak", level=torch.tensor(0.0))
def in_a_match(self, x):
    match self.kind:
        case "peak":
            self.level = torch.maximum(self.level, x.abs().max())
    return x / self.level


without_source = eval("lambda self, x: (setattr(self, 'count', self.count + len(x)), x * self.count)[1]")
stateful(count=0)(without_source)


@stateful(count=0, total=torch.zeros(3))
def in_a_loop_over_rows(self, x):
    for row in x:
        self.count += 1
        self.total = self.total + row
    return self.total / self.count


@stateful(turn=0, scales=(1.0, 2.0, 3.0))
def counter_that_indexes_a_tuple(self, x):
    self.turn = (self.turn + 1) % 3
    return x * self.scales[self.turn]


@stateful(calls=0)
def fails_in_a_later_call(self, x):
    self.calls += 1
    assert self.calls <= len(LENGTHS), "the stream is over"
    return x * self.calls


class Meter:
    def __init__(self):
        self.mean, self.total, self.count, self.last = torch.zeros(3), torch.zeros(3), 0, None

    def update(self, x):
        self.mean, self.count, self.last = self.mean / 2 + x.mean(0), self.count + 1, x

    def add(self, x):
        self.total += x.sum(0)
        self.count += 1


@stateful(meter=Meter())
def helper_with_fields_that_are_never_read(self, x):
    self.meter.update(x)
    return x - self.meter.mean


@stateful(meter=Meter())
def helper_that_writes_in_place(self, x):
    self.meter.add(x)
    return x - self.meter.total


@stateful(masks={}, mean=None, hits=0, total=torch.zeros(3))
def memo_beside_state(self, x):
    if len(x) in self.masks:
        self.hits += 1
    else:
        self.masks[len(x)] = torch.ones(len(x), len(x)).tril()
    self.mean = x.mean(0) if self.mean is None else self.mean / 2 + x.mean(0)
    return self.masks[len(x)] @ x + self.mean + self.total.add_(x[0])


@stateful(act=None, total=torch.zeros(3))
def closure_of_the_first_call_beside_state(self, x):
    if self.act is None:
        self.act = lambda y: y * 2
    return self.act(x) + self.total.add_(x[0])


@stateful(recent=collections.deque(maxlen=2), calls=0)
def deque_that_is_replaced_by_a_longer_one(self, x):
    self.calls += 1
    if self.calls in (1, 4):
        self.recent = collections.deque(maxlen=3) if self.calls == 1 else collections.deque(maxlen=5)
    self.recent.append(x.mean(0))
    return torch.stack(list(self.recent)).sum(0)


@stateful(lists={"now": []}, shown=[], calls=0)
def written_through_an_item_that_is_replaced(self, x):
    self.lists["now"].append(x[0])
    self.calls += 1
    if self.calls == 3:
        self.lists["now"] = self.shown
    return x * len(self.shown)


@stateful(counts={})
def missing_key_that_is_caught(self, x):
    try:
        self.counts["calls"] += 1
    except KeyError:
        self.counts["calls"] = 1
        return -x
    return x


@stateful(past=())
def tuple_that_grows(self, x):
    self.past += (x,)
    return torch.cat(self.past).sum(0) * isinstance(self.past, tuple) + self.past[-1] + hasattr(self.past, "append")


@stateful(counts=collections.UserDict(calls=0))
def counter_inside_a_library(self, x):
    self.counts["calls"] += 1
    return x * self.counts["calls"]


@stateful(seen={})
def entries_from_two_calls(self, x):
    if len(x) == 1:
        self.seen["short"] = True
    elif len(x) == 5:
        self.seen["long"] = True
    elif "short" in self.seen and self.seen.get("long"):
        return -x
    return x


@stateful(counts={"calls": None}, slots=[])
def failed_writes_that_are_caught(self, x):
    try:
        self.counts["calls"] += 1
    except TypeError:
        self.counts["calls"], x = 0, -x
    try:
        self.slots[0] = 1
    except IndexError:
        self.slots.append(0)
        return x * 2
    return x


def _gains(model):
    yield from model.gains


@stateful(past=[], gains=(1, 2))
def generator_beside_a_growing_list(self, x):
    self.past.append(x[0] * sum(_gains(self)))
    return torch.stack(self.past)


@pytest.mark.parametrize("make", STATEFUL)
def test_state_follows_eager(make):
    compiled = check(make(), calls(), ["n 3"], {"n": (1, 8)})
    assert compiled.program.states
    compiled.reset()
    assert_same(compiled(calls()[2]), make()(calls()[2]))


@pytest.mark.parametrize("make", STATEFUL[::4])
def test_state_follows_eager_in_native_code_without_shapes(make, tmp_path):
    anyshape.compile(make(), (calls()[0],)).save(tmp_path / "model.ash")
    compiled, eager = anyshape.load(tmp_path / "model.ash"), make()
    for x in calls():
        assert_same(compiled(x), eager(x))


@stateless(table=None, length=0)
def table_regrown_on_demand(self, x):
    if len(x) > self.length:
        angles = torch.outer(torch.arange(len(x)).float(), torch.tensor([0.5]))
        self.length, self.table = len(x), torch.cat([angles.sin(), angles.cos(), angles], -1)[None]
    return x + self.table[0, : len(x)]


def _sinusoids(length):
    table = torch.zeros(length, 3)
    table[:, 0::2] = (torch.arange(length)[:, None] * torch.tensor([1.0, 0.1])).sin()
    return table


@stateless(table=_sinusoids(4))
def table_that_starts_short(self, x):
    if len(x) > len(self.table):
        self.table = _sinusoids(len(x))
    return x + self.table[: len(x)]


@stateless(mask=None)
def mask_regrown_on_demand(self, x):
    if self.mask is None or self.mask.size(0) < len(x):
        self.mask = torch.full((len(x), len(x)), float("-inf")).triu(1)
    return (x @ x.T + self.mask[: len(x), : len(x)]).softmax(-1)


@stateless(shape=None, grid=None)
def grid_of_the_last_shape(self, x):
    if self.shape != x.shape:
        self.shape, self.grid = x.shape, torch.linspace(0, 1, len(x))[:, None]
    y = x + self.grid
    return y * 2 if y.sum() > 0 else y[y > -1].sum() * y


@stateless(grids={})
def memo_by_size(self, x):
    if len(x) not in self.grids:
        self.grids[len(x)] = torch.linspace(0, 1, len(x))[:, None]
    return x + self.grids[len(x)]


@stateless(is_ready=False, weight=torch.ones(3))
def set_up_in_the_first_call(self, x):
    if not self.is_ready:
        self.doubled, self.is_ready = self.weight * 2, True
    for row in x * self.doubled:
        x = x + row
    return x


@stateless(features={})
def overwritten_before_it_is_read(self, x):
    self.features["inner"] = x.relu()
    return x + self.features["inner"]


@stateless(log=[], last={})
def written_and_never_read(self, x):
    self.log.append((x.shape, object()))
    self.last["x"] = x
    self.register_buffer("attention", x * 2)
    return x + self.attention


@stateless(calls=0, seconds=0.0)
def statistics_that_no_result_shows(self, x):
    start = time.perf_counter()
    self.calls += 1
    self.seconds += time.perf_counter() - start
    return x * 2


@stateless()
def layer_drop_in_eval(self, x):
    return x * 0 if (np.random.uniform(0, 1) < 0.1 and self.step is None) or random.random() < 0.0 else x


@stateless()
def seeded_generators(self, x):
    return x * np.random.default_rng(0).random() + random.Random(1).random()


@stateless()
def array_written_in_one_arm(self, x):
    weights = np.ones(3, np.float32)
    if len(x) < 4:
        weights[2] = 0
    return x * torch.from_numpy(weights)


@stateless()
def array_reused_after_its_tensor(self, x):
    scratch = np.ones(3, np.float32)
    x = x * torch.from_numpy(scratch)
    np.add(scratch, 1, out=scratch)
    return x + torch.from_numpy(scratch)


@functools.lru_cache
def _ramp(length):
    return torch.arange(length)[:, None]


@stateless()
def under_lru_cache(self, x):
    return x + _ramp(len(x))


@stateless(logs={"tags": []}, by_name=collections.defaultdict(list), sizes=collections.defaultdict(int), names=[])
def nested_logs(self, x):
    self.logs["tags"].append({"mean": x.mean()})
    self.by_name["shape"].append(list(x.shape))
    self.sizes[len(x)] += 1
    self.names += ["forward"]
    return x * 2


@stateless(large=0, last=torch.zeros(3))
def statistics_in_a_branch(self, x):
    if x.sum() > 0:
        self.large, self.last, x = self.large + 1, self.last + x[0], x * 2
    return x


@stateless(counts=np.zeros(2))
def array_of_statistics(self, x):
    self.counts[0] += 1
    return x * 2


@stateless()
def deques_of_two_lengths_meet(self, x):
    recent = collections.deque([1.0], maxlen=1) if len(x) > 3 else collections.deque([1.0], maxlen=2)
    recent.append(3.0)
    return x * sum(recent)


class Rows:
    @contextlib.contextmanager
    def scope(self):
        yield


@stateless()
def list_of_a_loop_beside_native_code(self, x):
    held = Rows()
    held.rows = []
    for row in x:
        with held.scope():
            held.rows.append(row * 2)
    return sum(map(torch.stack, [held.rows, held.rows]))


@pytest.mark.parametrize("layer", [nn.GRU, nn.LSTM])
def test_a_recurrent_layer_whose_weight_is_recomputed(layer):
    rnn = nn.utils.parametrizations.weight_norm(layer(3, 3), "weight_hh_l0").eval()
    compiled = anyshape.compile(lambda x: rnn(x)[0], (calls()[0],), shapes=["n 3"])
    for x in calls():
        torch.testing.assert_close(compiled(x), rnn(x)[0])


def test_a_new_object_of_a_library_does_not_keep_branches_apart():
    def model(x):
        for limit in range(12):
            if len(x) > limit and packaging.version.parse("2.1") > packaging.version.parse("2.0"):
                x = x + 1
        return x

    assert count(check(model, calls(), ["n 3"]), If) <= 24


def test_a_generator_counts_a_deque_in_a_class():
    def make():
        class Recent(nn.Module):
            def lengths(self):
                self.marks.appendleft(1)
                yield len(self.marks)

            def forward(self, x):
                return x * next(self.lengths())

        Recent.marks = collections.deque(maxlen=2)
        return Recent()

    compiled, eager = traced(make(), (calls()[0],), ["n 3"]), make()
    for x in calls():
        assert_same(compiled(x), eager(x))


def test_a_hook_may_store_activations():
    layer, activations = nn.Linear(3, 3), {}
    layer.register_forward_hook(lambda module, args, y: activations.update(y=y))
    assert not check(layer, calls(), ["n 3"]).program.states


@pytest.mark.parametrize("make", STATELESS)
def test_what_no_later_call_can_observe_is_no_state(make):
    assert not check(make(), calls(), ["n 3"], {"n": (1, 500)}).program.states


def test_a_cache_is_proved_without_shapes():
    assert not check(Model(table_regrown_on_demand, table=None, length=0), calls()).program.states


def closure():
    count = 0

    def model(x):
        nonlocal count
        count += 1
        return x * (0.5 if count <= 3 else 1.0)

    return model


def default_argument():
    def model(x, seen=[]):  # noqa: B006
        seen.append(x.sum())
        return x * len(seen)

    return model


def function_attribute():
    def model(x):
        model.count += 1
        return x * model.count

    model.count = 0
    return model


def class_attribute():
    class Counting(nn.Module):
        count = own = 0

        def forward(self, x):
            Counting.count += 1
            self.own += 2
            return x * self.count + self.own

    return Counting()


COUNT = 0


def _bump():
    global COUNT
    COUNT += 1
    yield COUNT


def global_variable():
    def model(x):
        global COUNT
        COUNT += 1
        sys.modules[__name__].COUNT += 1
        return x * COUNT + next(_bump())

    return model


@pytest.mark.parametrize("make", [closure, default_argument, function_attribute, class_attribute, global_variable])
def test_state_outside_a_module(make):
    assert check(make(), calls(), ["n 3"]).program.states


def test_a_layer_built_in_the_first_call_keeps_its_weights():
    def step(self, x):
        self.layer = self.layer or nn.Linear(3, 2)
        return self.layer(x)

    model, x = Model(step, layer=None), torch.randn(4, 3)
    with pytest.warns(UserWarning, match="unchecked"):
        compiled = anyshape.compile(model, (x,), shapes=["n 3"])
    first = compiled(x)
    assert model.layer is None and first.abs().max() > 0
    torch.testing.assert_close(compiled(x), first)


def test_a_first_call_does_not_narrow_the_later_ones():
    def step(self, x):
        self.past = torch.cat([self.past, x])[-4:]
        return self.past[3]

    check(Model(step, past=torch.zeros(0, 3)), rows(5, 1, 2), ["n 3"])


def test_a_cache_with_a_batch_dim():
    def step(self, x):
        self.keys.append(x)
        self.past = x if self.past is None else torch.cat([self.past, x], 1)
        return torch.cat(self.keys, 1) + self.past

    check(Model(step, keys=[], past=None), [torch.randn(2, n, 3) for n in (4, 1, 1, 3)], ["b n 3"])


def test_an_argument_may_be_called_length():
    model = Model(grows_by_sizes_alone, mask=torch.ones(0))
    check(lambda length: model(length), calls())


def test_the_caches_and_hooks_of_transformers_are_no_state():
    transformers = pytest.importorskip("transformers")
    config = transformers.XGLMConfig(
        vocab_size=50,
        d_model=16,
        ffn_dim=16,
        num_layers=1,
        attention_heads=2,
        max_position_embeddings=8,
        use_cache=False,
    )
    xglm, ids = transformers.XGLMModel(config).eval(), [torch.randint(50, (1, n)) for n in (7, 30, 9, 40)]
    assert not check(lambda ids: xglm(ids, output_hidden_states=True).hidden_states, ids, ["1 s"]).program.states


def test_dynamic_rope_keeps_the_longest_length():
    transformers = pytest.importorskip("transformers")
    config = transformers.LlamaConfig(
        vocab_size=50, hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2,
        max_position_embeddings=16, initializer_range=0.5, use_cache=False,
        rope_parameters={"rope_type": "dynamic", "factor": 2.0, "rope_theta": 10000.0},
    )  # fmt: skip
    llama = transformers.LlamaModel(config).eval()
    ids = [torch.randint(50, (1, n)) for n in (7, 50, 20, 16, 5, 20)]
    check(lambda ids: llama(ids).last_hidden_state, ids, ["1 s"], {"s": (1, 64)})


@refused("keeps 'calls' .* it is a ndarray", calls=np.zeros(1))
def counter_in_an_array(self, x):
    self.calls += 1  # here
    return x * float(self.calls[0])


@refused("numpy array and a tensor share", total=np.zeros(3, np.float32))
def array_written_through_a_tensor(self, x):
    return torch.from_numpy(self.total).add_(x[0]) * 1  # here


@refused("numpy array and a tensor share")
def tensor_written_through_an_array(self, x):
    array = np.ones(3, np.float32)
    tensor = torch.from_numpy(array)
    array[0] = 5  # here
    return x * tensor


@refused("advances 'numbers', an iterator", numbers=itertools.count())
def lasting_iterator(self, x):
    return x * next(self.numbers)  # here


@refused("keeps 'numbers' .* cannot be state", numbers=None)
def iterator_of_an_earlier_call(self, x):
    self.numbers = self.numbers or itertools.count()  # here
    return x * (next(self.numbers) < 1000)


@refused("reads a StringIO that outlasts a call", stream=io.StringIO())
def lasting_stream(self, x):
    self.stream.write(".")
    return x * (self.stream.tell() < 1000)  # here


@refused("sets `.data` to a tensor of another shape", weight=torch.ones(2, 3))
def data_of_another_shape(self, x):
    self.weight.data = x[:1] * 1  # here
    return self.weight.sum(0)


@refused("that it has made the `.data` of another", weight=torch.ones(3))
def data_that_is_then_written(self, x):
    self.weight.data = row = x[0] * 1  # here
    row += 1
    return self.weight * 1


@refused("depends on a random number from outside torch")
def pythons_random_number(self, x):
    return x * 2 if random.random() < 1e-6 else x  # here


@refused("draws random numbers from outside torch")
def numpys_random_numbers(self, x):
    return x + torch.from_numpy(np.random.normal(size=3))  # here


@refused("draws random numbers from outside torch", generator=np.random.default_rng(0))
def lasting_generator(self, x):
    return x + torch.from_numpy(self.generator.normal(size=3))  # here


@refused("depends on the time")
def reads_the_clock(self, x):
    return x * (time.time() > 0)  # here


@refused("seeds torch's generator")
def seeds_torch(self, x):
    torch.manual_seed(0)  # here
    return x + torch.randn(3)


@refused("keeps 'text' .* more than 34 forms", text="")
def text_that_grows(self, x):
    self.text += "."  # here
    return x * len(self.text)


@refused("keeps 'previous' .* a function cannot be state", previous=None)
def closure_of_an_earlier_call(self, x):
    out = x if self.previous is None else x * self.previous()
    self.previous = lambda: x.sum()  # here
    return out


@refused("keeps 'first' .* a function cannot be state", first=None, last=None)
def closure_beside_a_later_value(self, x):
    rows = len(x)
    if self.first is None:
        self.first = lambda: rows  # here
    has_changed = self.last is not None and self.first() != self.last
    self.last = rows
    return x * 2 if has_changed else x


@refused("keeps 'seen' .* keyed by sizes", seen={})
def dict_of_sizes_that_is_counted(self, x):
    self.seen[len(x)] = True  # here
    return x * (2 if len(self.seen) > 3 else 1)


@refused("keeps 'head' .* share its memory", head=None, whole=None)
def view_of_a_tensor_that_is_written(self, x):
    if self.whole is None:
        self.whole = x.sum(0)
        self.head = self.whole[:1]  # here
    self.head += 1
    return self.whole * 1


@refused("whether a tensor is one from an earlier call", last=torch.zeros(3))
def identity_of_an_earlier_tensor(self, x):
    is_same = x is self.last  # here
    self.last = x
    return x * is_same


@refused("changes the shape of one of its tensors", weight=torch.ones(3))
def shape_of_a_weight(self, x):
    return x * self.weight.unsqueeze_(0)  # here


@functools.lru_cache
def _accumulator():
    return torch.zeros(3)


@refused("lru_cache gives a result that the model then changes")
def result_of_a_cached_function(self, x):
    return _accumulator().add_(x[0])  # here


@functools.cache
def _first_gain(model):
    return model.gain * 1


@refused("lru_cache reads 'gain', which the model changes", gain=1)
def cached_function_of_a_number(self, x):
    self.gain = 2 if len(x) > 100 else 1
    return x * _first_gain(self)  # here


@refused("lru_cache reads 'gain', which the model changes", gain=torch.ones(3))
def cached_function_of_a_buffer(self, x):
    self.gain += x[0]
    return x * _first_gain(self)  # here


@refused("keeps 'seen' .* keyed by sizes", seen={}, hits=0)
def memo_whose_hits_show(self, x):
    self.hits += len(x) in self.seen
    self.seen[len(x)] = True  # here
    return x * (self.hits > 40)


@refused("keeps 'seen' .* keyed by sizes", seen={})
def memo_that_is_asked_for_a_neighbour(self, x):
    has_both = len(x) in self.seen and len(x) + 1 in self.seen
    self.seen[len(x)] = True  # here
    return x * has_both


@refused("keeps 'scaled' .* keyed by sizes", scaled={}, calls=0)
def memo_of_what_state_decides(self, x):
    self.calls += 1
    if len(x) not in self.scaled:
        self.scaled[len(x)] = torch.ones(len(x), 1) * (self.calls > 40)  # here
    return x * self.scaled[len(x)]


@refused("keeps 'scaled' .* keyed by sizes", scaled={}, total=torch.zeros(3))
def memo_of_what_a_buffer_holds(self, x):
    self.total += x[0]
    if len(x) not in self.scaled:
        self.scaled[len(x)] = self.total * 2  # here
    return x * self.scaled[len(x)]


@refused("keeps 'square' .* whether that is contiguous", square=torch.zeros(3, 3))
def layout_of_a_kept_tensor(self, x):
    self.square.contiguous().add_(1)
    y = self.square * 1
    self.square = x[:1].expand(3, 3).clone().t() * 2  # here
    return y


@refused("keeps 'past.data' .* more than 34 forms", past=collections.UserList())
def list_inside_a_library(self, x):
    self.past.append(x[0])  # here
    return x * (len(self.past) > 40)


def _length(model):
    yield sum(1 for _ in model.past)


@refused("keeps 'past' .* more than 34 forms", past=[])
def list_that_a_generator_counts(self, x):
    self.past.append(x[0])  # here
    return x * (next(_length(self)) > 40)


class Streamer:
    def __init__(self):
        self.pieces, self.count = [], 0

    def put(self, piece):
        self.pieces.append(piece)

    def tally(self, piece):
        self.count += len(piece)

    def show(self, piece):
        print(piece)


@refused("callback", streamer=Streamer())
def streamer_that_collects(self, x):
    self.streamer.put(x)  # here
    return x * 2


@refused("callback", streamer=Streamer())
def streamer_that_counts(self, x):
    self.streamer.tally(x)  # here
    return x * 2


@refused("callback", streamer=Streamer())
def streamer_that_prints(self, x):
    self.streamer.show(x)  # here
    return x * 2


@refused("callback", on_piece=collections.deque().append)
def method_of_a_collection(self, x):
    self.on_piece(x)  # here
    return x * 2


@pytest.mark.parametrize(("make", "message"), REFUSED)
def test_what_cannot_be_kept_is_refused_with_its_line(make, message):
    with pytest.raises(CompileError, match=f"(?s){message}.*# here"):
        traced(make(), (torch.ones(2, 3),), ["n 3"])


def test_the_check_leaves_gradients_as_they_were():
    def freezes(self, x):
        self.layer.zero_grad()
        return self.layer.requires_grad_(False)(x)

    model = Model(freezes, layer=nn.Linear(3, 3))
    model.layer.bias.grad = grad = torch.ones(3)
    anyshape.compile(model, (calls()[0],))
    assert model.layer.weight.requires_grad and model.layer.bias.grad is grad


def test_a_refused_model_is_left_as_it_was():
    model = Model(counter_in_an_array, calls=np.zeros(1))
    with pytest.raises(CompileError):
        traced(model, (torch.ones(2, 3),), ["n 3"])
    assert model.calls[0] == 0


@pytest.mark.slow
def test_a_streamer_of_generate_is_refused():
    transformers = pytest.importorskip("transformers")
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=20, n_embd=8, n_layer=1, n_head=1)).eval()
    streamer = Streamer()
    streamer.end = lambda: None
    with pytest.raises(CompileError, match=r"(?s)callback.*streamer\.put"):
        traced(
            functools.partial(model.generate, max_new_tokens=2, streamer=streamer),
            (torch.ones(1, 3).long(),),
            ["1 s"],
            {"s": (1, 9)},
        )
    assert streamer.pieces == []


def test_a_setting_that_a_call_leaves_changed_is_refused():
    calls = contextvars.ContextVar("calls", default=0)

    def model(x):
        calls.set(calls.get() + 1)
        return x * (calls.get() < 1000)

    with pytest.raises(CompileError, match="leaves the context variable 'calls' changed"):
        traced(model, (torch.ones(2, 3),), ["n 3"])
    assert calls.get() == 0


def test_state_inside_a_library_is_found_by_the_check(monkeypatch):
    monkeypatch.setattr(operator, "counts", {"calls": 0}, raising=False)

    def model(x):
        operator.counts["calls"] += 1
        return x * (operator.counts["calls"] < 1000)

    with pytest.raises(CompileError, match="eager changes 'a dict'"):
        traced(model, (torch.ones(2, 3),), ["n 3"])
    assert operator.counts == {"calls": 0}


def test_state_that_only_eager_changes_is_refused():
    def step(self, x):
        if not torch.compiler.is_compiling():
            self.calls += 1
        return x * (self.calls < 1000)

    with pytest.raises(CompileError, match="eager changes 'calls'"):
        traced(Model(step, calls=0), (torch.ones(2, 3),), ["n 3"])
