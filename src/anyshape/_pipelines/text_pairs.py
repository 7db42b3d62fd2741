"""What a classifier of text takes: strings, and pairs of them in transformers' form."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from anyshape._errors import InputError
from anyshape._pipelines.inputs import checked_text
from anyshape._pipelines.text_model import Text, TextModel

_EXPECTED = 'a string or {"text": ..., "text_pair": ...}'


class TextPairModel(TextModel):
    expected = _EXPECTED

    def is_single(self, value: object) -> bool:
        return isinstance(value, str | Mapping)

    def logits(self, items: Iterable[object], name: str, truncates: bool) -> Iterable[np.ndarray]:
        texts = (checked_text_or_pair(item, name.format(index)) for index, item in enumerate(items))
        return self.rows(texts, name, truncates=truncates)


def checked_text_or_pair(value: object, name: str) -> Text:
    """As in transformers, an empty second text counts as none."""
    if isinstance(value, str):
        return checked_text(value, name)
    if not isinstance(value, Mapping) or not {"text"} <= value.keys() <= {"text", "text_pair"}:
        got = f"the keys {list(value)!r:.80}" if isinstance(value, Mapping) else type(value).__name__
        raise InputError(f"{name}: got {got}, expected {_EXPECTED}, since this model classifies text")
    first = checked_text(value["text"], f"{name}['text']")
    second = "" if value.get("text_pair") is None else checked_text(value["text_pair"], f"{name}['text_pair']")
    return (first, second) if second else first
