"""Runs a model that gives one row for each text: tokenizes, and batches texts of similar length."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from anyshape._errors import InputError
from anyshape._pipelines.bundle import Bundle
from anyshape._pipelines.tokenizer import Tokenizer
from anyshape._pipelines.truncation import Tokens, truncated

Text = str | tuple[str, str]
"""One text, or a pair that the model reads together."""

_CHUNK_TEXTS = 1024  # are tokenized and sorted together
_CHUNK_CHARACTERS = 1 << 20
_BATCH_TOKENS = 2048  # with padding


def token_arrays(batch: Sequence[Tokens], padding: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The ids, mask and token types.

    Padding goes on the right whatever the tokenizer prefers, since only there does it leave each token its position.
    """
    ids, mask, types = np.zeros((3, len(batch), max(len(tokens.ids) for tokens in batch)), np.int64)
    ids[:] = padding
    for row, tokens in enumerate(batch):
        length = len(tokens.ids)
        ids[row, :length] = tokens.ids
        mask[row, :length] = 1
        types[row, :length] = tokens.types
    return ids, mask, types


def prompt_length(ids: Sequence[int], special_ids: Sequence[int]) -> int:
    """From the ids of a prompt by itself. A special token at their end closes the whole text, and is not counted."""
    return len(ids) - any(last in special_ids for last in ids[-1:])


class TextModel:
    """The entry point takes `token_arrays`, and how many tokens at the start of each text are its prompt."""

    def __init__(self, bundle: Bundle) -> None:
        settings = bundle.settings["text"]
        self._model = bundle.model
        self._width = settings["width"]
        self._longest = settings["longest"]
        self._side = settings["truncation_side"]
        self._padding = settings["padding"]  # None for a model whose results would depend on it
        self._special_ids = settings["special_ids"]
        self._backend = Tokenizer(bundle).backend

    def tokenize(self, texts: Sequence[Text]) -> list[Tokens]:
        if len(texts) == 1:  # a batch would wake the tokenizer's threads, which then spin while the model runs
            first, second = (texts[0], None) if isinstance(texts[0], str) else texts[0]
            encodings = [self._backend.encode(first, second)]
        else:
            encodings = self._backend.encode_batch_fast(texts)
        return [truncated(encoding, self._longest, self._side) for encoding in encodings]

    def prompt_length(self, prompt: str) -> int:
        return prompt_length(self.tokenize([prompt])[0].ids, self._special_ids) if prompt else 0

    def rows(self, texts: Iterable[Text], name: str, prompted: int = 0, truncates: bool = True) -> np.ndarray:
        """`name` is the user's for a text, with `{}` for its index. `prompted` is a `prompt_length`."""
        prompt = np.array([prompted], np.int64)
        done, start = [np.empty((0, self._width), np.float32)], 0
        for chunk in _chunks(texts):
            tokenized = self.tokenize(chunk)
            for index, tokens in enumerate(tokenized, start):
                if not tokens.ids:
                    raise InputError(f"{name.format(index)}: the text has no tokens, and this model needs one or more")
                if tokens.is_cut and not truncates:
                    raise InputError(
                        f"{name.format(index)}: the text is longer than the model's {self._longest} tokens. "
                        "Pass truncation=True to cut it to that length"
                    )
            rows = np.empty((len(chunk), self._width), np.float32)
            for batch in self._batches([len(tokens.ids) for tokens in tokenized]):
                rows[batch] = self._run({start + index: tokenized[index] for index in batch}, prompt, name)
            done.append(rows)
            start += len(chunk)
        return np.concatenate(done)

    def _batches(self, lengths: list[int]) -> Iterator[list[int]]:
        """Of indices. The longest texts come first, so that working memory grows once."""
        order = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
        start = 0
        while start < len(order):
            count = 1 if self._padding is None else max(1, _BATCH_TOKENS // lengths[order[start]])
            yield order[start : start + count]
            start += count

    def _run(self, batch: dict[int, Tokens], prompt: np.ndarray, name: str) -> np.ndarray:
        try:
            return self._model(*token_arrays(list(batch.values()), self._padding or 0), prompt)
        except InputError as error:
            if len(batch) == 1:
                raise InputError(f"{name.format(*batch)}: {error}") from None
        # Texts may be refused only together: under a memory limit, or by BART if they differ in their end tokens.
        return np.concatenate([self._run({index: tokens}, prompt, name) for index, tokens in batch.items()])


def _chunks(texts: Iterable[Text]) -> Iterator[list[Text]]:
    chunk: list[Text] = []
    characters = 0
    for text in texts:
        chunk.append(text)
        characters += len(text) if isinstance(text, str) else sum(map(len, text))
        if len(chunk) == _CHUNK_TEXTS or characters >= _CHUNK_CHARACTERS:
            yield chunk
            chunk, characters = [], 0
    if chunk:
        yield chunk
