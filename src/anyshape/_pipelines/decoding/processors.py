"""Logits processors: the options that rule out or penalise tokens, given those so far."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from anyshape._pipelines.decoding.cache import Scores
from anyshape._pipelines.decoding.options import Options

Processor = Callable[[list[int], Scores], None]
"""Gets the prompt with the new tokens, and changes the next token's scores in place."""


def processors_of(options: Options, prompt_length: int) -> Iterator[Processor]:
    """In transformers' order, which matters since forcing a token lifts a ban on it."""
    if options.repetition_penalty != 1:
        yield _penalise_repeats(np.float32(options.repetition_penalty))
    if options.no_repeat_ngram_size:
        yield _ban_repeated_ngrams(options.no_repeat_ngram_size)
    if words := [word for word in options.bad_words_ids if len(word) > 1 or word[0] not in options.eos_token_id]:
        yield _ban_words(words)
    if (shortest := options.shortest(prompt_length)) > prompt_length:
        yield _ban(options.eos_token_id, lambda length: length < shortest)
    if options.forced_bos_token_id is not None:
        yield _force([options.forced_bos_token_id], 1)
    if options.forced_eos_token_id:
        yield _force(options.forced_eos_token_id, options.longest(prompt_length) - 1)
    if options.suppress_tokens:
        yield _ban(options.suppress_tokens, lambda length: True)
    if options.begin_suppress_tokens:
        first_free = 2 if prompt_length == 1 and options.forced_bos_token_id is not None else prompt_length
        yield _ban(options.begin_suppress_tokens, lambda length: length == first_free)


def _penalise_repeats(penalty: np.float32) -> Processor:
    def process(tokens: list[int], scores: Scores) -> None:
        seen = _within(scores, np.array(tokens))
        before = scores[seen]
        scores[seen] = np.where(before < 0, before * penalty, before / penalty)

    return process


def _ban_repeated_ngrams(size: int) -> Processor:
    def process(tokens: list[int], scores: Scores) -> None:
        if (count := len(tokens) - size + 1) <= 0:
            return
        past = np.array(tokens)
        begins_alike = np.ones(count, bool)
        for offset in range(size - 1):
            begins_alike &= past[offset : offset + count] == past[count + offset]
        scores[_within(scores, past[size - 1 :][begins_alike])] = -np.inf

    return process


def _ban_words(words: Sequence[tuple[int, ...]]) -> Processor:
    endings: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for word in words:
        endings[word[:-1]].append(word[-1])
    lengths = set(map(len, endings))

    def process(tokens: list[int], scores: Scores) -> None:
        for length in lengths:
            if length <= len(tokens):
                scores[endings.get(tuple(tokens[len(tokens) - length :]), [])] = -np.inf

    return process


def _ban(banned: Sequence[int], applies_at: Callable[[int], bool]) -> Processor:
    indices = np.array(banned, np.int64)

    def process(tokens: list[int], scores: Scores) -> None:
        if applies_at(len(tokens)):
            scores[indices] = -np.inf

    return process


def _force(forced: Sequence[int], length: int) -> Processor:
    def process(tokens: list[int], scores: Scores) -> None:
        if len(tokens) == length:
            scores.fill(-np.inf)
            scores[list(forced)] = 0

    return process


def _within(scores: Scores, tokens: np.ndarray) -> np.ndarray:
    """A model may read more tokens than it can write."""
    return tokens[tokens < len(scores)]
