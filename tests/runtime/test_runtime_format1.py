"""fixtures/format1.ash was written by anyshape 0.1.0, and every later version must run it. Never regenerate it.

It holds generic x86-64 and arm64 code for this function, with `ids: i64[s]`, s <= 100000, and `past` as its state:

    def model(ids, past):
        past = torch.cat([past, F.embedding(ids, TABLE)])
        angles, even = past.mean(0).double().atan(), (ids % 2 == 0).nonzero()
        return {"angles": angles, "even": even, "noise": torch.rand(2), "past": past}
"""

from pathlib import Path

import numpy as np
import pytest

import anyshape
from anyshape._format.image import read_file
from runtime.native import ARM64, PLAIN, needs_arm64, run_calls

FILE = Path(__file__).with_name("fixtures") / "format1.ash"
TABLE = np.sin(np.arange(10 * 5)).reshape(10, 5)
CALLS = [np.int64([3]), np.int64([0, 9, 4]), np.arange(50_000) % 7]
FIRST_NOISE_OF_SEED_0 = [0.2817612886428833, 0.6524484753608704]


def check(results):
    for count, (angles, even, _) in enumerate(results, 1):
        seen = np.concatenate(CALLS[:count])
        np.testing.assert_allclose(angles, np.arctan(TABLE[seen].mean(0)), atol=1e-4, strict=True)
        np.testing.assert_array_equal(even, np.argwhere(CALLS[count - 1] % 2 == 0), strict=True)
    assert results[0][2].tolist() == FIRST_NOISE_OF_SEED_0


def test_it_is_described():
    contents = read_file(FILE)
    assert (contents.format_version, contents.targets) == (1, ("x86-64-generic", "arm64"))
    assert contents.content_hash == "2d2c4c137222ba4b224c6e2572e4fe2d834ad67d000d3588bde45d7eb0732f2b"


@pytest.mark.linux
def test_it_runs_from_python():
    model = anyshape.load(FILE, threads=2, seed=0)
    with pytest.raises(anyshape.InputError, match="input 'ids', dim 0: got 0, but 's' must be from 1 to 100000"):
        model(np.int64([]))
    results = [model(ids=ids) for ids in CALLS]
    check([(result["angles"], result["even"], result["noise"]) for result in results])
    profile = model.session().profile(CALLS[1])
    assert 0 < profile.working_bytes <= model.memory(s=3, p=0)
    assert profile.steps


@pytest.mark.parametrize("flavour", [PLAIN, pytest.param(ARM64, marks=needs_arm64)], ids=["host", "arm64"])
def test_it_runs_from_c(flavour):
    check([outcome.results for outcome in run_calls(flavour, FILE, [(ids,) for ids in CALLS])[1]])
