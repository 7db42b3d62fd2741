"""State with a batch dim that varies."""

import pickle

import numpy as np
import pytest
import torch
from torch import nn

import anyshape
from anyshape import CompileError, InputError
from anyshape._format.image import read_file
from runtime import samples
from runtime.native import ADDRESS, run_calls


class Reader(nn.Module):
    """Attends to a cache, and perhaps keeps a recurrent state as well."""

    def __init__(self):
        super().__init__()
        self.embedding, self.qkv, self.cell = nn.Embedding(20, 24), nn.Linear(24, 48), nn.GRUCell(24, 24)

    def forward(self, ids, past, hidden=None):
        q, new = self.qkv(self.embedding(ids)).unflatten(-1, (2, 3, 8)).permute(2, 0, 3, 1, 4)
        past = torch.cat([past, new], 2)
        x = nn.functional.scaled_dot_product_attention(q, past, past)[:, :, -1].flatten(1)
        return (x, past) if hidden is None else (x := self.cell(x, hidden), past, x)


@samples.file_of
def reader(recurrent=False, **options):
    count = 2 + recurrent
    return anyshape.compile(
        samples.seeded(Reader),
        (torch.ones(2, 4, dtype=torch.long), torch.randn(2, 3, 5, 8), torch.randn(2, 24))[:count],
        shapes=["b s", "b 3 p 8", "b 24"][:count],
        bounds={"b": (1, 16), "s": (1, 64), "p": (0, 512)},
        state={"past": 1} | ({"hidden": 2} if recurrent else {}),
        **options,
    )


def ids(batch, length):
    return np.random.default_rng([batch, length]).integers(0, 20, (batch, length))


def expected(calls, recurrent):
    """Eager's result for the last of the calls."""
    module, batch = samples.seeded(Reader), len(calls[0])
    state = [torch.zeros(batch, 3, 0, 8), torch.zeros(batch, 24)][: 1 + recurrent]
    for each in calls:
        result, *state = module(torch.from_numpy(each), *state)
    return result.numpy()


@pytest.mark.parametrize("recurrent", [False, True])
def test_the_first_good_call_after_a_reset_settles_the_batch(recurrent):
    model = anyshape.load(reader(recurrent))
    for batch in (3, 1, 7):
        with pytest.raises(InputError, match="out of range"):
            model(np.full((5, 9), 99))
        calls = [ids(batch, length) for length in (4, 1, 30, 2)]
        for count, each in enumerate(calls, 1):
            samples.assert_close(model(each), expected(calls[:count], recurrent))
            with pytest.raises(
                InputError, match=rf"size 'b': got 2, but .* at {batch} \(in state 'past', dim 0\); reset"
            ):
                model(ids(2, 1))
        model.reset()


def test_the_check_against_eager_covers_several_batches():
    compared = read_file(reader(True)).manifest.notes["verification"]["compared"]
    assert len({point["b"] for point in compared if point["p"]}) > 2


@pytest.mark.parametrize("recurrent", [False, True])
def test_copies_keep_the_batch_or_its_absence(recurrent, tmp_path):
    def copies(model):
        other = model.session()
        other(ids(5, 3))
        model.save_state(tmp_path / "state")
        other.load_state(tmp_path / "state")
        return model.fork(), pickle.loads(pickle.dumps(model)), other

    model = anyshape.load(reader(recurrent))
    model(ids(3, 4))
    for copy in copies(model):
        with pytest.raises(InputError, match="size 'b': got 5"):
            copy(ids(5, 1))
        samples.assert_close(copy(ids(3, 2)), expected([ids(3, 4), ids(3, 2)], recurrent))
    model.reset()
    for copy in copies(model):
        samples.assert_close(copy(ids(2, 2)), expected([ids(2, 2)], recurrent))


def test_truncate_cuts_every_row():
    model = anyshape.load(reader(False))
    model(ids(3, 9))
    model.truncate(4)
    samples.assert_close(model(ids(3, 2)), expected([ids(3, 9)[:, :4], ids(3, 2)], False))


def test_from_c():
    calls = [np.full((6, 2), 99), ids(3, 4), ids(2, 1), ids(3, 20)]
    _, outcomes = run_calls(ADDRESS, reader(True), [(each,) for each in calls])
    assert [outcome.message[:15] for outcome in outcomes] == ["index 99 is out", "", "size 'b': got 2", ""]
    samples.assert_close(outcomes[3].results[0], expected(calls[1::2], True))


@pytest.mark.parametrize(
    "options",
    [
        {"state_dtype": "float16"},
        pytest.param({"tolerance": 0.01, "samples": ((torch.from_numpy(ids(3, 6)),),) * 2}, marks=pytest.mark.slow),
    ],
)
def test_with_options_that_round(options):
    model, calls = anyshape.load(reader(True, **options)), [ids(3, 4), ids(3, 2)]
    np.testing.assert_allclose([model(each) for each in calls][-1], expected(calls, True), atol=0.01)


@pytest.mark.parametrize("options", [{}, {"buckets": {"b": [2, 4]}}])
def test_a_state_that_does_not_grow(options):
    def step(x, hidden):
        return (hidden := hidden * 2 + x).sum(0), hidden

    example = torch.ones(2, 3), torch.ones(2, 3)
    model = anyshape.compile(step, example, shapes=["b 3", "b 3"], bounds={"b": (0, 9)}, state={"hidden": 1}, **options)
    for batch in (3, 0, 9):
        assert [model(torch.ones(batch, 3))[0] for _ in range(3)] == [batch, 3 * batch, 7 * batch]
        model.reset()


def test_a_batch_that_no_input_gives_is_refused():
    def step(x, past):
        return past.sum(), torch.cat([past, x.expand(len(past), -1)], 1)

    with pytest.raises(CompileError, match="a name that is also a dim of an input"):
        anyshape.compile(step, (torch.ones(4), torch.ones(2, 3)), shapes=["s", "b p"], state={"past": 1})


def test_state_that_the_module_keeps(tmp_path):
    class Keeper(nn.Module):
        past = hidden = None

        def forward(self, x):
            self.past = x if self.past is None else torch.cat([self.past, x], 1)
            self.hidden = x.sum(1) if self.hidden is None else self.hidden / 2 + self.past.mean(1)
            return self.hidden + 1

    model = anyshape.compile(Keeper().eval(), (torch.ones(2, 3, 4),), shapes=["b s 4"])
    for batch in (3, 5):
        eager = Keeper()
        for length in (2, 1, 6):
            x = torch.randn(batch, length, 4)
            torch.testing.assert_close(model(x), eager(x))
            model.save_state(tmp_path / "state")
            model.reset()
            model.load_state(tmp_path / "state")
            with pytest.raises(InputError):
                model(torch.ones(2, 1, 4))
        model.reset()
