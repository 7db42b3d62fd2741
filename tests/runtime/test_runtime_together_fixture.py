"""Every later version must run fixtures/together.ash and load together.state into it. Never regenerate them.

The first holds generic x86-64 and arm64 code that exports `ash_entry_together`, for this function with `x: f32[b, 10]`
and `past: f32[b, p, 5]` as its state. The second is that state after one call with `ones((3, 10))`.

    def model(x, past):
        past = torch.cat([past, (x @ TABLE)[:, None]], 1)
        return past.sum(1), past
"""

from pathlib import Path

import numpy as np
import pytest

import anyshape
from anyshape._runtime.together import call_together
from runtime import samples
from runtime.native import ARM64, PLAIN, drive, encode_calls, needs_arm64

FILE = Path(__file__).with_name("fixtures") / "together.ash"
TABLE = np.sin(np.arange(10 * 5)).reshape(10, 5).astype(np.float32)
CALLS = [(samples.rows(batch)[:, :10].copy(),) for batch in (3, 1, 2)]


@pytest.mark.linux
def test_it_runs_from_python():
    model = anyshape.load(FILE)
    model.load_state(FILE.with_suffix(".state"))
    results = call_together([model, model.session(), model.session()], CALLS)
    for result, (x,), earlier in zip(results, CALLS, (1, 0, 0), strict=True):
        samples.assert_close(result, (x + earlier) @ TABLE)


@pytest.mark.parametrize("flavour", [PLAIN, pytest.param(ARM64, marks=needs_arm64)], ids=["host", "arm64"])
def test_it_runs_from_c(flavour):
    assert int(drive("run_together", flavour, FILE, encode_calls(CALLS * 2), 2, 3).split()[0]) == 6
