"""Picks tokens from a step's scores. A vocabulary is long, so it is never sorted, and is read only a few times."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from anyshape._errors import InputError
from anyshape._pipelines.decoding.cache import Scores
from anyshape._pipelines.decoding.options import Options

Tokens = NDArray[np.intp]

_GROUP = 32
_LOWEST = np.finfo(np.float32).min


def contenders(scores: Scores, count: int) -> Tokens:
    """The `count` highest and a few more, in no order. Tokens that are ruled out are left out."""
    # The `count` highest maxima of groups are that many scores, so the highest scores are at least the last of them.
    groups, floor = len(scores) // _GROUP, _LOWEST
    if groups > count:
        maxima = scores[: groups * _GROUP].reshape(_GROUP, groups).max(0)
        maxima.partition(-count)
        floor = max(floor, maxima[-count])
    return (scores >= floor).nonzero()[0]


def best(scores: Scores, count: int) -> Tokens:
    """The `count` highest and any that tie with the last, highest first."""
    tokens = contenders(scores, count)
    negated = -scores[tokens]
    order = negated.argsort(kind="stable")
    if len(order) > count:
        order = order[: negated.searchsorted(negated[order[count - 1]], "right", order)]
    return tokens[order]


def log_sum_exp(scores: Scores) -> np.float32:
    top = scores[scores.argmax()]
    shifted = scores - top
    return top + np.log(np.exp(shifted, out=shifted).sum())


def shortlist(scores: Scores, options: Options, at_least: int = 1) -> tuple[Tokens, Scores]:
    """The tokens that may be sampled, and their scores at the temperature. No filter leaves fewer than `at_least`."""
    tokens = best(scores, max(options.top_k, at_least)) if options.top_k else (scores > -np.inf).nonzero()[0]
    kept = scores[tokens] / np.float32(max(options.temperature, 1e-30))
    for is_used, keep, value in (
        (options.top_p < 1, _nucleus, options.top_p),
        (options.min_p > 0, _near_the_top, options.min_p),
        (options.typical_p < 1, _typical, options.typical_p),
    ):
        if is_used and len(tokens):
            chosen = keep(kept, value, at_least)
            tokens, kept = tokens[chosen], kept[chosen]
    return tokens, kept


def sample(scores: Scores, options: Options, random: np.random.Generator) -> int:
    tokens, kept = shortlist(scores, options)
    if not len(tokens):
        raise nothing_left()
    bounds = _weights(kept).cumsum(dtype=np.float64)
    return int(tokens[bounds[:-1].searchsorted(random.random() * bounds[-1], "right")])


def nothing_left() -> InputError:
    return InputError("no token can follow: the options rule out them all, or the model's logits are not numbers")


def _weights(scores: Scores) -> Scores:
    """Probabilities, as shares of the highest."""
    return np.exp(scores - scores[scores.argmax()])


def _nucleus(scores: Scores, mass: float, at_least: int) -> Tokens:
    weights = _weights(scores)
    total = float(weights.sum())
    # The tokens below this add up to less than what is cut off, so they need no sorting.
    likely = (weights >= (1 - mass) * total / len(scores)).nonzero()[0]
    order = likely[(-scores[likely]).argsort()]
    count = int(weights[order].cumsum(dtype=np.float64).searchsorted(mass * total)) + 1
    return order[:count] if min(count, len(order)) >= at_least else best(scores, at_least)


def _near_the_top(scores: Scores, share: float, at_least: int) -> Tokens:
    near = (_weights(scores) >= share).nonzero()[0]
    return near if len(near) >= at_least else best(scores, at_least)


def _typical(scores: Scores, mass: float, at_least: int) -> Tokens:
    """Those whose surprise is nearest to the entropy, until they make up `mass`."""
    surprise = log_sum_exp(scores) - scores
    probabilities = np.exp(-surprise)
    nearness = -np.abs(surprise - np.dot(probabilities, surprise))
    count = 256
    while probabilities[order := best(nearness, count)].sum() < mass and count < len(scores):
        count *= 8
    reached = min(int(np.cumsum(probabilities[order], dtype=np.float64).searchsorted(mass)), len(order) - 1)
    return order[: max(np.count_nonzero(nearness[order] >= nearness[order[reached]]), at_least)]
