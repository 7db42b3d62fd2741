"""Any nonzero byte of a bool array is true."""

import numpy as np
import pytest
import torch

import anyshape
from runtime import samples
from runtime.native import ADDRESS, drive, encode_calls, run_calls

BYTES = np.uint8([255, 0, 2, 1, 128, 0, 254])
TRUTHS = torch.from_numpy(BYTES != 0)


def test_a_byte_counts_once_wherever_it_lies():
    model = anyshape.load(samples.count_true())
    for length in (1, 63, 64, 65, 200):
        for place in range(length):
            given = np.zeros(length, np.uint8)
            given[place] = 2 << place % 7
            assert model(given.view(bool)) == 1
            assert given[place] == 2 << place % 7


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy])
def test_inputs_constants_and_written_inputs_all_follow_their_truth(wrap):
    def function(mask, seen, fixed):
        seen ^= mask.flip(0)
        return mask, ~mask, mask == seen, mask & fixed, (mask * 1 + fixed).cumsum(0), mask[0].item() + 1

    fixed = torch.from_numpy(np.roll(BYTES, 1).view(bool))
    model = anyshape.compile(lambda mask, seen: function(mask, seen, fixed), (TRUTHS, ~TRUTHS), shapes=["7", "7"])
    seen, expected_seen = np.roll(BYTES, 2).view(bool), TRUTHS.roll(2)
    results = model(wrap(BYTES.view(bool)), wrap(seen))
    for got, expected in zip([*results, seen], [*function(TRUTHS, expected_seen, TRUTHS.roll(1)), expected_seen]):
        assert np.asarray(got).tobytes() == np.asarray(expected).tobytes()


def test_from_c():
    (outcome,) = run_calls(ADDRESS, samples.count_true(), [(BYTES.view(bool),)])[1]
    assert outcome.results == [5]
    assert outcome.inputs[0].tobytes() == BYTES.tobytes()
    failures = drive("allocations", ADDRESS, samples.count_true(), encode_calls([(BYTES.view(bool),)]), "fail")
    assert b"input 'mask': cannot allocate a copy" in failures
