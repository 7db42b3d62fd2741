"""What a call leaves, and can be neither kept nor dropped, is refused with its line."""

import collections
import contextvars
import functools
import io
import itertools
import operator
import random
import time

import numpy as np
import pytest
import torch
from torch import nn

import anyshape
from anyshape import CompileError
from models.evaluated import traced
from models.steps import Model, calls, cases

REFUSED = []
refused = cases(REFUSED)


@refused("keeps 'calls' .* it is a ndarray", calls=np.zeros(1))
def counter_in_an_array(self, x):
    self.calls += 1  # here
    return x * float(self.calls[0])


@refused("numpy array and a tensor share", total=np.zeros(3, np.float32))
def array_written_through_a_tensor(self, x):
    return torch.from_numpy(self.total).add_(x[0]) * 1  # here


@refused("advances 'numbers', an iterator", numbers=iter(range(1000)))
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
