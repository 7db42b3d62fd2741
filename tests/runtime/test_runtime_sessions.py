"""Forking a session, cutting it back, and saving its state."""

import pickle
import struct

import numpy as np
import pytest
import torch

import anyshape
from anyshape import ArtifactError, InputError, _native
from anyshape._runtime.model import load_state_with, save_state_with
from runtime import samples


def history(*ids):
    model = anyshape.load(samples.history())
    if ids:
        model(np.int64(ids))
    return model


def held(model):
    """The sum of its ids, since id `i` is embedded as `[2i, 2i + 1]`."""
    return model.fork()(np.int64([0]))[0] / 2


def test_a_fork_goes_its_own_way():
    model = history(1, 2)
    fork = model.fork()
    model(np.int64([3] * 100))
    fork(np.int64([4]))
    assert (held(model), held(fork), held(history().fork()), held(model.session().fork())) == (303, 7, 0, 0)


def test_a_fork_draws_as_a_new_session_does():
    x = np.zeros(4, np.float32)
    seeded, unseeded = anyshape.load(samples.noise(), seed=3), anyshape.load(samples.noise())
    assert seeded(x).tolist() == seeded.fork()(x).tolist()
    assert unseeded.fork()(x).tolist() != unseeded.fork()(x).tolist()


def test_truncate_keeps_the_first_entries():
    model = history(1, 2, 4)
    for length, total in [(3, 7), (2, 3), (0, 0)]:
        model.truncate(length)
        assert held(model) == total
    model(np.int64([5, 6]))
    for wrong in (3, -1, 0.5, None):
        with pytest.raises(InputError, match=r"length: got .*, expected an integer from 0 to 2"):
            model.truncate(wrong)
    assert held(model) == 11
    model.session().truncate(0)


def window(x, past, other):
    return past.sum(), torch.cat([past, x])[-4:], torch.cat([other, x])


def decaying(x, past, other):
    return past.sum(), torch.cat([past / 2, x]), torch.cat([other, x])


def uneven(x, past, other):
    return past.sum(), torch.cat([past, x]), torch.cat([other, x[:1]])


def counting(x, past, other):
    return past.sum(), torch.cat([past, x]), other + 1


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (window, "state 'past' is not known to keep its old entries"),
        (decaying, "state 'past' is not known to keep its old entries"),
        (uneven, "adds s entries to state 'past', but 1 to 'other'"),
        (counting, "state 'other' does not grow"),
    ],
)
def test_truncate_is_refused_unless_calls_only_append(function, reason):
    grows = function is not counting
    model = anyshape.compile(
        function,
        (torch.ones(2), torch.ones(3), torch.ones(5)),
        shapes=["s", "p", "q" if grows else "5"],
        bounds={"s": (1, 9), "p": (0, 99)} | ({"q": (0, 99)} if grows else {}),
        state={"past": 1, "other": 2},
    )
    with pytest.raises(InputError, match=reason):
        model.truncate(0)


def test_truncate_is_refused_without_state():
    with pytest.raises(InputError, match="the model has no state"):
        anyshape.load(samples.scale()).truncate(0)


def test_a_saved_state_loads_into_any_session_of_the_model(tmp_path):
    path, other = tmp_path / "état", history(9)
    history(1, 2).save_state(path)
    assert path.stat().st_size < 200
    other.load_state(path)
    assert held(other) == 3
    save_state_with(history(), path, b"a note")
    assert (load_state_with(other, path), held(other)) == (b"a note", 0)
    assert list(tmp_path.iterdir()) == [path]


def test_a_wrong_or_damaged_state_is_refused_and_changes_nothing(tmp_path):
    path, model = tmp_path / "state", history(9)
    history(1, 2).save_state(path)
    good = path.read_bytes()

    def refused(contents, reason):
        path.write_bytes(contents)
        with pytest.raises(ArtifactError, match=reason):
            model.load_state(path)

    for at in range(len(good)):
        refused(good[:at], "is no state|damaged")
        refused(good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :], "is no state|damaged|newer format")
    for body in (good[24:-4], good[24:60], good[24:] + good[-32:]):
        refused(good[:16] + struct.pack("<Q", _native.checksum(body)) + body, "does not fit the model")
    refused(samples.history().read_bytes(), "is no state")
    anyshape.load(samples.scale()).save_state(path)
    refused(path.read_bytes(), "the state of another model")
    with pytest.raises(ArtifactError, match=r"cannot read .*No such file"):
        model.load_state(tmp_path / "missing")
    with pytest.raises(ArtifactError, match="cannot write"):
        model.save_state(tmp_path / "missing" / "state")
    assert held(model) == 9


def test_a_pickle_from_before_states_had_sizes_still_loads():
    model = pickle.loads(pickle.dumps(history()))
    model.__setstate__([(1, np.float32([8, 9]).tobytes())])
    assert held(model) == 4
