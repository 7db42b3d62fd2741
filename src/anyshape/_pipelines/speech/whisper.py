"""Whisper hears a window of 30 seconds at a time. Each starts where the last finished segment ended."""

from __future__ import annotations

import functools
import numbers
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from anyshape._errors import InputError
from anyshape._pipelines.bundle import Bundle
from anyshape._pipelines.decoding.cache import Cache
from anyshape._pipelines.decoding.options import Options, read_options
from anyshape._pipelines.decoding.scheduler import Scheduler, Task
from anyshape._pipelines.decoding.search import search
from anyshape._pipelines.speech.prompts import Prompt, read_prompt
from anyshape._pipelines.speech.sound import Samples
from anyshape._pipelines.speech.spectrogram import Spectrogram
from anyshape._pipelines.speech.timestamps import Timestamps
from anyshape._pipelines.tokenizer import Tokenizer, close_up

# What transformers' pipeline sets, where neither the call nor the checkpoint does.
_BEAMS, _NEW_TOKENS = 5, 256
_REFUSED = {
    **dict.fromkeys(("chunk_length_s", "stride_length_s"), "leave it out, since Whisper takes any length as it is"),
    **dict.fromkeys(
        ("stop_strings", "num_return_sequences", "eos_token_id", "decoder_start_token_id"),
        "transcribe lacks this option",
    ),
    "generate_kwargs": "pass its items directly, as in transcribe(sound, language='de')",
}
_SPELLED_TIME = re.compile(r"<\|\d+\.\d+\|>")


@dataclass(frozen=True)
class _Request:
    options: Options
    language: object
    task: object


class WhisperRecognizer:
    def __init__(self, bundle: Bundle) -> None:
        self._settings = settings = bundle.settings
        self._encoder, self._step = bundle.entry("encoder"), bundle.entry("step")
        self._tokenizer = Tokenizer(bundle)
        self._spectrogram = Spectrogram(settings["spectrogram"])
        self._timestamps = Timestamps(**settings["timestamps"])
        self._special = frozenset(settings["special_tokens"])
        self._scheduler = Scheduler()

    def with_options(self, given: dict[str, Any]) -> Callable[[Samples, str], str]:
        language, task = given.pop("language", None), given.pop("task", None)
        given = {name: value for name, value in given.items() if value is not None}
        for name in given:
            if name in _REFUSED:
                raise InputError(f"{name}: {_REFUSED[name]}")
        read_prompt(self._settings["prompt"], language, task, False)  # a mistake shows before any sound is read
        return functools.partial(self._transcribe, _Request(self._options(given), language, task))

    def _options(self, given: dict[str, Any]) -> Options:
        """Whisper samples if and only if the call has a temperature, and then without beams."""
        defaults = {"num_beams": _BEAMS, **self._settings["generation"]}
        if "max_length" not in defaults and "max_length" not in given:
            defaults.setdefault("max_new_tokens", _NEW_TOKENS)
        if isinstance(given.get("temperature"), numbers.Real) and given["temperature"] == 0:
            del given["temperature"]
        given |= {"do_sample": True, "num_beams": 1} if "temperature" in given else {"do_sample": False}
        return read_options(defaults, given, self._settings["vocabulary"])

    def _transcribe(self, request: _Request, samples: Samples, name: str) -> str:
        features, window = self._spectrogram(samples), self._spectrogram.window_frames
        total = features.shape[1]
        is_timed = total > window or self._settings["always_timestamps"]
        if is_timed and self._settings["prompt"]["no_timestamps"] is None:
            raise InputError(f"{name}: it needs timestamps, but the model's generation_config.json names none")
        prompt = read_prompt(self._settings["prompt"], request.language, request.task, is_timed)
        options, tokens, start = request.options, [], 0
        while start < total:
            part = features[None, :, start : start + window]
            encoded = self._encoder(np.pad(part, ((0, 0), (0, 0), (0, window - part.shape[2]))))
            options = self._with_room(options, len(prompt.tokens))
            decode = functools.partial(self._decode, encoded, prompt, options, is_timed)
            [(prompt, heard)] = self._scheduler.run([decode], places=options.sessions)
            finished, time = self._timestamps.finished_part(heard)
            tokens += finished
            start += time * window // self._timestamps.per_window if time else window
        return "".join(map(self._text, self._timestamps.segments(tokens)))

    def _with_room(self, options: Options, prompt_length: int) -> Options:
        """As in transformers, `max_length` grows by the prompt's length with every window."""
        context = self._settings["context"]
        if options.max_new_tokens is None:
            return replace(options, max_length=min((options.max_length or context) + prompt_length, context))
        if options.max_new_tokens > context - prompt_length:
            raise InputError(
                f"max_new_tokens: got {options.max_new_tokens}, but a window has room for {context - prompt_length}"
            )
        return options

    def _decode(self, encoded: Any, prompt: Prompt, options: Options, is_timed: bool) -> Task[tuple[Prompt, list[int]]]:
        cache = Cache(self._step, encoded)
        if prompt.candidates:
            prompt = prompt.with_language((yield from cache.feed(prompt.tokens[:1])))
        rules = [functools.partial(self._timestamps.restrict, len(prompt.tokens))] if is_timed else []
        best, *_ = yield from search(cache, prompt.tokens, options, self._settings["context"], rules)
        tokens = list(best.tokens)
        return prompt, tokens[:-1] if tokens[-1:] == [self._timestamps.end_of_text] else tokens

    def _text(self, segment: list[int]) -> str:
        """Each is decoded alone, which shows where one ends inside a character."""
        words = [token for token in segment if token not in self._special]
        text = self._tokenizer.backend.decode(words, skip_special_tokens=False)
        return _SPELLED_TIME.sub("", close_up(text) if self._tokenizer.cleans_spaces else text)
