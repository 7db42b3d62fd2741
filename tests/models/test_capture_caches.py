"""What a call leaves, and no later result depends on, is not kept."""

import collections
import contextlib
import functools
import gc
import random
import time

import numpy as np
import packaging.version
import pytest
import torch
from torch import nn

import anyshape
from anyshape._compiler.frontends.torch.capture.tracing import Tracing
from anyshape._compiler.ir.graph import If
from models.catalog import assert_same
from models.evaluated import check, count, rows, traced
from models.steps import Model, calls, cases

STATELESS = []
stateless = cases(STATELESS)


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


def test_a_list_that_is_rebuilt_from_its_own_items_is_no_state():
    class Anchors(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.tables = [torch.randn(3), torch.randn(3)]

        def forward(self, x):
            self.tables = [table.to(x.dtype) for table in self.tables]
            return x * self.tables[0] + self.tables[1]

    assert not check(Anchors().eval(), rows(4, 1, 7), ["n 3"]).program.states


def test_floats_from_data_are_kept_without_an_attempt_at_a_proof(monkeypatch):
    class Scaled(torch.nn.Module):
        scales = None

        def forward(self, x):
            if self.scales is None:
                self.scales = [x.min().item(), x.max().item()]
            return x[1] * self.scales[0] + self.scales[1]

    monkeypatch.delattr(Tracing, "prove_caches")
    pace = gc.get_threshold()
    assert check(Scaled().eval(), rows(4, 2, 7), ["n 3"]).program.states
    assert gc.get_threshold() == pace


def test_a_copy_of_a_list_is_state_where_its_identity_shows():
    def parts(self, x):
        is_same, self.a = self.a is self.b, list(self.a)
        return x * is_same

    def meets(self, x):
        is_same = self.a is self.b
        self.a = self.b = list(self.a)
        return x * is_same

    shared = [1]
    for model in (Model(parts, a=shared, b=shared), Model(meets, a=[1], b=[1])):
        assert check(model, calls()[:3], ["n 3"]).program.states


def test_numbers_that_the_first_call_works_out_are_kept():
    class Scaled(torch.nn.Module):
        scale = shift = None

        def forward(self, x):
            if self.scale is None or self.shift is None:
                self.scale, self.shift = x.max().item(), len(x)
            return x[1] * self.scale + self.shift

    program = check(Scaled().eval(), rows(4, 2, 7), ["n 3"]).program
    assert program.states and program.graph.parameters[0].shape[0].symbol.low == 2
