"""The filters before sampling keep the tokens that transformers' keep, without sorting the vocabulary."""

import numpy as np
import pytest
import torch
import transformers

from anyshape._pipelines.decoding.options import Options
from anyshape._pipelines.decoding.scores import best, shortlist

WARPERS = {
    "top_k": transformers.TopKLogitsWarper,
    "top_p": transformers.TopPLogitsWarper,
    "min_p": transformers.MinPLogitsWarper,
    "typical_p": transformers.TypicalLogitsWarper,
}


def random_scores(length, seed):
    scores = np.random.default_rng(seed).normal(0, 3, length).astype(np.float32)
    scores[1::5] = -np.inf
    return scores


@pytest.mark.parametrize("at_least", [1, 3])
@pytest.mark.parametrize(
    "filters",
    [
        {},
        {"top_k": 1},
        {"top_k": 50},
        {"top_k": 10**6},
        {"top_p": 0.0},
        {"top_p": 0.9},
        {"min_p": 0.05},
        {"min_p": 1.0},
        {"typical_p": 0.01},
        {"typical_p": 0.95},
        {"top_k": 40, "top_p": 0.95, "min_p": 0.01, "typical_p": 0.8},
    ],
    ids=str,
)
def test_filters(filters, at_least):
    for length, temperature in ((7, 1.0), (5003, 0.6), (5003, 1.7)):
        scores = random_scores(length, seed=length)
        expected = torch.tensor(scores[None]) / temperature
        for name, value in filters.items():
            expected = WARPERS[name](value, min_tokens_to_keep=at_least)(None, expected)
        tokens, kept = shortlist(scores, Options(temperature=temperature, **filters), at_least)
        found = np.full(length, -np.inf, np.float32)
        found[tokens] = kept
        np.testing.assert_allclose(found, expected[0], rtol=1e-6)


@pytest.mark.parametrize("length", [3, 64, 1000, 4099])
def test_the_best_come_in_order_with_their_ties(length):
    scores = random_scores(length, seed=0).round()
    scores[-1] = 20  # past the last whole group
    for count in (1, 2, 8, 100):
        order = [token for token in np.argsort(-scores, kind="stable") if scores[token] > -np.inf]
        assert best(scores, count).tolist() == [token for token in order if scores[token] >= scores[order[:count][-1]]]
