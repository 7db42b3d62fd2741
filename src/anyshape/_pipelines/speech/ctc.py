"""Models that give a token or a blank for each frame of raw samples, such as wav2vec2."""

from __future__ import annotations

import functools
import itertools
import numbers
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from anyshape._errors import InputError
from anyshape._pipelines.bundle import Bundle
from anyshape._pipelines.inputs import refuse_options
from anyshape._pipelines.speech.sound import Samples
from anyshape._pipelines.tokenizer import close_up

PART = "model"
_MOST_BYTES = 8 << 30  # of working memory, which grows with the length, and in some models with its square


class _Chunking(NamedTuple):
    """In samples. The model hears the margins of a chunk, but their tokens come from its neighbours."""

    length: int
    left: int
    right: int


def normalized(samples: Samples) -> Samples:
    return (samples - samples.mean()) / np.sqrt(samples.var() + np.float32(1e-7))


def spell(tokens: Iterable[int], settings: dict[str, Any]) -> str:
    """A run of one token counts once, so a double letter has a blank inside it."""
    pieces = (piece for piece, _ in itertools.groupby(settings["vocabulary"][token] for token in tokens))
    text = "".join(settings["spellings"].get(piece, piece) for piece in pieces).strip()
    text = text.lower() if settings["lowers_case"] else text
    return close_up(text) if settings["cleans_spaces"] else text


class CtcRecognizer:
    def __init__(self, bundle: Bundle) -> None:
        self._model = bundle.entry(PART)
        self._settings = bundle.settings
        self._rate = bundle.settings["sampling_rate"]
        self._hop = bundle.settings["samples_per_frame"]

    def with_options(self, options: dict[str, Any]) -> Callable[[Samples, str], str]:
        length, stride = options.pop("chunk_length_s", None), options.pop("stride_length_s", None)
        refuse_options(options, "transcribe", "sampling_rate, chunk_length_s and stride_length_s for a CTC model")
        if not length and stride is not None:
            raise InputError("stride_length_s: it needs chunk_length_s")
        return functools.partial(self._transcribe, self._chunking(length, stride) if length else None)

    def _chunking(self, length: Any, stride: Any) -> _Chunking:
        whole = self._in_samples(length, "chunk_length_s")
        stride = length / 6 if stride is None else stride
        sides = stride if isinstance(stride, list | tuple) and len(stride) == 2 else (stride, stride)
        left, right = (self._in_samples(side, "stride_length_s") for side in sides)
        if whole <= left + right:
            raise InputError(f"chunk_length_s: got {length}, which leaves no frame between its two strides")
        return _Chunking(whole, left, right)

    def _in_samples(self, seconds: Any, name: str) -> int:
        if not isinstance(seconds, numbers.Real) or not 0 <= float(seconds) < 1e9:
            raise InputError(f"{name}: got {seconds!r:.80}, expected a number of seconds")
        return round(float(seconds) * self._rate / self._hop) * self._hop

    def _transcribe(self, chunking: _Chunking | None, samples: Samples, name: str) -> str:
        if chunking is None or len(samples) <= chunking.length:
            return spell(self._tokens(samples, name), self._settings)
        return spell(self._tokens_by_chunks(samples, name, chunking), self._settings)

    def _tokens_by_chunks(self, samples: Samples, name: str, chunking: _Chunking) -> Iterator[int]:
        for start in itertools.count(0, chunking.length - chunking.left - chunking.right):
            chunk = samples[start : start + chunking.length]
            is_last = start + chunking.length >= len(samples)
            frames = round(len(chunk) * (1 / self._hop))
            left = round(chunking.left / len(chunk) * frames) if start else 0
            right = 0 if is_last else round(chunking.right / len(chunk) * frames)
            # Without margins, the last chunk may be too short for a frame.
            if not start or not is_last or len(chunk) >= self._settings["fewest_samples"]:
                yield from self._tokens(chunk, f"a chunk of {name}")[left : frames - right]
            if is_last:
                return

    def _tokens(self, samples: Samples, name: str) -> list[int]:
        count, fewest = len(samples), self._settings["fewest_samples"]
        if count < fewest:
            raise InputError(f"{name}: got {count} samples at {self._rate} Hz, but the model needs at least {fewest}")
        if count > self._settings["most_samples"] or self._model.memory(n=count) > _MOST_BYTES:
            raise InputError(
                f"{name}: {count / self._rate:.0f} seconds are too many to hear at once. Pass chunk_length_s=30"
            )
        heard = normalized(samples) if self._settings["normalizes"] else samples
        return self._model(heard).argmax(-1).tolist()
