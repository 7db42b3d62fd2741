"""Continues a prompt: greedily, by sampling, or with beams."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from anyshape._pipelines.decoding.beams import search_beams
from anyshape._pipelines.decoding.cache import Cache, Scores, extend
from anyshape._pipelines.decoding.options import Options
from anyshape._pipelines.decoding.processors import Processor
from anyshape._pipelines.decoding.rules import Hypothesis, Rules, Stop
from anyshape._pipelines.decoding.scheduler import Task
from anyshape._pipelines.decoding.scores import log_sum_exp, sample


def search(
    cache: Cache,
    prompt: Sequence[int],
    options: Options,
    context: int | None,
    processors: Sequence[Processor] = (),
    scored: bool = False,
    stop: Stop | None = None,
    watch: Callable[[list[int]], None] | None = None,
) -> Task[list[Hypothesis]]:
    """Gives `num_return_sequences` continuations, which end where the `context` is full if not before.

    `processors` follow those of the options. Without beams, log-probabilities are 0 unless `scored`, and `watch` is
    shown a sequence's new tokens whenever it gets another. `cache` is left with the prompt and some tokens after it.
    """
    rules = Rules(options, len(prompt), context, processors, stop)
    logits = yield from cache.feed(prompt)
    if options.num_beams > 1:
        return (yield from search_beams(cache, logits, rules))
    return (yield from _search_singly(cache, logits, rules, scored, watch))


def _search_singly(
    first: Cache, logits: Scores, rules: Rules, scored: bool, watch: Callable[[list[int]], None] | None
) -> Task[list[Hypothesis]]:
    options = rules.options
    random = np.random.default_rng(options.seed) if options.do_sample else None
    caches = [first, *(first.fork() for _ in range(options.num_return_sequences - 1))]
    found: list[list[int]] = [[] for _ in caches]
    totals = [0.0] * len(caches)
    unfinished = list(range(len(caches)))
    all_scores = [logits.copy() for _ in caches]
    while True:
        for index, scores in zip(unfinished.copy(), all_scores):
            tokens = caches[index].tokens
            rules.process(tokens, scores)
            token = int(scores.argmax()) if random is None else sample(scores, options, random)
            found[index].append(token)
            if scored:
                totals[index] += float(scores[token] - log_sum_exp(scores))
            if watch is not None:
                watch(found[index])
            if rules.is_last(tokens, token):
                unfinished.remove(index)
        if not unfinished:
            return list(map(Hypothesis, found, totals))
        all_scores = yield from extend([caches[i] for i in unfinished], [found[i][-1] for i in unfinished])
