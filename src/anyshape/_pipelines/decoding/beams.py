"""Beam search, with transformers' rules for ranking and stopping. Each beam is a session."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from anyshape._pipelines.decoding.cache import Cache, Scores, extend
from anyshape._pipelines.decoding.rules import Hypothesis, Rules
from anyshape._pipelines.decoding.scheduler import Task
from anyshape._pipelines.decoding.scores import contenders, log_sum_exp, nothing_left, shortlist


class _Candidate(NamedTuple):
    """A beam and one more token. `total` is a float32, so that near ties fall as they do in transformers."""

    total: float
    beam: int
    token: int


def search_beams(first: Cache, logits: Scores, rules: Rules) -> Task[list[Hypothesis]]:
    """`first` holds the prompt, and `logits` follow it."""
    options, width = rules.options, rules.options.num_beams
    random = np.random.default_rng(options.seed) if options.do_sample else None
    caches, totals, all_logits = [first], [0.0], [logits]
    finished: list[tuple[np.float32, Hypothesis]] = []
    while True:
        length = len(caches[0].tokens) + 1 - rules.prompt_length
        running = []
        for rank, candidate in enumerate(_candidates(caches, totals, all_logits, rules, random)):
            tokens = caches[candidate.beam].tokens
            if not rules.is_last(tokens, candidate.token):
                running.append(candidate)
            elif rank < width:
                hypothesis = Hypothesis([*tokens[rules.prompt_length :], candidate.token], candidate.total)
                finished.append((_penalised(candidate.total, length, rules), hypothesis))
            if len(running) == width:
                break
        finished = sorted(finished, key=lambda each: -each[0])[:width]
        if not running or (len(finished) == width and not _may_improve(running[0], length, finished[-1][0], rules)):
            break
        caches = _inherit(caches, [candidate.beam for candidate in running])
        totals = [candidate.total for candidate in running]
        all_logits = yield from extend(caches, [candidate.token for candidate in running])
    if not finished:
        raise nothing_left()
    return [hypothesis for _, hypothesis in finished[: options.num_return_sequences]]


def _candidates(
    caches: Sequence[Cache],
    totals: Sequence[float],
    all_logits: Sequence[Scores],
    rules: Rules,
    random: np.random.Generator | None,
) -> list[_Candidate]:
    """Best first. There are enough to leave `num_beams` running even if every beam's best tokens all end it."""
    options = rules.options
    per_beam = max(2, 1 + len(options.eos_token_id))
    count = per_beam * options.num_beams
    found: list[tuple[float, int, int]] = []
    for beam, (cache, total, scores) in enumerate(zip(caches, totals, all_logits)):
        scores -= log_sum_exp(scores)
        rules.process(cache.tokens, scores)
        if random is None:
            tokens = contenders(scores, count)
            kept = scores[tokens]
        else:
            tokens, kept = shortlist(scores, options, per_beam)
        if options.renormalize_logits and len(tokens):
            kept -= log_sum_exp(scores if random is None else kept)
        kept += np.float32(total)
        found += zip(kept.tolist(), itertools.repeat(beam), tokens.tolist())
    if random is not None:
        # The highest scores after Gumbel noise are a sample without replacement.
        noisy = np.array([total for total, _, _ in found]) + random.gumbel(size=len(found))
        found = [found[index] for index in np.argsort(-noisy)[:count]]
    found.sort(key=operator.itemgetter(0), reverse=True)
    return list(map(_Candidate._make, found[:count]))


def _penalised(total: float, length: int, rules: Rules) -> np.float32:
    return np.float32(total) / np.float32(length**rules.options.length_penalty)


def _may_improve(leader: _Candidate, length: int, worst: np.float32, rules: Rules) -> bool:
    options = rules.options
    if options.early_stopping == "never" and options.length_penalty > 0:
        length = options.longest(rules.prompt_length) - rules.prompt_length
    return options.early_stopping is not True and bool(_penalised(leader.total, length, rules) > worst)


def _inherit(caches: Sequence[Cache], parents: Sequence[int]) -> list[Cache]:
    """A beam's first child takes its cache, and any other a copy."""
    return [
        caches[parent].fork() if parent in parents[:index] else caches[parent] for index, parent in enumerate(parents)
    ]
