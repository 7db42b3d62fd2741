"""The options of a search, under transformers' names and with its defaults."""

from __future__ import annotations

import difflib
import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal

import numpy as np

from anyshape._errors import InputError
from anyshape._pipelines.inputs import checked_flag, checked_integer, checked_text

_DEFAULT_NEW_TOKENS = 256  # as in transformers' pipelines
_MOST_SEQUENCES = 1024
_SAMPLING = ("temperature", "top_k", "top_p", "min_p", "typical_p")
WITHOUT_EFFECT = ("pad_token_id", "use_cache")
"""Nothing is padded, and the cache changes no token."""


@dataclass(frozen=True)
class Options:
    max_new_tokens: int | None = None
    max_length: int | None = None
    min_new_tokens: int | None = None
    min_length: int = 0
    stop_strings: tuple[str, ...] = ()
    eos_token_id: tuple[int, ...] = ()
    bos_token_id: int | None = None
    decoder_start_token_id: int | None = None

    do_sample: bool = False
    seed: int | None = None
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    typical_p: float = 1.0

    repetition_penalty: float = 1.0
    no_repeat_ngram_size: int = 0
    bad_words_ids: tuple[tuple[int, ...], ...] = ()
    suppress_tokens: tuple[int, ...] = ()
    begin_suppress_tokens: tuple[int, ...] = ()
    forced_bos_token_id: int | None = None
    forced_eos_token_id: tuple[int, ...] = ()

    num_beams: int = 1
    num_return_sequences: int = 1
    length_penalty: float = 1.0
    early_stopping: bool | Literal["never"] = False
    renormalize_logits: bool = False

    @property
    def sessions(self) -> int:
        """How many the search keeps at once."""
        return max(self.num_beams, self.num_return_sequences)

    def longest(self, prompt_length: int) -> int:
        """Like `shortest`, this counts the prompt."""
        if self.max_new_tokens is not None:
            return prompt_length + self.max_new_tokens
        return prompt_length + _DEFAULT_NEW_TOKENS if self.max_length is None else self.max_length

    def shortest(self, prompt_length: int) -> int:
        return self.min_length if self.min_new_tokens is None else prompt_length + self.min_new_tokens


NAMES = tuple(field.name for field in fields(Options))


def read_options(defaults: Mapping[str, Any], given: Mapping[str, Any], vocabulary: int) -> Options:
    """`given` are a call's own, and `defaults` the model's. None turns an option off."""
    for name in given:
        if name not in NAMES and name not in WITHOUT_EFFECT:
            close = difflib.get_close_matches(name, NAMES, 1, cutoff=0.5)
            hint = f"did you mean '{close[0]}'? " if close else ""
            listed = ", ".join(sorted(NAMES))
            raise InputError(f"'{name}' is no option that anyshape has for generating; {hint}they are {listed}")
    merged = {"top_k": 50, **defaults, **given}
    if given.get("do_sample") is None and any(given.get(name) is not None for name in _SAMPLING):
        merged["do_sample"] = True
    readers = _readers(vocabulary)
    values = {name: readers[name](merged[name], name) for name in NAMES if merged.get(name) is not None}
    if values.get("temperature") == 0:
        values["do_sample"] = False
    options = Options(**values)
    if options.num_return_sequences > options.num_beams and (options.num_beams > 1 or not options.do_sample):
        raise InputError(
            f"num_return_sequences: got {options.num_return_sequences}, which needs as many beams, or do_sample=True "
            f"and one beam; num_beams is {options.num_beams}"
        )
    return options


_Reader = Callable[[Any, str], Any]


def _readers(vocabulary: int) -> dict[str, _Reader]:
    token = _integer(0, vocabulary - 1)
    tokens = _one_or_list(token)
    positive, count, share = _integer(1), _integer(0), _real("from 0 to 1", lambda x: 0 <= x <= 1)
    # Checkpoints list tokens that they lack, which transformers passes over.
    any_tokens = _one_or_list(count)

    def known_tokens(value: Any, name: str) -> tuple[int, ...]:
        return tuple(token for token in any_tokens(value, name) if token < vocabulary)

    return {
        "max_new_tokens": positive,
        "max_length": positive,
        "min_new_tokens": count,
        "min_length": count,
        "stop_strings": _one_or_list(_stop_string),
        "eos_token_id": known_tokens,
        "bos_token_id": _integer(0, 2**31 - 1),
        "decoder_start_token_id": token,
        "do_sample": checked_flag,
        "seed": _integer(0, 2**64 - 1),
        "temperature": _real("of 0 or more", lambda x: x >= 0),
        "top_k": count,
        "top_p": share,
        "min_p": share,
        "typical_p": _real("above 0 and up to 1", lambda x: 0 < x <= 1),
        "repetition_penalty": _real("above 0", lambda x: x > 0),
        "no_repeat_ngram_size": count,
        "bad_words_ids": _list(_list(token, may_be_empty=False)),
        "suppress_tokens": known_tokens,
        "begin_suppress_tokens": known_tokens,
        "forced_bos_token_id": token,
        "forced_eos_token_id": tokens,
        "num_beams": _integer(1, _MOST_SEQUENCES),
        "num_return_sequences": _integer(1, _MOST_SEQUENCES),
        "length_penalty": _real("from -10 to 10", lambda x: abs(x) <= 10),
        "early_stopping": _early_stopping,
        "renormalize_logits": checked_flag,
    }


def _refusal(name: str, value: Any, expected: str) -> InputError:
    return InputError(f"{name}: got {value!r:.80}, expected {expected}")


def _integer(low: int, high: int | None = None) -> _Reader:
    return lambda value, name: checked_integer(value, name, low, high)


def _real(described: str, holds: Callable[[float], bool]) -> _Reader:
    def read(value: Any, name: str) -> float:
        is_real = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if not is_real or not math.isfinite(value) or not holds(value):
            raise _refusal(name, value, f"a number {described}")
        return float(value)

    return read


def _early_stopping(value: Any, name: str) -> Any:
    if not isinstance(value, bool | str) or value not in (True, False, "never"):
        raise _refusal(name, value, "True, False or 'never'")
    return value


def _stop_string(value: Any, name: str) -> str:
    if not checked_text(value, name):
        raise _refusal(name, value, "a string of one character or more")
    return value


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range | set) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _list(item: _Reader, may_be_empty: bool = True) -> _Reader:
    def read(value: Any, name: str) -> tuple[Any, ...]:
        if not _is_list(value) or not (may_be_empty or len(value)):
            raise _refusal(name, value, "a list" if may_be_empty else "a list of one token or more")
        return tuple(item(each, f"{name}[{index}]") for index, each in enumerate(value))

    return read


def _one_or_list(item: _Reader) -> _Reader:
    return lambda value, name: _list(item)(value, name) if _is_list(value) else (item(value, name),)
