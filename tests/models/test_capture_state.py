"""What one call leaves in Python for the next to read is kept as state."""

import collections
import contextlib
import copy
import dataclasses
import operator
import sys
import types

import pytest
import torch
from torch import nn

import anyshape
from models.catalog import assert_same
from models.evaluated import check, rows
from models.steps import LENGTHS, Model, calls, cases

STATEFUL = []
stateful = cases(STATEFUL)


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


@pytest.mark.parametrize(("dim", "is_mapped"), [(0, False), (1, False), (0, True)])
def test_a_kept_list_is_held_along_the_dim_that_joins_it(dim, is_mapped):
    def step(self, x):
        self.past.append(x)
        return torch.cat([y * 2 for y in self.past] if is_mapped else self.past, dim)

    check(Model(step, past=[]), [x.movedim(0, dim) for x in calls()], ["a b"])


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
