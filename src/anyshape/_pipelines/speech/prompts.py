"""The tokens that tell Whisper what to do, as in `<|startoftranscript|><|de|><|transcribe|><|notimestamps|>`."""

from __future__ import annotations

import difflib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anyshape._errors import InputError


@dataclass(frozen=True)
class Prompt:
    """With `candidates`, the second of the `tokens` is the one of those that the model finds likeliest."""

    tokens: list[int]
    candidates: list[int]

    def with_language(self, logits: NDArray[np.float32]) -> Prompt:
        """`logits` follow the first token."""
        language = self.candidates[int(logits[self.candidates].argmax())]
        return Prompt([self.tokens[0], language, *self.tokens[2:]], [])


def read_prompt(settings: dict[str, Any], language: object, task: object, has_timestamps: bool) -> Prompt:
    """A call's `language` and `task` replace the checkpoint's. Only if there are neither do its forced tokens count."""
    languages, tasks = settings["languages"], settings["tasks"]
    if not settings["is_multilingual"] and (language is not None or task is not None):
        raise InputError("language and task: this model knows only English, so leave them out")
    language = settings["language"] if language is None else language
    task = settings["task"] if task is None else task
    second, *rest = (settings["forced"] if language is None and task is None else []) or [None]
    candidates = []
    if language is not None:
        second = _look_up("language", language.lower() if isinstance(language, str) else language, languages)
        task = "transcribe" if task is None and tasks else task
    elif second is None and languages:
        candidates = sorted(set(languages.values()))
        second = candidates[0]
    if task is not None:
        rest.append(_look_up("task", task, tasks))
    tokens = [token for token in (settings["start"], second, *rest) if token is not None]
    if tokens[-1] == settings["no_timestamps"]:
        tokens.pop()
    if not has_timestamps and settings["no_timestamps"] is not None:
        tokens.append(settings["no_timestamps"])
    return Prompt(tokens, candidates)


def _look_up(option: str, value: object, known: dict[str, int]) -> int:
    if not known:
        raise InputError(f"{option}: the model's generation_config.json has no tokens to choose one with")
    if isinstance(value, str) and value in known:
        return known[value]
    names = [name for name in known if not name.startswith("<")]
    hints = difflib.get_close_matches(str(value), names) or names[:4]
    raise InputError(f"{option}: got {value!r:.80}, expected one such as {' or '.join(map(repr, hints))}")
